"""Two real ranks of vLLM's layer on the CPU. Together they must give the whole layer's result."""

import importlib.util
import os

import pytest
import torch
from checkpoints import FP8, Checkpoint, random_tokens, route
from comparisons import save_comparison
from ranks import name_an_h200, quantize_fp8, run_ranks
from vllm_layers import MAX_TOKENS, experts_of, load

from moejit._serving.won_ranges import layer_key

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM: run scripts/test-servers.sh")

# The dtype in which each format's tokens travel under data parallelism.
SENT = {"bf16": torch.bfloat16, "fp8-channel": FP8, "fp8-block": FP8, "fp8-static": FP8, "int4-group": torch.bfloat16}


def all_gatherv(communicator, tensors, dim, sizes):
    """vLLM's CPU communicator lacks this and `reduce_scatterv`. Here all sizes are equal, and gloo has no FP8."""
    return [communicator.all_gather(tensor.view(torch.uint8), dim).view(tensor.dtype) for tensor in tensors]


def reduce_scatterv(communicator, tensor, dim, sizes, *_, **__):
    return communicator.all_reduce(tensor).split(sizes, dim)[communicator.rank_in_group]


def start_rank(rank, store, is_data_parallel):
    from moejit.vllm._absent_gpu import stand_in_for_gpu

    name_an_h200()
    stand_in_for_gpu()
    import vllm.platforms
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator
    from vllm.plugins import load_general_plugins
    from vllm.v1.worker import workspace

    platform = type(vllm.platforms.current_platform)
    CpuCommunicator.all_gatherv, CpuCommunicator.reduce_scatterv = all_gatherv, reduce_scatterv
    platform.get_device_communicator_cls = classmethod(lambda _: f"{CpuCommunicator.__module__}.CpuCommunicator")
    platform.is_cuda_alike = lambda _: False  # Only while the groups choose their device.
    config = VllmConfig()
    config.scheduler_config.max_num_batched_tokens = MAX_TOKENS
    with set_current_vllm_config(config):
        distributed.init_distributed_environment(2, rank, f"file://{store}", rank, "gloo")
        parallel = config.parallel_config
        if is_data_parallel:
            parallel.data_parallel_size, parallel.data_parallel_rank, parallel.is_moe_model = 2, rank, True
        distributed.initialize_model_parallel(1 if is_data_parallel else 2, backend="gloo")
    del platform.is_cuda_alike
    load_general_plugins()
    workspace.init_workspace_manager(torch.device("cpu"))
    return config


def run_rank(rank, store, parallelism):
    is_data_parallel = parallelism == "data"
    config = start_rank(rank, store, is_data_parallel)
    from vllm import _custom_ops
    from vllm.config import set_current_vllm_config
    from vllm.distributed import get_ep_group
    from vllm.forward_context import set_forward_context
    from vllm.model_executor.layers.fused_moe import utils

    utils._fp8_quantize = quantize_fp8
    _custom_ops.scaled_fp8_quant = lambda values, scale: ((values / scale).to(FP8), scale)  # For the weights.
    sent, dispatch = [], get_ep_group().dispatch
    get_ep_group().dispatch = lambda x, *rest, **options: sent.append(x.dtype) or dispatch(x, *rest, **options)
    for is_expert_parallel in (False, True):
        config.parallel_config.enable_expert_parallel = is_expert_parallel
        for kind, dtype in SENT.items():
            checkpoint = Checkpoint(kind, intermediate=256)
            if kind == "fp8-static":  # Under expert parallelism, the ranks then have different scales.
                for projection in ("gate_proj", "up_proj"):
                    checkpoint.tensors[f"3.{projection}.input_scale"] *= 2
            # Data-parallel ranks have different tokens.
            x, logits = [random_tokens(5, checkpoint) for _ in range(2)][rank if is_data_parallel else 0]
            config.compilation_config.static_forward_context.clear()
            with set_current_vllm_config(config):
                layer = load(checkpoint, reduce_results=True)
                with set_forward_context(None, config, num_tokens=5, num_tokens_across_dp=torch.tensor([5, 5])):
                    result = layer(x, logits)
            assert type(experts_of(layer)).__name__ == "MoejitExperts"
            assert layer.routed_experts.w2_weight.size(0) == (2 if is_expert_parallel else 4)
            checkpoint.assert_close(result, checkpoint.expected(x, *route(x, logits, 2, False)))
            has_own_scale = kind == "fp8-static" and is_expert_parallel
            assert sent == [torch.bfloat16 if has_own_scale else dtype] * is_data_parallel
            sent.clear()


@pytest.mark.parametrize("parallelism", ["tensor", "data"])
def test_two_ranks_with_and_without_expert_parallelism(parallelism, installed, tmp_path):
    run_ranks(run_rank, installed, tmp_path, parallelism)


def run_rank_with_own_comparison(rank, store):
    os.environ.update(MOEJIT_SERVE="on", XDG_CONFIG_HOME=f"{store}-{rank}")
    config = start_rank(rank, store, is_data_parallel=True)
    from vllm.config import set_current_vllm_config

    def is_served():
        config.compilation_config.static_forward_context.clear()
        with set_current_vllm_config(config):
            return type(experts_of(load(Checkpoint("fp8-block", intermediate=256)))).__name__ == "MoejitExperts"

    assert is_served()
    if rank == 1:
        save_comparison("NVIDIA H200", layer_key(4, 2, 128, 128, "fp8_w8a8", [128, 128]), [])
    assert not is_served()


def test_ranks_that_exchange_tokens_fall_back_together(installed, tmp_path):
    run_ranks(run_rank_with_own_comparison, installed, tmp_path)
