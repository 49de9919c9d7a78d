"""Keeps the SGLang column of docs/models.md true, and checks that the plug-in runs the layer that jit-tune tunes.

SGLang reads each real config, and chooses the quantization and the runner as on an H200. The layer has its real sizes,
on the meta device.
"""

import fnmatch
import inspect
import json
import pkgutil
import shutil
import sys
from pathlib import Path

import pytest
import torch
from sglang_layers import IN_SGLANG, build, finish_loading, runner

import moejit

sys.path.append(str(Path(__file__).parents[1] / "python"))
from cli import answer, needs_data
from model_table import FOLDERS, ROWS, shape_of

pytestmark = [*IN_SGLANG, needs_data]

# Some configs of the corpus are cut down to what concerns the experts. These fields stand in for the rest.
STAND_INS = {
    **dict.fromkeys(["head_dim", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "index_head_dim"], 128),
    **dict.fromkeys(["hidden_size", "vocab_size", "kv_lora_rank", "sliding_window"], 1024),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_hidden_layers"], 8),
    "compress_ratios": [0] * 8,
    "rope_parameters": None,
    "vision_n_layers": 0,
}
QUANTIZATION = {
    "Qwen3.8-Flash-Next-FP8": ("config.json", "quantization_config", {"activation_scheme": "dynamic"}),
    "NVIDIA-Nemotron-3-*-NVFP4": ("hf_quant_config.json", "quantization", {"group_size": 16}),
}
# Configs that SGLang cannot parse, being cut down, renamed or without their code, and its name for each architecture.
UNPARSED = {
    "DeepSeek-V4-*-FP8": "DeepseekV4ForCausalLM",
    "DeepSeek-V4.1*": "DeepseekV4ForCausalLM",
    "Ling-*": "BailingMoeV2ForCausalLM",
    "MiniMax-M3*": "MiniMaxM3SparseForCausalLM",
    "Mistral-Large-3": "MistralLarge3ForCausalLM",
    "Step-3.7*": "Step3p7ForConditionalGeneration",
}
# The experts of these models are not SGLang's layer, which is all that the plug-in sees.
OWN_EXPERTS = {
    "dbrx": "sglang.srt.models.dbrx:DbrxExperts",
    "deepseek-vl2-tiny": "sglang.srt.models.deepseek:DeepseekMoE",
    "Muse-Spark": "sglang.srt.layers.muse_spark.muse_spark_bf16_moe:MuseSpark1xBf16Experts",
}
PREFIXES = {
    "NVIDIA-Nemotron-*": "model.layers.1.mixer.experts",
    "Llama-4-*": "language_model.model.layers.3.feed_forward.experts",
}


def look_up(table, folder):
    return next((value for names, value in table.items() if fnmatch.fnmatch(folder.name, f"*--{names}")), None)


def completed(folder, parent):
    copy = shutil.copytree(folder, parent / folder.name, copy_function=shutil.copyfile)
    if missing := look_up(QUANTIZATION, folder):
        name, section, fields = missing
        config = json.loads((copy / name).read_text())
        config[section] = fields | config[section]
        (copy / name).write_text(json.dumps(config))
    return copy


def read_model(folder, monkeypatch):
    """SGLang's ModelConfig."""
    from sglang.srt.configs import model_config
    from transformers import PretrainedConfig

    path = folder / "config.json"
    fields = json.loads((path if path.exists() else folder / "params.json").read_text())
    fields = fields.get("text_config", {}) | fields
    if architecture := look_up(UNPARSED, folder):
        config = PretrainedConfig()
        for name, value in (STAND_INS | fields | {"architectures": [architecture]}).items():
            if name != "text_config":
                setattr(config, name, value)
        monkeypatch.setattr(model_config, "get_config", lambda *_, **__: config)
    # Where a config names no type, jit-tune takes bf16 as vLLM does, and SGLang needs --dtype to do so.
    dtype = "auto" if fields.keys() & {"dtype", "torch_dtype"} else "bfloat16"
    model = model_config.ModelConfig(str(folder), trust_remote_code=False, dtype=dtype)
    # SGLang's defaults for Nemotron look here, where whole configs repeat hf_quant_config.json.
    if "quantization_config" not in fields and (path := folder / "hf_quant_config.json").exists():
        model.hf_config.quantization_config = json.loads(path.read_text())["quantization"]
    return model


def default_runner(model):
    from sglang.srt.arg_groups.overrides import collect_model_override_declarations
    from sglang.srt.server_args import ServerArgs

    arguments = ServerArgs(model_path=model.model_path, device="cuda", moe_a2a_backend="none")
    arguments._model_config, arguments._quantization_explicitly_unset = model, False
    config, defaults = model.hf_config, {"moe_runner_backend": "auto"}
    for _, declared in collect_model_override_declarations(config.architectures[0], arguments, config):
        defaults |= declared
    return defaults["moe_runner_backend"]


def activation_of(shape):
    """The arguments with which SGLang's models ask for it."""
    name, alpha, limit = shape["activation"], shape["gemm1_alpha"], shape["gemm1_clamp_limit"]
    if name.startswith("swigluoai"):
        return {"gemm1_alpha": alpha, "gemm1_clamp_limit": limit, "gate_up_interleaved": name == "swigluoai"}
    if name == "situ":
        return {"activation": name, "gemm1_alpha": alpha, "gemm1_clamp_limit": shape["gemm1_beta"]}
    return {"activation": name.removesuffix("_no_mul"), "is_gated": "no_mul" not in name, "swiglu_limit": limit}


def shape_of_call(x, w1, w2, *_, w1_scale=None, block_shape=None, **options):
    """In the terms of `jit-tune shape`."""
    flags = [name.removeprefix("use_") for name, value in options.items() if name.startswith("use_") and value]
    in_groups = block_shape is not None and block_shape[0] == 0
    return {
        "experts": len(w1),
        "hidden": x.shape[1],
        "intermediate": w1.shape[1] // (1 if "no_mul" in options["activation"] else 2),
        "dtype": flags[0] if flags else "bf16",
        "block_shape": None if in_groups else block_shape,
        **({"group_size": block_shape[1]} if in_groups else {}),
        "zero_points": options.get("w1_zp") is not None,
        "per_channel": bool(options.get("per_channel_quant")),
        "static_scales": options.get("a1_scale") is not None,
        "power_of_two_scales": bool(options.get("power_of_two_scales")),
        "bias": options.get("w1_bias") is not None,
        "fp16_activations": x.dtype == torch.float16,
    }


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Gives the layer that the plug-in runs for a folder, or None."""
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.layers.quantization import modelopt_quant
    from sglang.srt.model_loader import loader
    from sglang.srt.models.registry import ModelRegistry

    calls = []

    def warmup(*tensors, **options):
        calls.append(shape_of_call(*tensors, **options))
        return []

    monkeypatch.setattr(moejit, "warmup", warmup)
    monkeypatch.setattr(loader, "get_device_capability", torch.cuda.get_device_capability)
    monkeypatch.setattr(modelopt_quant, "scaled_fp8_quant", lambda weights, scale: (weights, scale))

    def serve(folder, tp=1):
        if experts := look_up(OWN_EXPERTS, folder):
            assert "FusedMoE(" not in inspect.getsource(pkgutil.resolve_name(experts))
            return None
        shape = shape_of(folder)
        # SGLang tells DeepSeek-V4's two formats apart by the weights' files.
        monkeypatch.setenv("SGLANG_DSV4_FP4_EXPERTS", str(int(shape["dtype"] != "fp8_w8a8")))
        model = read_model(completed(folder, tmp_path), monkeypatch)
        assert model.hf_config.architectures[0] in ModelRegistry.get_supported_archs()
        try:
            config = loader._get_quantization_config(model, LoadConfig())
        except ValueError as error:
            if "not supported for the current GPU" in str(error):
                return None  # SGLang does not start, for want of kernels for the other layers.
            raise
        options = {"top_k": shape["topk"], "with_bias": shape["bias"], "params_dtype": model.dtype}
        options["prefix"] = look_up(PREFIXES, folder) or "model.layers.5.mlp.experts"
        sizes = {name: shape[name] for name in ("experts", "hidden", "intermediate")}
        with runner(default_runner(model)), torch.device("meta"):
            finish_loading(build(**sizes, tp=tp, quant_config=config, **options, **activation_of(shape)))
        return calls.pop() if calls else None

    return serve


@pytest.mark.parametrize(
    ("row", "folder"), [pytest.param(row, folder, id=folder.name) for row in ROWS for folder in row.folders]
)
def test_table(row, folder, serve):
    layer, shape = serve(folder), shape_of(folder)
    # A checkpoint whose format SGLang mistakes fails to load.
    assert (layer is not None and layer["dtype"] == shape["dtype"]) == row.sglang
    if row.sglang:
        assert layer == {name: shape[name] for name in layer}


@pytest.mark.parametrize(
    ("name", "tp"),
    [
        *(("gpt-oss-120b", tp) for tp in (2, 4, 8)),
        *(("Qwen3-30B-" + method, tp) for method in ("awq", "gptq", "autoround", "ct-w4a8", "w4afp8") for tp in (4, 8)),
        *((name, 8) for name in ("DeepSeek-V4.1-Flash", "DeepSeek-V3.1-NVFP4", "Kimi-K2.5", "Kimi-K3")),
    ],
)
def test_shards_are_those_that_jit_tune_tunes(name, tp, serve):
    folder = next(folder for folder in FOLDERS if folder.name.endswith(f"--{name}"))
    layer, shape = serve(folder, tp), answer(f"shape --device-name NVIDIA_H200 --tp-size {tp} --model", folder)
    assert layer == {name: shape[name] for name in layer}
