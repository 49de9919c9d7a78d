"""Atomics on tiles, cumulative sums, and the positions of extremes."""

import os

import pytest
import torch
from tiles import assert_equal, blank, integers, product
from torch import bfloat16, float16, float32, int32

import moejit

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16, int32])
@pytest.mark.parametrize("width", [64, 6, 5])
def test_programs_add_tiles_atomically(run, dtype, width):
    if dtype == bfloat16 and os.environ.get("MOEJIT_ARCH", "").startswith("sm_8"):
        pytest.skip("needs Hopper")
    source = """
        T = parameter()
        W = parameter()

        @kernel
        def case(x: Tensor[T, "parts", 8, W], out: Tensor[T, 7, W]):
            atomic_add(out[:8], load(x[program_id()]))
    """
    x, start = integers(5, 8, width, dtype=dtype), integers(7, width, dtype=dtype)
    assert_equal(run(source, x, start, programs=5, T=dtype, W=width), start + x.sum(0)[:7].to(dtype))


def test_an_atomic_scatter_may_repeat_positions_and_take_a_mask(run):
    source = """
        @kernel
        def case(bins: Tensor[i32, 256], out: Tensor[i32, 16]):
            own = load(bins)
            atomic_add(out[own], 1, mask=own != 3)
    """
    bins = torch.randint(-1, 16, (256,), dtype=int32)
    expected = bins[(bins >= 0) & (bins != 3)].bincount(minlength=16).int()
    assert_equal(run(source, bins, torch.zeros(16, dtype=int32)), expected)


def test_a_scalar_is_added_once_for_each_block(run):
    source = """
        @kernel(warpgroups=2)
        def case(x: Tensor[f32, "rows", 64], out: Tensor[f32, 1]):
            atomic_add(out[0], sum(load(x[program_id()])))
    """
    x = integers(4, 64)
    assert_equal(run(source, x, torch.zeros(1), programs=4), x.sum()[None])


@pytest.mark.parametrize("dtype", [float32, int32])
@pytest.mark.parametrize(("name", "combine"), [("max", torch.fmax), ("min", torch.fmin)])
def test_atomic_extremes_keep_the_order_of_every_sign(run, dtype, name, combine):
    source = f"""
        T = parameter()

        @kernel
        def case(x: Tensor[T, 81], out: Tensor[T, 81]):
            atomic_{name}(out, load(x))
    """
    values = torch.tensor([-INF, -7.0, -1e-40, -0.0, 0.0, 1e-40, 2.5, 9.0, INF])
    values = values if dtype == float32 else values.clamp(-100, 100).to(dtype)
    x, start = torch.cartesian_prod(values, values).T.contiguous()
    if dtype == float32:
        x[40], x[41] = NAN, -NAN
    assert_equal(run(source, x, start, T=dtype), combine(x, start))


def test_atomics_keep_the_programs_order_with_stores_and_loads(run):
    source = """
        @kernel
        def case(x: Tensor[bf16, 64, 32], out: Tensor[f32, 64, 64]):
            store(out, 1.0)
            atomic_add(out, dot(load(x), load(x)))
            store(out, load(out) * 2.0)
    """
    x = integers(64, 32, dtype=bfloat16)
    assert_equal(run(source, x, blank(64, 64)), 2 * (1 + product(x, x)))


def test_an_atomic_that_the_target_lacks_is_refused(build):
    kernel = build("""
        @kernel
        def case(out: Tensor[bf16, 64]):
            atomic_add(out, 1.0)
    """)
    with pytest.raises(moejit.TemplateError, match="sm_80 has no atomic_add of bf16; add in a tensor of f32"):
        kernel.compile("sm_80")


@pytest.mark.parametrize("dtype", [float32, int32])
@pytest.mark.parametrize(
    ("shape", "axis", "warpgroups"),
    [
        ((7,), 0, 1),
        ((64,), 0, 1),
        ((3072,), 0, 1),
        ((4096,), -1, 4),
        ((24, 40), 0, 1),
        ((24, 40), 1, 2),
        ((4, 32, 16), 1, 1),
    ],
)
def test_cumsum(check, dtype, shape, axis, warpgroups):
    a = integers(*shape, dtype=dtype)
    check(f"cumsum(a, {axis})", a, expected=a.cumsum(axis).to(dtype), warpgroups=warpgroups)


@pytest.mark.parametrize(("rows", "warpgroups"), [(64, 1), (64, 2), (128, 2)])
@pytest.mark.parametrize("axis", [0, 1])
def test_cumsum_of_a_product(check, rows, warpgroups, axis):
    a, b = integers(rows, 32, dtype=bfloat16), integers(48, 32, dtype=bfloat16)
    check(f"cumsum(dot(a, b), {axis})", a, b, expected=product(a, b).cumsum(axis), warpgroups=warpgroups)


@pytest.mark.parametrize("dtype", [float32, bfloat16, int32])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_first_position_of_an_extreme(check, dtype, name, axis):
    a = integers(16, 96, dtype=dtype)  # So there are many ties.
    check(f"{name}(a, {axis})", a, expected=getattr(a, name)(axis).int())


def test_argmax_of_a_whole_tile_and_of_nans(check):
    a = torch.randn(8, 32)
    check("argmax(a)", a, expected=a.argmax().int()[None])
    a = torch.tensor([[NAN, 1, 2, NAN], [NAN] * 4, [-INF] * 4, [NAN, -INF, -INF, NAN]])
    check("argmax(a, 1)", a, expected=torch.tensor([2, 0, 0, 1], dtype=int32))


def test_argmax_of_a_product(check):
    a, b = integers(64, 32, dtype=bfloat16), integers(40, 32, dtype=bfloat16)
    check("argmax(dot(a, b), 1)", a, b, expected=product(a, b).argmax(1).int())


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_reduction_can_keep_its_axes(check, axis):
    a = integers(16, 32)
    check(f"a - sum(a, {axis}, keepdims=True)", a, expected=a - a.sum(axis, keepdim=True))


def test_rsqrt(evaluate):
    a = torch.tensor([0.0, 1e-40, 1e-20, 0.25, 2.0, 1e30, INF, -1.0])
    torch.testing.assert_close(
        evaluate("rsqrt(a)", a, like=a), a.double().rsqrt().float(), rtol=3e-7, atol=0, equal_nan=True
    )
