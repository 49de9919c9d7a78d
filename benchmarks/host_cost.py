"""Prints the host's time for a warm `fused_experts` call, while the GPU is kept from falling behind."""

import statistics
import time

import torch

import moejit

EXPERTS, TOPK, HIDDEN, WIDTH, BLOCK = 64, 8, 1024, 256, 128
CALLS = 50


def main() -> None:
    shapes = ((EXPERTS, 2 * WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH))
    for fp8 in (False, True):
        w1, w2 = (torch.randn(shape).cuda().to(torch.float8_e4m3fn if fp8 else torch.bfloat16) for shape in shapes)
        s1, s2 = (torch.ones(e, rows // BLOCK, columns // BLOCK).cuda() if fp8 else None for e, rows, columns in shapes)
        block = [BLOCK, BLOCK] if fp8 else None
        for tokens in (1, 32, 2048):
            x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16).cuda()
            weights, ids = torch.rand(tokens, EXPERTS).cuda().topk(TOPK)
            times = []
            for _ in range(40):
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(CALLS):
                    moejit.fused_experts(
                        x, w1, w2, weights, ids, use_fp8_w8a8=fp8, w1_scale=s1, w2_scale=s2, block_shape=block
                    )
                times.append((time.perf_counter() - start) / CALLS)
            print(f"{'fp8' if fp8 else 'bf16':5}{tokens:5} tokens: {1e6 * statistics.median(times):.1f} us")


if __name__ == "__main__":
    main()
