"""Reads a loaded layer's parameters as the checkpoint stores them, in place of vLLM's conversion for its own kernel.

A reader leaves the weights in `w13_weight` and `w2_weight`, and returns the other tensors as arguments for vLLM's
`FusedMoEQuantConfig.make`. Parameters keep their identity and their memory, which reloading and CUDA graphs rely on.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.quantization.utils.quant_utils import amax_for_moe_activation_quant
from vllm.model_executor.utils import move_parameter, replace_parameter

from moejit._serving import packing

Tensors = dict[str, torch.Tensor]
Reader = Callable[[Any], Tensors]
Nvfp4Reader = Callable[[bool, Any], Tensors]  # It is told whether the activations are NVFP4 too.

# The prefix of each matrix's parameters, and of its arguments.
_MATRICES = {"w13": "w1", "w2": "w2"}
# Bounds the memory that rearranging needs beside the weights.
_EXPERTS_AT_ONCE = 16


def packed(module: Any) -> Tensors:
    """MXFP4 or int4 of compressed-tensors. Its int32 words hold the columns in the order of moejit's bytes."""
    for matrix in _MATRICES:
        move_parameter(module, f"{matrix}_weight_packed", f"{matrix}_weight")
        replace_parameter(module, f"{matrix}_weight", getattr(module, f"{matrix}_weight").data.view(torch.uint8))
    return _arguments(module, scale="weight_scale", bias="bias")


def modelopt_nvfp4(with_activations: bool, module: Any) -> Tensors:
    """Group scales in the "csf" encoding need no care, since vLLM decodes them as it reads the files."""
    tensors = _nvfp4(module, module.w13_weight_scale_2.data, module.w2_weight_scale_2.data)
    if with_activations:
        tensors |= _input_scales(module, module.w13_input_scale.data, module.w2_input_scale.data)
    return tensors


def compressed_tensors_nvfp4(with_activations: bool, module: Any) -> Tensors:
    """Its global scales are the reciprocals of ModelOpt's."""
    for matrix in _MATRICES:
        move_parameter(module, f"{matrix}_weight_packed", f"{matrix}_weight")
    tensors = _nvfp4(module, 1 / module.w13_weight_global_scale.data, 1 / module.w2_weight_global_scale.data)
    if with_activations:
        tensors |= _input_scales(module, 1 / module.w13_input_global_scale.data, 1 / module.w2_input_global_scale.data)
    return tensors


def gptq(module: Any) -> Tensors:
    """Symmetric GPTQ, whose int32 words and scales are stored transposed."""
    _rearrange_weights(module, lambda words: packing.as_bytes(words.mT))
    # vLLM makes room for biases whether or not the checkpoint has any.
    biases = _arguments(module, bias="bias") if module._loaded_expert_biases else {}
    return _arguments(module, scale="scales") | biases


def symmetric_awq(module: Any) -> Tensors:
    _rearrange_weights(module, packing.awq_weights)
    return _arguments(module, scale="scales")


def awq(module: Any) -> Tensors:
    for matrix in _MATRICES:
        _rearrange(module, f"{matrix}_qzeros", packing.awq_zero_points)
    return symmetric_awq(module) | _arguments(module, zp="qzeros")


def _nvfp4(module: Any, w13_global_scale: torch.Tensor, w2_global_scale: torch.Tensor) -> Tensors:
    """Keeps the global scales of both gate and up, of which vLLM's kernels take only the first."""
    replace_parameter(module, "w13_weight_scale_2", w13_global_scale.squeeze(1))  # [E] if there is no gate.
    replace_parameter(module, "w2_weight_scale_2", w2_global_scale)
    global_scales = {"g1_alphas": module.w13_weight_scale_2, "g2_alphas": module.w2_weight_scale_2}
    return _arguments(module, scale="weight_scale") | global_scales


def _input_scales(module: Any, w13_scales: torch.Tensor, w2_scales: torch.Tensor) -> Tensors:
    """As in vLLM's FlashInfer kernels, all experts share the largest, on every rank if experts can move."""
    balances_load = module.moe_config.moe_parallel_config.enable_eplb
    replace_parameter(module, "w13_input_scale", amax_for_moe_activation_quant(w13_scales, balances_load))
    replace_parameter(module, "w2_input_scale", amax_for_moe_activation_quant(w2_scales, balances_load))
    return {"a1_scale": module.w13_input_scale, "a2_scale": module.w2_input_scale}


def _arguments(module: Any, **parameters: str) -> Tensors:
    """Both matrices' parameters of the given names, as far as the layer has them."""
    return {
        f"{prefix}_{argument}": tensor
        for matrix, prefix in _MATRICES.items()
        for argument, name in parameters.items()
        if (tensor := getattr(module, f"{matrix}_{name}", None)) is not None
    }


def _rearrange_weights(module: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Converts the weights of AWQ or GPTQ, and makes their scales row-major."""
    for matrix in _MATRICES:
        _rearrange(module, f"{matrix}_qweight", convert)
        _rearrange(module, f"{matrix}_scales", lambda scales: scales.mT)
        move_parameter(module, f"{matrix}_qweight", f"{matrix}_weight")


def _rearrange(module: Any, name: str, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Overwrites a parameter's experts with what `convert` makes of them, which must have as many bytes."""
    stored = getattr(module, name).data
    for experts in stored.split(_EXPERTS_AT_ONCE):
        converted = convert(experts).clone(memory_format=torch.contiguous_format)
        experts.view(converted.dtype).view(converted.shape).copy_(converted)
    replace_parameter(module, name, stored.view(converted.dtype).view(len(stored), *converted.shape[1:]))
