"""Presents a testbed's layer to vLLM as a checkpoint of the usual kind for its format."""

from typing import Any

import torch

from moejit._serving.packing import as_bytes
from moejit._tuning.random_layer import Arguments
from moejit._tuning.reference import float_scales, true_weights
from moejit._tuning.shape import Shape

# Each matrix's prefix among vLLM's parameters, and its names for the matrix and its input's scale in a testbed.
_MATRICES = {"w13": ("w1", "a1_scale"), "w2": ("w2", "a2_scale")}
# What follows those prefixes.
_SUFFIXES = {
    "weight": "",
    "weight_packed": "",
    "weight_scale": "_scale",
    "weight_scale_inv": "_scale",
    "weight_scale_2": "_global_scale",
    "weight_zero_point": "_zp",
    "bias": "_bias",
}
_NVFP4_INPUT_SCALE = 1 / 128  # Only kernels with FP4 activations use it. It leaves room for values up to 21.


def is_quantized_online(shape: Shape) -> bool:
    """vLLM has no checkpoints of signed int8 weights alone, but makes such weights while it loads."""
    return shape.dtype == "int8_w8a16" and not (shape.integer_groups or shape.block_shape)


def quantization_config(shape: Shape) -> dict[str, Any] | None:
    """That field of the checkpoint's config.json."""
    if shape.format is None or is_quantized_online(shape):
        return None
    if shape.dtype.startswith("nvfp4"):
        return {"quant_method": "modelopt_fp4", "quant_algo": "NVFP4", "group_size": 16, "ignore": []}
    if shape.dtype == "mxfp4_w4a16":
        return {"quant_method": "gpt_oss_mxfp4" if shape.interleaved else "mxfp4"}
    if shape.e8m0_scales and shape.checkpoint_block_shape == [1, 32]:
        return {"quant_method": "modelopt_mxfp8", "quant_algo": "MXFP8", "ignore": []}
    if shape.dtype.startswith("fp8") and not shape.per_channel:
        return {
            "quant_method": "fp8",
            "activation_scheme": "static" if shape.static_scales else "dynamic",
            "weight_block_size": shape.checkpoint_block_shape,
        }
    return _compressed_tensors(shape, shape.format.bits, "float" if shape.format.floats else "int")


def _compressed_tensors(shape: Shape, bits: int, kind: str) -> dict[str, Any]:
    weights: dict[str, Any] = {"num_bits": bits, "type": kind, "symmetric": not shape.zero_points}
    inputs: dict[str, Any] = {"num_bits": 8, "type": "int" if shape.dtype == "int8_w8a8" else "float"}
    inputs |= {"strategy": "tensor" if shape.static_scales else "token", "dynamic": not shape.static_scales}
    if shape.dtype == "mxfp4_w4a8":
        layout, groups = "mxfp4-pack-quantized", {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
        weights |= {"type": "float"} | groups
        inputs |= {} if shape.static_scales else groups
    elif shape.integer_groups:
        layout, by_group = "pack-quantized", {"strategy": "group", "group_size": shape.integer_groups[1]}
        weights |= by_group if shape.group_size else {"strategy": "channel"}
    else:
        layout, by_block = f"{kind}-quantized", {"strategy": "block", "block_structure": shape.checkpoint_block_shape}
        weights |= by_block if shape.block_shape else {"strategy": "channel" if shape.per_channel else "tensor"}
    # An FP8 checkpoint asks for FP8 activations even if the GPU then lacks them.
    has_inputs = shape.activation_bits == 8 or shape.dtype == "fp8_w8a16"
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs if has_inputs else None}
    return {"quant_method": "compressed-tensors", "format": layout, "ignore": [], "config_groups": {"experts": scheme}}


def fill_parameters(module: Any, shape: Shape, layer: Arguments) -> None:
    """Leaves vLLM's `RoutedExperts` as its loader would. That loader takes one expert at a time, which is slow."""
    for name, parameter in list(module.named_parameters(recurse=False)):
        prefix, _, suffix = name.partition("_")
        if prefix not in _MATRICES:
            continue
        matrix, input_scale = _MATRICES[prefix]
        if suffix == "input_scale":
            parameter.data.fill_(float(layer.get(input_scale, _NVFP4_INPUT_SCALE)))
        elif suffix == "weight" and is_quantized_online(shape):
            values = [true_weights(shape, layer, matrix, e).to(shape.activations) for e in range(shape.experts)]
            module.register_parameter(name, torch.nn.Parameter(torch.stack(values), requires_grad=False))
        elif suffix == "bias" and is_quantized_online(shape):
            module.register_parameter(name, torch.nn.Parameter(layer[f"{matrix}_bias"].clone(), requires_grad=False))
        elif suffix in _SUFFIXES and (source := layer.get(matrix + _SUFFIXES[suffix])) is not None:
            target = parameter.data.mT if getattr(parameter, "is_transposed", False) else parameter.data
            halves = 2 if matrix == "w1" and shape.gated and not shape.interleaved else 1
            is_padded_to_blocks = suffix == "weight_scale_inv" and module.moe_config.tp_shard_with_padding
            step = _pieces_per_block(shape) if is_padded_to_blocks else 1
            _copy(target, _as_stored(source, suffix, target.dtype), halves, step)


def _pieces_per_block(shape: Shape) -> int:
    assert shape.block_shape and shape.checkpoint_block_shape
    return shape.checkpoint_block_shape[0] // shape.block_shape[0]


def _as_stored(source: torch.Tensor, suffix: str, dtype: torch.dtype) -> torch.Tensor:
    if suffix == "weight_zero_point":  # Its words run along the rows.
        return as_bytes(source.mT).view(dtype).mT
    if suffix.startswith("weight_scale") and dtype.itemsize > 1:
        return float_scales(source)
    return source if suffix == "bias" else source.view(dtype)


def _copy(target: torch.Tensor, source: torch.Tensor, halves: int, step: int) -> None:
    """Copies every `step`th row and column. vLLM may have padded the columns, and the rows of each half."""
    if source.ndim == 1:  # One value for an expert, which vLLM may want for each half.
        target.view(len(source), -1).copy_(source[:, None])
        return
    if source.ndim == 2:
        target, source = target[..., None], source[..., None]
    target.zero_()
    for to, half in zip(target.chunk(halves, 1), source.chunk(halves, 1), strict=True):
        part = half[:, ::step, ::step]
        to[:, : part.size(1), : part.size(2)].copy_(part)
