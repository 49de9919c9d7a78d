"""Reads vLLM's `FusedMoEQuantConfig` by its attributes, so that vLLM need not be imported."""

from typing import Any

import torch

from moejit._core import ArgumentError, formats

_SAME_NAMES = (
    *("block_shape", "w1_scale", "w2_scale", "w1_zp", "w2_zp", "a1_scale", "a2_scale", "w1_bias", "w2_bias"),
    *("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit"),
)
# With NVFP4's 16-bit activations these are the global scales. Otherwise vLLM derives them, like the activations' global
# scales, for kernels that read converted weights.
_ALPHAS = {"g1_alphas": "w1_global_scale", "g2_alphas": "w2_global_scale"}
_ACTIVATION_GLOBAL_SCALES = ("a1_gscale", "a2_gscale")
# By the dtypes of the weights and the activations, the formats for which vLLM's own `use_*` properties are no guide.
_FORMATS_BY_DTYPES: dict[tuple[object, object], str] = {
    ("mxfp8", "mxfp8"): "fp8_w8a8",
    ("mxfp8", None): "fp8_w8a16",
    ("mxfp4", "fp8"): "mxfp4_w4a8",
    ("mxfp4", "mxfp8"): "mxfp4_w4a8",
    ("mxfp4", torch.float8_e4m3fn): "mxfp4_w4a8",
    ("int4", torch.float8_e4m3fn): "int4_w4a8",
}
_MXFP8_BLOCK = (1, 32)


def options_of(config: Any) -> dict[str, Any]:
    """The arguments of `fused_experts` that a config sets."""
    if config is None:
        return {}
    if not hasattr(config, "use_fp8_w8a8"):
        raise ArgumentError(f"quant_config must be a FusedMoEQuantConfig, but is a {type(config).__name__}")
    activations, weights = getattr(config, "quant_dtype", None), getattr(config, "weight_quant_dtype", None)
    names = _format_names(config, weights, activations)
    options: dict[str, Any] = {formats[name].flag: True for name in names}
    renamed = _ALPHAS if "nvfp4_w4a16" in names else {}
    for name in (*_ALPHAS, *_ACTIVATION_GLOBAL_SCALES):
        if name not in renamed and getattr(config, name, None) is not None:
            raise ArgumentError(f"quant_config has {name}, which moejit cannot apply")
    for name in (*_SAME_NAMES, *renamed):
        if (value := getattr(config, name, None)) is not None:
            options[renamed.get(name, name)] = value
    return {**options, **_scale_layout(config, names, weights, activations)}  # torch 2.6 cannot trace `|`.


def _format_names(config: Any, weights: object, activations: object) -> list[str]:
    if (weights, activations) in _FORMATS_BY_DTYPES:
        return [_FORMATS_BY_DTYPES[weights, activations]]
    names = [name for name, each in formats.items() if getattr(config, each.flag, False)]
    if (not names and (activations or weights)) or (activations and weights not in (None, activations)):
        raise ArgumentError(
            f"quant_config has {weights} weights and {activations} activations, which moejit cannot run"
        )
    return names


def _scale_layout(config: Any, names: list[str], weights: object, activations: object) -> dict[str, Any]:
    """vLLM reads `block_shape` from the activations, so it says nothing of weights whose blocks differ from theirs."""
    group = getattr(getattr(config, "_w1", None), "shape", None)
    if weights == "mxfp8":
        return {"block_shape": list(_MXFP8_BLOCK)}
    if names in (["fp8_w8a16"], ["int4_w4a8"]) and group is not None and min(group) > 0:
        return {"block_shape": list(group)}
    per_channel = getattr(config, "per_act_token_quant", False) or (
        activations and getattr(config, "per_out_ch_quant", False)
    )
    return {"per_channel_quant": True} if per_channel and weights not in ("mxfp4", "int4") else {}
