"""Importing this gives transformers `experts_implementation="moejit"`."""

from typing import Any

import torch
from transformers import activations
from transformers.integrations import finegrained_fp8, moe

from moejit import ArgumentError, fused_experts

__all__: list[str] = []

_ACTIVATIONS = {
    torch.nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
    activations.ReLUSquaredActivation: "relu2",
}


def _refusal(experts: Any, reason: str) -> ArgumentError:
    return ArgumentError(f"moejit cannot run {type(experts).__name__}: {reason}. Choose another experts_implementation")


def _activation(experts: Any) -> dict[str, Any]:
    """A gate is arbitrary code, so only those of known classes can be translated."""
    kind, limit = type(experts).__name__, None
    if kind in ("FP8Experts", "MiniMaxM3VLExperts") and experts.swiglu_alpha is not None:
        alpha, limit = experts.swiglu_alpha, experts.swiglu_limit
        return {
            "activation": "swigluoai_uninterleave",
            "gemm1_alpha": alpha,
            "gemm1_beta": 1.0,
            "gemm1_clamp_limit": limit,
        }
    if kind in ("Glm5NextTextExperts", "HYV4Experts"):
        return {"activation": "silu", "gemm1_clamp_limit": experts.swiglu_limit}
    if kind in ("FP8Experts", "DeepseekV4Experts"):
        limit = experts.limit
    elif experts.has_gate and type(experts)._apply_gate is not moe._default_apply_gate:
        raise _refusal(experts, "it has a gate of its own")
    name = "silu" if experts.act_fn is torch.nn.functional.silu else _ACTIVATIONS.get(type(experts.act_fn))
    if name is None:
        raise _refusal(experts, f"its activation is {experts.act_fn}")
    return {"activation": name if experts.has_gate else f"{name}_no_mul", "gemm1_clamp_limit": limit}


def _fp8_format(experts: Any, first: str) -> dict[str, Any]:
    """Static activation scales, of which transformers has one for each expert, yield to dynamic ones."""
    # Scales that are powers of two come in a dtype of their own.
    w1_scale, w2_scale = getattr(experts, f"{first}_scale_inv").float(), experts.down_proj_scale_inv.float()
    if experts.block_size is None:
        # Gate and up may have a scale each, which takes one for each row here.
        w1_scale = w1_scale.view(len(w1_scale), -1, 1)
        w1_scale = w1_scale.repeat_interleave(getattr(experts, first).size(1) // w1_scale.size(1), 1)
        return {"use_fp8_w8a8": True, "per_channel_quant": True, "w1_scale": w1_scale, "w2_scale": w2_scale.flatten()}
    return {"use_fp8_w8a8": True, "block_shape": experts.block_size, "w1_scale": w1_scale, "w2_scale": w2_scale}


def _forward(
    experts: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    if experts.is_transposed or not experts.is_concatenated:
        raise _refusal(experts, "its weights are transposed or interleaved")
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    w1, options = getattr(experts, first), _activation(experts)
    if w1.dtype == torch.float8_e4m3fn:
        options.update(_fp8_format(experts, first))
    elif w1.dtype not in (torch.bfloat16, torch.float16):
        raise _refusal(experts, f"its weights are {w1.dtype}, not bfloat16, float16 or FP8")
    if experts.has_bias:
        options.update(w1_bias=getattr(experts, f"{first}_bias"), w2_bias=experts.down_proj_bias)
    try:
        return fused_experts(hidden_states, w1, experts.down_proj, top_k_weights, top_k_index, **options)
    except ArgumentError as error:
        raise _refusal(experts, str(error)) from error


moe.ALL_EXPERTS_FUNCTIONS.register("moejit", _forward)
finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS.register("moejit", _forward)
