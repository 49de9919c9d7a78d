"""`jit-tune compile --server vllm` builds for the very layer that the plug-in warms up."""

import types
from unittest import mock

import pytest
from baking import baked_layer
from checkpoints import FP8, Checkpoint
from test_vllm_formats import FORMATS, small
from vllm_layers import IN_VLLM, load

pytestmark = IN_VLLM


@pytest.mark.parametrize("is_expert_parallel", [False, True])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format(kind, is_expert_parallel, config, warmed_layers):
    config.parallel_config.enable_expert_parallel = is_expert_parallel
    checkpoint = small(kind, tp=2)
    load(checkpoint, tp_size=2)
    flags = ["--tp-size", "2", *["--enable-expert-parallel"] * is_expert_parallel]
    assert warmed_layers == [baked_layer("vllm", checkpoint, *flags)]


@pytest.mark.parametrize("kind", ["bf16", "fp8-channel"])
def test_scout_weights_its_input_outside_moejit(kind, warmed_layers):
    checkpoint = Checkpoint(kind)
    load(checkpoint, top_k=1, apply_router_weight_on_input=True)
    assert warmed_layers == [baked_layer("vllm", checkpoint, "--apply-router-weight-on-input", topk=1)]
    assert warmed_layers[0]["router_weight"] == "none"


def test_a_shard_that_cuts_scale_blocks(warmed_layers):
    checkpoint = Checkpoint("fp8-block", intermediate=640)
    load(checkpoint, tp_size=4)
    assert warmed_layers == [baked_layer("vllm", checkpoint, "--tp-size", "4")]


@pytest.mark.parametrize("is_expert_parallel", [False, True])
@pytest.mark.parametrize("kind", ["fp8-static", "fp8-channel"])
def test_tokens_that_data_parallel_ranks_gather(kind, is_expert_parallel, config, warmed_layers, monkeypatch):
    monkeypatch.setattr("vllm._custom_ops.scaled_fp8_quant", lambda values, scale: ((values / scale).to(FP8), scale))
    group = types.SimpleNamespace(device_communicator=types.SimpleNamespace(all2all_manager=mock.Mock(world_size=2)))
    monkeypatch.setattr("vllm.model_executor.layers.fused_moe.all2all_utils.get_ep_group", lambda: group)
    config.parallel_config.enable_expert_parallel = is_expert_parallel
    checkpoint = Checkpoint(kind, intermediate=256)
    load(checkpoint, dp_size=2)
    flags = ["--tp-size", "2", "--all2all-backend", "allgather_reducescatter"]
    assert warmed_layers == [
        baked_layer("vllm", checkpoint, *flags, *["--enable-expert-parallel"] * is_expert_parallel)
    ]
