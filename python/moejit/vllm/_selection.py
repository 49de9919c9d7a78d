"""Finds out whether moejit can serve a vLLM layer, and which quant method then loads it."""

from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.config import get_current_vllm_config

from moejit._serving.layer import Layer
from moejit._serving.policy import WITHOUT_EVIDENCE, Declined, choose, has_scaled_products
from moejit._serving.settings import setting
from moejit._serving.won_ranges import Ranges
from moejit.vllm import _dispatch
from moejit.vllm._activation import activation_of
from moejit.vllm._formats import Format, format_of
from moejit.vllm._layout import own_decode_kernels, plain_method

# Classes go by name, so that none is imported early. A model's own subclass may compute anything, and is left alone.
_LAYERS = {"RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts"}
# These work on each route's result before the sum, and refuse a kernel that has no hook for that.
_MODELS_WITH_ROUTE_HOOKS = {"ergo"}
_NO_CURE = "no setting changes that"


def select(module: Any, chosen: Any, choose_again: Callable[[], Any]) -> tuple[Any, Layer, Ranges | None]:
    """Given the quant method that vLLM chose, returns the one to use, the layer, and the token counts to serve.

    Raises:
        Declined: `chosen` stays, untouched.
    """
    moe, model_type = module.moe_config, getattr(_model(), "model_type", None)
    _check_deployment(module)
    weights = format_of(module, chosen)
    _check_model(model_type, weights)
    method = plain_method(chosen, weights, model_type, choose_again)
    hidden, intermediate = method.maybe_roundup_sizes(
        moe.hidden_dim, moe.intermediate_size_per_partition, moe.in_dtype, moe.moe_parallel_config
    )
    layer = Layer(
        experts=moe.num_local_experts,
        topk=moe.experts_per_token,
        hidden=hidden,
        intermediate=intermediate,
        dtype=moe.in_dtype,
        quantization=weights.name,
        block_shape=weights.block_shape,
        activation=activation_of(moe),
        batch_invariant=vllm.envs.VLLM_BATCH_INVARIANT,
        # One rank may receive the tokens of all, padded for sequence parallelism.
        max_tokens=-(-moe.max_num_tokens // moe.sp_size) * moe.sp_size * moe.dp_size * moe.pcp_size,
        global_experts=moe.num_experts,
        scale_format=_scale_format(weights),
    )
    # vLLM's kernel gets one call to reserve its scratch, but each micro-batch would need its own. And it may take a
    # scale from the whole batch, padding too.
    is_plain_batch = not (
        get_current_vllm_config().parallel_config.use_ubatching
        or _dispatch.backend_of(moe) in _dispatch.PADDING_BACKENDS
    )
    ranges = choose(layer, [chosen.experts_cls.__name__], can_alternate=method is chosen and is_plain_batch)
    _dispatch.check_buffers(moe, layer)
    return method, layer, ranges


def _check_deployment(module: Any) -> None:
    if type(module).__name__ not in _LAYERS:
        raise Declined(f"the model has its own code for the experts; {_NO_CURE}")
    if module.moe_config.is_lora_enabled:
        raise Declined("LoRA is enabled; merge the adapter into the weights and drop --enable-lora")
    if get_current_vllm_config().parallel_config.enable_elastic_ep:
        raise Declined("elastic expert parallelism is enabled; drop --enable-elastic-ep")
    _dispatch.check_layout(module.moe_config)


def _check_model(model_type: str | None, weights: Format) -> None:
    if model_type in _MODELS_WITH_ROUTE_HOOKS:
        raise Declined(f"the model needs each route's result before the sum, which moejit does not keep; {_NO_CURE}")
    if setting() == "on" and (kernels := own_decode_kernels(model_type)):
        raise Declined(f"it is not measured against {kernels}, which serving would switch off; {WITHOUT_EVIDENCE}")
    if model_type == "flint" and weights.name is None:
        raise Declined(
            "Flint decodes unquantised experts in a kernel of its own, which needs the backend that vLLM chose; "
            "quantise them, for example with --quantization fp8_per_block"
        )


def _model() -> Any:
    return getattr(get_current_vllm_config().model_config, "hf_config", None)


def _scale_format(weights: Format) -> str | None:
    if weights.is_mxfp8:
        return "ue8m0"
    if weights.name == "mxfp4_w4a8" and has_scaled_products():
        return "mx"
    quantization = getattr(_model(), "quantization_config", None) or {}
    return quantization.get("scale_fmt") if vllm.envs.VLLM_USE_DEEP_GEMM_E8M0 else None
