"""Takes layers over when vLLM selects their backend, before it converts their weights."""

import functools
import logging
from typing import Any

import vllm.envs
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.ray import ray_env

from moejit import Error, _serving
from moejit._won_ranges import Ranges
from moejit.vllm import _selection
from moejit.vllm._experts import MoejitExperts


def install() -> None:
    if _serving.VARIABLE in vllm.envs.environment_variables:
        return
    # This keys vLLM's compile cache too, as it must: backends pad a layer differently, and recording adds copies.
    vllm.envs.environment_variables[_serving.VARIABLE] = _serving.setting
    vllm.envs.environment_variables[_serving.RECORD_VARIABLE] = _serving.records
    ray_env.DEFAULT_ENV_VAR_PREFIXES.add("MOEJIT_")
    _serving.logger.parent = logging.getLogger("vllm")
    if _serving.records():
        from moejit.vllm import _recording

        _recording.install()
    if _serving.setting() != "off":
        _take_over_selection()


def _take_over_selection() -> None:
    get_quant_method = RoutedExperts._get_quant_method

    @functools.wraps(get_quant_method)
    def select(module: Any, *arguments: Any) -> Any:
        chosen = get_quant_method(module, *arguments)
        try:
            method, layer, ranges = _selection.select(module, chosen, lambda: get_quant_method(module, *arguments))
        except _serving.Declined as reason:
            _serving.decline(module.layer_name, reason)
            return chosen
        _serve_after_loading(method, layer, ranges)
        return method

    RoutedExperts._get_quant_method = select


def _serve_after_loading(method: Any, layer: _serving.Layer, ranges: Ranges | None) -> None:
    """Puts moejit into the kernel that `method` builds, which it does again when weights are reloaded."""
    process = method.process_weights_after_loading

    def process_and_serve(module: Any) -> None:
        process(module)
        built, dispatcher = method.moe_kernel.fused_experts, method.moe_kernel.prepare_finalize
        experts = MoejitExperts(built.moe_config, built.quant_config)
        try:
            experts.serve(module, layer, dispatcher.topk_indices_dtype(), ranges, getattr(built, "other", built))
        except Error as reason:
            if isinstance(built, MoejitExperts):
                raise  # No kernel of vLLM's reads these weights.
            _serving.decline(module.layer_name, reason)
        else:
            method.moe_kernel = FusedMoEKernel(dispatcher, experts)

    method.process_weights_after_loading = process_and_serve
