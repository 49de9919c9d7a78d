"""Importing this gives transformers `experts_implementation="moejit"`."""

from typing import Any

import torch
from transformers.integrations import finegrained_fp8, moe

from moejit import ArgumentError, fused_experts
from moejit._ops.experts import autocast_dtype
from moejit.transformers import _fp8
from moejit.transformers._verdicts import verdict_on

__all__: list[str] = []

_HALF_DTYPES = (torch.bfloat16, torch.float16)


def _refusal(experts: Any, reason: object) -> ArgumentError:
    return ArgumentError(f"moejit cannot run {type(experts).__name__}: {reason}. Choose another experts_implementation")


def _compute_dtype(hidden_states: torch.Tensor, weights: torch.Tensor) -> torch.dtype:
    """Under autocast, hidden states and even weights arrive in float32."""
    is_fp8 = weights.dtype == torch.float8_e4m3fn
    if is_fp8 and hidden_states.dtype in _HALF_DTYPES:
        return hidden_states.dtype
    is_castable = is_fp8 or weights.dtype in (torch.float16, torch.float32)
    return (autocast_dtype(weights) if is_castable else None) or (torch.bfloat16 if is_fp8 else weights.dtype)


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # `to` is slow even when it has nothing to do.


def _forward(
    experts: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    w1, w2 = getattr(experts, first), experts.down_proj
    dtype = _compute_dtype(hidden_states, w1)
    if dtype not in _HALF_DTYPES:
        raise _refusal(experts, f"its weights are {w1.dtype}, not bfloat16, float16 or FP8")
    options, objection = verdict_on(experts, (*w2.shape, top_k_index.size(-1)))
    if objection:
        raise _refusal(experts, objection)
    if experts.has_bias:
        options = {**options, "w1_bias": getattr(experts, f"{first}_bias"), "w2_bias": experts.down_proj_bias}
    x = _cast(hidden_states, dtype).contiguous()
    try:
        if w1.dtype == torch.float8_e4m3fn:
            result = _fp8.run(experts, first, x, top_k_weights, top_k_index, options)
        else:
            result = fused_experts(x, _cast(w1, dtype), _cast(w2, dtype), top_k_weights, top_k_index, **options)
    except ArgumentError as error:
        raise _refusal(experts, error) from error
    return _cast(result, hidden_states.dtype)


moe.ALL_EXPERTS_FUNCTIONS.register("moejit", _forward)
finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS.register("moejit", _forward)
