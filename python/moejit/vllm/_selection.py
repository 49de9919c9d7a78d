"""Finds out whether moejit can serve a vLLM layer, and which quant method then loads it."""

import math
from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.config import get_current_vllm_config
from vllm.config.quantization import user_activation_override
from vllm.platforms import current_platform

from moejit import _core
from moejit._serving.layer import Layer
from moejit._serving.policy import Declined, choose
from moejit._serving.won_ranges import Ranges
from moejit.vllm._layout import plain_method

# Classes go by name, so that none is imported early. A model's own subclass may compute anything, and is left alone.
_LAYERS = {"RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts"}
# These work on each route's result before the sum, and refuse a kernel that has no hook for that.
_MODELS_WITH_ROUTE_HOOKS = {"ergo"}
# These hand over unquantised tokens, in rows that are not grouped by expert.
_ALL_TO_ALL_BACKENDS = {"allgather_reducescatter", "deepep_high_throughput"}
_MXFP4_GROUP = _core.formats["mxfp4_w4a16"].fixed_group


def select(module: Any, chosen: Any, choose_again: Callable[[], Any]) -> tuple[Any, Layer, Ranges | None]:
    """Given the quant method that vLLM chose, returns the one to use, the layer, and the token counts to serve.

    Raises:
        Declined: `chosen` stays, untouched.
    """
    moe, model_type = module.moe_config, getattr(_model(), "model_type", None)
    _check_deployment(module)
    quantization, block_shape = _format(chosen)
    _check_model(model_type, quantization)
    if quantization == "fp8_w8a8" and not current_platform.supports_fp8():
        quantization = "fp8_w8a16"  # As vLLM runs it there.
    method = plain_method(chosen, quantization, model_type, choose_again)
    hidden, intermediate = method.maybe_roundup_sizes(
        moe.hidden_dim, moe.intermediate_size_per_partition, moe.in_dtype, moe.moe_parallel_config
    )
    layer = Layer(
        experts=moe.num_local_experts,
        topk=moe.experts_per_token,
        hidden=hidden,
        intermediate=intermediate,
        dtype=moe.in_dtype,
        quantization=quantization,
        block_shape=block_shape,
        activation=_activation(moe),
        batch_invariant=vllm.envs.VLLM_BATCH_INVARIANT,
        # One rank may receive the tokens of all, padded for sequence parallelism.
        max_tokens=-(-moe.max_num_tokens // moe.sp_size) * moe.sp_size * moe.dp_size * moe.pcp_size,
        global_experts=moe.num_experts,
        scale_format=_scale_format(),
    )
    # vLLM's kernel gets one call to reserve its scratch, but each micro-batch would need its own.
    can_alternate = method is chosen and not get_current_vllm_config().parallel_config.use_ubatching
    return method, layer, choose(layer, can_alternate=can_alternate)


def _check_deployment(module: Any) -> None:
    moe, parallel = module.moe_config, module.moe_config.moe_parallel_config
    if type(module).__name__ not in _LAYERS:
        raise Declined(f"the model has its own kind of layer, {type(module).__name__}")
    if moe.is_lora_enabled:
        raise Declined("LoRA is enabled")
    if get_current_vllm_config().parallel_config.enable_elastic_ep:
        raise Declined("elastic expert parallelism is enabled")
    dispatches = parallel.use_all2all_kernels or parallel.use_passthrough_all2all
    if dispatches and parallel.all2all_backend not in _ALL_TO_ALL_BACKENDS:
        raise Declined(f"the all-to-all backend is {parallel.all2all_backend}")
    if moe.use_batched_activation_format:
        raise Declined("tokens arrive batched by expert")


def _check_model(model_type: str | None, quantization: str | None) -> None:
    if model_type in _MODELS_WITH_ROUTE_HOOKS:
        raise Declined("the model needs each route's result before the sum")
    if model_type == "flint" and quantization is None:
        raise Declined(
            "Flint decodes unquantised experts in a kernel of its own, which needs the backend that vLLM chose"
        )


def _format(method: Any) -> tuple[str | None, list[int] | None]:
    """The quantization and block shape."""
    match type(method).__name__:
        case "UnquantizedFusedMoEMethod":
            return None, None
        case "Fp8MoEMethod":
            return "fp8_w8a8", method.moe_block_shape
        case "CompressedTensorsW8A8Fp8MoEMethod" | "Fp8PerBlockOnlineMoEMethod":
            return "fp8_w8a8", method.weight_block_size
        case "ModelOptFp8MoEMethod" | "Fp8PerTensorOnlineMoEMethod" | "Fp8PtpcOnlineMoEMethod":
            return "fp8_w8a8", None
        case "CompressedTensorsW8A8Int8MoEMethod":
            return "int8_w8a8", None
        case "Int8OnlineMoEMethod":
            return "int8_w8a16", None
        case "CompressedTensorsWNA16MoEMethod":
            return _grouped(method.num_bits, method.group_size, method.moe)
        case "MoeWNA16Method":
            return _grouped(method.quant_config.weight_bits, method.quant_config.group_size, method.moe)
        case "GptOssMxfp4MoEMethod":  # This model's loader deals out whole groups.
            return _mxfp4(method)
        case "Mxfp4MoEMethod":
            _check_whole_mxfp4_groups(method.moe)
            return _mxfp4(method)
        case name:
            raise Declined(f"it does not know the weights of {name}")


def _model() -> Any:
    return getattr(get_current_vllm_config().model_config, "hf_config", None)


def _scale_format() -> str | None:
    quantization = getattr(_model(), "quantization_config", None) or {}
    return quantization.get("scale_fmt") if vllm.envs.VLLM_USE_DEEP_GEMM_E8M0 else None


def _grouped(bits: int, group: int, moe: Any) -> tuple[str, list[int]]:
    if bits not in (4, 8) or group <= 0:
        raise Declined(f"the weights have {bits} bits and a group size of {group}")
    # vLLM's loader splits groups until they divide both sizes, although moejit could take a short last one.
    return f"int{bits}_w{bits}a16", [0, math.gcd(group, moe.hidden_dim, moe.intermediate_size_per_partition)]


def _mxfp4(method: Any) -> tuple[str, None]:
    # A model's own scheme is a preference, which vLLM too drops for 16 bits unless it is told to be strict.
    demanded, _ = user_activation_override("moe", get_current_vllm_config())
    if vllm.envs.VLLM_STRICT_QUANT_SCHEME:
        demanded = method.activation_key
    if demanded is not None:
        raise Declined(f"it runs MXFP4 with 16-bit activations, not with {demanded}")
    return "mxfp4_w4a16", None


def _check_whole_mxfp4_groups(moe: Any) -> None:
    """vLLM's loader divides the weights' columns and the scales' columns among the ranks separately."""
    width = moe.intermediate_size_per_partition
    if moe.tp_size > 1 and width % _MXFP4_GROUP != 0:
        raise Declined(
            f"a shard of {width} columns cuts MXFP4 groups of {_MXFP4_GROUP}, so vLLM misplaces their scales, for its "
            "own kernels too; use another tensor-parallel size or --enable-expert-parallel"
        )


def _activation(moe: Any) -> dict[str, Any]:
    """The activation and the constants that all of vLLM's kernels heed for it."""
    name = moe.activation.value
    constants = {"gemm1_clamp_limit": moe.swiglu_limit, "gemm1_alpha": moe.swiglu_alpha, "gemm1_beta": moe.swiglu_beta}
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
            raise Declined(f"vLLM's kernels do not agree on the activation {name} with {constant}={given}")
    return {"activation": name, **constants}
