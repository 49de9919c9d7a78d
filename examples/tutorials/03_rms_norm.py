"""RMSNorm that quantises its result to FP8, with a scale for each 128 columns; and tuning.

This is the input that the GEMM of 05_block_scaled_gemm.py takes.
"""

from typing import Any

import torch

import moejit
import moejit.language as ml

M = ml.extent()
H = ml.parameter()  # It stands alone in an annotation, so a call takes it from the tensor.
GROUP = 128
FP8_MAX = 448.0

# `tune` tries these. Until then, each has its first choice.
ROWS = ml.tunable(1, 2)
WARPGROUPS = ml.tunable(1, 2, 4)
BLOCKS_PER_SM = ml.tunable(4, 2, 3, 6, 8, 12, 16)


def quantize(x: ml.Value) -> tuple[ml.Value, ml.Value]:
    """A helper is a plain function, which the compiler inlines."""
    rows, columns = x.shape
    groups = ml.reshape(x, rows, columns // GROUP, GROUP)
    scales = ml.maximum(ml.max(abs(groups), axis=2), 1e-10) * (1 / FP8_MAX)
    return ml.reshape(ml.e4m3(groups * (1.0 / scales)[:, :, None]), rows, columns), scales


@moejit.jit(warpgroups=WARPGROUPS, blocks_per_sm=BLOCKS_PER_SM)
def rms_norm(
    x: ml.Tensor[ml.bf16, M, H],
    weight: ml.Tensor[ml.bf16, H],
    epsilon: ml.f32,
    out: ml.Tensor[ml.e4m3, M, H],
    out_scales: ml.Tensor[ml.f32, M, H // GROUP],
) -> None:
    ml.require(H % GROUP == 0, "a row must be whole groups")
    for item in ml.persistent(ml.cdiv(x.shape[0], ROWS)):
        rows = ml.span(item * ROWS, ROWS)  # The slice item * ROWS : (item + 1) * ROWS, as a value.
        values = ml.f32(ml.load(x[rows]))  # No dtype is promoted by itself.
        factors = ml.rsqrt(ml.sum(values * values, axis=1, keepdims=True) * (1 / H) + epsilon)
        quantized, scales = quantize(values * factors * ml.f32(ml.load(weight)))
        ml.store(out[rows], quantized)
        ml.store(out_scales[rows], scales)


def make_arguments(rows: int, hidden: int, device: str) -> tuple[Any, ...]:
    x = torch.randn(rows, hidden, dtype=torch.bfloat16, device=device)
    weight = torch.rand(hidden, dtype=torch.bfloat16, device=device) + 0.5
    out = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    return x, weight, 1e-6, out, torch.empty(rows, hidden // GROUP, device=device)


def reference(x: torch.Tensor, weight: torch.Tensor, epsilon: float, *outputs: torch.Tensor) -> list[torch.Tensor]:
    groups = torch.rms_norm(x.float(), weight.shape, weight.float(), epsilon).view(len(x), -1, GROUP)
    scales = groups.abs().amax(2).clamp(min=1e-10) / FP8_MAX
    return [(groups / scales[:, :, None]).flatten(1), scales]


def main(device: str) -> None:
    arguments = make_arguments(*((8192, 4096) if device == "cuda" else (5, 1024)), device)
    # By default the programs fill the GPU once. For items this small, the GPU's own scheduler balances them better.
    programs = len(arguments[0])
    print("The space:", rms_norm.tunables)
    # Each config's results are checked against the reference. The winner is stored, so a second run tunes nothing.
    print(rms_norm.tune(*arguments, reference=reference, programs=programs))

    rms_norm(*arguments, programs=programs)  # It uses the winner.
    *_, out, scales = arguments
    expected, expected_scales = reference(*arguments)
    torch.testing.assert_close(scales, expected_scales)
    torch.testing.assert_close(out.float(), expected, rtol=0.07, atol=2**-9)  # FP8 has three bits of mantissa.
    print(f"{len(out)} rows on {device} match PyTorch's.")


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
