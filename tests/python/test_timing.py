"""What only a timer can show."""

import os

import pytest
import torch
from cli import answer
from layers import make_layer

import moejit

SCOUT = "bench --experts 16 --topk 1 --hidden 5120 --intermediate 1024"
FP8 = "--dtype fp8_w8a8 --per-channel"

pytestmark = pytest.mark.timing


@pytest.fixture(autouse=True)
def hopper(gpu):
    if torch.cuda.get_device_capability() != (9, 0) or os.environ.get("MOEJIT_ARCH", "sm_90a") != "sm_90a":
        pytest.skip("needs Hopper's own code")


def test_fp8_is_clearly_faster_than_bf16_with_its_quantisation():
    narrow, wide = (answer(f"{SCOUT} {flags} --tokens 1 4 8 32 8192")["rows"] for flags in (FP8, ""))
    for fp8, bf16 in zip(narrow, wide, strict=True):
        assert fp8["microseconds"] < 0.8 * bf16["microseconds"], fp8["tokens"]


def test_measurements_find_no_weights_in_l2(gpu):
    with torch.device(gpu):
        layer = make_layer("channel", gpu, 1, experts=16, topk=1, hidden=5120, intermediate=1024)
    graph = torch.cuda.CUDAGraph()
    moejit.fused_experts(**layer)
    with torch.cuda.graph(graph):
        for _ in range(100):
            moejit.fused_experts(**layer)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for event in (start, end):
        graph.replay()
        event.record()
    end.synchronize()
    warm = 10 * start.elapsed_time(end)
    assert answer(f"{SCOUT} {FP8} --tokens 1")["rows"][0]["microseconds"] > 1.05 * warm
