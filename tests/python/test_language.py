"""What the tile language computes. Sums and products take small integers, so that results are exact in any order."""

import os

import pytest
import torch
from tiles import UNTOUCHED, assert_equal, blank, integers, product
from torch import bfloat16, float8_e4m3fn, float16, float32, int8, int32, int64

import moejit

# Arithmetic and casts


@pytest.mark.parametrize("dtype", [int32, int64], ids=str)
@pytest.mark.parametrize(
    "expression",
    ["a // b", "a % b", "a // 8", "a // 7", "a % 7", "a // -3", "(a << 3) ^ (b >> 1)", "~a & b | 5", "abs(a) - a * b"],
)
def test_integer_operators_follow_python(check, expression, dtype):
    a, b = integers(256, dtype=dtype, limit=1000), integers(256, dtype=dtype, limit=9)
    b[b == 0] = 1
    check(expression, a, b, expected=eval(expression))


@pytest.mark.parametrize("dtype", [float32, bfloat16, float16], ids=str)
@pytest.mark.parametrize("expression", ["a + b", "a - b", "a * b", "-abs(a)"])
def test_float_operators_round_to_their_dtype(check, expression, dtype):
    a, b = torch.randn(2, 256).to(dtype)
    check(expression, a, b, expected=eval(expression))


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("a / b", torch.div),
        ("exp(a)", lambda a, _: a.exp()),
        ("log(b)", lambda _, b: b.log()),
        ("sqrt(b)", lambda _, b: b.sqrt()),
        ("sigmoid(a)", lambda a, _: a.sigmoid()),
    ],
)
def test_math_functions(evaluate, expression, reference):
    a, b = torch.randn(256), torch.rand(256) * 100 + 2
    expected = reference(a.double(), b.double()).float()
    torch.testing.assert_close(evaluate(expression, a, b, like=expected), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturating_functions(evaluate, name):
    a = torch.cat([torch.linspace(-6, 6, 1020), torch.tensor([1e30, -1e30, torch.inf, torch.nan])])
    torch.testing.assert_close(evaluate(f"{name}(a)", a, like=a), getattr(a, name)(), rtol=0, atol=5e-7, equal_nan=True)


@pytest.mark.parametrize(("name", "dtype"), [("i8", int8), ("f16", float16)])
def test_bitcast_splits_elements_low_bits_first(check, name, dtype):
    expected = integers(8, 256, dtype=dtype, limit=100)
    check(f"bitcast(a, {name})", expected.view(int32), expected=expected)


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("floor(a)", torch.floor),
        ("ceil(a)", torch.ceil),
        ("roundeven(a)", torch.round),
        ("i32(a)", lambda a: a.to(int32)),
        ("clamp(a, -1.0, 2.5)", lambda a: a.clamp(-1, 2.5)),
        ("bitcast(a, i32)", lambda a: a.view(int32)),
        ("where((a > 1.0) | (a == -2.0), a, 7.0)", lambda a: torch.where((a > 1) | (a == -2), a, 7)),
    ],
)
def test_exact_functions(check, expression, reference):
    a = torch.arange(-128, 128) / 4
    check(expression, a, expected=reference(a))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", bfloat16), ("f16", float16), ("e4m3", float8_e4m3fn)])
def test_narrowing_rounds_to_nearest_even(check, name, dtype):
    ties = 1 + torch.arange(128) * torch.finfo(dtype).eps / 2
    subnormals = torch.cat([torch.rand(96), torch.arange(32) * torch.finfo(dtype).eps / 2]) * torch.finfo(dtype).tiny
    a = torch.cat([ties, -ties, subnormals, torch.randn(128) * 50])
    check(f"{name}(a)", a, expected=a.to(dtype))


def test_e4m3_saturates(check):
    a = torch.tensor([448, 464, 465, 1e30, torch.inf, -480, -torch.inf, torch.nan])
    check("e4m3(a)", a, expected=a.clamp(-448, 448).to(float8_e4m3fn))


def test_every_e4m3_widens_exactly(check):
    a = torch.arange(256).to(torch.uint8).view(float8_e4m3fn)
    check("f32(a)", a, expected=a.float())


def test_floats_saturate_to_integers_and_integers_wrap(check):
    check(
        "i32(a)", torch.tensor([3e9, -3e9, torch.nan, -1.9]), expected=torch.tensor([2**31 - 1, -(2**31), 0, -1]).int()
    )
    a = integers(256, dtype=int32, limit=1000)
    check("i8(a)", a, expected=a.to(int8))


def test_scalar_arguments(run):
    source = """
        @kernel
        def case(x: Tensor[f32, 128], absent: None, scale: f32, count: i32, out: Tensor[f32, 128]):
            total = load(x)
            for i in range(count):
                total += scale * f32(i)
            store(out, total)
    """
    x = integers(128)
    for count in (0, 5):
        assert_equal(run(source, x, 0.25, count, blank(128)), x + 0.25 * sum(range(count)))


# Windows


@pytest.mark.parametrize("read", ["load(window)", "fetch(slots, window)"])
def test_spans_read_zero_outside_a_tensor(run, read):
    source = f"""
        @kernel
        def case(x: Tensor[f32, "rows", 24], out: Tensor[f32, 16, 32]):
            slots = ring(2)
            window = x[span(-3, 16), span(0, 32)]
            store(out, {read})
    """
    x = integers(10, 24)
    assert_equal(run(source, x, blank(16, 32)), torch.nn.functional.pad(x, (0, 8, 3, 3)))


@pytest.mark.parametrize(("stop", "step", "offset"), [(64, 16, 0), (64, 16, 1), (65, 16, 0), (61, 12, 0), (52, 3, 0)])
@pytest.mark.parametrize("divisor", [1, 2])
def test_spans_in_a_loop_read_zero_past_the_end(build, device, stop, step, offset, divisor):
    """The compiler leaves out the checks that a loop's bounds make needless."""
    length, width = 64 // divisor, 16 // divisor
    kernel = build(f"""
        @kernel
        def case(x: Tensor[f32, {length}], out: Tensor[f32, {width}]):
            total = zeros(f32, {width})
            for start in range(0, {stop}, {step}):
                total = total + load(x[span(start // {divisor} + {offset}, {width})])
            store(out, total)
    """)
    frame, out = torch.ones(128, device=device), blank(width).to(device)
    kernel(frame[:length], out, programs=1)
    starts = torch.arange(0, stop, step) // divisor + offset
    assert_equal(out.cpu(), (starts[:, None] + torch.arange(width) < length).sum(0).float())


def test_stores_stop_at_ragged_edges(build, device):
    kernel = build("""
        @kernel
        def case(out: Tensor[i32, "rows", "columns"]):
            rows, columns = span(-2, 16), span(-8, 64)
            store(out[rows, columns], rows[:, None] * 100 + columns[None, :])
    """)
    frame, expected = blank(20, 80, dtype=int32).to(device), blank(20, 80, dtype=int32)
    kernel(frame[4:9, 16:53], programs=1)
    expected[4:9, 16:53] = torch.arange(5)[:, None] * 100 + torch.arange(37)
    assert_equal(frame.cpu(), expected)


def test_masks(run):
    source = """
        @kernel
        def case(x: Tensor[f32, 8, 64], out: Tensor[f32, 8, 64]):
            values = load(x, span(0, 64) % 3 != 0)
            store(out, values, (span(0, 8) < 5)[:, None] & (values >= 0.0))
    """
    x = integers(8, 64)
    values = x * (torch.arange(64) % 3 != 0)
    expected = torch.where((torch.arange(8) < 5)[:, None] & (values >= 0), values, UNTOUCHED)
    assert_equal(run(source, x, blank(8, 64)), expected)


@pytest.mark.parametrize("read", ["load(window)", "fetch(slots, window)"])
def test_gathers_and_scatters_skip_negative_indices(run, read):
    source = f"""
        @kernel
        def case(x: Tensor[bf16, "n", 64], src: Tensor[i32, 16], dst: Tensor[i32, 16], out: Tensor[bf16, "n", 64]):
            slots = ring(2)
            window = x[load(src), :]
            store(out[load(dst), :], {read})
    """
    x = integers(40, 64, dtype=bfloat16, limit=50)
    src, dst = torch.randint(40, (16,)).int(), torch.randperm(40)[:16].int()
    src[3], dst[7] = -1, -5
    expected = blank(40, 64, dtype=bfloat16)
    expected[dst[dst >= 0]] = (x[src] * (src >= 0)[:, None])[dst >= 0]
    assert_equal(run(source, x, src, dst, blank(40, 64, dtype=bfloat16)), expected)


# Shapes and reductions


@pytest.mark.parametrize("warpgroups", [1, 4])
@pytest.mark.parametrize("dtype", [float32, int32], ids=str)
@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("sum(a, 0)", lambda a: a.sum(0, dtype=a.dtype)),
        ("max(a, 1)", lambda a: a.amax(1)),
        ("a - min(a, 0)[None, :]", lambda a: a - a.amin(0)),
        ("a + sum(a)", lambda a: a + a.sum(dtype=a.dtype)),
    ],
)
def test_reductions(check, expression, reference, dtype, warpgroups):
    a = integers(8, 1024, dtype=dtype, limit=1000)
    check(expression, a, expected=reference(a), warpgroups=warpgroups)


@pytest.mark.parametrize("axis", [0, 1])
def test_reduction_of_a_product_across_warpgroups(check, axis):
    a, b = integers(128, 32, dtype=bfloat16), integers(24, 32, dtype=bfloat16)
    check(f"sum(dot(shared(a), shared(b)), {axis})", a, b, expected=product(a, b).sum(axis), warpgroups=2)


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("transpose(a)", lambda a, _: a.T),
        ("transpose(shared(a)) + b", lambda a, b: a.T + b),
        ("reshape(a, 8, 4, 32)", lambda a, _: a.reshape(8, 4, 32)),
        ("concat([a, b], 0)", lambda a, b: torch.cat([a, b], 0)),
        ("concat([a, b, a], 1)", lambda a, b: torch.cat([a, b, a], 1)),
        ("stack([a, b], 0)", lambda a, b: torch.stack([a, b])),
        ("stack([a, b], -1)", lambda a, b: torch.stack([a, b], -1)),
        ("reshape_axis(a, -1, 1, 4, 8)", lambda a, _: a.reshape(32, 4, 8)),
        ("interleave(a, b, -2, 16)", lambda a, b: torch.cat([a[:16], b[:16], a[16:], b[16:]])),
        ("deinterleave(a, -1)[0]", lambda a, _: a[:, ::2]),
        ("interleave(a, b, 1)", lambda a, b: torch.stack([a, b], 2).reshape(32, 64)),
        ("interleave(a, b, 0, 16)", lambda a, b: torch.cat([a[:16], b[:16], a[16:], b[16:]])),
        ("deinterleave(a, 1)[1]", lambda a, _: a[:, 1::2]),
        ("a[span(16, 16)]", lambda a, _: a[16:]),
        ("shared(a)[span(3, 8), span(5, 16)]", lambda a, _: a[3:11, 5:21]),
        ("shared(a)[5][None, :] + shared(b)[:, 9][:, None]", lambda a, b: a[5] + b[:, 9:10]),
    ],
)
def test_rearrangements(check, expression, reference):
    a, b = torch.randn(2, 32, 32)
    check(expression, a, b, expected=reference(a, b))


def test_shared_tile_is_indexed_at_run_time_and_rewritten_in_a_loop(run):
    source = """
        @kernel(warpgroups=2)
        def case(x: Tensor[f32, 8, 128], out: Tensor[f32, 8, 128]):
            values = load(x)
            for row in range(8):
                values += shared(values)[row][None, :]
            store(out, values)
    """
    x = expected = integers(8, 128)
    for row in range(8):
        expected = expected + expected[row]
    assert_equal(run(source, x, blank(8, 128)), expected)


# Products


@pytest.mark.parametrize("dtype", [bfloat16, float16, float8_e4m3fn], ids=str)
@pytest.mark.parametrize("left", ["shared(a)", "a"])
def test_dot(check, left, dtype):
    a, b = integers(64, 96, dtype=dtype), integers(40, 96, dtype=dtype)
    check(f"dot({left}, shared(b))", a, b, expected=product(a, b))


@pytest.mark.parametrize("left", ["shared(a)", "a"])
def test_integer_dot_is_exact(check, left):
    a, b = integers(64, 96, dtype=int8, limit=127), integers(40, 96, dtype=int8, limit=127)
    check(f"dot({left}, shared(b))", a, b, expected=a.int() @ b.int().T)


@pytest.mark.parametrize("warpgroups", [1, 2])
@pytest.mark.parametrize("second", ["dot(hidden, c)", "dot(shared(hidden), c)", "transpose(dot(c, shared(hidden)))"])
def test_computed_tile_as_an_operand(run, second, warpgroups):
    source = f"""
        @kernel(warpgroups={warpgroups})
        def case(x: Tensor[bf16, 128, 32], v: Tensor[bf16, 64, 32], w: Tensor[bf16, 64, 64], out: Tensor[f32, 128, 64]):
            a, b, c = fetch(ring(1), x, v, w)
            hidden = bf16(maximum(dot(a, b), 0.0))
            store(out, {second})
    """
    x, v, w = (integers(*shape, dtype=bfloat16) for shape in [(128, 32), (64, 32), (64, 64)])
    assert_equal(run(source, x, v, w, blank(128, 64)), product(product(x, v).relu().bfloat16(), w))


@pytest.mark.parametrize(
    ("widened", "values"),
    [
        ("unpack_u4(packed) - 8", range(-8, 8)),
        ("unpack_e2m1(packed)", [sign * value for sign in (1, -1) for value in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]),
    ],
)
def test_four_bit_weights_widen_into_a_dot(run, widened, values):
    source = f"""
        @kernel
        def case(w: Tensor[i8, 64, 64], x: Tensor[bf16, 16, 128], out: Tensor[f32, 64, 16]):
            packed, b = fetch(ring(1), w, x)
            store(out, dot(bf16({widened}), b))
    """
    codes, x = torch.randint(16, (64, 128)), integers(16, 128, dtype=bfloat16)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).to(int8)
    assert_equal(run(source, packed, x, blank(64, 16)), product(torch.tensor(values)[codes], x))


def test_accumulator_is_read_between_chained_dots(run):
    """The second product overwrites the first one's registers, so the two reads must not be merged."""
    source = """
        @kernel
        def case(x: Tensor[bf16, 64, 64], w: Tensor[bf16, 32, 64], out: Tensor[f32, 2, 64, 32]):
            a, b = fetch(ring(1), x, w)
            total = dot(a, b)
            store(out[0], total * 2.0 + 1.0)
            total = dot(a, b, total)
            store(out[1], total * 2.0 + 1.0)
    """
    x, w = integers(64, 64, dtype=bfloat16), integers(32, 64, dtype=bfloat16)
    expected = torch.stack([product(x, w), 2 * product(x, w)]) * 2 + 1
    assert_equal(run(source, x, w, blank(2, 64, 32)), expected)


# Rings, teams and blocks


def test_branches_hold_fetches(run):
    source = """
        @kernel
        def case(x: Tensor[f32, "n", 128], kinds: Tensor[i32, "n"], out: Tensor[f32, 128]):
            slots = ring(2)
            total = zeros(f32, 128)
            for i in range(x.shape[0]):
                kind = load(kinds[i])
                if kind > 0:
                    total += fetch(slots, x[i])
                elif kind < 0:
                    own, previous = fetch(slots, x[i], x[i - 1])
                    total -= own * previous
            store(out, total)
    """
    x, kinds = integers(30, 128), integers(30, dtype=int32, limit=1)
    previous = torch.nn.functional.pad(x, (0, 0, 1, -1))
    assert_equal(run(source, x, kinds, blank(128)), x[kinds > 0].sum(0) - (x * previous)[kinds < 0].sum(0))


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(("teams", "programs"), [(1, 0), (2, 2), (3, 1)])
def test_teams_share_the_items(run, teams, programs, overlap):
    source = f"""
        @kernel(teams={teams})
        def case(x: Tensor[bf16, "m", 256], w: Tensor[bf16, 16, 256], out: Tensor[f32, "m", 16]):
            slots = ring(3, overlap={overlap})
            for item in persistent(cdiv(x.shape[0], 64)):
                rows = span(item * 64, 64)
                total = load(out[rows])
                for k in range(0, 256, 64):
                    a, b = fetch(slots, x[rows, span(k, 64)], w[:, span(k, 64)])
                    total = dot(a, b, total)
                store(out[rows], total)
    """
    x, w, out = integers(420, 256, dtype=bfloat16), integers(16, 256, dtype=bfloat16), integers(420, 16)
    assert_equal(run(source, x, w, out, programs=programs), out + product(x, w))


def test_atomics_run_once_per_block(run):
    source = """
        @kernel(warpgroups=2)
        def case(x: Tensor[i32, "n"], out: Tensor[i32, 3]):
            value = load(x[program_id()])
            atomic_add(out[0], value)
            atomic_max(out[1], value)
            atomic_min(out[2], value)
    """
    x = integers(50, dtype=int32, limit=1000)
    expected = torch.stack([x.sum(), x.max(), x.min()]).int()
    assert_equal(run(source, x, torch.zeros(3, dtype=int32), programs=50), expected)


def test_last_block_to_arrive_sees_every_store(run):
    source = """
        @kernel
        def case(x: Tensor[f32, 16, 256], parts: Tensor[f32, 16, 256], arrived: Tensor[i32, 1], out: Tensor[f32, 256]):
            store(parts[program_id()], 2.0 * load(x[program_id()]))
            if atomic_add(arrived[0], 1) == program_count() - 1:
                store(out, sum(load(parts), 0))
    """
    x = integers(16, 256)
    assert_equal(run(source, x, blank(16, 256), torch.zeros(1, dtype=int32), blank(256), programs=16), 2 * x.sum(0))


@pytest.mark.skipif(os.environ.get("MOEJIT_ARCH", "").startswith("sm_8"), reason="needs clusters")
@pytest.mark.parametrize("size", [2, 4])
def test_cluster_sum_adds_in_rank_order_for_every_block(run, size):
    source = f"""
        @kernel(cluster={size})
        def case(x: Tensor[f32, 5, {size}, 512], out: Tensor[f32, 5, {size}, 512]):
            for item in persistent(5):
                store(out[item, cluster_rank()], cluster_sum(load(x[item, cluster_rank()])))
    """
    x = torch.randn(5, size, 512)
    assert_equal(run(source, x, blank(5, size, 512), programs=2), sum(x.unbind(1))[:, None].expand_as(x))


def test_awaited_tensors_hold_the_previous_launch(build, device):
    kernel = build("""
        @kernel
        def case(x: Tensor[i32, 64, 128], out: Tensor[i32, 64, 128]):
            x, out = awaited(x, out)
            for row in persistent(64):
                store(out[row], load(x[(row + 1) % 64]) + 1)
    """)
    start = integers(64, 128, dtype=int32)
    x, out = start.to(device, copy=True), blank(64, 128, dtype=int32).to(device)
    for _ in range(10):
        kernel(x, out)
        x, out = out, x
    assert_equal(x.cpu(), start.roll(-10, 0) + 10)


# Errors


@pytest.mark.interpreter
@pytest.mark.parametrize("index", ["count", "count - span(0, 4)"])
def test_interpreter_reports_an_index_past_the_end(build, index):
    kernel = build(f"""
        @kernel
        def case(table: Tensor[f32, "n"], count: i32, out: Tensor[f32, 4]):
            store(out, 0.0)
            store(out, load(table[{index}]))
    """)
    kernel(torch.ones(10), 9, blank(4))
    with pytest.raises(moejit.TemplateError, match=r"case\.tile:4:\d+: index 10 is outside axis 0 of table"):
        kernel(torch.ones(10), 10, blank(4))


SCALE = """
    WIDTH = parameter()
    ROWS = tunable(1, 2)
    require(WIDTH % 4 == 0, "a row must be whole vectors")

    @kernel
    def scale(x: Tensor[f32, "rows", WIDTH], factor: f32, out: Tensor[f32, "rows", WIDTH]):
        for item in persistent(cdiv(x.shape[0], ROWS)):
            store(out[span(item * ROWS, ROWS)], factor * load(x[span(item * ROWS, ROWS)]))
"""


@pytest.mark.parametrize(
    ("inputs", "programs", "message"),
    [
        ((torch.ones(3, 8),), 0, "scale takes 3 arguments, but got 2"),
        ((torch.ones(3, 8).half(), 2.0), 0, r"x must be f32\[rows, 8\], but is f16\[3, 8\]"),
        ((torch.ones(3, 4), 2.0), 0, r"x must be f32\[rows, 8\], but is f32\[3, 4\]"),
        ((torch.ones(5, 8), 2.0), 0, '"rows" is 5 in x, but 3 in out'),
        ((torch.ones(8, 3).T, 2.0), 0, "x must have a stride of 1 on its last axis"),
        ((1.0, 2.0), 0, "x must be .*, but is a number"),
        ((torch.ones(3, 8), torch.ones(1)), 0, "factor must be one f32"),
        ((torch.ones(3, 8), 2.0), -1, "programs must not be negative"),
    ],
)
def test_bad_launch_names_the_argument_and_runs_nothing(build, inputs, programs, message):
    kernel, out = build(SCALE, WIDTH=8), blank(3, 8)
    with pytest.raises(moejit.ArgumentError, match=message):
        kernel(*inputs, out, programs=programs)
    assert_equal(out, blank(3, 8))


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({}, moejit.TemplateError, r"case\.tile:1:\d+: the parameter WIDTH has no default"),
        ({"WIDTH": 8, "ROWS": 3}, moejit.TemplateError, r"case\.tile:2:\d+: ROWS must be one of 1, 2, but is 3"),
        ({"WIDTH": 6}, moejit.TemplateError, r"case\.tile:3:\d+: a row must be whole vectors \(WIDTH = 6\)"),
        ({"WIDTH": 8, "HEIGHT": 1}, moejit.ArgumentError, "has no parameter HEIGHT; it has: ROWS, WIDTH"),
    ],
)
def test_bad_parameter_is_named(build, parameters, error, message):
    with pytest.raises(error, match=message):
        build(SCALE, **parameters)


@pytest.mark.parametrize(("dtype", "step"), [(bfloat16, 2**-7), (float16, 2**-10), (float32, 2**-23)])
def test_fma_rounds_once(check, dtype, step):
    steps = (integers(8, 32).double() * step).abs()
    above, below = (1 + steps).to(dtype), (1 - steps).to(dtype)
    check("fma(a, b, -1.0)", above, below, expected=(-steps * steps).to(dtype) + 0.0)


@pytest.mark.parametrize("dtype", [int8, bfloat16])
def test_a_fetch_of_rows_at_any_address(run, dtype):
    source = """
        T = parameter()

        @kernel
        def case(x: Tensor[T, 24, 45], out: Tensor[T, 24, 45]):
            slots = ring(2)
            for start in range(0, 45, 7):
                store(out[:, span(start, 7)], fetch(slots, x[:, span(start, 7)]))
    """
    x = integers(24, 45, dtype=dtype, limit=90)
    assert_equal(run(source, x, blank(24, 45, dtype=dtype), T=dtype), x)


def test_permute_bytes_picks_bytes_or_their_signs(check):
    table = [0x01, 0x82, 0x03, 0x7F, 0xF5, 0x06, 0x80, 0x48]
    picks = torch.tensor(table + [0xFF * (byte >> 7) for byte in table], dtype=torch.uint8)
    selectors = torch.randint(-(2**31), 2**31, (256,)).int()
    expected = picks[selectors[:, None] >> torch.arange(0, 16, 4) & 15].view(int32)[:, 0]
    check("permute_bytes(0x7F038201, 0x488006F5, a)", selectors, expected=expected)


@pytest.mark.parametrize("other", [~0x0F0F0F0F, 0x70F0F0F1])
def test_two_masked_words_are_merged(check, other):
    a, b = torch.randint(-(2**31), 2**31, (2, 256)).int()
    check(f"(a & 0x0F0F0F0F) | (b & {other})", a, b, expected=(a & 0x0F0F0F0F) | (b & other))
