"""Has vLLM keep a layer's weights in the plain layout, which moejit reads, unless other code relies on vLLM's own."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig
from vllm.model_executor.layers.fused_moe.oracle.base import make_moe_kernel
from vllm.model_executor.layers.fused_moe.oracle.fp8 import Fp8MoeBackend
from vllm.model_executor.layers.fused_moe.oracle.mxfp4 import Mxfp4MoeBackend
from vllm.model_executor.utils import is_weights_pre_processed

from moejit import Error
from moejit._serving.policy import Declined
from moejit.vllm import _dispatch
from moejit.vllm._experts import MoejitExperts
from moejit.vllm._formats import Format
from moejit.vllm._storage import Reader

_KERNELS_OF_PLAIN_WEIGHTS = {"TritonExperts", "TritonWNA16Experts", "TritonOrCutlassExperts"}
# Any other loader, a third party's too, may bring tensors that were converted for the kernel that vLLM chose.
_CHECKPOINT_LOAD_FORMATS = {
    *("auto", "hf", "safetensors", "pt", "npcache", "mistral"),
    *("fastsafetensors", "instanttensor", "runai_streamer", "dummy"),
}
# These run small batches in kernels of their own, on weights that they take to be in vLLM's layout.
_MODELS_THAT_READ_WEIGHTS = {"glm5_next", "glm5_next_text", "zaya"}

_changed_layers: weakref.WeakSet[Any] = weakref.WeakSet()


def plain_method(chosen: Any, weights: Format, model_type: str | None, choose_again: Callable[[], Any]) -> Any:
    """A quant method that leaves the weights in the plain layout: `chosen` itself, if that does.

    Raises:
        Declined: There is none, or the layout must stay as vLLM chose it.
    """
    if chosen.experts_cls is None:
        raise Declined("vLLM has no kernel for this platform, and moejit needs an NVIDIA GPU")
    if chosen.experts_cls.__name__ in _KERNELS_OF_PLAIN_WEIGHTS:
        return chosen
    is_mxfp4 = weights.name in ("mxfp4_w4a16", "mxfp4_w4a8")
    is_weight_only_fp8 = weights.name == "fp8_w8a16" or weights.is_mxfp8
    triton_reads_it = not (is_mxfp4 or is_weight_only_fp8 or weights.reader)
    _check_layout_is_free(model_type, triton_reads_it)
    if triton_reads_it:
        return _triton_method(chosen.moe, choose_again)

    # A copy keeps the class, by whose name vLLM's loader tells how to load.
    method = copy.copy(chosen)
    method.experts_cls = MoejitExperts
    if is_mxfp4:
        # Only emulation leaves these unconverted and unpadded, and its own kernel needs a package that may be absent.
        method.mxfp4_backend, method.activation_key = Mxfp4MoeBackend.EMULATION, None
    if is_weight_only_fp8:
        # The backend decides only that activations reach moejit as they are; the class converts weights.
        method.fp8_backend = method.mxfp8_backend = Fp8MoeBackend.MARLIN
    if weights.reader:
        _read_as_stored(method, weights.reader)
    return method


def own_decode_kernels(model_type: str | None) -> str | None:
    """Names them, if the model runs small batches in kernels of its own."""
    if model_type in _MODELS_THAT_READ_WEIGHTS:
        return "the model's own kernels"
    extras = get_current_vllm_config().additional_config
    is_asked = isinstance(extras, dict) and extras.get("decode_backend") == "latency_specialized"
    return "the model's specialised decode kernels" if is_asked else None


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


def _check_layout_is_free(model_type: str | None, triton_reads_it: bool) -> None:
    def refusal(dependant: str, *cures: str) -> Declined:
        if triton_reads_it:
            cures += ("use --moe-backend triton everywhere",)
        advice = ", or ".join(cures) or "no setting changes that for this format"
        return Declined(f"{dependant} in the layout of vLLM's kernel, which moejit does not read; {advice}")

    config = get_current_vllm_config()
    for load_config in config.load_config, getattr(config.speculative_config, "draft_load_config", None):
        if load_config and load_config.load_format not in _CHECKPOINT_LOAD_FORMATS:
            raise refusal(f"the load format {load_config.load_format} may bring weights", "use --load-format auto")
    sharing = getattr(config, "model_share_config", None)  # Since 0.36.
    if sharing and sharing.export:
        raise refusal("the peers of model_share expect weights", "do not export them")
    if kernels := own_decode_kernels(model_type):
        cures = [] if model_type in _MODELS_THAT_READ_WEIGHTS else ["drop --monokernel and decode_backend"]
        raise refusal(f"{kernels} read weights", *cures)


def _read_as_stored(method: Any, reader: Reader) -> None:
    """Replaces the step in which `method` converts the loaded weights and builds its kernel."""

    def build_kernel(module: Any) -> None:
        method.moe_quant_config = FusedMoEQuantConfig.make(**reader(module))
        tables = module._expert_routing_tables()
        method.moe_kernel = make_moe_kernel(method.moe_quant_config, method.moe, MoejitExperts, tables)

    method.process_weights_after_loading = build_kernel
    method.get_fused_moe_quant_config = lambda _: method.moe_quant_config


def _triton_method(moe: Any, choose_again: Callable[[], Any]) -> Any:
    backend, activation, parallel = moe.moe_backend, moe.activation, moe.moe_parallel_config
    moe.moe_backend = "triton"
    if activation is MoEActivation.SITU:
        moe.activation = MoEActivation.SILU  # Triton's kernel for groups does not list SiTU, which changes no weight.
    if _dispatch.backend_of(moe) == _dispatch.ONE_SIDED:
        # Triton's kernel refuses that backend, which changes no weight either.
        moe.moe_parallel_config = dataclasses.replace(parallel, all2all_backend=_dispatch.ALL_GATHER)
    try:
        return choose_again()
    except ValueError as error:
        raise Declined(
            "it reads these weights as vLLM loads them for --moe-backend triton, which refuses this layer; "
            f"change the setting that vLLM names: {error}"
        ) from error
    finally:
        moe.moe_backend, moe.activation, moe.moe_parallel_config = backend, activation, parallel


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
