"""Importing this gives transformers `experts_implementation="moejit"`."""

from typing import Any

import torch
from transformers.integrations import finegrained_fp8, moe

from moejit import ArgumentError, fused_experts
from moejit._ops.experts import autocast_dtype
from moejit.transformers import _fp8, _gpt_oss, _loading
from moejit.transformers._transposed import with_contiguous_rows
from moejit.transformers._verdicts import verdict_on

__all__: list[str] = []

_HALF_DTYPES = (torch.bfloat16, torch.float16)


def _is_quantised(weights: torch.Tensor) -> bool:
    return weights.element_size() == 1


def _compute_dtype(hidden_states: torch.Tensor, weights: torch.Tensor) -> torch.dtype:
    """Under autocast, hidden states and even weights arrive in float32."""
    if _is_quantised(weights):
        return hidden_states.dtype if hidden_states.dtype in _HALF_DTYPES else autocast_dtype(weights) or torch.bfloat16
    is_castable = weights.dtype in (torch.float16, torch.float32)
    return (autocast_dtype(weights) if is_castable else None) or weights.dtype


def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # `to` is slow even when it has nothing to do.


def _weights(experts: Any, first: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Those of both products, as [experts, rows, columns or bytes], with any strides."""
    if _gpt_oss.is_packed(experts):
        return _gpt_oss.weights_of(experts)
    w1, w2 = getattr(experts, first), experts.down_proj
    return (w1.mT, w2.mT) if experts.is_transposed else (w1, w2)


def _usable(bias: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """On the CPU, a bias may lie in the checkpoint's memory map, which is not aligned to 16 bytes."""
    return bias if bias.dtype == dtype and not bias.is_cpu else bias.to(torch.float32, copy=bias.is_cpu)


def _run(experts: Any, hidden_states: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    first, halves = ("gate_up_proj", 2) if experts.has_gate else ("up_proj", 1)
    w1, w2 = _weights(experts, first)
    dtype = _compute_dtype(hidden_states, w1)
    if dtype not in _HALF_DTYPES:
        raise ArgumentError(f"its weights are {w1.dtype}, not bfloat16, float16, FP8 or FP4")
    options, objection = verdict_on(experts, (w2.size(0), w2.size(1), w1.size(1) // halves, ids.size(-1)))
    if objection:
        raise ArgumentError(objection)
    if experts.has_bias:
        w1_bias, w2_bias = getattr(experts, f"{first}_bias"), experts.down_proj_bias
        options = {**options, "w1_bias": _usable(w1_bias, dtype), "w2_bias": _usable(w2_bias, dtype)}
    x = _cast(hidden_states, dtype).contiguous()
    if _gpt_oss.is_packed(experts):
        return fused_experts(x, w1, w2, weights, ids, **_gpt_oss.format_of(experts), **options)
    if _is_quantised(w1):
        return _fp8.run(experts, first, x, weights, ids, options)
    if experts.is_transposed:
        w1, w2 = with_contiguous_rows(experts, first), with_contiguous_rows(experts, "down_proj")
    return fused_experts(x, _cast(w1, dtype), _cast(w2, dtype), weights, ids, **options)


def _forward(
    experts: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    try:
        return _cast(_run(experts, hidden_states, top_k_index, top_k_weights), hidden_states.dtype)
    except ArgumentError as error:
        reason = error.args[0]  # torch.compile fails on a `raise ... from` here.
    raise ArgumentError(f"moejit cannot run {type(experts).__name__}: {reason}. Choose another experts_implementation")


moe.ALL_EXPERTS_FUNCTIONS.register("moejit", _forward)
finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS.register("moejit", _forward)
_loading.install()
