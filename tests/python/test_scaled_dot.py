"""`scaled_dot` and the 4-bit floats. The values have few bits, so that results are exact in any order."""

import pytest
import torch
from layers import E2M1, FP8, nearest_e2m1, pack, unpack

import moejit

# The dtypes of both operands, and of their scales.
KINDS = {
    "mxfp8": (FP8, FP8, torch.int8),
    "mxfp4": (torch.int8, torch.int8, torch.int8),
    "mxfp4-mxfp8": (torch.int8, FP8, torch.int8),
    "nvfp4": (torch.int8, torch.int8, FP8),
}
SOURCE = """
    A = parameter()
    B = parameter()
    SCALE = parameter()
    M = parameter()
    N = parameter()
    K = parameter()
    STEP = parameter()
    WARPGROUPS = parameter()
    GROUP = 32 if SCALE == i8 else 16
    PER_A, PER_B = 2 if A == i8 else 1, 2 if B == i8 else 1

    @kernel(warpgroups=WARPGROUPS)
    def case(
        a: Tensor[A, M, K // PER_A],
        a_scales: Tensor[SCALE, M, K // GROUP],
        b: Tensor[B, N, K // PER_B],
        b_scales: Tensor[SCALE, N, K // GROUP],
        out: Tensor[f32, M, N],
    ):
        slots, total = ring(2), load(out)
        for start in range(0, K, STEP):
            groups = span(start // GROUP, STEP // GROUP)
            left, right = a[whole, span(start // PER_A, STEP // PER_A)], b[whole, span(start // PER_B, STEP // PER_B)]
            total = scaled_dot(*fetch(slots, left, a_scales[whole, groups], right, b_scales[whole, groups]), total)
        store(out, total)
"""


def operand(dtype, scale_dtype, rows, depth):
    """As it is stored, its scales, and its true values."""
    codes = torch.randint(16, (rows, depth))
    stored = pack(codes, 1).view(torch.int8) if dtype == torch.int8 else E2M1[codes].to(FP8)
    if scale_dtype == FP8:
        factors = E2M1[torch.randint(1, 5, (rows, depth // 16))]
        scales = factors.to(FP8)
    else:
        scales = torch.randint(126, 129, (rows, depth // 32)).to(torch.uint8)
        factors, scales = 2.0 ** (scales - 127.0), scales.view(torch.int8)
    return stored, scales, E2M1[codes] * factors.repeat_interleave(depth // scales.size(1), 1)


def multiply(build, device, kind, a, b, addend, step=128, warpgroups=1):
    (rows, depth), columns = a[2].shape, len(b[2])
    types = dict(zip(["A", "B", "SCALE"], KINDS[kind], strict=True))
    kernel = build(SOURCE, **types, M=rows, N=columns, K=depth, STEP=step, WARPGROUPS=warpgroups)
    out = addend.to(device, copy=True)
    kernel(*(tensor.to(device) for tensor in (*a[:2], *b[:2])), out, programs=1)
    return out.cpu()


def operands(kind, rows, columns, depth):
    left, right, scales = KINDS[kind]
    return operand(left, scales, rows, depth), operand(right, scales, columns, depth)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "columns", "step", "warpgroups"), [(128, 8, 128, 1), (128, 40, 64, 2), (256, 64, 128, 2), (64, 16, 64, 1)]
)
def test_each_group_meets_its_scale(build, device, kind, rows, columns, step, warpgroups):
    (a, b), addend = operands(kind, rows, columns, 384), torch.randint(-9, 9, (rows, columns)).float()
    assert torch.equal(multiply(build, device, kind, a, b, addend, step, warpgroups), addend + a[2] @ b[2].T)


@pytest.mark.parametrize("kind", ["mxfp8", "nvfp4"])
def test_a_scale_of_nan_reaches_only_its_own_results(build, device, kind):
    a, b = operands(kind, 128, 16, 128)
    a[1].view(torch.uint8)[5, 2] = b[1].view(torch.uint8)[9, 0] = 255
    expected = a[2] @ b[2].T
    expected[5] = expected[:, 9] = torch.nan
    result = multiply(build, device, kind, a, b, torch.zeros(128, 16))
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("z(e4m3, 128, 64), z(i8, 128, 2), z(e4m3, 8, 64), z(e4m3, 8, 4)", "all scales must be i8, or all e4m3"),
        ("z(e4m3, 128, 64), z(e4m3, 128, 4), z(e4m3, 8, 64), z(e4m3, 8, 4)", "e4m3 under scales of i8"),
        ("z(e4m3, 128, 64), z(i8, 128, 1), z(e4m3, 8, 64), z(i8, 8, 2)", "each group must have one scale"),
        ("z(i8, 128, 16), z(i8, 128, 1), z(i8, 8, 16), z(i8, 8, 1)", "whole instructions"),
    ],
)
def test_operands_that_no_tensor_core_takes_are_refused(build, arguments, words):
    source = f"""
        def z(dtype, rows, columns):
            return dtype(zeros(f32, rows, columns))

        @kernel
        def case(out: Tensor[f32, 128, 8]):
            store(out, scaled_dot({arguments}))
    """
    with pytest.raises(moejit.TemplateError, match=words):
        build(source)(torch.zeros(128, 8))


def test_pack_e2m1_rounds_to_the_nearest_and_ties_to_even(build, device):
    source = """
        @kernel
        def case(x: Tensor[f32, 2, 128], out: Tensor[i8, 2, 64]):
            store(out, pack_e2m1(load(x)))
    """
    sizes = torch.cat([torch.arange(127) / 16, torch.tensor([torch.inf])])
    nearest = nearest_e2m1(sizes.clamp(max=6))
    out = torch.zeros(2, 64, dtype=torch.int8, device=device)
    build(source)(torch.stack([sizes, -sizes]).to(device), out, programs=1)
    assert torch.equal(E2M1[unpack(out.cpu().view(torch.uint8), 1)], torch.stack([nearest, -nearest]))
