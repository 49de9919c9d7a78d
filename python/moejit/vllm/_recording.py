"""Records vLLM's routing. Its own capturer stages each step's global ids, whichever kernel runs the layer."""

from collections.abc import Callable
from typing import Any

from vllm.distributed import get_pp_group, get_tp_group
from vllm.model_executor.layers.fused_moe.routed_experts_capturer import (
    RoutedExpertsCapturer,
    bind_routed_experts_capturer,
)
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.v1.worker.worker_base import WorkerBase

from moejit._serving.policy import Declined
from moejit._serving.recording import ServerRecording, refuse


def install() -> None:
    # Every process loads plug-ins, but only a worker should import the GPU worker's module.
    initialise = WorkerBase.__init__

    def initialise_and_watch(worker: Any, *arguments: Any, **options: Any) -> None:
        initialise(worker, *arguments, **options)
        _after(worker, "load_model", lambda _: _attach(worker))

    WorkerBase.__init__ = initialise_and_watch


def _attach(worker: Any) -> None:
    config, runner = worker.vllm_config, worker.model_runner
    try:
        _check_deployment(config, runner)
        capturer = RoutedExpertsCapturer(config.scheduler_config.max_num_batched_tokens, config)
        _check_layers(runner.get_model(), *capturer.shape_per_token)
        # On every rank, since the capturer gathers tokens that are split among them.
        bind_routed_experts_capturer(runner.get_model(), capturer)
        if get_tp_group().rank_in_group > 0:
            return
        ranks = config.parallel_config.data_parallel_index, get_pp_group().rank_in_group
        recording = ServerRecording(capturer.device_buffer, *ranks)
    except (Declined, ValueError, OSError) as reason:
        refuse(reason)
        return
    # Warm-up imitates requests. After it, only a real step prepares inputs: a dummy one makes them up.
    _after(worker, "compile_or_warm_up_model", lambda _: recording.start())
    _after(runner, "prepare_inputs", lambda batch: recording.begin_step(batch.num_tokens))
    _after(worker, "execute_model", lambda _: recording.end_step())
    shutdown = worker.shutdown

    def save_and_shut_down() -> None:
        recording.save()
        shutdown()

    worker.shutdown = save_and_shut_down


def _check_deployment(config: Any, runner: Any) -> None:
    if type(runner).__module__ != "vllm.v1.worker.gpu.model_runner":
        raise Declined("it follows only the steps of vLLM's usual GPU worker; record on a server that has one")
    if config.aux_output_config.enabled:
        raise Declined("--enable-return-routed-experts takes the routers' only hook; drop that flag")
    if config.parallel_config.enable_elastic_ep:
        raise Declined("elastic expert parallelism changes the ranks; drop --enable-elastic-ep")
    if config.parallel_config.prefill_context_parallel_size > 1:
        raise Declined(
            "prefill context parallelism puts padding among the tokens; drop --prefill-context-parallel-size"
        )
    if config.cache_config.kv_sharing_fast_prefill:
        raise Declined("fast prefill gives some layers fewer tokens than the step has; drop --kv-sharing-fast-prefill")
    if config.speculative_config and config.speculative_config.enable_adaptive_verification:
        raise Declined("adaptive verification chooses the tokens on the GPU; switch it off in --speculative-config")


def _check_layers(model: Any, layers: int, topk: int) -> None:
    for module in model.modules():
        if not isinstance(module, MoERunner):
            continue
        shared = getattr(module.router, "num_fused_shared_experts", 0)
        if shared or type(module.router).__name__ == "ZeroExpertRouter":
            raise Declined(f"the ids of {module.layer_name} name more than routed experts")
        # The capturer would fail in the middle of a step.
        if module.moe_config.experts_per_token != topk or module.layer_id >= layers:
            raise Declined(f"{module.layer_name} is not one of the model's {layers} layers of top-{topk}")


def _after(owner: Any, name: str, hook: Callable[[Any], None]) -> None:
    """Has `hook` see each result of one object's method."""
    method = getattr(owner, name)

    def call(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        hook(result)
        return result

    setattr(owner, name, call)
