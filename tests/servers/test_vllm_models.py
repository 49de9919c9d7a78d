"""Keeps the vLLM column of docs/models.md true.

vLLM reads each real config and chooses the quant method. Whole models cannot be built without a GPU, so the layer has
the sizes and the activation function that jit-tune reads from the same config.
"""

import json
import pkgutil
import sys
import tempfile
import types
from pathlib import Path

import pytest
import torch
from vllm_layers import IN_VLLM, build

sys.path.append(str(Path(__file__).parents[1] / "python"))
from cli import needs_data
from model_table import ROWS, shape_of

pytestmark = [*IN_VLLM, needs_data]

LAYER_CLASSES = {
    "gpt_oss": "vllm.model_executor.models.gpt_oss:GptOssRoutedExperts",
    "muse_spark": "vllm.models.muse_spark.nvidia.muse_moe_runner:MuseSparkRoutedExperts",
}
# SGLang's repacks name their model type in a way of their own. vLLM knows these weights by other fields.
IN_VLLMS_WORDS = {"deepseek_ref": {"model_type": "deepseek_v4", "expert_dtype": "fp8"}}


@pytest.fixture(autouse=True)
def plain_decoders(config, monkeypatch):
    """Inspecting a model's class imports its GPU libraries, and tells nothing about its experts."""
    from vllm.model_executor.models import registry
    from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM

    decoder = registry._ModelInfo.from_model_cls(Qwen3MoeForCausalLM)
    monkeypatch.setattr(registry, "_try_inspect_model_cls", lambda *_: decoder)
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM_E8M0", "1")  # Its default, which reading a config would set for good.


def read_json(path):
    return json.loads(path.read_text()) if path.exists() else {}


def is_quantised(folder, fields):
    nested = fields.get("text_config", {})
    return "quantization_config" in fields | nested or (folder / "hf_quant_config.json").exists()


def completed(folder, scratch):
    """A copy of a model's configs. Some were trimmed of fields that every exporter writes and that vLLM needs."""
    copy, fields = Path(tempfile.mkdtemp(dir=scratch)), read_json(folder / "config.json")
    if fields.get("quantization_config", {}).get("quant_method") == "fp8":
        fields["quantization_config"].setdefault("activation_scheme", "dynamic")
    (copy / "config.json").write_text(json.dumps(fields | IN_VLLMS_WORDS.get(fields["model_type"], {})))
    if modelopt := read_json(folder / "hf_quant_config.json"):
        modelopt["quantization"] = {"group_size": 16, "exclude_modules": []} | modelopt["quantization"]
        (copy / "hf_quant_config.json").write_text(json.dumps({"producer": {"name": "modelopt"}} | modelopt))
    return copy


def configure(config, folder, fields, scratch):
    """Has vLLM read a model's config, and gives the quantization config that it makes of it."""
    from vllm.config import ModelConfig, VllmConfig

    if not is_quantised(folder, fields):
        # Several of these configs are trimmed, or need the model's own code, and only the type matters.
        config.model_config = types.SimpleNamespace(
            hf_config=types.SimpleNamespace(model_type=fields.get("model_type")), dtype=torch.bfloat16
        )
        return None
    config.model_config = ModelConfig(str(completed(folder, scratch)), skip_tokenizer_init=True, dtype="bfloat16")
    return VllmConfig.get_quantization_config(config.model_config, config.load_config)


def name_of_experts(folder):
    """Mixed precision lists its layers by name."""
    listed = read_json(folder / "hf_quant_config.json").get("quantization", {}).get("quantized_layers", {})
    names = (name.partition(".experts")[0] for name in listed if ".experts" in name)
    return next(names, "model.layers.5.mlp") + ".experts"


def layer_options(shape):
    name, alpha, beta = shape["activation"], shape["gemm1_alpha"], shape["gemm1_beta"]
    options = {"activation": name, "swiglu_limit": shape["gemm1_clamp_limit"]}
    if name == "situ":
        options |= {"activation_situ_beta": alpha, "activation_situ_linear_beta": beta}
    else:
        options |= {"swiglu_alpha": alpha, "swiglu_beta": beta}
    if name.endswith("no_mul"):
        options["ckpt_names"] = ("up_proj", "down_proj", None)
    sizes = {size: shape[size] for size in ("experts", "hidden", "intermediate")}
    return options | sizes | {"top_k": shape["topk"], "has_bias": shape["bias"]}


@pytest.fixture
def served_layer(config, monkeypatch, tmp_path):
    """Gives the layer that the plug-in takes over for a model's folder, or None."""
    from vllm.model_executor.models.registry import _PREVIOUSLY_SUPPORTED_MODELS

    taken = []
    monkeypatch.setattr("moejit.vllm._plugin._serve_after_loading", lambda _, layer, __: taken.append(layer))

    def serve(folder):
        fields = read_json(folder / "config.json")
        if _PREVIOUSLY_SUPPORTED_MODELS.keys() & fields.get("architectures", ()):
            return None
        options = layer_options(shape_of(folder)) | {"quant_config": configure(config, folder, fields, tmp_path)}
        if layer_class := LAYER_CLASSES.get(fields.get("model_type")):
            options["routed_experts_cls"] = pkgutil.resolve_name(layer_class)
        config.compilation_config.static_forward_context.clear()
        try:
            with torch.device("meta"):
                build(prefix=name_of_experts(folder), reduce_results=True, **options)
        except ValueError as error:
            if "Unsupported DeepSeek V4 expert_dtype" not in str(error):  # vLLM itself cannot load that model.
                raise
        return taken.pop() if taken else None

    return serve


def as_jit_tune_names(layer):
    rows, columns = layer.block_shape or (None, None)
    return {
        "hidden": layer.hidden,
        "intermediate": layer.intermediate,
        "dtype": layer.quantization or "bf16",
        "block_shape": layer.block_shape if rows else None,
        "group_size": columns if rows == 0 else None,
        "power_of_two_scales": layer.options.get("power_of_two_scales", False),
    }


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_the_table_says_what_is_served_and_jit_tune_names_that_layer(row, served_layer, log):
    assert row.folders
    for folder in row.folders:
        layer = served_layer(folder)
        assert (layer is not None) == row.vllm, f"{folder.name}: {log.text}"
        if layer:
            served = as_jit_tune_names(layer)
            assert served == {field: shape_of(folder)[field] for field in served}, folder.name
