"""How vLLM sends a layer's tokens between ranks, and in which form they reach moejit."""

from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.distributed import get_ep_group

from moejit import _core
from moejit._serving.layer import Layer
from moejit._serving.policy import Declined
from moejit._serving.releases import untested_release

ALL_GATHER, ONE_SIDED = "allgather_reducescatter", "flashinfer_nvlink_one_sided"
# These hand over a fixed number of rows. The unused ones hold anything, and have no routes.
PADDING_BACKENDS = ("deepep_v2", ONE_SIDED)


def backend_of(moe: Any) -> str | None:
    """None if the tokens stay on their rank."""
    parallel = moe.moe_parallel_config
    if parallel.use_all2all_kernels or parallel.use_passthrough_all2all:
        return str(parallel.all2all_backend)
    return ALL_GATHER if parallel.dp_size > 1 else None


def check_layout(moe: Any) -> None:
    """moejit takes one row for each token, and not rows that are grouped by expert."""
    backend = backend_of(moe)
    if backend not in (None, *_core.vllm_all_to_all_backends):
        raise Declined(
            f"the all-to-all backend is {backend}; "
            f"give --all2all-backend one of {', '.join(_core.vllm_all_to_all_backends)}"
        )
    if backend == "deepep_v2" and _deepep_v2_expands():
        raise Declined("deepep_v2_do_expand has the tokens arrive grouped by expert; drop it from --kernel-config")
    if moe.use_batched_activation_format:
        raise Declined(f"--moe-backend {moe.moe_backend} has the tokens arrive batched by expert; drop that flag")


def check_buffers(moe: Any, layer: Layer) -> None:
    """These backends size their buffers for quantised tokens, which moejit must then take."""
    backend, weight_format = backend_of(moe), _core.formats.get(layer.quantization or "")
    is_sized_for_bytes = backend == ONE_SIDED or (backend == "deepep_v2" and layer.block_shape)
    is_w8a8 = weight_format and weight_format.is_w8a8 and layer.block_shape != [1, 32]
    if is_sized_for_bytes and is_w8a8 and not sends_fp8(moe, layer):
        raise Declined(
            f"{backend} carries the tokens of a W8A8 layer only as FP8 in groups of 128; "
            f"use --all2all-backend {ALL_GATHER}"
        )


def all_ranks_agree(moe: Any, *, serves: bool) -> bool:
    """Whether all the ranks that exchange this layer's tokens would serve it. Each of them must call this.

    The kernel decides the form in which tokens travel, but each machine has its own comparisons.
    """
    # Elastic ranks start at different times, and all decline.
    if backend_of(moe) is None or get_current_vllm_config().parallel_config.enable_elastic_ep:
        return serves
    verdict = torch.tensor(int(serves), device="cpu")
    torch.distributed.all_reduce(verdict, torch.distributed.ReduceOp.MIN, get_ep_group().cpu_group)
    return bool(verdict)


def sends_fp8(moe: Any, layer: Layer, *, has_scale_per_rank: bool = False) -> bool:
    """Whether vLLM is to quantise the tokens before it sends them."""
    backend = backend_of(moe)
    if backend is None or not layer.takes_fp8_input:
        return False
    return _core.vllm_dispatches_fp8(backend, layer.input_group, has_scale_per_rank)


def _deepep_v2_expands() -> bool:
    kernels = get_current_vllm_config().kernel_config
    # 0.35 has no such setting, and never expands. Earlier releases may, and so must not get that default.
    return bool(
        kernels.deepep_v2_do_expand if untested_release("vllm") else getattr(kernels, "deepep_v2_do_expand", False)
    )
