"""A GEMM on the tensor cores: out = x @ w.T.

The loop reads as if it copied and then multiplied. The compiler moves each `fetch` to producer warps, which run ahead
and keep a ring of tiles in shared memory full, by TMA where the GPU has it.
"""

import torch

import moejit
import moejit.language as ml

M = ml.extent()
N = ml.parameter()
K = ml.parameter()

BLOCK_M = ml.tunable(128, 64)
BLOCK_N = ml.tunable(128, 256)
BLOCK_K = 64


@moejit.jit(warpgroups=BLOCK_M // 64)  # A warpgroup, which is 128 threads, multiplies 64 rows at a time.
def gemm(x: ml.Tensor[ml.bf16, M, K], w: ml.Tensor[ml.bf16, N, K], out: ml.Tensor[ml.bf16, M, N]) -> None:
    operands = ml.ring(overlap=True)  # With `overlap`, a step's product starts before the previous one has ended.
    down = ml.cdiv(x.shape[0], BLOCK_M)
    for item in ml.persistent(down * ml.cdiv(N, BLOCK_N)):
        rows, columns = ml.span(item % down * BLOCK_M, BLOCK_M), ml.span(item // down * BLOCK_N, BLOCK_N)
        total = ml.zeros(ml.f32, BLOCK_M, BLOCK_N)
        for k in range(0, K, BLOCK_K):
            a, b = ml.fetch(operands, x[rows, k : k + BLOCK_K], w[columns, k : k + BLOCK_K])
            total = ml.dot(a, b, total)  # total + a @ b.T: both operands have K last, as weights are stored.
        ml.store(out[rows, columns], ml.bf16(total))


def main(device: str) -> None:
    m, n, k = (4000, 4096, 4096) if device == "cuda" else (150, 200, 128)
    x, w = (torch.randn(rows, k, dtype=torch.bfloat16, device=device) for rows in (m, n))
    out = x.new_empty(m, n)
    print(gemm.tune(x, w, out))  # Without a reference, the default config's results count as right.
    gemm(x, w, out=out)
    torch.testing.assert_close(out.float(), x.float() @ w.float().T, rtol=0.01, atol=0.01)
    print(f"The {m} by {n} product on {device} matches PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
