"""vLLM's own MoE layer, built as one rank of a server builds it, but without a server or a model."""

import atexit
import contextlib
import importlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
from vllm import distributed, envs
from vllm.config import VllmConfig, get_current_vllm_config, set_current_vllm_config
from vllm.config.quantization import resolve_quantization_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig
from vllm.utils import flashinfer
from vllm.v1.worker import workspace

from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Batch, Testbed
from moejit.vllm import _checkpoint

_SERVERS_MAX_TOKENS = 8192  # The default of --max-num-batched-tokens on large GPUs. Some kernels plan for it.

_layer_numbers = itertools.count()


@contextlib.contextmanager
def as_in_worker(device: torch.device, max_tokens: int) -> Iterator[Any]:
    """The global state that layers need. They must be built and called within it. It gives vLLM's config."""
    config = VllmConfig()
    config.scheduler_config.max_num_batched_tokens = max(max_tokens, _SERVERS_MAX_TOKENS)
    with set_current_vllm_config(config), torch.no_grad():
        if not distributed.model_parallel_is_initialized():
            _form_group_of_one()
        workspace.init_workspace_manager(device)
        try:
            with set_forward_context(None, config):
                yield config
        finally:
            workspace.reset_workspace_manager()


def autotuning(tokens: int) -> contextlib.AbstractContextManager[Any]:
    """A call in this context chooses the tactics of FlashInfer's kernels, as a server does at start-up."""
    skipped = set(envs.VLLM_FLASHINFER_AUTOTUNE_SKIP_OPS or ())
    context: contextlib.AbstractContextManager[Any]
    context = flashinfer.autotune(tune_mode=True, tuning_buckets=(tokens,), skip_ops=skipped or None)
    return context


def forget_autotuning() -> None:
    """The kernels that it compiled stay."""
    if flashinfer.has_flashinfer():
        importlib.import_module("flashinfer.autotuner").AutoTuner.get().clear_cache()


class OwnLayer:
    """One copy of the testbed's weights, converted for the kernel that `--moe-backend` gives."""

    def __init__(self, testbed: Testbed, backend: str) -> None:
        self._hidden = testbed.shape.hidden
        with testbed.device:
            runner = _empty_layer(testbed.shape, backend)
        self._router, self._experts = runner.router, runner.routed_experts
        _checkpoint.fill_parameters(self._experts, testbed.shape, testbed.layer)
        method = self._experts.quant_method
        method.process_weights_after_loading(self._experts)

        self.kernel: str = method.experts_cls.__name__
        self.routes_by_itself: bool = method.is_monolithic
        quantized_as = getattr(method.moe_quant_config, "quant_dtype", None)
        self.activation_bits = 16 if quantized_as is None else 4 if "fp4" in str(quantized_as) else 8

    def route(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Runs vLLM's router, and gives the weights and the ids."""
        ids_dtype = self._experts.quant_method.topk_indices_dtype
        weights, ids = self._router.select_experts(batch.hidden_states, batch.logits, ids_dtype)
        return weights, ids

    def launch(self, batch: Batch, from_logits: bool) -> Callable[[], torch.Tensor]:
        """A call of the layer. It leaves out the padding of the input, which a compiled model may get for free."""
        experts, x = self._experts, batch.hidden_states
        padding = experts.moe_config.hidden_dim - self._hidden
        if padding and not experts.quant_method.skip_forward_padding:
            x = torch.nn.functional.pad(x, (0, padding))
        given = batch.topk_weights, batch.topk_ids.to(experts.quant_method.topk_indices_dtype or torch.int32)

        def call() -> torch.Tensor:
            if self.routes_by_itself:
                result = experts.forward_monolithic(x, batch.logits)
            else:
                result = experts.forward_modular(x, *(self.route(batch) if from_logits else given))
            return torch.narrow(result, 1, 0, self._hidden)

        return call


def activation_options(name: str, alpha: float | None, beta: float | None, limit: float | None) -> dict[str, Any]:
    """An activation function of jit-tune's, as arguments of vLLM's layer."""
    names = (
        ("activation_situ_beta", "activation_situ_linear_beta") if name == "situ" else ("swiglu_alpha", "swiglu_beta")
    )
    return {"activation": name, "swiglu_limit": limit, **dict(zip(names, (alpha, beta), strict=True))}


def _form_group_of_one() -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    folder = tempfile.mkdtemp(prefix="moejit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
    distributed.initialize_model_parallel(backend="gloo")


def _empty_layer(shape: Shape, backend: str) -> Any:
    config, group = get_current_vllm_config(), distributed.get_tp_group()
    config.kernel_config.moe_backend = backend
    config.parallel_config.enable_expert_parallel = shape.expert_parallel
    group.rank_in_group = shape.ep_rank  # The layer learns from the group which experts it holds.
    try:
        return FusedMoEFactory(
            num_experts=shape.global_experts,
            top_k=shape.topk,
            hidden_size=shape.hidden,
            intermediate_size=shape.intermediate * (1 if shape.expert_parallel else shape.ranks),
            tp_size=shape.ranks,
            params_dtype=shape.activations,
            quant_config=_quant_config(shape),
            prefix=f"model.layers.{next(_layer_numbers)}.mlp.experts",
            has_bias=shape.bias,
            apply_router_weight_on_input=shape.weight_on_input,
            reduce_results=False,
            ckpt_names=("gate_proj", "down_proj", "up_proj" if shape.gated else None),
            **activation_options(shape.activation, shape.gemm1_alpha, shape.gemm1_beta, shape.gemm1_clamp_limit),
        )
    finally:
        group.rank_in_group = 0
        config.compilation_config.static_forward_context.clear()  # Else the weights would outlive the layer.


def _quant_config(shape: Shape) -> Any:
    if _checkpoint.is_quantized_online(shape):
        return OnlineQuantizationConfig(resolve_quantization_config("int8_per_channel_weight_only", None))
    fields = _checkpoint.quantization_config(shape)
    return fields and get_quantization_config(fields["quant_method"]).from_config(fields)
