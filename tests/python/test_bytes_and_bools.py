"""The dtype u8, and tensors of bool."""

import pytest
import torch
from tiles import assert_equal, blank, integers, product
from torch import bfloat16, float32, int8, int32, int64, uint8

BYTES = torch.arange(256, dtype=uint8)


@pytest.mark.parametrize(
    "expression",
    [
        "a + b",
        "a - b",
        "a * b",
        "a // (b | 1)",
        "a % (b | 1)",
        "a >> 4",
        "a << 3",
        "a & 0xF0",
        "a ^ b",
        "~a",
        "-a",
        "abs(a)",
        "a < b",
        "a >= 200",
        "255 - a",
    ],
)
def test_u8_has_unsigned_arithmetic(check, expression):
    a, b = BYTES, BYTES[torch.randperm(256)]
    check(expression, a, b, expected=eval(expression))


def test_u8_is_ordered_as_unsigned(check):
    a, b = BYTES, BYTES.flip(0)
    check("maximum(a, b)", a, b, expected=torch.maximum(a, b))
    check("where(a > 100, a, 250)", a, expected=torch.where(a > 100, a, 250))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("i8", int8), ("i32", int32), ("i64", int64), ("f32", float32), ("bf16", bfloat16), ("bool", torch.bool)],
)
def test_conversions_from_u8(check, name, dtype):
    check(f"{name}(a)", BYTES, expected=BYTES.to(dtype))


def test_conversions_to_u8_wrap_integers_and_saturate_floats(check):
    a = torch.tensor([-300, -1, 0, 1, 127, 128, 255, 256], dtype=int32)
    check("u8(a)", a, expected=a.to(uint8))
    a = torch.tensor([-300.0, -0.5, 0.9, 127.5, 200.2, 255.0, 1e20, float("nan")])
    check("u8(a)", a, expected=torch.tensor([0, 0, 0, 127, 200, 255, 255, 0], dtype=uint8))


def test_bits_of_u8(check):
    words = torch.randint(-(2**31), 2**31, (64,), dtype=int32)
    check("bitcast(a, u8)", words, expected=words.view(uint8))
    check("bitcast(a, i8)", BYTES, expected=BYTES.view(int8))
    check("unpack_u4(a)", BYTES, expected=torch.stack([BYTES & 15, BYTES >> 4], 1).flatten().int())


@pytest.mark.parametrize("read", ["load({})", "fetch(ring(1), {})"])
def test_tensors_of_bool_and_u8_as_masks_and_results(run, read):
    source = f"""
        @kernel
        def case(keep: Tensor[bool, 16, 64], x: Tensor[u8, 16, 64], out: Tensor[bool, 16, 64]):
            kept, values = {read.format("keep")}, {read.format("x")}
            assert keep.dtype == bool and kept.dtype == bool and values.dtype == u8
            store(out, values > 127, mask=kept)
            store(out[0], ~kept[0])
            store(out[1], True)
    """
    keep, start = torch.rand(2, 16, 64) < 0.5
    x = torch.randint(0, 256, (16, 64), dtype=uint8)
    expected = torch.where(keep, x > 127, start)
    expected[0], expected[1] = ~keep[0], True
    result = run(source, keep, x, start)
    assert_equal(result.view(uint8), expected.view(uint8))


def test_a_mask_from_a_product_can_pass_through_shared_memory(run):
    source = """
        @kernel
        def case(x: Tensor[bf16, 64, 32], y: Tensor[bf16, 64, 32], out: Tensor[f32, 64, 64]):
            scores = dot(load(x), load(y))
            store(out, scores, mask=transpose(shared(scores > 0.0)))
    """
    x, y = integers(2, 64, 32, dtype=bfloat16)
    scores = product(x, y)
    assert_equal(run(source, x, y, blank(64, 64)), torch.where(scores.T > 0, scores, blank(64, 64)))
