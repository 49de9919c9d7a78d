"""Records SGLang's routing, at the place where every router reports its global ids."""

from typing import Any

import torch
from sglang.srt import runtime_context as context
from sglang.srt.constants import HEALTH_CHECK_RID_PREFIX
from sglang.srt.layers.moe.topk import TopK, TopKOutputFormat
from sglang.srt.layers.moe.utils import get_moe_a2a_backend
from sglang.srt.model_executor.cuda_graph_config import Backend, Phase, check_cuda_graph_backend
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from moejit._serving.policy import Declined
from moejit._serving.recording import ServerRecording, refuse

_RUNNER = "sglang.srt.model_executor.model_runner.ModelRunner"
_SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"


def install() -> None:
    def tell_recording(method: str, action: Any) -> None:
        def hook(scheduler: Any, *_: Any, **__: Any) -> None:
            if recording := _recording_of(scheduler.tp_worker.model_runner):
                action(recording)

        HookRegistry.register(f"{_SCHEDULER}.{method}", hook, HookType.BEFORE)

    HookRegistry.register(f"{_RUNNER}.load_model", _attach, HookType.AFTER)
    HookRegistry.register(f"{_RUNNER}.forward", _step, HookType.AROUND)
    HookRegistry.register(f"{TopK.__module__}.capture_routed_experts_if_allowed", _stage, HookType.BEFORE)
    # Warm-up ends with an ordinary request, and this message is the scheduler's only sign that it is over.
    tell_recording("handle_freeze_gc", ServerRecording.start)
    # Schedulers are often killed, so the last steps cannot wait for the exit.
    tell_recording("on_idle", ServerRecording.save_if_due)
    tell_recording("release_host_resources", ServerRecording.save)


def _recording_of(runner: Any) -> ServerRecording | None:
    return getattr(runner, "moejit_recording", None)


def _attach(_: None, runner: Any) -> None:
    parallel = context.get_parallel()
    if runner.is_draft_worker or parallel.attn_tp_rank > 0:
        return
    configs = [module.topk_config for module in runner.model.modules() if isinstance(module, TopK)]
    try:
        _check_deployment()
        shape = ServerRecording.CAPACITY, len(configs), _topk(configs)
        stage = torch.empty(shape, dtype=torch.int32, device=runner.device)
        replica = (parallel.dp_rank or 0) if parallel.attn_dp_size == 1 else parallel.attn_dp_rank
        runner.moejit_recording = ServerRecording(stage, replica, parallel.pp_rank)
    except (Declined, OSError) as reason:
        refuse(reason)
        return
    # By router, since layer ids would also count dense layers and those of other ranks.
    for layer, config in enumerate(configs):
        config.moejit_stage = stage[:, layer]


def _check_deployment() -> None:
    """A router's first rows must be this rank's tokens, and their number known before the step."""
    parallel, execution = context.get_parallel(), context.get_exec()
    dispatches = not get_moe_a2a_backend().is_none()
    if parallel.attn_cp_size > 1:
        raise Declined("context parallelism puts padding among the tokens")
    if parallel.attn_dp_size > 1 and not dispatches:
        raise Declined("data-parallel attention without an all-to-all backend puts padding among the tokens")
    if parallel.attn_tp_size > 1 and dispatches:
        raise Declined("the all-to-all backend splits a step's tokens among the ranks of attention")
    # SGLang 1.0 has no PD multiplexing.
    if execution.overlap.enable_two_batch_overlap or getattr(context.get_disagg(), "enable_pdmux", False):
        raise Declined("two-batch overlap and PD multiplexing split a step")
    if context.get_spec().speculative_algorithm or execution.dllm.dllm_algorithm:
        raise Declined("speculative and diffusion decoding add rows that may not be tokens")
    if execution.features.enable_encoder_swa_bounded_replay or execution.features.enable_decoder_swa_bounded_replay:
        raise Declined("bounded replay gives some layers other tokens than the step's")
    if execution.graph.enable_torch_compile or any(
        check_cuda_graph_backend(p, Backend.TC_PIECEWISE) for p in Phase.ALL
    ):
        raise Declined("torch.compile would trace the recording")


def _topk(configs: list[Any]) -> int:
    if any(config.output_format not in (None, TopKOutputFormat.STANDARD) for config in configs):
        raise Declined("the MoE runner keeps its ids to itself; try --moe-runner-backend triton")
    widths: set[int] = {config.top_k - config.num_shared_topk_slots for config in configs}
    if len(widths) != 1:
        raise Declined("the layers differ in top-k" if widths else "the model has none of SGLang's routers")
    return widths.pop()


def _stage(topk_config: Any, layer_id: int | None, topk_ids: torch.Tensor) -> None:
    if (stage := getattr(topk_config, "moejit_stage", None)) is not None:
        # Any further columns are shared experts.
        stage[: len(topk_ids)] = topk_ids[: stage.size(0), : stage.size(1)]


def _step(forward: Any, runner: Any, forward_batch: Any, *arguments: Any, **options: Any) -> Any:
    recording = _recording_of(runner)
    if not recording or any(name.startswith(HEALTH_CHECK_RID_PREFIX) for name in forward_batch.rids or ()):
        return forward(runner, forward_batch, *arguments, **options)
    recording.begin_step(forward_batch.global_num_token_non_padded_cpu or 0)
    output = forward(runner, forward_batch, *arguments, **options)
    recording.end_step()
    return output
