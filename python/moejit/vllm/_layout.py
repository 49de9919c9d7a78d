"""Has vLLM keep a layer's weights in the plain layout, which moejit reads, unless other code relies on vLLM's own."""

import copy
import functools
import weakref
from collections.abc import Callable
from typing import Any

from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import Mxfp4MoeBackend
from vllm.model_executor.utils import is_weights_pre_processed

from moejit import Error
from moejit._serving.policy import Declined
from moejit.vllm._experts import MoejitExperts

_KERNELS_OF_PLAIN_WEIGHTS = {"TritonExperts", "TritonWNA16Experts", "TritonOrCutlassExperts"}
# Any other loader, a third party's too, may bring tensors that were converted for the kernel that vLLM chose.
_CHECKPOINT_LOAD_FORMATS = {
    *("auto", "hf", "safetensors", "pt", "npcache", "mistral"),
    *("fastsafetensors", "instanttensor", "runai_streamer", "dummy"),
}
# These run small batches in kernels of their own, on weights that they take to be in vLLM's layout.
_MODELS_THAT_READ_WEIGHTS = {"glm5_next", "glm5_next_text", "zaya"}

_changed_layers: weakref.WeakSet[Any] = weakref.WeakSet()


def plain_method(chosen: Any, quantization: str | None, model_type: str | None, choose_again: Callable[[], Any]) -> Any:
    """A quant method that leaves the weights in the plain layout: `chosen` itself, if that does.

    Raises:
        Declined: There is none, or the layout must stay as vLLM chose it.
    """
    if chosen.experts_cls is None:
        raise Declined("vLLM has no kernel for this platform")
    if chosen.experts_cls.__name__ in _KERNELS_OF_PLAIN_WEIGHTS:
        return chosen
    if reason := _why_layout_is_fixed(model_type):
        raise Declined(f"{reason} in the layout of {chosen.experts_cls.__name__}")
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
    return _triton_method(chosen.moe, choose_again)


def refuse_converted_weights(module: Any, method: Any) -> None:
    """Guards a layer whose layout `method` changes, since a converted tensor can have the shape of a plain one."""
    _changed_layers.add(module)
    _guard_reloads()
    process = method.process_weights_after_loading

    def process_unconverted(layer: Any) -> None:
        if is_weights_pre_processed():
            raise _converted_weights_error(layer)
        process(layer)

    method.process_weights_after_loading = process_unconverted


def _why_layout_is_fixed(model_type: str | None) -> str | None:
    config = get_current_vllm_config()
    for load_config in config.load_config, getattr(config.speculative_config, "draft_load_config", None):
        if load_config and load_config.load_format not in _CHECKPOINT_LOAD_FORMATS:
            return f"the load format {load_config.load_format} may bring weights"
    sharing = getattr(config, "model_share_config", None)  # Since 0.36.
    if sharing and sharing.export:
        return "the peers of model_share expect weights"
    if model_type in _MODELS_THAT_READ_WEIGHTS:
        return "the model's own kernels read weights"
    return None


def _triton_method(moe: Any, choose_again: Callable[[], Any]) -> Any:
    requested, moe.moe_backend = moe.moe_backend, "triton"
    try:
        return choose_again()
    except ValueError as error:
        raise Declined(f"vLLM cannot load its weights in the plain layout: {error}") from error
    finally:
        moe.moe_backend = requested


@functools.cache
def _guard_reloads() -> None:
    """Only a reload with `is_checkpoint_format=False` looks parameters up here, to copy tensors straight in."""
    from vllm.model_executor.model_loader.reload import inplace

    look_up = inplace.get_parameter_for_reload

    def look_up_unchanged(model: Any, name: str) -> Any:
        path, _, parameter = name.rpartition(".")
        if parameter.startswith(("w13_", "w2_")) and (module := model.get_submodule(path)) in _changed_layers:
            raise _converted_weights_error(module)
        return look_up(model, name)

    inplace.get_parameter_for_reload = look_up_unchanged


def _converted_weights_error(module: Any) -> Error:
    return Error(
        f"{module.layer_name} cannot take weights that were converted for vLLM's kernel, as moejit keeps them in "
        "another layout; send them in the checkpoint's format, or use --moe-backend triton or MOEJIT_SERVE=off"
    )
