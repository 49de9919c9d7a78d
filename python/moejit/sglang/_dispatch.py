"""SGLang's all-to-all backends that deliver one row for each token, as its plain dispatcher does."""

from dataclasses import dataclass
from typing import Any

import torch
from sglang.srt import runtime_context as context
from sglang.srt.layers import deep_gemm_wrapper
from sglang.srt.layers.moe import token_dispatcher, utils

from moejit._serving.layer import Layer
from moejit._serving.policy import Declined

_DEEPEP_GROUP = 128


@dataclass(frozen=True)
class Tokens:
    """What a dispatcher has delivered."""

    hidden_states: torch.Tensor
    scales: torch.Tensor | None  # If they are in FP8.
    topk_weights: torch.Tensor
    topk_ids: torch.Tensor
    out: torch.Tensor | None  # Where the dispatcher wants the result.


def is_all_to_all() -> bool:
    return not utils.get_moe_a2a_backend().is_none()


def check_backend() -> None:
    backend = utils.get_moe_a2a_backend()
    if backend.is_none() or backend.is_flashinfer():
        return
    cure = f"use --moe-a2a-backend {utils.MoeA2ABackend.FLASHINFER.value}, or deepep with --deepep-mode normal"
    if not backend.is_deepep() or utils.get_deepep_mode().enable_low_latency():
        raise Declined(f"the all-to-all backend {backend.value} can deliver tokens grouped by expert; {cure}")
    if context.get_exec().moe.deepep_dispatcher_output_dtype != "auto":
        raise Declined("the form in which DeepEP sends tokens is fixed; drop --deepep-dispatcher-output-dtype")


def check_scaling(config: Any, runner: Any) -> None:
    """Models leave their factor for the routed experts to the runner, or apply it themselves, by the runner's kind."""
    has_factor = config.routed_scaling_factor not in (None, 1)
    if has_factor and utils.get_moe_a2a_backend().is_flashinfer() and not _scales_in_router(runner):
        raise Declined(
            "under this all-to-all backend, SGLang's runners disagree on who applies the routed scaling factor; "
            "add --moe-runner-backend flashinfer_trtllm_routed, whose way moejit follows"
        )


def adapt_layer(module: Any, runner: Any) -> None:
    """Called on a new layer that moejit has taken from `runner`."""
    if not utils.get_moe_a2a_backend().is_flashinfer():
        return
    # Prefill goes through an all-gather instead, whose ids must stay global too.
    module.dispatcher.prefill_dispatcher.skip_local_expert_mapping = True
    if _scales_in_router(runner):
        module.should_fuse_routed_scaling_factor_in_topk = True


def prepare_dispatcher(module: Any, layer: Layer) -> bool:
    """Tells a loaded layer's dispatcher what to send, and says whether that is FP8."""
    if not utils.get_moe_a2a_backend().is_deepep():
        return False
    # Only DeepGEMM's quantiser sends FP8, and on Blackwell it packs its scales as exponents.
    can_send_fp8 = deep_gemm_wrapper.ENABLE_JIT_DEEPGEMM and not deep_gemm_wrapper.DEEPGEMM_SCALE_UE8M0
    sends_fp8 = bool(can_send_fp8) and layer.takes_fp8_input and layer.input_group == _DEEPEP_GROUP
    module.dispatcher.set_quant_config({"dispatcher_output_dtype": "fp8" if sends_fp8 else "bf16"})
    module.deprecate_flag = True  # Otherwise DeepEP's class of layer passes its quant method by.
    return sends_fp8


def first_expert(module: Any) -> int:
    """The id by which the delivered routes name this rank's first expert. Only FlashInfer's ids are global."""
    is_global = utils.get_moe_a2a_backend().is_flashinfer()
    return int(module.moe_ep_rank * module.num_local_experts) if is_global else 0


def tokens_in(dispatched: Any) -> Tokens:
    if dispatched.format.is_deepep_normal():
        scales = dispatched.hidden_states_scale
        return Tokens(dispatched.hidden_states, scales, dispatched.topk_weights, dispatched.topk_ids, None)
    routes, out = dispatched.topk_output, getattr(dispatched, "moe_output", None)
    return Tokens(dispatched.hidden_states, None, routes.topk_weights, routes.topk_ids, out)


def combine_input(dispatched: Any, result: torch.Tensor) -> Any:
    if dispatched.format.is_deepep_normal():
        return token_dispatcher.DeepEPNormalCombineInput(result, dispatched.topk_ids, dispatched.topk_weights)
    if dispatched.format.is_flashinfer():
        from sglang.srt.layers.moe.token_dispatcher.flashinfer import FlashinferCombineInput

        return FlashinferCombineInput(result)
    return token_dispatcher.StandardCombineInput(result)


def _scales_in_router(runner: Any) -> bool:
    return bool(runner.is_flashinfer_trtllm() or runner.is_flashinfer_trtllm_routed())
