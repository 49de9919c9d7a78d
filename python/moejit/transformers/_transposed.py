"""Lets `fused_experts` read weights that a module keeps as [experts, columns, rows]."""

from typing import Any

import torch

from moejit import ArgumentError
from moejit._ops.custom_ops import is_traced


def with_contiguous_rows(experts: Any, name: str) -> torch.Tensor:
    """The named weights as [experts, rows, columns]. The first call re-strides them, keeping their shape and values."""
    if getattr(experts, name).stride(1) != 1:
        _restride(experts, name)
    weights: torch.Tensor = getattr(experts, name)
    return weights.mT


def _restride(experts: Any, name: str) -> None:
    weights = getattr(experts, name)
    # A graph would repeat the copy in every run, and a captured one would read it from freed memory.
    if torch.compiler.is_compiling() or is_traced() or (weights.is_cuda and torch.cuda.is_current_stream_capturing()):
        raise ArgumentError("its weights are transposed, so it needs one eager call before it is traced or captured")
    if name not in experts._parameters:
        raise ArgumentError(f"its {name} is transposed and is no parameter, so every call would copy it")
    with torch.inference_mode(weights.is_inference()):  # The model may yet be trained with another implementation.
        restrided = weights.detach().mT.contiguous().mT
        if isinstance(weights, torch.nn.Parameter):
            weights.data = restrided
        else:  # A rank's part of a DTensor, which transformers takes back only as a new parameter.
            setattr(experts, name, torch.nn.Parameter(restrided, weights.requires_grad))
