"""Builds, loads and runs vLLM's own MoE layer."""

import copy
import importlib.util
import json
import tempfile
from pathlib import Path

import pytest
import torch
from checkpoints import CONFIGS, random_tokens, route

NAME = "model.layers.0.mlp.experts"
MAX_TOKENS = 20
IN_VLLM = [
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM: run scripts/test-servers.sh"),
    pytest.mark.usefixtures("config"),
]


def quant_config(fields, method=None):
    """vLLM's object for a checkpoint's quantization_config. `method` is the user's --quantization."""
    from vllm.model_executor.layers.quantization import get_quantization_config

    fields = copy.deepcopy(fields)
    method = method or model_config(quantization_config=fields).quantization
    return get_quantization_config(method).from_config(fields)


def build(kind="bf16", experts=4, hidden=128, intermediate=128, method=None, **options):
    from vllm.model_executor.layers.fused_moe import FusedMoEFactory
    from vllm.utils.torch_utils import set_default_torch_dtype

    quantization = quant_config(CONFIGS[kind], method) if CONFIGS[kind] else None
    defaults = {"top_k": 2, "params_dtype": torch.bfloat16, "custom_routing_function": route, "reduce_results": False}
    sizes = {"num_experts": experts, "hidden_size": hidden, "intermediate_size": intermediate}
    with set_default_torch_dtype(torch.bfloat16):  # As vLLM's loaders do.
        return FusedMoEFactory(**sizes, **{"prefix": NAME, "quant_config": quantization} | defaults | options)


def finish_loading(layer):
    layer.routed_experts.quant_method.process_weights_after_loading(layer.routed_experts)
    return layer


def build_for(checkpoint, **options):
    return build(checkpoint.kind, checkpoint.experts, checkpoint.hidden, checkpoint.intermediate, **options)


def tensors_of(checkpoint):
    """vLLM drops GPTQ's g_idx before a layer sees it."""
    return [(name, tensor) for name, tensor in checkpoint.tensors.items() if not name.endswith(".g_idx")]


def fill(layer, checkpoint):
    assert list(layer.load_weights(tensors_of(checkpoint)))
    return layer


def load(checkpoint, **options):
    return finish_loading(fill(build_for(checkpoint, **options), checkpoint))


def addresses_of(layer):
    return {name: parameter.data_ptr() for name, parameter in layer.named_parameters()}


def reload(first, second, config, **options):
    """A layer that started with one checkpoint and was updated to another, in the mode of VLLM_RELOAD_MODE."""
    from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
    from vllm.model_executor.model_loader.reload.inplace import reload_weights
    from vllm.model_executor.model_loader.utils import process_weights_after_loading

    layer = build_for(first, **options)
    model = torch.nn.Sequential(layer)
    model.load_weights = lambda tensors: set(layer.load_weights(tensors))
    record_metadata_for_reloading(model)
    fill(layer, first)
    config.model_config = model_config()
    process_weights_after_loading(model, config.model_config, torch.device("cpu"))
    captured = addresses_of(layer)
    reload_weights(config, model, tensors_of(second), None, is_checkpoint_format=True)
    config.model_config = None
    assert addresses_of(layer) == captured, "a CUDA graph would read the old weights"
    return layer


def reason_in(log):
    """Why the layer fell back."""
    return log.text.partition(f"moejit does not serve {NAME}: ")[2].partition("\n")[0]


def experts_of(layer):
    return layer.routed_experts.quant_method.moe_kernel.fused_experts


def forward(layer, x, logits):
    from vllm.config import get_current_vllm_config
    from vllm.forward_context import set_forward_context

    with set_forward_context(None, get_current_vllm_config(), num_tokens=len(x)):
        return layer(x, logits)


def check(layer, checkpoint, activation=None, tokens=5, router=route, **options):
    assert type(experts_of(layer)).__name__ == "MoejitExperts"
    x, logits = random_tokens(tokens, checkpoint)
    routes = router(x, logits, layer.moe_config.experts_per_token, False)
    checkpoint.assert_close(forward(layer, x, logits), checkpoint.expected(x, *routes, activation, **options))


def online(name):
    from vllm.config.quantization import _ONLINE_SHORTHANDS
    from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig

    return OnlineQuantizationConfig(_ONLINE_SHORTHANDS[name])


def model_config(**fields):
    from vllm.config import ModelConfig

    model = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "dtype": "bfloat16"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(model | fields))
        return ModelConfig(folder, skip_tokenizer_init=True, model_impl="transformers")
