"""Slices, `while`, and what a load gives where it reads nothing."""

import pytest
import torch
from tiles import assert_equal, blank, integers, product
from torch import bfloat16, float8_e4m3fn, int32

import moejit


@pytest.mark.parametrize("index", [":8", "8:", "-8:", ":-8", "4:12, 16:", ":, -16:-8", "3, 8:24", "8:100, None", "::1"])
def test_a_tile_is_sliced_as_in_python(check, index):
    a = integers(16, 32)
    check(f"shared(a)[{index}]", a, expected=eval(f"a[{index}]"))


@pytest.mark.parametrize("index", ["1:", ":-1", "::2", "::-1", "-2:0:-1", "3:100", "-100:2", ":", "4:1", "::100"])
def test_a_tuple_is_sliced_as_in_python(check, index):
    items = eval(f"(1, 2, 3, 4, 5)[{index}]")
    expected = torch.tensor([*items, len(items)], dtype=int32)
    chosen = f"(1, 2, 3, 4, 5)[{index}]"
    check(f"concat([broadcast(x, 1) for x in {chosen} + (len({chosen}),)], 0)", expected, expected=expected)


@pytest.mark.parametrize(
    "index", ["i:i + 4", "i * 4:(i + 1) * 4", "i // 2 * 4:i // 2 * 4 + 4", "-4:", "-5:-1", ":4", "n - 4:n", "n - 4:"]
)
def test_a_tensor_is_sliced_at_run_time(run, index):
    source = f"""
        @kernel
        def case(x: Tensor[f32, "n", 8], i: i32, out: Tensor[f32, 4, 8]):
            n = x.shape[0]
            store(out, load(x[{index}]))
    """
    x, names = integers(19, 8), {"i": 3, "n": 19}
    assert_equal(run(source, x, 3, blank(4, 8)), eval(f"x[{index}]", {"x": x, **names}))


@pytest.mark.parametrize(
    ("index", "complaint"),
    [
        ("i:", "a length that is known while compiling"),
        (":i", "a length that is known while compiling"),
        ("4:4", "a slice's length must be from 1"),
        ("0:8:2", "takes no step"),
        ("0.5:", "must be a constant integer"),
    ],
)
def test_a_slice_without_a_constant_length_is_refused(build, index, complaint):
    with pytest.raises(moejit.TemplateError, match=complaint):
        build(f"""
            @kernel
            def case(x: Tensor[f32, "n"], i: i32):
                load(x[{index}])
        """)


@pytest.mark.parametrize("dtype", [torch.float32, bfloat16, float8_e4m3fn, int32])
def test_other_stands_for_all_that_a_load_does_not_read(run, dtype):
    source = """
        T = parameter()

        @kernel
        def case(x: Tensor[T, 6, "n"], rows: Tensor[i32, 4], out: Tensor[T, 4, 16]):
            columns = span(-2, 16)
            store(out, load(x[load(rows), columns], mask=columns != 4, other=7))
    """
    x, rows = integers(6, 11), torch.tensor([5, -1, 0, 2], dtype=int32)
    expected = torch.full((4, 16), 7.0)
    expected[[0, 2, 3], 2:13] = x[[5, 0, 2]]
    expected[:, 6] = 7
    assert_equal(run(source, x.to(dtype), rows, blank(4, 16, dtype=dtype), T=dtype), expected.to(dtype))


def test_other_may_be_a_tile_or_stand_for_a_scalar(run):
    source = """
        @kernel
        def case(x: Tensor[f32, 5], i: i32, out: Tensor[f32, 8]):
            store(out, load(x[:8], other=f32(span(0, 8))) + load(x[i], other=100.0))
    """
    x = integers(5)
    assert_equal(run(source, x, -1, blank(8)), torch.cat([x, torch.arange(5.0, 8.0)]) + 100)


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_while_runs_until_its_condition_fails(run, start, steps):
    source = """
        @kernel
        def case(n: i32, out: Tensor[i32, 64]):
            counts = zeros(i32, 64)
            while n != 1:
                if n % 2 == 0:
                    n //= 2
                else:
                    n = 3 * n + 1
                counts += span(0, 64)
            store(out, counts + n)
    """
    assert_equal(run(source, start, blank(64, dtype=int32)), torch.arange(64, dtype=int32) * steps + 1)


def test_while_unrolls_as_long_as_its_condition_is_constant(run):
    source = """
        WIDTH = 1
        while WIDTH < 20:
            WIDTH *= 2

        @kernel
        def case(x: Tensor[f32, WIDTH], out: Tensor[f32, WIDTH]):
            values: Value = load(x)
            goes_on = True
            while goes_on:
                values = values * 2.0
                goes_on = max(values) < 100.0
            store(out, values)
    """
    x = torch.arange(32.0)
    assert_equal(run(source, x, blank(32)), x * 4)


@pytest.mark.parametrize("links", [[2, -1, 3, 1], [-1, 0, 0, 0]])
def test_a_while_loop_feeds_a_dot_from_a_linked_list(run, links):
    source = """
        @kernel
        def case(links: Tensor[i32, 4], x: Tensor[bf16, 4, 64, 32], out: Tensor[f32, 64, 64]):
            operands = ring(2, overlap=True)
            page, total = load(links[0]), zeros(f32, 64, 64)
            while page >= 0:
                a = fetch(operands, x[page])
                total = dot(a, a, total)
                page = load(links[page])
            store(out, total)
    """
    x, expected, page = integers(4, 64, 32, dtype=bfloat16), torch.zeros(64, 64), links[0]
    while page >= 0:
        expected, page = expected + product(x[page], x[page]), links[page]
    assert_equal(run(source, torch.tensor(links, dtype=int32), x, blank(64, 64)), expected)


def test_a_template_may_import_the_language_as_python_does(run):
    source = """
        import moejit.language as ml
        from moejit.language import extent, load as read

        N = extent()
        FACTOR = ml.tunable(2.0, 3.0)
        ml.require(FACTOR not in (0.0, 1.0), "it must scale")

        @kernel
        def case(x: ml.Tensor[ml.f32, N], out: Tensor[f32, N]):
            ml.store(out[:8], read(x[:8]) * \\
                FACTOR)
    """
    x = integers(5)
    assert_equal(run(source, x, blank(5)), x * 2)
