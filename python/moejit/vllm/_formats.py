"""Names the format in which moejit runs the weights of each of vLLM's quant methods."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from vllm.model_executor.layers.quantization.utils.quant_utils import (
    kFp8DynamicTokenSym,
    kMxfp4Dynamic,
    kMxfp8Dynamic,
    kNvfp4Dynamic,
)
from vllm.platforms import current_platform

from moejit import _core
from moejit._serving.policy import Declined, has_scaled_products
from moejit.vllm import _storage
from moejit.vllm._precision import quantises_activations

_MX_GROUP = _core.formats["mxfp4_w4a16"].fixed_group
_NVFP4_GROUP = _core.formats["nvfp4_w4a16"].fixed_group


@dataclass(frozen=True)
class Format:
    name: str | None  # A key of `_core.formats`, or None for 16-bit weights.
    block_shape: list[int] | None = None
    is_mxfp8: bool = False
    reader: _storage.Reader | None = None  # Set where vLLM cannot be had to leave the weights in the plain layout.


def format_of(module: Any, method: Any) -> Format:
    """Classes go by name, so that none is imported early. An unknown subclass may compute anything, and is left alone.

    Raises:
        Declined: moejit does not read these weights, or would not run them as the user demands.
    """
    match type(method).__name__:
        case "UnquantizedFusedMoEMethod":
            return Format(None)
        case "Fp8MoEMethod":
            return _fp8(method.moe_block_shape)
        case "CompressedTensorsW8A8Fp8MoEMethod" | "Fp8PerBlockOnlineMoEMethod":
            return _fp8(method.weight_block_size)
        case "ModelOptFp8MoEMethod" | "Fp8PerTensorOnlineMoEMethod" | "Fp8PtpcOnlineMoEMethod":
            return _fp8(None)
        case (
            "ModelOptMxFp8FusedMoE"
            | "CompressedTensorsW8A8Mxfp8MoEMethod"
            | "INCMxfp8MoEMethod"
            | "Mxfp8OnlineMoEMethod"
        ):
            return _mxfp8(module)
        case "CompressedTensorsW8A8Int8MoEMethod":
            return Format("int8_w8a8")
        case "Int8OnlineMoEMethod":
            return Format("int8_w8a16")
        case "CompressedTensorsWNA16MoEMethod":
            return _integers(module, method.num_bits, method.group_size)
        case "MoeWNA16Method":
            return _integers(module, method.quant_config.weight_bits, method.quant_config.group_size)
        case "AutoAWQMoEMethod":
            reader = _storage.awq if method.quant_config.zero_point else _storage.symmetric_awq
            return _integers(module, method.quant_config.weight_bits, method.quant_config.group_size, reader)
        case "AutoGPTQMoEMethod":
            return _gptq(module, method.quant_config.weight_bits, method.quant_config.group_size)
        case "CompressedTensorsW4A8Fp8MoEMethod":
            return _int4_w4a8(module, method.group_size)
        case "GptOssMxfp4MoEMethod":  # This model's loader deals out whole groups.
            return Format(_mxfp4_name(module, method))
        case "Mxfp4MoEMethod" | "MarlinMxfp4MoEMethod":
            return _mxfp4(module, method)
        case "PackedMxfp4MoEMethod" | "CompressedTensorsW4A4Mxfp4MoEMethod" | "INCMxfp4MoEMethod":
            return _mxfp4(module, method, _storage.packed)
        case "CompressedTensorsW4A8Mxfp4MoEMethod":
            return _mxfp4(module, method, _storage.packed, is_w4a8=True)
        case "ModelOptNvFp4FusedMoE":
            return _nvfp4(module, method, method.quant_config.group_size, _storage.modelopt_nvfp4)
        case "CompressedTensorsW4A4Nvfp4MoEMethod":
            return _nvfp4(module, method, method.group_size, _storage.compressed_tensors_nvfp4)
        case _:
            origin = module.quant_config.get_name() if module.quant_config else "the model's own code"
            raise Declined(
                f"it does not read the format that these experts get from {origin}; use a checkpoint with 16-bit, FP8, "
                "MXFP8, NVFP4, MXFP4, int8 or int4 experts from ModelOpt, compressed-tensors, AWQ, GPTQ or AutoRound"
            )


def _fp8(block_shape: list[int] | None) -> Format:
    """Without FP8 instructions, vLLM too keeps the activations in 16 bits."""
    return Format("fp8_w8a8" if current_platform.supports_fp8() else "fp8_w8a16", block_shape)


def _mxfp8(module: Any) -> Format:
    """Unless the tensor cores apply a scale for every 32 columns, 16-bit activations are faster."""
    _check_whole_groups(module, "MXFP8", _MX_GROUP)
    quantises = quantises_activations(module, "MXFP8", stated=kMxfp8Dynamic, offered=kMxfp8Dynamic)
    return Format("fp8_w8a8" if quantises else "fp8_w8a16", [1, _MX_GROUP], is_mxfp8=True)


def _integers(module: Any, bits: int, group: int, reader: _storage.Reader | None = None) -> Format:
    if bits not in (4, 8) or group <= 0:
        scales = f"every {group} columns" if group > 0 else "each row"
        raise Declined(
            f"the weights have {bits} bits and a scale for {scales}; use a checkpoint with 4 or 8 bits in groups"
        )
    # vLLM's loader splits groups until they divide both sizes, although moejit could take a short last one.
    group = math.gcd(group, module.moe_config.hidden_dim, module.moe_config.intermediate_size_per_partition)
    return Format(f"int{bits}_w{bits}a16", [0, group], reader=reader)


def _gptq(module: Any, bits: int, group: int) -> Format:
    if group > 0:
        return _integers(module, bits, group, _storage.gptq)
    # A row's last group may be short, so the longer row's length gives each row of both matrices one scale.
    row = max(module.moe_config.hidden_dim, module.moe_config.intermediate_size_per_partition)
    return Format(f"int{bits}_w{bits}a16", [0, row], reader=_storage.gptq)


def _int4_w4a8(module: Any, group: int) -> Format:
    scheme = kFp8DynamicTokenSym
    quantises = quantises_activations(module, "int4", stated=scheme, offered=scheme, is_w4a8=True)
    return Format("int4_w4a8" if quantises else "int4_w4a16", [0, group], reader=_storage.packed)


def _mxfp4(module: Any, method: Any, reader: _storage.Reader | None = None, *, is_w4a8: bool = False) -> Format:
    _check_whole_groups(module, "MXFP4", _MX_GROUP)
    return Format(_mxfp4_name(module, method, is_w4a8=is_w4a8), reader=reader)


def _mxfp4_name(module: Any, method: Any, *, is_w4a8: bool = False) -> str:
    # Before 0.36, the methods for packed weights know only whether the GPU can quantise activations to MXFP4.
    stated = kMxfp4Dynamic if getattr(method, "use_cutlass_mxfp4", False) else getattr(method, "activation_key", None)
    offered = kMxfp8Dynamic if has_scaled_products() else kFp8DynamicTokenSym
    quantises = quantises_activations(module, "MXFP4", stated=stated, offered=offered, is_w4a8=is_w4a8)
    return "mxfp4_w4a8" if quantises else "mxfp4_w4a16"


def _nvfp4(module: Any, method: Any, group: int, reader: _storage.Nvfp4Reader) -> Format:
    if group != _NVFP4_GROUP:
        raise Declined(f"the NVFP4 groups have {group} columns; use a checkpoint with the usual {_NVFP4_GROUP}")
    _check_whole_groups(module, "NVFP4", group)
    stated = None if method.use_a16 else kNvfp4Dynamic
    # Only a checkpoint that states NVFP4 activations has their global scales.
    quantises = quantises_activations(module, "NVFP4", stated=stated, offered=stated if has_scaled_products() else None)
    return Format("nvfp4_w4a4" if quantises else "nvfp4_w4a16", reader=functools.partial(reader, quantises))


def _check_whole_groups(module: Any, weights: str, group: int) -> None:
    """vLLM's loader divides the weights' columns and the scales' columns among the ranks separately."""
    width = module.moe_config.intermediate_size_per_partition_unpadded
    if module.moe_config.tp_size > 1 and width % group != 0:
        raise Declined(
            f"a shard of {width} columns cuts {weights} groups of {group}, so vLLM misplaces their scales, for its "
            "own kernels too; use another --tensor-parallel-size or --enable-expert-parallel"
        )
