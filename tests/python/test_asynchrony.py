"""Bulk stores, multicast, tickets and prefetches.

The interpreter runs them all as plain sequential code. Their races and deadlocks show under --simulate and on a GPU.
Values are small integers, so that results are exact in any order.
"""

import os
import re
from pathlib import Path

import pytest
import torch
from torch import bfloat16, float32, int8, int32, int64

import moejit

EXAMPLES = Path(__file__).parents[2] / "examples"
UNTOUCHED = -99

needs_hopper = pytest.mark.skipif(os.environ.get("MOEJIT_ARCH", "").startswith("sm_8"), reason="needs TMA and clusters")


@pytest.fixture
def integers(device):
    return lambda *shape, dtype=float32, limit=50: torch.randint(-limit, limit + 1, shape).to(device, dtype)


@pytest.fixture
def blank(device):
    return lambda *shape, dtype=float32: torch.full(shape, UNTOUCHED, dtype=dtype, device=device)


@pytest.fixture
def counters(device):
    return lambda *values: torch.tensor(values, dtype=int32, device=device)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def runs_on(device):
    return range(200 if device == "cuda" else 1)


# Bulk stores

TILES = [
    # dtype, rows, columns, options
    (bfloat16, 16, 128, ""),  # two swizzled slabs
    (bfloat16, 8, 16, "teams=3"),
    (float32, 24, 16, "warpgroups=2"),
    (float32, 3, 12, "teams=2"),  # not swizzled
    (int8, 1, 16, "warpgroups=4"),
    (int8, 3, 512, ""),  # too wide for a box
    (int64, 264, 2, ""),  # too high for a box
]


@needs_hopper
@pytest.mark.parametrize(("dtype", "rows", "columns", "options"), TILES)
def test_bulk_stores_stop_at_the_tensors_edges(build, integers, blank, dtype, rows, columns, options):
    chunk = 16 // dtype.itemsize
    height, width = 3 * rows + 1, 2 * columns + chunk
    source = f"""
        DTYPE = parameter()

        @kernel({options})
        def case(x: Tensor[DTYPE, "rows", {width}], out: Tensor[DTYPE, "rows", {width}]):
            for item in persistent(25):
                rows, columns = span((item // 5 - 1) * {rows}, {rows}), span((item % 5 - 1) * {columns}, {columns})
                store(out[rows, columns], load(x[rows, columns]), bulk=True)
    """
    x, frame = integers(height, width, dtype=dtype), blank(height + 2, width + 2 * chunk, dtype=dtype)
    expected = frame.clone()
    expected[1:-1, chunk:-chunk] = x
    build(source, DTYPE=dtype)(x, frame[1:-1, chunk:-chunk], programs=2)
    assert_equal(frame, expected)


@needs_hopper
@pytest.mark.parametrize(("dtype", "rows", "columns", "options"), TILES)
def test_bulk_stores_scatter_rows_and_leave_out_negative_ones(
    build, device, integers, blank, dtype, rows, columns, options
):
    height, width = 3 * rows, columns + 16 // dtype.itemsize
    source = f"""
        DTYPE = parameter()

        @kernel({options})
        def case(x: Tensor[DTYPE, "rows", {width}], index: Tensor[i32, "rows"], out: Tensor[DTYPE, "rows", {width}]):
            for item in persistent(6):
                rows, columns = span(item // 2 * {rows}, {rows}), span(item % 2 * {columns}, {columns})
                store(out[load(index[rows]), columns], load(x[rows, columns]), unique=True, bulk=True)
    """
    x, out = integers(height, width, dtype=dtype), blank(height, width, dtype=dtype)
    index = torch.randperm(height).to(device)
    index[1::3] = -1
    expected = out.clone()
    expected[index[index >= 0]] = x[index >= 0]
    build(source, DTYPE=dtype)(x, index.int(), out, programs=2)
    assert_equal(out, expected)


@needs_hopper
@pytest.mark.parametrize(
    ("window", "selected"),
    [
        ("2, 3, span(8, 64)", (2, 3, slice(8, None))),
        ("span(1, 8), 3", (slice(1, None), 3)),
        ("span(3, 4), span(8, 8), span(32, 16)", (slice(3, None), slice(8, None), slice(32, 48))),
        ("span(0, 3) * 2, 5", (slice(None, None, 2), 5)),
        ("4, span(0, 4) * 3", (4, slice(None, None, 3))),
        ("minus_one, span(0, 8)", slice(0)),
        ("minus_one, span(0, 4) * 3", slice(0)),
    ],
)
def test_bulk_stores_take_windows_of_one_to_three_axes(build, integers, blank, window, selected):
    kernel = build(f"""
        @kernel
        def case(minus_one: i32, x: Tensor[f32, 5, 12, 64], out: Tensor[f32, 5, 12, 64]):
            store(out[{window}], load(x[{window}]), bulk=True)
    """)
    x, out = integers(5, 12, 64), blank(5, 12, 64)
    expected = out.clone()
    expected[selected] = x[selected]
    kernel(-1, x, out, programs=1)
    assert_equal(out, expected)


@needs_hopper
def test_a_bulk_store_to_an_empty_tensor_stores_nothing(build, blank):
    kernel = build("""
        @kernel
        def case(out: Tensor[f32, "rows", 64]):
            store(out[span(0, 8)], 1.0, bulk=True)
    """)
    frame = blank(8, 64)
    kernel(frame[:0], programs=1)
    assert_equal(frame, blank(8, 64))


@needs_hopper
@pytest.mark.parametrize("rows", ["span(0, 8)", "7 - span(0, 8)"])
def test_bulk_stores_keep_their_order_with_other_accesses(build, device, integers, rows):
    kernel = build(f"""
        @kernel
        def case(x: Tensor[f32, 8, 128]):
            window = x[{rows}]
            store(window, load(window) + 1.0, bulk=True)
            store(x, load(x) * 2.0)
            store(window, load(window) + 3.0, bulk=True)
            store(x[span(0, 4)], 5.0, bulk=True)
    """)
    for _ in runs_on(device):
        x = integers(8, 128)
        expected = (x + 1) * 2 + 3
        expected[:4] = 5
        kernel(x, programs=1)
        assert_equal(x, expected)


@needs_hopper
@pytest.mark.parametrize("teams", [1, 2, 3])
def test_a_later_items_bulk_store_overwrites_an_earlier_ones(build, device, integers, blank, teams):
    kernel = build(f"""
        @kernel(teams={teams})
        def case(x: Tensor[f32, 7, 8, 64], out: Tensor[f32, 7, 64]):
            for item in persistent(7):
                store(out[span(item, 8)], load(x[item]), bulk=True)
    """)
    x = integers(7, 8, 64)
    for _ in runs_on(device):
        out = blank(7, 64)
        kernel(x, out, programs=1)
        assert_equal(out, x[:, 0])


@needs_hopper
def test_a_bulk_store_lands_before_a_load_through_another_argument(build, device, integers):
    kernel = build("""
        @kernel
        def case(x: Tensor[f32, 40, 64], out: Tensor[f32, 40, 64]):
            for start in range(0, 32, 8):
                store(out[span(start + 8, 8)], load(x[span(start, 8)]) + 1.0, bulk=True)
    """)
    for _ in runs_on(device):
        x = integers(40, 64)
        expected = torch.cat([x[:8] + step for step in range(5)])
        kernel(x, x, programs=1)
        assert_equal(x, expected)


@needs_hopper
@pytest.mark.parametrize("rows", ["span(0, 8)", "7 - span(0, 8)"])
def test_an_atomic_publishes_the_bulk_stores_before_it(build, device, integers, blank, counters, rows):
    # Each block loads another part than it stores. So the store does not block, and only the atomic waits for it.
    kernel = build(f"""
        @kernel
        def case(x: Tensor[f32, 2, 8, 64], parts: Tensor[f32, 3, 8, 64], done: Tensor[i32, 1], out: Tensor[f32, 8, 64]):
            own = program_id()
            store(parts[own, {rows}], load(x[own, {rows}]), bulk=True)
            if atomic_add(done[0], 1) == 1:
                store(out, load(x[own]) + load(parts[own - 1]) + load(parts[own + 1]))
    """)
    x = integers(2, 8, 64)
    for _ in runs_on(device):
        out = blank(8, 64)
        kernel(x, x.new_zeros(3, 8, 64), counters(0), out, programs=2)
        assert_equal(out, x.sum(0))


@needs_hopper
@pytest.mark.interpreter
@pytest.mark.parametrize("window", ["span(4 * n, 8)", "span(0, 8), span(4 * n, 8)"])
def test_interpreter_reports_a_bulk_store_across_zero(build, window):
    kernel = build(f"""
        @kernel
        def case(n: i32, out: Tensor[f32, 8, 64]):
            store(out[{window}], 1.0, bulk=True)
    """)
    with pytest.raises(moejit.TemplateError, match=r"case\.tile:3:\d+: a span of a bulk store .* starts at -4"):
        kernel(-1, torch.zeros(8, 64), programs=1)


# Multicast


@needs_hopper
@pytest.mark.parametrize(("size", "teams", "slots"), [(2, 1, 1), (2, 2, 3), (4, 3, 2), (8, 1, 2)])
def test_every_block_gets_a_whole_multicast_window(build, integers, blank, size, teams, slots):
    kernel = build(f"""
        @kernel(cluster={size}, teams={teams})
        def case(x: Tensor[i8, "rows", 32], out: Tensor[i8, 7, {size}, 64, 32]):
            shared_rows = ring({slots}, multicast=True)
            for item in persistent(7):
                store(out[item, cluster_rank()], fetch(shared_rows, x[span(item * 20 - 40, 64)]))
    """)
    x, out = integers(70, 32, dtype=int8), blank(7, size, 64, 32, dtype=int8)
    kernel(x, out, programs=2)
    windows = torch.nn.functional.pad(x, (0, 0, 40, 74)).unfold(0, 64, 20).mT
    assert_equal(out, windows[:, None].expand_as(out))


@needs_hopper
@pytest.mark.parametrize(
    ("window", "selected"),
    [
        ("span(1, 2), span(0, 8)", (slice(1, 3), slice(8))),
        ("span(2, 1), span(0, 16)", (slice(2, 3), slice(16))),
        (":, 2, span(8, 12)", (slice(None), 2, slice(8, 20))),
    ],
)
def test_multicast_divides_the_first_axis_with_several_positions(build, integers, blank, window, selected):
    x = integers(16, 16, 64)
    kernel = build(f"""
        @kernel(cluster=2)
        def case(x: Tensor[f32, 16, 16, 64], out: Tensor[f32, 2, {", ".join(map(str, x[selected].shape))}]):
            store(out[cluster_rank()], fetch(ring(multicast=True), x[{window}]))
    """)
    out = blank(2, *x[selected].shape)
    kernel(x, out, programs=1)
    assert_equal(out, x[selected].expand_as(out))


@needs_hopper
@pytest.mark.parametrize("depth", [0, 160])
@pytest.mark.parametrize("rows", ["span(first, 64)", "span(0, 64) + first"])
def test_a_multicast_slot_also_holds_each_blocks_own_rows(build, integers, blank, rows, depth):
    kernel = build(f"""
        @kernel(cluster=2)
        def case(depth: i32, x: Tensor[bf16, 384, 160], w: Tensor[bf16, 16, 160], out: Tensor[f32, 384, 16]):
            operands = ring(2, overlap=True, multicast=True)
            for item in persistent(3):
                first = (2 * item + cluster_rank()) * 64
                total = zeros(f32, 64, 16)
                for k in range(0, depth, 32):
                    total = dot(*fetch(operands, x[{rows}, span(k, 32)], w[:, span(k, 32)]), total)
                store(out[span(first, 64)], total)
    """)
    x, w = (integers(height, 160, dtype=bfloat16, limit=3) for height in (384, 16))
    out = blank(384, 16)
    kernel(depth, x, w, out, programs=2)
    assert_equal(out, x[:, :depth].float() @ w[:, :depth].float().T)


# Tickets

GRIDS = ["", "teams=2", "teams=3", "warpgroups=2"]
GRIDS += [pytest.param(options, marks=needs_hopper) for options in ("cluster=2, teams=2", "cluster=4")]


def blocks_of(options):
    return int(found[1]) if (found := re.search(r"cluster=(\d)", options)) else 1


@pytest.mark.parametrize("options", GRIDS)
@pytest.mark.parametrize(
    "value", ["load(x[item])", "fetch(first, x[item])", "maximum(fetch(first, x[item]), fetch(second, x[item]))"]
)
def test_tickets_give_out_each_item_once(build, integers, counters, options, value):
    size = blocks_of(options)
    kernel = build(f"""
        @kernel({options})
        def case(x: Tensor[f32, 19, 32], tickets: Tensor[i32, 2], out: Tensor[f32, {size}, 19, 32]):
            first, second = ring(2), ring(1)
            for item in persistent(19, tickets=tickets[1]):
                own = out[cluster_rank(), item]
                store(own, load(own) + {value})
    """)
    x, out, tickets = integers(19, 32), integers(size, 19, 32), counters(7, 0)
    expected = out + 2 * x
    kernel(x, tickets, out, programs=1)  # Goes around the queue of tickets twice.
    kernel(x, tickets, out, programs=3)
    assert_equal(out, expected)
    assert tickets.tolist() == [7, 0]


@pytest.mark.parametrize("options", ["", "teams=2", pytest.param("cluster=2", marks=needs_hopper)])
def test_tickets_take_any_count_on_any_grid(build, counters, options):
    kernel = build(f"""
        @kernel({options})
        def case(count: i32, tickets: Tensor[i32, 1], visits: Tensor[i32, 6]):
            for item in persistent(count, tickets=tickets[0]):
                atomic_add(visits[item], 1)
    """)
    for count, programs in [(0, 2), (-3, 2), (-(2**31), 2), (1, 1), (2, 5), (3, 3), (4, 3), (6, 0)]:
        tickets, visits = counters(0), counters(*[0] * 6)
        kernel(count, tickets, visits, programs=programs)
        assert visits.tolist() == [blocks_of(options) * (item < count) for item in range(6)]
        assert tickets.item() == 0


@pytest.mark.parametrize("value", ["load(x[item])", "fetch(rows, x[item])"])
def test_a_loop_with_tickets_carries_values(build, integers, blank, counters, value):
    kernel = build(f"""
        @kernel
        def case(x: Tensor[f32, 23, 128], tickets: Tensor[i32, 1], out: Tensor[f32, 3, 128]):
            rows = ring(2)
            total = zeros(f32, 128)
            for item in persistent(23, tickets=tickets[0]):
                total += {value}
            store(out[program_id()], total)
    """)
    x, out = integers(23, 128), blank(3, 128)
    kernel(x, counters(0), out, programs=3)
    assert_equal(out.sum(0), x.sum(0))


def test_a_loop_with_tickets_may_serve_only_a_producer(build, integers, blank, counters):
    kernel = build("""
        @kernel
        def case(x: Tensor[f32, 64, 32], tickets: Tensor[i32, 1], out: Tensor[f32, 32]):
            row = 0
            for item in persistent(11, tickets=tickets[0]):
                row += item
            store(out, fetch(ring(), x[row]))
    """)
    x, out = integers(64, 32), blank(32)
    kernel(x, counters(0), out, programs=1)
    assert_equal(out, x[55])


def test_every_team_runs_all_of_a_loop_with_tickets_that_only_reads(build, integers, blank, counters):
    kernel = build("""
        @kernel(teams=2)
        def case(x: Tensor[f32, 6, 64], tickets: Tensor[i32, 1], out: Tensor[f32, 2, 64]):
            total = zeros(f32, 64)
            for item in persistent(6, tickets=tickets[0]):
                total += load(x[item])
            for item in persistent(2):
                store(out[item], total)
    """)
    x, out = integers(6, 64), blank(2, 64)
    kernel(x, counters(0), out, programs=1)
    assert_equal(out, x.sum(0).expand_as(out))


@pytest.mark.parametrize("teams", [2, 3])
def test_teams_keep_the_order_of_items_that_they_take_by_ticket(build, device, integers, counters, teams):
    kernel = build(f"""
        @kernel(teams={teams})
        def case(tickets: Tensor[i32, 1], x: Tensor[f32, 12, 128]):
            for item in persistent(11, tickets=tickets[0]):
                store(x[item + 1], load(x[item]) + load(x[item + 1]))
    """)
    for _ in runs_on(device):
        x = integers(12, 128)
        expected = x.cumsum(0)
        kernel(counters(0), x, programs=1)
        assert_equal(x, expected)


@needs_hopper
def test_a_loop_with_tickets_holds_a_cluster_sum(build, integers, blank, counters):
    kernel = build("""
        @kernel(cluster=2)
        def case(x: Tensor[f32, 11, 2, 128], tickets: Tensor[i32, 1], out: Tensor[f32, 11, 2, 128]):
            for item in persistent(11, tickets=tickets[0]):
                store(out[item, cluster_rank()], cluster_sum(load(x[item, cluster_rank()])))
    """)
    x, out = integers(11, 2, 128), blank(11, 2, 128)
    kernel(x, counters(0), out, programs=2)
    assert_equal(out, x.sum(1, keepdim=True).expand_as(out))


def test_launches_that_start_early_share_a_counter_of_tickets(build, integers, blank, counters):
    kernel = build("""
        @kernel
        def case(x: Tensor[i32, 9, 128], tickets: Tensor[i32, 1], out: Tensor[i32, 9, 128]):
            for row in persistent(9, tickets=tickets[0]):
                source, destination = awaited(x, out)
                store(destination[row], load(source[(row + 1) % 9]) + 1)
    """)
    start, tickets = integers(9, 128, dtype=int32), counters(0)
    x, out = start.clone(), blank(9, 128, dtype=int32)
    for _ in range(6):
        kernel(x, tickets, out, programs=2)
        x, out = out, x
    assert_equal(x, start.roll(-6, 0) + 6)


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("index", "message"),
    [
        (1, "a counter of tickets must be 0 at the launch, but is 5"),
        (-1, "a counter must be an element of tickets, but its index is negative"),
        (2, "index 2 is outside axis 0 of tickets"),
    ],
)
def test_interpreter_reports_a_bad_counter_of_tickets(build, index, message):
    kernel = build("""
        @kernel
        def case(index: i32, tickets: Tensor[i32, 2], out: Tensor[f32, 4]):
            for item in persistent(4, tickets=tickets[index]):
                store(out[item], 1.0)
    """)
    with pytest.raises(moejit.TemplateError, match=rf"case\.tile:3:\d+: {message}"):
        kernel(index, torch.tensor([0, 5], dtype=int32), torch.zeros(4))


# Atomics


def test_teams_keep_the_order_of_atomics_whose_results_are_used(build, device, counters):
    kernel = build("""
        @kernel(teams=3)
        def case(counts: Tensor[i32, 1], places: Tensor[i32, 10]):
            for item in persistent(10):
                atomic_add(counts[0], 1)
                store(places[item], atomic_add(counts[0], 1))
    """)
    for _ in runs_on(device):
        places = counters(*[0] * 10)
        kernel(counters(0), places, programs=1)
        assert places.tolist() == list(range(1, 20, 2))


# All together


@needs_hopper
@pytest.mark.parametrize(("size", "teams"), [(2, 1), (2, 2), (4, 3)])
def test_a_gemm_takes_tickets_multicasts_scatters_and_counts(build, device, integers, blank, counters, size, teams):
    kernel = build(f"""
        @kernel(cluster={size}, teams={teams})
        def case(
            x: Tensor[bf16, "rows", 96],
            w: Tensor[bf16, 72, 96],
            index: Tensor[i32, "rows"],
            tickets: Tensor[i32, 1],
            counts: Tensor[i32, 3],
            out: Tensor[f32, "rows", 72],
        ):
            operands = ring(3, overlap=True, multicast=True)
            for item in persistent(cdiv(x.shape[0], {size} * 64) * 3, tickets=tickets[0]):
                rows, columns = span((item // 3 * {size} + cluster_rank()) * 64, 64), span(item % 3 * 32, 32)
                total = zeros(f32, 64, 32)
                for k in range(0, 96, 32):
                    total = dot(*fetch(operands, awaited(x)[rows, span(k, 32)], w[columns, span(k, 32)]), total)
                places = where(rows < x.shape[0], load(index[rows]), -1)
                store(awaited(out)[places, columns], total, unique=True, bulk=True)
                atomic_add(awaited(counts)[item % 3], 1)
    """)
    height = 64 * size + 7
    x, w = (integers(rows, 96, dtype=bfloat16, limit=3) for rows in (height, 72))
    index, tickets = torch.randperm(height).to(device, int32), counters(0)
    for _ in runs_on(device):
        counts, out = counters(0, 0, 0), blank(height, 72)
        kernel(x, w, index, tickets, counts, out, programs=2)
        assert_equal(out[index], x.float() @ w.float().T)
        assert counts.tolist() == [2 * size] * 3


@needs_hopper
@pytest.mark.parametrize(("columns", "teams"), [(136, 1), (136, 2), (70, 2)])
def test_the_example_gemm_runs_in_clusters(integers, blank, columns, teams):
    gemm = moejit.Kernel(EXAMPLES / "gemm.tile", N=columns, K=72, BLOCK_M=64, CLUSTER=2, TEAMS=teams)
    x, w = (integers(rows, 72, dtype=bfloat16, limit=1) for rows in (150, columns))
    bias, out = integers(columns, limit=3), blank(150, columns, dtype=bfloat16)
    gemm(x, w, bias, out, programs=1)
    torch.testing.assert_close(out, torch.nn.functional.silu(x.float() @ w.float().T + bias).bfloat16())


# Refusals

NO_BULK = "store in bulk needs a span of aligned multiples of 16 bytes on the last axis"
NO_MULTICAST = "fetch has nothing to multicast"
ONE_LOOP = "tickets can serve one loop of a kernel"
LOOP = "for i in persistent(8, tickets=c[0]):\n    store(out[i], 1.0)\n"


@needs_hopper
@pytest.mark.parametrize(
    ("options", "body", "message"),
    [
        ("", "store(out, 1.0, mask=n > 0, bulk=True)", "store in bulk takes no mask"),
        ("", "store(out[0, 0], 1.0, bulk=True)", NO_BULK),
        ("", "store(out[:, span(0, 6)], 1.0, bulk=True)", NO_BULK),
        ("", "store(out[:, span(n, 8)], 1.0, bulk=True)", NO_BULK),
        ("", "store(out[:, load(c)], 1.0, bulk=True)", NO_BULK),
        ("", "aligned(out, 8)\nstore(out, 1.0, bulk=True)", NO_BULK),
        ("", "fetch(ring(multicast=True), x)", "ring with multicast needs a cluster of several blocks"),
        ("cluster=2", "fetch(ring(multicast=True), x[span(0, 8)])", NO_MULTICAST),
        ("cluster=2", "fetch(ring(multicast=True), x[0])", NO_MULTICAST),
        ("cluster=2", "fetch(ring(multicast=True), x[span(cluster_rank(), 16)])", NO_MULTICAST),
        ("cluster=2", "fetch(ring(multicast=True), x[span(0, 16) + n])", NO_MULTICAST),
        (
            "cluster=2",
            "r = ring(multicast=True)\nif cluster_rank() == 0:\n    fetch(r, x)",
            "fetch from a multicast ring must run in all blocks of a cluster alike",
        ),
        ("", "persistent(8, tickets=c)", "persistent takes one element of a tensor of i32"),
        ("", "persistent(8, tickets=x[0, 0])", "persistent takes one element of a tensor of i32"),
        ("", LOOP + LOOP, ONE_LOOP),
        ("", "if n > 0:\n    for i in persistent(8, tickets=c[0]):\n        store(out[i], 1.0)", ONE_LOOP),
        ("", LOOP.replace("8", "program_id()"), "the same number of items in every block"),
        ("", LOOP.replace("8", "atomic_add(c[1], 1)"), "the same number of items in every block"),
        pytest.param("", LOOP.replace("c[0]", "c[program_id()]"), "in every block", id="a counter for each program"),
        (
            "teams=2",
            LOOP.replace("[i]", "[0]") + "for i in persistent(8):\n    store(out[1], 2.0)",
            "a loop with tickets must be the last in which the teams take turns",
        ),
    ],
)
def test_a_refusal_gives_its_reason(build, options, body, message):
    head = "def case(n: i32, c: Tensor[i32, 4], x: Tensor[f32, 16, 64], out: Tensor[f32, 16, 64]):"
    source = "\n    ".join([f"@kernel({options})\n{head}", *body.splitlines()]) + "\n"
    with pytest.raises(moejit.TemplateError, match=rf"case\.tile:\d+:\d+: .*{message}"):
        build(source)(0, torch.zeros(4, dtype=int32), torch.zeros(16, 64), torch.zeros(16, 64), programs=1)


@needs_hopper
def test_a_prefetch_changes_nothing_wherever_it_points(tmp_path, integers, blank):
    (tmp_path / "copy.tile").write_text(
        "@kernel\n"
        "def copy(x: Tensor[f32, 'rows', 64], start: i32, out: Tensor[f32, 'rows', 64]):\n"
        "    prefetch(x[span(start, 8)])\n"
        "    for row in persistent(x.shape[0]):\n"
        "        store(out[row], load(x[row]))\n"
    )
    kernel, x = moejit.Kernel(tmp_path / "copy.tile"), integers(10, 64)
    for start in (-3, 0, 7, 2**30):
        out = blank(10, 64)
        kernel(x, start, out)
        assert_equal(out, x)
