"""Translates a vLLM layer's activation function."""

from typing import Any

from moejit._serving.policy import Declined

_MODEL_FIELDS = {"gemm1_clamp_limit": "swiglu_limit", "gemm1_alpha": "swiglu_alpha", "gemm1_beta": "swiglu_beta"}


def activation_of(moe: Any) -> dict[str, Any]:
    """The function and the constants that all of vLLM's kernels heed for it, as arguments of `fused_experts`.

    Raises:
        Declined: The layer sets a constant that only some of those kernels heed.
    """
    name = moe.activation.value
    constants = {constant: getattr(moe, field) for constant, field in _MODEL_FIELDS.items()}
    # vLLM's Triton kernel uses these values whatever the layer says, while some others heed the layer.
    fixed: dict[str, float | None]
    match name:
        case "swigluoai_uninterleave":
            fixed = {}
        case "silu" | "swiglustep":
            fixed = {"gemm1_alpha": 1.0, "gemm1_beta": 0.0}
        case "swigluoai":
            fixed = {"gemm1_clamp_limit": 7.0, "gemm1_alpha": 1.702, "gemm1_beta": 1.0}
        case _:
            fixed = {"gemm1_clamp_limit": None, "gemm1_alpha": 1.0, "gemm1_beta": 0.0}
    for constant, value in fixed.items():
        if (given := constants.pop(constant)) not in (None, value):
            raise Declined(
                f"the model gives the activation function {name} the constant {_MODEL_FIELDS[constant]}={given}, which "
                "only some of vLLM's kernels heed; remove it from the model's config if it is not meant"
            )
    if name == "situ":
        up_cap = moe.activation_situ_linear_beta or 0  # To vLLM, one that is not positive means none.
        constants = {"gemm1_alpha": moe.activation_situ_beta, "gemm1_beta": up_cap if up_cap > 0 else None}
    return {"activation": name, **constants}
