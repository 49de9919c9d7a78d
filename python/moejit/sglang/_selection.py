"""Describes an SGLang layer in moejit's terms, or says why that cannot be done."""

import math
from typing import Any

from sglang.srt import runtime_context as context
from sglang.srt.layers.moe.utils import get_moe_runner_backend

from moejit._serving.layer import Layer
from moejit._serving.policy import Declined
from moejit.sglang import _dispatch

# Any other loader may bring tensors that another process has sharded and processed.
_CHECKPOINT_LOAD_FORMATS = {
    *("auto", "safetensors", "pt", "npcache", "mistral", "layered"),
    *("fastsafetensors", "instanttensor", "runai_streamer", "dummy"),
}
_SITU_ALPHA = 4.0  # SGLang's default.

# SGLang's Triton runner descends from vLLM's kernels, so a user's comparison with those stands in for one with it.
TRITON_RIVALS = ("SGLang's triton runner", "TritonExperts", "TritonWNA16Experts")


def name_of(module: Any) -> str:
    return str(module.layer_name or f"layer {module.layer_id}")


def rivals(runner: Any) -> tuple[str, ...]:
    """For a layer that would not go to the Triton runner."""
    return ("SGLang's default runner" if runner.is_auto() else f"SGLang's {runner.value} runner",)


def is_sglangs(quantization: object) -> bool:
    """Whether a config, method or scheme is one of SGLang's general ones, rather than a model's or a plug-in's."""
    return type(quantization).__module__.startswith("sglang.srt.layers.quantization.")


def triton_runner(module: Any) -> Any:
    # With compressed-tensors, the runner belongs to the layer's scheme.
    owner = module.scheme or module.quant_method
    if not is_sglangs(owner):
        raise Declined("the model runs its experts with code of its own")
    runner = getattr(owner, "runner", None)
    if runner is not None and runner.runner_backend.is_triton() and (runner.fused_func or _dispatch.is_all_to_all()):
        return runner
    named = get_moe_runner_backend()
    if not (named.is_auto() or named.is_triton()):
        raise Declined(f"SGLang lays out its weights for the runner {named.value}; try --moe-runner-backend triton")
    name = module.quant_config.get_name() if module.quant_config else "16-bit"
    raise Declined(f"it cannot read these {name} weights; docs/serving.md lists the formats that it serves")


def check_deployment() -> None:
    moe = context.get_exec().moe
    if context.get_lora().enable_lora or context.get_lora().lora_paths:
        raise Declined("LoRA is enabled; merge the adapters into the checkpoint")
    _dispatch.check_backend()
    if context.get_parallel().attn_cp_size > 1:
        # Its tokens may arrive in FP8 only, beside hidden states that hold nothing.
        raise Declined("context parallelism is enabled; use tensor or data parallelism for attention")
    if moe.enable_paged_experts or moe.kt_weight_path:
        raise Declined("some experts are kept off the GPU; drop --enable-paged-experts and --kt-weight-path")


def loads_checkpoint() -> bool:
    """Whether all weights arrive in a checkpoint's layout, and no other process reads them from memory."""
    model = context.get_model()
    formats = {model.load_format, context.get_spec().speculative_draft_load_format or model.load_format}
    is_shared = model.weight_cache_mode != "off" or model.remote_instance_weight_loader_start_seed_via_transfer_engine
    return not is_shared and formats <= _CHECKPOINT_LOAD_FORMATS


def describe(module: Any, quantization: str | None, block_shape: list[int] | None) -> Layer:
    config, schedule = module.moe_runner_config, context.get_schedule()
    if config.no_combine:
        raise Declined("the model combines the routes itself")
    return Layer(
        experts=config.num_local_experts,
        topk=config.top_k,
        hidden=config.hidden_size,
        intermediate=config.intermediate_size_per_partition,
        dtype=config.params_dtype,
        quantization=quantization,
        block_shape=block_shape,
        activation=_activation(config),
        batch_invariant=context.get_exec().deterministic.enable_deterministic_inference,
        # With data-parallel attention or an all-to-all backend, the layer sees the tokens of all ranks.
        max_tokens=(context.max_prefill_buffer_tokens() or schedule.max_prefill_tokens)
        * (context.get_parallel().tp_size if _dispatch.is_all_to_all() else context.get_parallel().attn_dp_size),
        global_experts=config.num_experts,
        scale_format=getattr(module.quant_config, "scale_fmt", None),
    )


def describe_loaded(module: Any, weights: Any) -> Layer:
    """`weights` is a TritonMoeQuantInfo."""
    # On NVIDIA's GPUs only the method says so, and `weights` passes them off as FP8 in blocks.
    if weights.use_mxfp8 or getattr(module.quant_method, "use_mxfp8", False):
        raise Declined("the weights are MXFP8, and the model has had them laid out for a kernel of SGLang")
    if weights.fuse_swiglu_interleaved:
        raise Declined("SGLANG_OPT_FUSE_SWIGLU_INTERLEAVED has reordered the weights; set it to 0")
    names = ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16")
    quantization = next((name for name in names if getattr(weights, f"use_{name}")), None)
    blocks = common_blocks(weights.block_shape, getattr(weights, "w2_block_shape", None))
    return describe(module, quantization, blocks)


def common_blocks(first: list[int] | None, second: list[int] | None) -> list[int] | None:
    """The largest block that divides those of w1 and w2."""
    return list(map(math.gcd, first, second)) if first and second else first


def _activation(config: Any) -> dict[str, Any]:
    name, alpha, limit = config.activation, config.gemm1_alpha, config.gemm1_clamp_limit
    _check_constants(config)
    if config.is_gated and name == "silu":
        if alpha is not None:
            name = "swigluoai" if config.gate_up_interleaved else "swigluoai_uninterleave"
            return {"activation": name, "gemm1_alpha": alpha, "gemm1_beta": 1.0, "gemm1_clamp_limit": limit}
        if limit is not None:
            return {"activation": "swiglustep", "gemm1_clamp_limit": limit}
        return {"activation": "silu", "gemm1_clamp_limit": config.swiglu_limit}
    if config.is_gated and name == "situ":
        # SGLang calls the cap of the up half a limit.
        return {"activation": name, "gemm1_alpha": _SITU_ALPHA if alpha is None else alpha, "gemm1_beta": limit}
    if name in (("gelu", "gelu_tanh", "relu2") if config.is_gated else ("silu", "gelu", "relu2")):
        return {"activation": name if config.is_gated else f"{name}_no_mul"}
    raise Declined(f"it lacks the activation {name}")


def _check_constants(config: Any) -> None:
    """SGLang's Triton runner drops or refuses the constants of other combinations, while other runners heed them."""
    constants = {
        name: getattr(config, name) for name in ("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit", "swiglu_limit")
    }
    given = {name: value for name, value in constants.items() if value is not None}
    understood: list[set[str]] = [set()]
    if config.is_gated and config.activation == "silu":
        understood += [{"swiglu_limit"}, {"gemm1_clamp_limit"}, {"gemm1_alpha", "gemm1_clamp_limit"}]
        if config.gemm1_beta == 1:
            understood.append({"gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit"})
    if config.is_gated and config.activation == "situ":
        understood += [{"gemm1_alpha"}, {"gemm1_clamp_limit"}, {"gemm1_alpha", "gemm1_clamp_limit"}]
    if set(given) not in understood:
        spelled = ", ".join(f"{name}={value}" for name, value in given.items())
        raise Declined(f"it lacks the activation {config.activation} with {spelled}")
