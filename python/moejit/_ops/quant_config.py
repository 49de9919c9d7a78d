"""Reads vLLM's `FusedMoEQuantConfig` by its attributes, so that vLLM need not be imported."""

from typing import Any

from moejit._core import ArgumentError, formats

_FORMAT_FLAGS = tuple(each.flag for each in formats.values())
_SAME_NAMES = (
    *("block_shape", "w1_scale", "w2_scale", "w1_zp", "w2_zp", "a1_scale", "a2_scale", "w1_bias", "w2_bias"),
    *("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit"),
)
# vLLM derives these for kernels that read converted weights.
_REFUSED_NAMES = ("g1_alphas", "g2_alphas", "a1_gscale", "a2_gscale")


def options_of(config: Any) -> dict[str, Any]:
    """The arguments of `fused_experts` that a config sets."""
    if config is None:
        return {}
    if not hasattr(config, "use_fp8_w8a8"):
        raise ArgumentError(f"quant_config must be a FusedMoEQuantConfig, but is a {type(config).__name__}")
    options: dict[str, Any] = {name: True for name in _FORMAT_FLAGS if getattr(config, name, False)}
    activations, weights = getattr(config, "quant_dtype", None), getattr(config, "weight_quant_dtype", None)
    if (not options and (activations or weights)) or (activations and weights not in (None, activations)):
        raise ArgumentError(
            f"quant_config has {weights} weights and {activations} activations, which moejit cannot run"
        )
    for name in _REFUSED_NAMES:
        if getattr(config, name, None) is not None:
            raise ArgumentError(f"quant_config has {name}, which moejit cannot apply")
    options.update({name: value for name in _SAME_NAMES if (value := getattr(config, name, None)) is not None})
    # vLLM reads block_shape from the activations, so there is none where those stay in 16 bits.
    group = getattr(getattr(config, "_w1", None), "shape", None)
    if options.get("use_fp8_w8a16") and group is not None and min(group) > 0:
        options["block_shape"] = list(group)
    if getattr(config, "per_act_token_quant", False) or (activations and getattr(config, "per_out_ch_quant", False)):
        options["per_channel_quant"] = True
    return options
