"""Finds out whether moejit can serve a vLLM layer, and which quant method then loads it."""

import copy
import math
from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import Mxfp4MoeBackend
from vllm.platforms import current_platform

from moejit._serving import Declined, Layer, choose
from moejit._won_ranges import Ranges
from moejit.vllm._experts import MoejitExperts

# Classes go by name, so that none is imported early. A model's own subclass may compute anything, and is left alone.
_LAYERS = {"RoutedExperts", "GptOssRoutedExperts", "TransformersRoutedExperts"}
_KERNELS_OF_PLAIN_WEIGHTS = {"TritonExperts", "TritonWNA16Experts", "TritonOrCutlassExperts"}
# These work on each route's result before the sum, and refuse a kernel that has no hook for that.
_MODELS_WITH_ROUTE_HOOKS = {"ergo"}
# These hand over unquantised tokens, in rows that are not grouped by expert.
_ALL_TO_ALL_BACKENDS = {"allgather_reducescatter", "deepep_high_throughput"}


def select(module: Any, chosen: Any, choose_again: Callable[[], Any]) -> tuple[Any, Layer, Ranges | None]:
    """Given the quant method that vLLM chose, returns the one to use, the layer, and the token counts to serve.

    Raises:
        Declined: `chosen` stays, untouched.
    """
    moe = module.moe_config
    _check_deployment(module)
    quantization, block_shape = _format(chosen)
    if quantization == "fp8_w8a8" and not current_platform.supports_fp8():
        quantization = "fp8_w8a16"  # As vLLM runs it there.
    method = _with_plain_weights(chosen, quantization, choose_again)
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
        has_bias=moe.has_bias,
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
    if getattr(_model(), "model_type", None) in _MODELS_WITH_ROUTE_HOOKS:
        raise Declined("the model needs each route's result before the sum")
    if moe.is_lora_enabled:
        raise Declined("LoRA is enabled")
    if get_current_vllm_config().parallel_config.enable_elastic_ep:
        raise Declined("elastic expert parallelism is enabled")
    dispatches = parallel.use_all2all_kernels or parallel.use_passthrough_all2all
    if dispatches and parallel.all2all_backend not in _ALL_TO_ALL_BACKENDS:
        raise Declined(f"the all-to-all backend is {parallel.all2all_backend}")
    if moe.use_batched_activation_format:
        raise Declined("tokens arrive batched by expert")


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
        case "GptOssMxfp4MoEMethod" | "Mxfp4MoEMethod":
            return "mxfp4_w4a16", None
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
    # vLLM splits groups that a shard would cut.
    return f"int{bits}_w{bits}a16", [0, math.gcd(group, moe.hidden_dim, moe.intermediate_size_per_partition)]


def _with_plain_weights(chosen: Any, quantization: str | None, choose_again: Callable[[], Any]) -> Any:
    """A quant method that leaves the weights in the layout that moejit reads."""
    if chosen.experts_cls is None:
        raise Declined("vLLM has no kernel for this platform")
    if chosen.experts_cls.__name__ in _KERNELS_OF_PLAIN_WEIGHTS:
        return chosen
    if quantization == "mxfp4_w4a16":
        # Only emulation leaves these unconverted, and its own kernel needs a package that may be absent.
        method = copy.copy(chosen)
        method.mxfp4_backend, method.experts_cls = Mxfp4MoeBackend.EMULATION, MoejitExperts
        return method
    if quantization == "fp8_w8a16":
        # Triton refuses these. The backend decides only that activations stay as they are; the class converts weights.
        method = copy.copy(chosen)
        method.fp8_backend, method.experts_cls = Fp8MoeBackend.MARLIN, MoejitExperts
        return method
    moe = chosen.moe
    requested, moe.moe_backend = moe.moe_backend, "triton"
    try:
        return choose_again()
    except ValueError as error:
        raise Declined(f"vLLM cannot load its weights in the plain layout: {error}") from error
    finally:
        moe.moe_backend = requested


def _activation(moe: Any) -> dict[str, Any]:
    """Passes on only the constants that vLLM's kernels heed."""
    options = {"activation": moe.activation.value}
    if moe.activation.value in ("silu", "swiglustep", "swigluoai_uninterleave"):
        options["gemm1_clamp_limit"] = moe.swiglu_limit
    if moe.activation.value == "swigluoai_uninterleave":
        options.update(gemm1_alpha=moe.swiglu_alpha, gemm1_beta=moe.swiglu_beta)
    return options
