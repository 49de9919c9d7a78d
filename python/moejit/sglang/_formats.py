"""The checkpoint formats that SGLang would convert for kernels other than Triton's, and that moejit loads itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from sglang.srt import runtime_context as context

from moejit._serving import packing
from moejit._serving.policy import Declined, has_scaled_products

_E4M3, _E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


@dataclass(frozen=True)
class Part:
    """One of a matrix's tensors. Models find its parameter by name, so the name is the one that SGLang gives it."""

    name: str
    dtype: torch.dtype | None = None  # None stands for the model's.
    convert: Callable[[torch.Tensor], torch.Tensor] | None = None  # From the checkpoint's layout to moejit's.


@dataclass(frozen=True)
class Format:
    quantization: str  # The library's name for it.
    bits: int
    group: int | None  # The columns that share a scale, or None for a whole row.
    weights: Part
    scales: Part
    zero_points: Part | None = None
    global_scale: Part | None = None
    input_scale: Part | None = None
    unused: tuple[str, ...] = ()  # Tensors that the checkpoint may hold, and that models need a parameter for.

    @property
    def is_integer(self) -> bool:
        return self.quantization.startswith("int")


def recognize(module: Any, method: Any, runner: Any) -> Format | None:
    """The format that `method` would load, or None if it is not one of these. `runner` is the server's choice.

    Raises:
        Declined: It is a variant that moejit cannot run.
    """
    # Subclasses store other things under the same names, so only the classes themselves count.
    owner = module.scheme or method
    match type(owner).__name__:
        case "Mxfp4MoEMethod":
            return _mxfp4(module, runner, Part("weight", torch.uint8), Part("weight_scale", torch.uint8))
        case "CompressedTensorsW4A16Mxfp4MoE":
            stored = _mxfp4(module, runner, Part("weight_packed", torch.uint8), Part("weight_scale", torch.uint8))
            return replace(stored, unused=("input_global_scale",) if owner.has_input_global_scale else ())
        case "Fp8MoEMethod" if owner.use_mxfp8 and not owner.is_fp4_expert:
            _check_serialized(owner.quant_config.is_checkpoint_fp8_serialized, "MXFP8")
            return Format("fp8_w8a16", 8, 32, Part("weight", _E4M3), Part("weight_scale_inv", torch.uint8))
        case "Fp8MoEMethod" if not owner.is_fp4_expert or owner.dequant_fp4_to_fp8:
            return None
        case "Fp8MoEMethod" | "Mxfp4MarlinMoEMethod" | "Mxfp4FlashinferCutlassMoEMethod":
            return _mxfp4(module, runner, Part("weight", torch.int8), Part("weight_scale_inv", _E8M0))
        case "ModelOptNvFp4FusedMoEMethod":
            _check_serialized(owner.quant_config.is_checkpoint_nvfp4_serialized, "NVFP4")
            if owner.quant_config.group_size != 16:
                raise Declined(f"its NVFP4 weights are in groups of {owner.quant_config.group_size}, not 16")
            input_scale = Part("input_scale", torch.float32)
            is_w4a4 = not getattr(owner.quant_config, "is_w4a16", False)
            return _nvfp4("weight", Part("weight_scale_2", torch.float32), input_scale, is_w4a4=is_w4a4)
        case "CompressedTensorsW4A16Nvfp4MoE" | "CompressedTensorsW4A4Nvfp4MoE" | "MiniMaxM3Nvfp4MoE":
            global_scale = Part("weight_global_scale", torch.float32, torch.reciprocal)
            is_calibrated = getattr(owner, "has_input_global_scale", True)
            reciprocal = Part("input_global_scale", torch.float32, torch.reciprocal) if is_calibrated else None
            return _nvfp4(
                "weight_packed", global_scale, reciprocal, is_w4a4=type(owner).__name__ != "MiniMaxM3Nvfp4MoE"
            )
        case "CompressedTensorsWNA16MoE" if not runner.is_triton():
            return _compressed_integers(module, "a16")
        case "CompressedTensorsW4AFP8MoE":
            return _compressed_integers(module, "a8")
        case "W4AFp8MoEMethod":
            weights, scales = Part("weight", torch.uint8, packing.offset_nibbles), Part("weight_scale_inv")
            input_scale = Part("input_scale", torch.float32)
            return Format("int4_w4a8", 4, owner.quant_config.group_size, weights, scales, input_scale=input_scale)
        case "AWQMoEScheme":
            return _awq(owner.quant_config)
        case "GPTQMarlinMoEMethod":
            return _gptq(owner.quant_config)
    return None


def _mxfp4(module: Any, runner: Any, weights: Part, scales: Part) -> Format:
    by_user = runner.is_flashinfer_mxfp4() and context.get_exec().moe.flashinfer_mxfp4_moe_precision == "fp8"
    return Format("mxfp4_w4a8" if by_user or _asks_for_fp8(module) else "mxfp4_w4a16", 4, 32, weights, scales)


def _asks_for_fp8(module: Any) -> bool:
    """Whether an MXFP4 checkpoint wants FP8 activations with dynamic scales. SGLang loads no static ones."""
    if module.quant_config.get_name() != "compressed_tensors":
        return False
    inputs = _scheme(module).get("input_activations")
    return inputs is not None and (inputs.num_bits, inputs.type, inputs.dynamic) == (8, "float", True)


def _nvfp4(name: str, global_scale: Part, input_scale: Part | None, *, is_w4a4: bool) -> Format:
    """Activations stay in 16 bits unless the checkpoint and the tensor cores are made for NVFP4 ones."""
    weights, scales = Part(name, torch.uint8), Part("weight_scale", _E4M3)
    if input_scale and is_w4a4 and has_scaled_products():
        return Format("nvfp4_w4a4", 4, 16, weights, scales, global_scale=global_scale, input_scale=input_scale)
    unused = (input_scale.name,) if input_scale else ()
    return Format("nvfp4_w4a16", 4, 16, weights, scales, global_scale=global_scale, unused=unused)


def _compressed_integers(module: Any, activations: str) -> Format:
    stored = _scheme(module)["weights"]
    _check_order(stored.actorder in ("group", "dynamic"))
    bits, group = stored.num_bits, stored.group_size if stored.strategy == "group" else None
    weights, scales = Part("weight_packed", torch.uint8), Part("weight_scale")
    zero_points = None if stored.symmetric else Part("weight_zero_point", torch.uint8, packing.split_row_words)
    unused = ("weight_shape", "weight_g_idx")
    return Format(f"int{bits}_w{bits}{activations}", bits, group, weights, scales, zero_points, unused=unused)


def _awq(config: Any) -> Format:
    weights, scales = Part("qweight", torch.uint8, packing.awq_weights), Part("scales", convert=torch.t)
    zero_points = Part("qzeros", torch.uint8, packing.awq_zero_points)
    return Format("int4_w4a16", 4, _group(config), weights, scales, zero_points)


def _gptq(config: Any) -> Format:
    """SGLang takes only symmetric checkpoints this way, so their zero points say nothing."""
    _check_order(config.desc_act)
    bits = config.weight_bits
    weights, scales = Part("qweight", torch.uint8, torch.t), Part("scales", convert=torch.t)
    return Format(f"int{bits}_w{bits}a16", bits, _group(config), weights, scales, unused=("qzeros", "g_idx"))


def _group(config: Any) -> int | None:
    return None if config.group_size == -1 else int(config.group_size)


def _scheme(module: Any) -> dict[str, Any]:
    """The group of a compressed-tensors config that covers the experts. SGLang 0.5 takes MXFP4 without one."""
    module.quant_config._add_fused_moe_to_target_scheme_map()
    try:
        return module.quant_config.get_scheme_dict(module, f"{module.layer_name}.0.gate_proj") or {}
    except ValueError:
        return {}


def _check_serialized(is_serialized: bool, name: str) -> None:
    if not is_serialized:
        raise Declined(f"SGLang quantises its weights to {name} while loading; use a checkpoint that is stored so")


def _check_order(is_in_activation_order: bool) -> None:
    if is_in_activation_order:
        raise Declined("its groups are in activation order (desc_act or actorder); use a checkpoint made without that")
