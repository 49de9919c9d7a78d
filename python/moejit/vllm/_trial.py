"""Loads and runs a tiny layer like a given one, for the trial of an untested release."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoEFactory

from moejit import Error
from moejit._serving.layer import Layer
from moejit._serving.trial_checkpoint import EXPERTS, WIDTH, TrialCheckpoint
from moejit.vllm._experts import MoejitExperts

_CONSTANTS = ("swiglu_limit", "swiglu_alpha", "swiglu_beta", "activation_situ_beta", "activation_situ_linear_beta")


def run_tiny_layer(module: Any, layer: Layer) -> tuple[TrialCheckpoint, torch.Tensor, bool]:
    """It has one rank, and `module`'s name, by which a checkpoint may choose its format."""
    moe, config = module.moe_config, get_current_vllm_config()
    is_gated, device = not moe.activation.value.endswith("_no_mul"), torch.device(moe.device)
    with _unregistered(config.compilation_config), device:
        runner = FusedMoEFactory(
            *(EXPERTS, min(layer.topk, 2), WIDTH, WIDTH),
            params_dtype=layer.dtype,
            quant_config=module.quant_config,
            tp_size=1,
            dp_size=1,
            pcp_size=1,
            prefix=module.layer_name,
            activation=moe.activation.value,
            apply_router_weight_on_input=module.apply_router_weight_on_input,
            ckpt_names=("gate_proj", "down_proj", "up_proj" if is_gated else None),
            **{name: getattr(moe, name) for name in _CONSTANTS},
        )
        experts = runner.routed_experts
        checkpoint = TrialCheckpoint(experts, layer, is_gated=is_gated)
        list(runner.load_weights((".".join(map(str, name)), it) for name, it in checkpoint.tensors.items()))
        experts.quant_method.process_weights_after_loading(experts)
    if not isinstance(experts.quant_method.moe_kernel.fused_experts, MoejitExperts):
        raise Error("vLLM did not give the layer to moejit")
    batch = checkpoint.hidden_states, checkpoint.topk_weights, checkpoint.topk_ids.int()
    with set_forward_context(None, config):
        result = experts.forward_modular(*(tensor.to(device, copy=True) for tensor in batch))
    return checkpoint, result, module.apply_router_weight_on_input


@contextlib.contextmanager
def _unregistered(compilation: Any) -> Iterator[None]:
    """Keeps the layer out of the lists by which the model's graphs find theirs."""
    kept = compilation.static_forward_context, compilation.static_all_moe_layers
    compilation.static_forward_context, compilation.static_all_moe_layers = {}, []
    try:
        yield
    finally:
        compilation.static_forward_context, compilation.static_all_moe_layers = kept
