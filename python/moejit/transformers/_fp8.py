"""Runs the weights and scales of transformers' `FP8Experts`, which holds FP8, MXFP8 or MXFP4."""

from typing import Any

import torch
from transformers.integrations.finegrained_fp8 import FP8Experts

from moejit import ArgumentError, fused_experts

_FP8 = torch.finfo(torch.float8_e4m3fn)
_MX_BLOCK = (1, 32)
_E8M0_DTYPES = (torch.float8_e8m0fnu, torch.uint8)
_LINEAR_IN_UP = [{"activation": name} for name in ("silu", "gelu", "gelu_tanh")]


def run(
    experts: Any, first: str, x: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor, options: dict[str, Any]
) -> torch.Tensor:
    """`first` names the weights of the first product, and `options` hold the activation."""
    if not isinstance(experts, FP8Experts):
        raise ArgumentError("its weights are quantised, but it is no FP8Experts, so their scales are unknown")
    layer = {"w1": getattr(experts, first), "w2": experts.down_proj, **options}
    if experts.down_proj.dtype != torch.float8_e4m3fn:
        return fused_experts(x, topk_weights=weights, topk_ids=ids, **layer, **_fp4_format(experts, first))
    layer.update(_weight_scales(experts, first))
    if experts.activation_scheme == "dynamic":
        # Scaling a product after every 32 columns costs more than FP8 activations save.
        layer["use_fp8_w8a16" if tuple(experts.block_size or ()) == _MX_BLOCK else "use_fp8_w8a8"] = True
        return fused_experts(x, topk_weights=weights, topk_ids=ids, **layer)
    if experts.activation_scheme != "static":
        raise ArgumentError(f"its activation_scheme is {experts.activation_scheme!r}")
    if options not in _LINEAR_IN_UP:
        raise ArgumentError("its static activation scales need a SiLU or GELU gate without clamps")
    if experts.block_size is not None and experts.down_proj.size(2) % experts.block_size[0]:
        raise ArgumentError("its static activation scales need gate and up weights that share no block")
    return _run_static(experts, x, weights, ids, layer)


def _fp4_format(experts: Any, first: str) -> dict[str, Any]:
    w1_scale, w2_scale = getattr(experts, f"{first}_scale_inv"), experts.down_proj_scale_inv
    # NVIDIA's DeepSeek-V4 checkpoints load into this class as uint8, and leave its scales uninitialised.
    if experts.down_proj.dtype != torch.int8:
        raise ArgumentError(
            f"its weights are {experts.down_proj.dtype}, as in an NVFP4 checkpoint, whose scales transformers drops"
        )
    if w2_scale.dtype not in _E8M0_DTYPES:
        raise ArgumentError(f"its FP4 weights have {w2_scale.dtype} scales, where MXFP4 needs the scale_fmt 'ue8m0'")
    if experts.activation_scheme != "dynamic":
        raise ArgumentError("its FP4 weights run with 16-bit activations, which cannot take static activation scales")
    return {"use_mxfp4_w4a16": True, "w1_scale": w1_scale, "w2_scale": w2_scale}


def _as_float(scales: torch.Tensor) -> torch.Tensor:
    """Bytes are E8M0, as they are to `fused_experts`."""
    return torch.exp2(scales.float() - 127) if scales.dtype == torch.uint8 else scales.float()


def _weight_scales(experts: Any, first: str) -> dict[str, Any]:
    w1_scale, w2_scale = getattr(experts, f"{first}_scale_inv"), experts.down_proj_scale_inv
    if experts.block_size is not None:
        return {"block_shape": experts.block_size, "w1_scale": w1_scale, "w2_scale": w2_scale}
    # Gate and up may have a scale each, which takes one for each row here.
    w1_scale, w2_scale = (_as_float(scale).view(len(scale), -1, 1) for scale in (w1_scale, w2_scale))
    w1_scale = w1_scale.repeat_interleave(getattr(experts, first).size(1) // w1_scale.size(1), 1)
    return {"per_channel_quant": True, "w1_scale": w1_scale, "w2_scale": w2_scale}


def _static_scales(experts: Any, name: str) -> torch.Tensor:
    scales = _as_float(getattr(experts, name))
    if scales.numel() != len(experts.down_proj):
        raise ArgumentError(f"its {name} does not hold one scale for each expert")
    return scales.flatten()


def _as_divisors(scales: torch.Tensor) -> torch.Tensor:
    """An expert that calibration never reached may have a scale of 0, which clips every value to 0."""
    return scales.masked_fill(scales == 0, torch.inf)


def _run_static(
    experts: Any, x: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor, layer: dict[str, Any]
) -> torch.Tensor:
    """Each expert has static activation scales of its own, where `fused_experts` takes one for all.

    So each route becomes a token that its expert's scale has quantised. The scale of the intermediate moves into the
    weights' scales: it divides those of the up rows, and multiplies those of the second product.
    """
    input_scales = _static_scales(experts, "gate_up_proj_activation_scale")
    route_scales = input_scales[ids.clamp(0, len(input_scales) - 1)]  # An id past the end is another rank's expert.
    routes = (x[:, None] / _as_divisors(route_scales)[..., None]).clamp(_FP8.min, _FP8.max).flatten(0, 1)

    intermediate_scales = _static_scales(experts, "down_proj_activation_scale").view(-1, 1, 1)
    gate_scale, up_scale = _as_float(layer["w1_scale"]).chunk(2, 1)
    scales = {
        "a1q_scale": route_scales.reshape(-1, 1),
        "a2_scale": route_scales.new_ones(1),
        "w1_scale": torch.cat([gate_scale, up_scale / _as_divisors(intermediate_scales)], 1),
        "w2_scale": _as_float(layer["w2_scale"]) * intermediate_scales,
    }
    results = fused_experts(
        routes.to(torch.float8_e4m3fn),
        topk_weights=weights.reshape(-1, 1),
        topk_ids=ids.reshape(-1, 1),
        out=x.new_empty(routes.shape),
        use_fp8_w8a8=True,
        **{**layer, **scales},
    )
    return results.view(*ids.shape, x.size(1)).sum(1)
