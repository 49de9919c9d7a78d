"""Prints the host's time for a warm `fused_experts` call, and the time until the GPU has finished it too."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

import moejit

EXPERTS, TOPK, HIDDEN, WIDTH, BLOCK = 64, 8, 1024, 256, 128
CALLS = 50


def make_call(fp8: bool, tokens: int) -> Callable[[], object]:
    shapes = ((EXPERTS, 2 * WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH))
    w1, w2 = (torch.randn(shape).to(torch.float8_e4m3fn if fp8 else torch.bfloat16) for shape in shapes)
    s1, s2 = (torch.ones(e, rows // BLOCK, columns // BLOCK) if fp8 else None for e, rows, columns in shapes)
    x, block = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16), [BLOCK, BLOCK] if fp8 else None
    weights, ids = torch.rand(tokens, EXPERTS).topk(TOPK)
    return partial(
        moejit.fused_experts, x, w1, w2, weights, ids, use_fp8_w8a8=fp8, w1_scale=s1, w2_scale=s2, block_shape=block
    )


def measure(calls: Sequence[Callable[[], object]]) -> str:
    returned, finished = [], []
    for _ in range(40):
        start = time.perf_counter()
        for call in calls:
            call()
        returned.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        finished.append(time.perf_counter() - start)
    host, whole = (1e6 * statistics.median(times) / len(calls) for times in (returned, finished))
    return f"{host:4.1f} us (finished in {whole:5.1f})"


def main() -> None:
    for fp8 in (False, True):
        for tokens in (1, 32, 2048):
            with torch.device("cuda"):
                calls = [make_call(fp8, tokens) for _ in range(2)]
            same, in_turn = measure(calls[:1] * CALLS), measure(calls * (CALLS // 2))
            print(f"{'fp8' if fp8 else 'bf16':5}{tokens:5} tokens: one layer {same}, two in turn {in_turn}")


if __name__ == "__main__":
    main()
