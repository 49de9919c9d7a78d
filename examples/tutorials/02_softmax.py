"""Softmax of each row, and how to look into a kernel: `print`, `assert` and `compile`."""

import torch

import moejit
import moejit.language as ml

M, N = "rows", "columns"  # A string names a run-time extent too.
BLOCK = ml.parameter()  # The caller gives it, and each value has a kernel of its own.
DEBUG = ml.parameter(False)


@moejit.jit(blocks_per_sm=8)
def softmax(x: ml.Tensor[ml.bf16, M, N], out: ml.Tensor[ml.bf16, M, N]) -> None:
    for row in ml.persistent(x.shape[0]):
        # Past the end of the row, `other` takes the place of zero.
        logits = ml.f32(ml.load(x[row, :BLOCK], other=-ml.inf))
        peak = ml.max(logits)
        if DEBUG:  # A constant condition is decided while compiling, and costs nothing.
            print("Compiling for tiles of", logits.shape)  # Only constants, so it prints while compiling.
            if row == 0:
                print("The first row's peak is", peak)  # It prints at run time, on a GPU too.
            assert x.shape[1] <= BLOCK, "a row must fit one tile"
        weights = ml.exp(logits - peak)
        ml.store(out[row, :BLOCK], ml.bf16(weights / ml.sum(weights)))


def main(device: str) -> None:
    x = torch.randn(20, 781, dtype=torch.bfloat16, device=device)
    out = torch.empty_like(x)
    softmax(x, out, BLOCK=1024)
    torch.testing.assert_close(out, x.softmax(1))
    print(f"{len(out)} rows on {device} match PyTorch's.")

    # Compiling needs no GPU. The result also has .mlir, .ptx and .cubin.
    print(softmax.compile(arch="sm_90a", BLOCK=1024))


def debug(device: str) -> None:
    x = torch.randn(20, 781, dtype=torch.bfloat16, device=device)
    softmax(x, torch.empty_like(x), BLOCK=1024, DEBUG=True)


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
    debug("cpu")  # The interpreter can print whole tiles too, and names the line of an index that is out of bounds.
