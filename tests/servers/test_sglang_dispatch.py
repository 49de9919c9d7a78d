"""SGLang's layer under the all-to-all backends that moejit takes, with stand-ins for their dispatchers."""

import pytest
import torch
from baking import baked_layer
from checkpoints import FP8, Checkpoint, random_tokens, route
from ranks import quantize_fp8
from sglang_layers import IN_SGLANG, NAME, build, forward, load, runner

pytestmark = IN_SGLANG

PADDING = 3


class FlashInfer:
    """Delivers all tokens with their global ids, followed by rows without routes."""

    sent, is_prefill = None, False

    def create(self, config, *_, **__):
        from sglang.srt.layers.moe.token_dispatcher import StandardDispatcher

        self.prefill_dispatcher = StandardDispatcher(config)
        return self

    def set_quant_config(self, config):
        self.config = config

    def dispatch(self, hidden_states, topk_output):
        from sglang.srt.layers.moe.token_dispatcher.flashinfer import FlashinferDispatchOutput

        if self.is_prefill:
            return self.prefill_dispatcher.dispatch(hidden_states, topk_output)

        def padded(tensor, value):
            return torch.cat([tensor, tensor.new_full((PADDING, tensor.size(1)), value)])

        x, self.sent = padded(hidden_states, torch.nan), hidden_states.dtype
        weights, ids = padded(topk_output.topk_weights, torch.nan), padded(topk_output.topk_ids, 4)
        self.buffer = torch.empty_like(x)
        return FlashinferDispatchOutput(x, None, topk_output._replace(topk_weights=weights, topk_ids=ids), self.buffer)

    def combine(self, combine_input):
        if self.is_prefill:
            return self.prefill_dispatcher.combine(combine_input)
        assert combine_input.format.name == "FLASHINFER" and combine_input.hidden_states is self.buffer
        return self.buffer[:-PADDING]


class DeepEp(FlashInfer):
    """Delivers the second rank's routes, with local ids."""

    def dispatch(self, hidden_states, topk_output):
        from sglang.srt.layers.moe.token_dispatcher import DeepEPNormalDispatchOutput

        is_fp8 = self.config["dispatcher_output_dtype"] == "fp8"
        x, scales = quantize_fp8(hidden_states, None, False, [128, 128]) if is_fp8 else (hidden_states, None)
        self.sent, ids = x.dtype, (topk_output.topk_ids.long() - 2).clamp(min=-1)
        return DeepEPNormalDispatchOutput(x, scales, ids, topk_output.topk_weights, [])

    def combine(self, combine_input):
        assert combine_input.format.name == "DEEPEP_NORMAL"
        return combine_input.hidden_states


@pytest.fixture
def use_backend(monkeypatch, request):
    from sglang.srt.layers.moe.utils import DeepEPMode, MoeA2ABackend
    from sglang.srt.runtime_context import get_flags

    def use(name, mode="normal"):
        dispatcher = DeepEp() if name == "DEEPEP" else FlashInfer()
        monkeypatch.setattr("sglang.srt.layers.moe.fused_moe_triton.layer.create_moe_dispatcher", dispatcher.create)
        monkeypatch.setattr("sglang.srt.layers.deep_gemm_wrapper.ENABLE_JIT_DEEPGEMM", True)
        override = get_flags().moe.override(a2a_backend=MoeA2ABackend[name], deepep_mode=DeepEPMode(mode))
        override.__enter__()
        request.addfinalizer(lambda: override.__exit__(None, None, None))
        return dispatcher

    return use


def check_second_rank(layer, checkpoint):
    x, logits = random_tokens(9, checkpoint)
    weights, ids = route(x, logits, 2, False)
    expected = checkpoint.expected(x, weights * (ids >= 2), ids)
    checkpoint.assert_close(forward(layer, x, logits), expected)


@pytest.mark.parametrize("kind", ["bf16", "fp8-block", "int4-group", "nvfp4"])
@pytest.mark.parametrize(("name", "flag"), [("DEEPEP", "deepep"), ("FLASHINFER", "flashinfer_nvlink_one_sided")])
def test_the_second_rank_gives_its_part(name, flag, kind, use_backend, warmed_layers):
    from sglang.srt.layers.moe.ep_moe.layer import get_moe_impl_class

    dispatcher, checkpoint = use_backend(name), Checkpoint(kind, hidden=256)
    check_second_rank(load(checkpoint, ep=2, rank=1, layer_class=get_moe_impl_class(None)), checkpoint)
    assert dispatcher.sent == (FP8 if (name, kind) == ("DEEPEP", "fp8-block") else torch.bfloat16)
    flags = "--tp-size", "2", "--enable-expert-parallel", "--all2all-backend", flag
    assert warmed_layers == [baked_layer("sglang", checkpoint, *flags)]


@pytest.mark.parametrize("kind", ["bf16", "int4-group"])
def test_prefill_under_flashinfer_takes_the_plain_dispatcher(kind, use_backend, monkeypatch):
    monkeypatch.setattr("sglang.srt.layers.moe.token_dispatcher.standard.get_device", lambda: "cpu")
    use_backend("FLASHINFER").is_prefill = True
    checkpoint = Checkpoint(kind)
    check_second_rank(load(checkpoint, ep=2, rank=1), checkpoint)


@pytest.mark.parametrize(("name", "own"), [("DEEPEP", "deep_gemm"), ("FLASHINFER", "flashinfer_trtllm_routed")])
def test_the_model_or_its_router_applies_the_scaling_factor(name, own, use_backend):
    use_backend(name)
    checkpoint = Checkpoint("bf16")
    with runner(own):
        layer = load(checkpoint, ep=2, rank=1, routed_scaling_factor=2.5)
    check_second_rank(layer, checkpoint)
    assert layer.should_fuse_routed_scaling_factor_in_topk == (name == "FLASHINFER")


@pytest.mark.parametrize(
    ("name", "mode", "options", "reason"),
    [
        ("DEEPEP", "auto", {}, "deepep can deliver tokens grouped by expert"),
        ("FLASHINFER", "auto", {"routed_scaling_factor": 2.5}, "who applies the routed scaling factor"),
        ("FLASHINFER", "auto", {"kind": "int8-channel", "method": "w8a8_int8"}, "it does not read these weights"),
    ],
)
def test_what_is_left_to_sglang(name, mode, options, reason, use_backend, log):
    use_backend(name, mode)
    build(ep=2, **options)
    assert reason in log.text.partition(f"moejit does not serve {NAME}: ")[2]
