"""The random layers of the commands for vLLM, their reference, and the timer's bookkeeping."""

from types import SimpleNamespace

import pytest
import torch
from layers import exact
from stand_in_vllm import given

import moejit
from moejit._tuning import timing
from moejit._tuning.reference import exact_result
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed

CPU = torch.device("cpu")
LAYER = ["--experts=5", "--topk=2", "--hidden=128", "--intermediate=192"]


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype=fp16 --activation=gelu --bias",
        "--activation=gelu_tanh_no_mul --apply-router-weight-on-input",
        "--activation=swiglustep --gemm1-clamp-limit=1 --tp-size=2 --enable-expert-parallel --ep-rank=1",
        "--activation=swigluoai_uninterleave --gemm1-clamp-limit=1 --gemm1-alpha=3 --gemm1-beta=0.5",
        "--dtype=fp8_w8a8 --static-scales --activation=relu2",
        "--dtype=fp8_w8a8 --per-channel --fp16-activations",
        "--dtype=fp8_w8a8 --block-shape=128,128 --tp_size=2",
        "--dtype=fp8_w8a8 --group-size=64",
        "--dtype=fp8_w8a16 --block-shape=1,32 --e8m0-scales",
        "--dtype=int8_w8a8 --per-channel",
        "--dtype=int8_w8a16 --per-channel",
        "--dtype=int8_w8a16 --group-size=64 --zero-points",
        "--dtype=int4_w4a16 --group-size=32 --zero-points",
        "--dtype=int4_w4a8 --group-size=64",
        "--dtype=mxfp4_w4a16 --activation=swigluoai --bias",
        "--dtype=mxfp4_w4a8 --gemm1-clamp-limit=1",
        "--dtype=nvfp4_w4a16 --activation=situ --gemm1-alpha=0.5 --gemm1-beta=0.75",
    ],
)
def test_moejit_takes_the_layer_and_the_reference_agrees_with_the_tests_own(flags, device):
    shape = Shape.of(LAYER + flags.split())
    call = Testbed(shape, torch.device(device)).calls(6)[0]
    expected = exact(given(call))
    reference = exact_result(shape, call, call["hidden_states"], call["topk_weights"], call["topk_ids"])
    assert 0.05 < expected.square().mean().sqrt() < 5
    assert (reference - expected).norm() < 1e-5 * expected.norm()
    assert (moejit.fused_experts(**call) - expected).norm() < 0.1 * expected.norm()


def test_the_layer_has_the_options_of_its_model_and_flags(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama4_text"}')
    shape = Shape.of([f"--model={tmp_path}", *LAYER, "--dtype=fp8_w8a8", "--fp16-activations"])
    call = Testbed(shape, CPU).calls(1)[0]
    assert call["apply_router_weight_on_input"]
    assert call["hidden_states"].dtype == torch.float16


def test_the_logits_leave_a_router_no_choice():
    shape = Shape.of(["--experts=256", *LAYER[1:]])
    first, second = Testbed(shape, CPU).batches(2048)
    best, ids = first.logits.topk(3)
    assert (best[:, 1] > best[:, 2]).all()
    assert torch.equal(ids[:, :2].sort().values, first.topk_ids.sort().values)
    assert not torch.equal(first.topk_ids, second.topk_ids)


def test_contenders_take_turns_and_each_gets_the_median_of_its_own_replays(monkeypatch):
    clock, order = SimpleNamespace(now=0), []

    class Event:
        def __init__(self, enable_timing):
            self.time = None

        def record(self):
            self.time = clock.now

        def elapsed_time(self, end):
            return end.time - self.time

    def launch(name, *milliseconds):
        times = iter(milliseconds)

        def run():
            order.append(name)
            clock.now += next(times)

        return run

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(timing, "capture", lambda launches: launches[0])
    contenders = [[launch("a", 99, 1, 2, 50)], [launch("b", 99, 70, 8, 6)] * 2]
    assert timing.microseconds_in_turns(contenders, rounds=3) == [2000, 4000]
    assert "".join(order) == "abbaabba"
