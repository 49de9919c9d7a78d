"""Decides whether a layer quantises its activations, where its weights leave a choice."""

from typing import Any

import vllm.envs
from vllm.config import get_current_vllm_config
from vllm.config.quantization import QUANT_KEY_NAMES, layer_target_spec_scope, user_activation_override
from vllm.platforms import current_platform

from moejit._serving.policy import Declined, has_scaled_products


def quantises_activations(module: Any, weights: str, *, stated: Any, offered: Any, is_w4a8: bool = False) -> bool:
    """Whether to quantise them in the `offered` way, or else keep them in 16 bits.

    `stated` is the checkpoint's scheme. It is a preference, which vLLM too drops for 16 bits unless the user insists.
    It is followed unasked where the tensor cores apply its scales, and for a checkpoint that was made for W4A8.
    Schemes are vLLM's quant keys, with None for 16 bits.

    Raises:
        Declined: The user demands another scheme.
    """
    offered = offered if current_platform.supports_fp8() else None
    demanded, is_demanded = _users_scheme(module)
    if is_demanded:
        if demanded not in (None, offered):
            raise _unmet(f"--quantization-config demands {_name(demanded)} activations", weights, offered)
        return demanded is not None
    if vllm.envs.VLLM_STRICT_QUANT_SCHEME:
        if stated not in (None, offered):
            raise _unmet("VLLM_STRICT_QUANT_SCHEME demands the checkpoint's kind of activations", weights, offered)
        return stated is not None
    if is_w4a8:
        return offered is not None
    return stated is not None and stated == offered and has_scaled_products()


def _users_scheme(module: Any) -> tuple[Any, bool]:
    """The scheme that --quantization-config gives this layer or all MoE layers, and whether it gives one."""
    online = module.quant_config.online_quantization_config or module.quant_config
    target = None
    if getattr(getattr(online, "args", None), "targets", None):
        target = online._resolve_targets_quant_method_metadata(module.layer_name, type(module))
    with layer_target_spec_scope(target[3] if target else None):
        scheme, is_set = user_activation_override("moe", get_current_vllm_config())
    return scheme, is_set


def _unmet(demand: str, weights: str, offered: Any) -> Declined:
    choices = "16-bit" if offered is None else f"16-bit or {_name(offered)}"
    return Declined(
        f"{demand}, but on this GPU moejit runs {weights} only with {choices} activations; drop that demand"
    )


def _name(scheme: Any) -> str:
    return next((name for name, key in QUANT_KEY_NAMES.items() if key == scheme), "other")
