"""A first kernel: out = x + y.

A kernel says what one thread block does to whole tiles, and the compiler adds the threads. On CUDA tensors it runs on
the GPU, and on CPU tensors in an interpreter.
"""

import torch

import moejit
import moejit.language as ml

N = ml.extent()  # Known only at run time, so one compiled kernel serves every length.
BLOCK = 1024  # A tile's shape is fixed when the kernel is compiled.


@moejit.jit(blocks_per_sm=8)
def add(x: ml.Tensor[ml.f32, N], y: ml.Tensor[ml.f32, N], out: ml.Tensor[ml.f32, N]) -> None:
    # The grid fills the GPU once, and `persistent` deals the items out to its blocks.
    for item in ml.persistent(ml.cdiv(x.shape[0], BLOCK)):
        start = item * BLOCK
        # No mask is needed: past the end of a tensor, a slice reads zeros and stores nothing.
        total = ml.load(x[start : start + BLOCK]) + ml.load(y[start : start + BLOCK])
        ml.store(out[start : start + BLOCK], total)


def main(device: str) -> None:
    x, y = torch.randn(2, 5000, device=device)
    out = torch.empty_like(x)
    add(x, y, out)
    torch.testing.assert_close(out, x + y)
    print(f"{len(out)} sums on {device} match PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
