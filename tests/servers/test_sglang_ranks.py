"""Two real ranks of SGLang's layer on the CPU. Together they must give the whole layer's result."""

import pytest
import torch
from checkpoints import Checkpoint, random_tokens, route
from ranks import name_an_h200, run_ranks
from sglang_layers import IN_SGLANG, NAME, fill, finish_loading, forward, quantization_config, running_server

pytestmark = IN_SGLANG[0]


def run_rank(rank, store, ep):
    name_an_h200()
    from sglang.srt.distributed import parallel_state

    # Without these two, which need a GPU, the collectives are torch.distributed's.
    join = parallel_state.init_model_parallel_group
    over_gloo = {"use_pynccl": False, "use_custom_allreduce": False}
    parallel_state.init_model_parallel_group = lambda *arguments, **options: join(*arguments, **options | over_gloo)
    with running_server(store, rank=rank, tp=2, ep=int(ep)):
        from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

        for kind in ("bf16", "fp8-channel", "fp8-block", "int4-group", "nvfp4"):
            checkpoint = Checkpoint(kind, intermediate=256)
            options = {"params_dtype": torch.bfloat16, "quant_config": quantization_config(kind), "prefix": NAME}
            layer = FusedMoE(4, 128, 256, layer_id=0, top_k=2, reduce_results=True, **options)
            assert (layer.moe_ep_size, layer.moe_tp_size) == (int(ep), 2 // int(ep))
            x, logits = random_tokens(5, checkpoint)
            expected = checkpoint.expected(x, *route(x, logits, 2, False))
            checkpoint.assert_close(forward(finish_loading(fill(layer, checkpoint)), x, logits), expected)


@pytest.mark.parametrize("ep", ["1", "2"], ids=["tensor", "expert"])
def test_two_ranks(ep, installed, tmp_path):
    run_ranks(run_rank, installed, tmp_path, ep)
