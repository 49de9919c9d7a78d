"""DeepSeek's FP8 GEMM: a scale for each 128 columns of a row of x, and for each 128 by 128 block of w.

It shows records, and what makes a GEMM fast: an order of tiles that suits L2, clusters that share their reads, and
stores in the background.
"""

from typing import Any

import torch

import moejit
import moejit.language as ml

M = ml.extent()
N = ml.parameter()
K = ml.parameter()
BLOCK = 128

WIDTH = ml.tunable(1, 2)  # Blocks of w in a tile.
CLUSTER = ml.tunable(1, 2)  # Thread blocks that read their tile of w only once.
GROUP_M = ml.tunable(8, 4, 16)  # Tiles of rows that run together, and share w in L2.


@ml.record
class Activations:
    values: ml.Tensor[ml.e4m3, M, K]
    scales: ml.Tensor[ml.f32, M, K // BLOCK]


@ml.record
class Weights:
    values: ml.Tensor[ml.e4m3, N, K]
    scales: ml.Tensor[ml.f32, N // BLOCK, K // BLOCK]


def tile_of(item: ml.Value, down: ml.Value, across: int) -> tuple[ml.Value, ml.Value]:
    """Goes down GROUP_M tiles before it goes across."""
    first = item // (GROUP_M * across) * GROUP_M
    size, within = ml.minimum(GROUP_M, down - first), item - first * across
    return first + within % size, within // size


@moejit.jit(warpgroups=2, cluster=CLUSTER)
def block_scaled_gemm(x: Activations, w: Weights, out: ml.Tensor[ml.bf16, M, N]) -> None:
    ml.require(N % (WIDTH * BLOCK) == 0 and K % BLOCK == 0, "w must be whole tiles")
    operands = ml.ring(multicast=CLUSTER > 1)
    down, across = ml.cdiv(out.shape[0], CLUSTER * BLOCK), N // (WIDTH * BLOCK)
    for item in ml.persistent(down * across):
        row_tile, column_tile = tile_of(item, down, across)
        rows, first = ml.span((row_tile * CLUSTER + ml.cluster_rank()) * BLOCK, BLOCK), column_tile * WIDTH
        totals = [ml.zeros(ml.f32, BLOCK, BLOCK) for _ in ml.unrolled(WIDTH)]
        for step in ml.range(K // BLOCK):
            # These loads come first, so that they arrive while the tensor cores work.
            x_scales = ml.load(x.scales[rows, step])[:, None]
            w_scales = [ml.load(w.scales[first + i, step]) for i in ml.unrolled(WIDTH)]
            depth = ml.span(step * BLOCK, BLOCK)
            a, b = ml.fetch(operands, x.values[rows, depth], w.values[ml.span(first * BLOCK, WIDTH * BLOCK), depth])
            totals = [
                totals[i] + ml.dot(a, b[ml.span(i * BLOCK, BLOCK)]) * (x_scales * w_scales[i])
                for i in ml.unrolled(WIDTH)
            ]
        for i in ml.unrolled(WIDTH):
            for half in (0, 64):  # Smaller stores leave more shared memory to the ring.
                columns = ml.span((first + i) * BLOCK + half, 64)
                ml.store(out[rows, columns], ml.bf16(totals[i][:, half : half + 64]), unique=True, bulk=ml.target.tma)


def make_arguments(m: int, n: int, k: int, device: str) -> tuple[Any, Any, torch.Tensor]:
    def operand(rows: int, scale_rows: int) -> tuple[Any, Any]:
        values = torch.randn(rows, k, device=device).to(torch.float8_e4m3fn)
        return values, torch.rand(scale_rows, k // BLOCK, device=device) + 0.5

    out = torch.empty(m, n, dtype=torch.bfloat16, device=device)
    return Activations(*operand(m, m)), Weights(*operand(n, n // BLOCK)), out


def reference(x: Any, w: Any, out: torch.Tensor) -> torch.Tensor:
    activations = x.values.float() * x.scales.repeat_interleave(BLOCK, 1)
    weights = w.values.float() * w.scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
    return torch.mm(activations, weights.T)


def main(device: str) -> None:
    x, w, out = make_arguments(*((4096, 4096, 4096) if device == "cuda" else (130, 256, 256)), device)
    print(block_scaled_gemm.tune(x, w, out, reference=reference))
    block_scaled_gemm(x, w, out)
    expected = reference(x, w, out)
    torch.testing.assert_close(out.float(), expected, rtol=0.01, atol=0.01 * expected.std().item())
    print(f"The product on {device} matches PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
