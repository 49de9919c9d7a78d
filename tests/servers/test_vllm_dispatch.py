"""vLLM's own code for the all-to-all backends that pad, over stand-ins for the libraries that move the tokens."""

import importlib
import sys
import types

import pytest
import torch
from baking import baked_layer
from checkpoints import FP8, Checkpoint, random_tokens, route
from ranks import quantize_fp8
from vllm_layers import IN_VLLM, build, experts_of, load, reason_in

pytestmark = IN_VLLM

ONE_SIDED, PADDING = "flashinfer_nvlink_one_sided", 3
MOE = "vllm.model_executor.layers.fused_moe"


def padded(tensor, value=None):
    """Unused rows hold NaNs, or else the given value."""
    if tensor is None:
        return None
    rows = tensor.new_empty(PADDING, tensor.size(1))
    return torch.cat(
        [tensor, rows.view(torch.uint8).fill_(255).view(tensor.dtype) if value is None else rows.fill_(value)]
    )


class Wire:
    """Gives the first of two ranks its own tokens back, and the first rank's part of their results."""

    num_max_tokens_per_rank, world_size, dp_world_size, rank = 64, 2, 2, 0

    def __init__(self):
        self.sent = self.sized_for = None

    def initialize(self, dispatch_format, **_):
        self.sized_for = FP8 if dispatch_format.name == "DeepSeekFp8" else torch.bfloat16

    def get_handle(self, arguments):
        self.sized_for = FP8 if arguments["use_fp8_dispatch"] else torch.bfloat16
        return DeepEp(self)

    def get_communication(self):
        return self

    def dispatch(self, x, ids, weights, hidden_states_scale, **_):
        self.sent, self.out = x.dtype, torch.empty(len(x) + PADDING, x.size(1), dtype=torch.bfloat16)
        tensors = padded(x), padded(hidden_states_scale), padded(ids, -1), padded(weights)
        names = "hidden_states", "hidden_states_scale", "topk_ids", "topk_weights"
        return types.SimpleNamespace(**dict(zip(names, tensors, strict=True)))

    def get_combine_input_buffer(self, _):
        return self.out

    def combine(self, results, output):
        output.copy_(results[:-PADDING])


class DeepEp:
    def __init__(self, wire):
        self.wire, self.num_max_tokens_per_rank = wire, wire.num_max_tokens_per_rank

    def dispatch(self, x, topk_idx, topk_weights, **_):
        self.wire.sent = (x[0] if isinstance(x, tuple) else x).dtype
        received = tuple(map(padded, x)) if isinstance(x, tuple) else padded(x)
        handle = types.SimpleNamespace(psum_num_recv_tokens_per_scaleup_rank=torch.tensor([len(topk_idx)]))
        ids = padded(topk_idx.where(topk_idx < 2, -1), -1)
        return received, ids, padded(topk_weights), handle, types.SimpleNamespace(event=None)

    def combine(self, x, **_):
        return x[:-PADDING], None, types.SimpleNamespace(event=None)


@pytest.fixture(params=[ONE_SIDED, "deepep_v2"])
def backend(request, config):
    config.parallel_config.enable_expert_parallel = True
    config.parallel_config.all2all_backend = request.param
    return request.param


@pytest.fixture
def wire(backend, monkeypatch):
    wire = Wire()
    monkeypatch.setitem(sys.modules, "deep_ep", types.SimpleNamespace(ElasticBuffer=0, EPHandle=int, EventOverlap=0))
    deepep = importlib.import_module(f"{MOE}.prepare_finalize.deepep_v2")
    one_sided = importlib.import_module(f"{MOE}.prepare_finalize.flashinfer_nvlink_one_sided")
    group = types.SimpleNamespace(device_communicator=types.SimpleNamespace(all2all_manager=wire))
    monkeypatch.setattr(f"{MOE}.all2all_utils.get_ep_group", lambda: group)
    monkeypatch.setattr(
        f"{MOE}.all2all_utils.DeepEPV2PrepareAndFinalize", deepep.DeepEPV2PrepareAndFinalize, raising=False
    )
    monkeypatch.setattr(f"{MOE}.utils._fp8_quantize", quantize_fp8)
    monkeypatch.setattr(deepep, "_globalize_recv_topk_idx", lambda ids, *_: ids)  # A Triton kernel.
    monkeypatch.setattr(one_sided, "get_ep_group", lambda: group)
    monkeypatch.setattr(one_sided, "FlashInferNVLinkOneSidedManager", Wire)
    return wire


@pytest.mark.parametrize("kind", ["bf16", "fp8-block", "int4-group", "mxfp4", "mxfp8-ct", "nvfp4"])
def test_tokens_travel_as_the_buffers_are_sized_and_padding_is_ignored(kind, backend, wire, config, warmed_layers):
    from vllm.forward_context import set_forward_context

    checkpoint = Checkpoint(kind, hidden=256)
    layer = load(checkpoint, dp_size=2)
    assert type(experts_of(layer)).__name__ == "MoejitExperts"
    x, logits = random_tokens(5, checkpoint)
    weights, ids = route(x, logits, 2, False)
    with set_forward_context(None, config):
        experts = layer.routed_experts
        result = experts.forward_modular(x, weights, ids.to(experts.quant_method.topk_indices_dtype))
    checkpoint.assert_close(result, checkpoint.expected(x, weights, ids, ep=2))
    assert wire.sent == wire.sized_for == (FP8 if kind == "fp8-block" else torch.bfloat16)
    flags = "--tp-size", "2", "--enable-expert-parallel", "--all2all-backend", backend
    assert warmed_layers == [baked_layer("vllm", checkpoint, *flags)]


def test_tokens_that_arrive_grouped_by_expert_are_left_to_vllm(config, log):
    if not hasattr(config.kernel_config, "deepep_v2_do_expand"):
        pytest.skip("vLLM 0.35 never groups them")
    config.parallel_config.enable_expert_parallel = True
    config.parallel_config.all2all_backend = "deepep_v2"
    config.kernel_config.deepep_v2_do_expand = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            f"{MOE}.fused_moe_method_base.FusedMoEMethodBase.maybe_roundup_sizes", lambda _, *sizes: sizes[:2]
        )
        build(dp_size=2)
    assert "deepep_v2_do_expand" in reason_in(log)
