"""Takes layers over when vLLM selects their backend, before it converts their weights."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import vllm.envs
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.ray import ray_env

from moejit import Error
from moejit._serving import policy, releases, settings, trial
from moejit._serving.layer import Layer
from moejit._serving.won_ranges import Ranges
from moejit.vllm import _dispatch, _layout, _selection
from moejit.vllm._experts import MoejitExperts
from moejit.vllm._trial import run_tiny_layer

# The key of each layer that was taken over, by the layer's name.
_taken_layers: dict[str, str] = {}


def install() -> None:
    if settings.SERVE_VARIABLE in vllm.envs.environment_variables:
        return
    # These key vLLM's compile cache, which reads them once the model is built. Recording adds copies to a graph, and
    # backends pad a layer differently. Under one setting, a new table or comparison changes which layers are taken.
    vllm.envs.environment_variables["MOEJIT_TAKEN_LAYERS"] = lambda: dict(_taken_layers)
    vllm.envs.environment_variables[settings.SERVE_VARIABLE] = settings.setting
    vllm.envs.environment_variables[settings.RECORD_VARIABLE] = settings.records
    ray_env.DEFAULT_ENV_VAR_PREFIXES.add("MOEJIT_")
    policy.logger.parent = logging.getLogger("vllm")
    if settings.records() and releases.can_record("vllm"):
        from moejit.vllm import _recording

        _recording.install()
    if settings.setting() != "off":
        _take_over_selection()


def _take_over_selection() -> None:
    get_quant_method = RoutedExperts._get_quant_method

    @functools.wraps(get_quant_method)
    def select(module: Any, *arguments: Any) -> Any:
        chosen = get_quant_method(module, *arguments)
        try:
            method, layer, ranges = _decide(module, chosen, lambda: get_quant_method(module, *arguments))
        except policy.Declined as reason:
            _taken_layers.pop(module.layer_name, None)
            policy.decline(module.layer_name, reason)
            return chosen
        _taken_layers[module.layer_name] = layer.key
        if method is not chosen:
            _layout.refuse_converted_weights(module, method)
        _serve_after_loading(method, layer, ranges)
        return method

    RoutedExperts._get_quant_method = select


def _decide(module: Any, chosen: Any, choose_again: Callable[[], Any]) -> tuple[Any, Layer, Ranges | None]:
    """As `_selection.select`, but the layer must also pass its trial, and the other ranks must agree."""
    with trial.declining_surprises("vllm"):
        serves = False
        try:
            method, layer, ranges = _selection.select(module, chosen, choose_again)
            trial.demand_trial("vllm", layer, chosen, lambda: run_tiny_layer(module, layer))
            serves = True
        finally:
            all_serve = _dispatch.all_ranks_agree(module.moe_config, serves=serves)
    if not all_serve:
        raise policy.Declined("another rank does not serve it, and they exchange tokens; see that rank's log")
    return method, layer, ranges


def _serve_after_loading(method: Any, layer: Layer, ranges: Ranges | None) -> None:
    """Puts moejit into the kernel that `method` builds, which it does again when weights are reloaded."""
    process = method.process_weights_after_loading

    def process_and_serve(module: Any) -> None:
        process(module)
        built, dispatcher = method.moe_kernel.fused_experts, method.moe_kernel.prepare_finalize
        experts = MoejitExperts(built.moe_config, built.quant_config)
        try:
            experts.serve(module, layer, dispatcher.topk_indices_dtype(), ranges, getattr(built, "other", built))
        except Error as reason:
            # Triton's kernel was built only to load the weights, if it refuses the all-to-all backend.
            if isinstance(built, MoejitExperts) or _dispatch.backend_of(built.moe_config) == _dispatch.ONE_SIDED:
                raise Error(
                    f"moejit cannot run {module.layer_name}, and no kernel of vLLM reads the weights as they were "
                    f"loaded for it: {reason}; set {settings.SERVE_VARIABLE}=off"
                ) from reason
            policy.decline(module.layer_name, reason)
        else:
            method.moe_kernel = FusedMoEKernel(dispatcher, experts)

    method.process_weights_after_loading = process_and_serve
