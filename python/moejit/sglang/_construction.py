"""Decides, while SGLang builds a layer, how its weights are to be loaded and who runs it.

SGLang fixes a layer's padding, its order of gate and up, and the form of its routing by the runner, all before any
weight is loaded. So a layer that moejit takes from another runner is built as if none had been named.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec  # type: ignore[import-not-found, unused-ignore]
from sglang.srt import runtime_context as context
from sglang.srt.layers.moe import utils
from sglang.srt.layers.quantization.base_config import FusedMoEMethodBase

from moejit._serving import policy, trial
from moejit._serving.layer import Layer
from moejit._serving.policy import Declined
from moejit.sglang import _dispatch, _experts, _formats, _parameters, _selection, _trial
from moejit.sglang._method import MoejitMethod

# Nemotron-3 gives these methods FlashInfer's CUTLASS runner on Hopper, although Triton takes their formats too.
_TRITON_FORMATS = {"UnquantizedFusedMoEMethod": None, "NoneType": None, "ModelOptFp8MoEMethod": "fp8_w8a8"}


def build(initialize: Callable[..., None], module: Any, *arguments: Any, **options: Any) -> None:
    """Stands in for FusedMoE's constructor."""
    of_subclass = dict(vars(module))

    def construct(**changes: Any) -> None:
        vars(module).clear()  # Each attempt starts afresh.
        vars(module).update(of_subclass)
        initialize(module, *arguments, **options | changes)

    try:
        with trial.declining_surprises("sglang"):
            _selection.check_deployment()
            # A model that brings its own method decides the layout itself.
            changes = None if options.get("quant_method") else _plan(construct, module)
            if changes is None and _dispatch.is_all_to_all():
                raise Declined("under an all-to-all backend it does not read these weights; see docs/serving.md")
    except Declined as reason:
        construct()
        policy.decline(_selection.name_of(module), reason)
        return

    if changes is None:
        construct()
    else:
        with _plain_runner():
            construct(**changes)
        if _dispatch.is_all_to_all():
            _dispatch.adapt_layer(module, utils.get_moe_runner_backend())
            method = module.quant_method
            method.process_weights_after_loading = _with_plain_runner(method.process_weights_after_loading)
        module._weight_export_error = (
            f"moejit has loaded {_selection.name_of(module)} in a layout that SGLang's runner does not expect; "
            "export the weights from a server without moejit"
        )
    if not isinstance(module.quant_method, MoejitMethod):
        _experts.take_over(module, is_decided=changes is not None)


def _plan(construct: Callable[..., None], module: Any) -> dict[str, Any] | None:
    """The arguments with which to take the layer from its runner, or None to build it as SGLang would."""
    runner = utils.get_moe_runner_backend()
    with _runner_named(utils.MoeRunnerBackend.AUTO):
        with contextlib.suppress(_Stopped):
            construct(quant_method=_Stop())
        try:
            method = module.quant_config and module.quant_config.get_quant_method(module, module.layer_name)
        except (ValueError, RuntimeError):
            return None  # SGLang raises it again, unless the runner that was named takes the layer.

    if stored := _formats.recognize(module, method, runner):
        description = _describe(module, stored)
        _check_change_of_layout(module, description, method, runner)
        return {"quant_method": MoejitMethod(stored, description)}
    name = type(method).__name__
    if _dispatch.is_all_to_all() and name == "Fp8MoEMethod" and not method.is_fp4_expert:
        description = _selection.describe(module, "fp8_w8a8", method.quant_config.weight_block_size)
    elif (_dispatch.is_all_to_all() or runner.is_flashinfer_cutlass()) and name in _TRITON_FORMATS:
        description = _selection.describe(module, _TRITON_FORMATS[name], None)
    else:
        return None
    _check_change_of_layout(module, description, method, runner)
    return {}


def _describe(module: Any, stored: _formats.Format) -> Layer:
    group = _parameters.shard_group(module, stored)
    block_shape = [0, group] if stored.is_integer else [1, group] if stored.bits == 8 else None
    description = _selection.describe(module, stored.quantization, block_shape)
    return replace(description, intermediate=_parameters.shard_width(module, stored))


def _check_change_of_layout(module: Any, description: Layer, method: Any, runner: Any) -> None:
    """Nothing else may count on what SGLang's runner would have done."""
    is_sglangs = module.quant_config is None or _selection.is_sglangs(module.quant_config)
    if type(module).__name__ not in ("FusedMoE", "DeepEPMoE") or not is_sglangs:
        raise Declined("the model arranges its experts' weights itself")
    if not _selection.loads_checkpoint():
        raise Declined(
            "its weights are shared with another process, which lays them out for SGLang's own kernel; "
            "load them from a checkpoint, without the weight cache or a transfer engine"
        )
    if context.get_exec().kernel.enable_nvidia_megakernel:
        raise Declined("the megakernel reads the experts' weights itself; drop --enable-nvidia-megakernel")
    # Kimi-K3 leaves the sum of the routes to a kernel of its own.
    defers_sum = runner.is_flashinfer_mxfp4() and module.moe_runner_config.activation == "situ"
    if defers_sum or utils.should_use_flashinfer_cutlass_moe_fp4_allgather():
        raise Declined(f"the model shares its communication with {runner.value}; add --moe-runner-backend marlin")
    _dispatch.check_scaling(module.moe_runner_config, runner)
    policy.choose(description, _selection.rivals(runner), can_alternate=False)
    _trial.demand_trial(module, description, module.scheme or method)


def _with_plain_runner(process: Callable[[Any], None]) -> Callable[[Any], None]:
    """Methods convert the loaded weights for the runner that goes with an all-to-all backend."""

    def process_as_built(layer: Any) -> None:
        with _plain_runner():
            process(layer)

    return process_as_built


def _plain_runner() -> contextlib.AbstractContextManager[Any]:
    # With an all-to-all backend, the default would be DeepGEMM.
    return _runner_named(utils.MoeRunnerBackend.TRITON if _dispatch.is_all_to_all() else utils.MoeRunnerBackend.AUTO)


def _runner_named(runner: Any) -> contextlib.AbstractContextManager[Any]:
    scope = context.get_flags().moe
    change: dict[str, Any] = {"runner_backend": runner}
    # Since 1.0, a model and its draft each have their own choices.
    if choices := getattr(context.get_model(), "moe_backends", None):
        scope, change = context.get_model(), {"moe_backends": msgspec.structs.replace(choices, runner_backend=runner)}
    override: contextlib.AbstractContextManager[Any] = scope.override(**change)
    return override


class _Stopped(Exception):
    pass


class _Stop(FusedMoEMethodBase):
    """Ends the constructor at the point where the layer is described, but holds no memory yet."""

    def create_weights(self, *_: Any, **__: Any) -> None:
        raise _Stopped

    apply = create_weights
