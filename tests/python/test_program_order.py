"""A block's accesses to tensors take effect in the program's order.

The interpreter keeps that order by itself. Under --simulate a missing barrier is reported as a race, and on a GPU it
spoils some of many runs.
"""

import os
from pathlib import Path

import pytest
import torch

import moejit

EXAMPLES = Path(__file__).parents[2] / "examples"


def runs_on(device):
    return range(1000 if device == "cuda" else 1)


def numbered(*shape, device):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device=device).view(shape)


def ragged_rows(device):
    """Padded rows, their lengths, and the rows packed without their padding."""
    padded = numbered(64 if device == "cuda" else 7, 1024, device=device)
    lengths = torch.randint(1, 1024, (len(padded),), dtype=torch.int32, device=device)
    return padded, lengths, torch.cat([row[:length] for row, length in zip(padded, lengths, strict=True)])


# One argument


@pytest.mark.parametrize(
    ("options", "loop"), [("", "range"), ("", "persistent"), ("teams=2", "persistent"), ("teams=3", "persistent")]
)
def test_appended_rows_overwrite_the_padding_before_them(build, device, options, loop):
    kernel = build(f"""
        @kernel({options})
        def pack(padded: Tensor[f32, "rows", 1024], starts: Tensor[i32, "rows"], packed: Tensor[f32, "size"]):
            for row in {loop}(padded.shape[0]):
                store(packed[span(load(starts[row]), 1024)], load(padded[row]))
    """)
    padded, lengths, expected = ragged_rows(device)
    starts = (lengths.cumsum(0) - lengths).int()
    for _ in runs_on(device):
        packed = torch.zeros_like(expected)
        kernel(padded, starts, packed, programs=1)
        assert torch.equal(packed, expected)


def test_a_loop_carries_the_place_at_which_it_appends(build, device):
    kernel = build("""
        @kernel
        def pack(padded: Tensor[f32, "rows", 1024], lengths: Tensor[i32, "rows"], packed: Tensor[f32, "size"]):
            end = 0
            for row in range(lengths.shape[0]):
                store(packed[span(end, 1024)], load(padded[row]))
                end = end + load(lengths[row])
    """)
    padded, lengths, expected = ragged_rows(device)
    for _ in runs_on(device):
        packed = torch.zeros_like(expected)
        kernel(padded, lengths, packed, programs=1)
        assert torch.equal(packed, expected)


def test_every_thread_reads_a_scalar_before_one_overwrites_it(build, device):
    kernel = build("""
        @kernel(warpgroups=2)
        def case(counter: Tensor[f32, 1], out: Tensor[f32, 5, 2048]):
            for i in range(5):
                value = load(counter[0])
                store(counter[0], value + 1.0)
                store(out[i], value)
    """)
    for _ in runs_on(device):
        out = torch.zeros(5, 2048, device=device)
        kernel(torch.zeros(1, device=device), out, programs=1)
        assert torch.equal(out, numbered(5, 1, device=device).expand_as(out))


@pytest.mark.parametrize("items", [0, 1, 4, 6])
def test_teams_keep_the_order_of_items_and_of_loops(build, device, items):
    kernel = build("""
        @kernel(teams=3)
        def case(x: Tensor[f32, 6, 256], items: i32, state: Tensor[f32, 256]):
            slots = ring(2)
            backwards = 255 - span(0, 256)
            for item in persistent(items):
                store(state, load(state[backwards]) + f32(item))
            first = load(state[0])
            for item in persistent(items):
                row = fetch(slots, x[item])
                store(state, 2.0 * load(state[backwards]) + row + first)
    """)
    x, start = numbered(6, 256, device=device), numbered(256, device=device)
    expected = start
    for item in range(items):
        expected = expected.flip(0) + item
    first = expected[0]
    for item in range(items):
        expected = 2 * expected.flip(0) + x[item] + first
    for _ in runs_on(device):
        state = start.clone()
        kernel(x, items, state, programs=1)
        assert torch.equal(state, expected)


def test_teams_draw_tickets_in_the_order_of_their_items(build, device):
    kernel = build("""
        @kernel(teams=2)
        def case(counter: Tensor[i32, 1], tickets: Tensor[i32, 21]):
            for item in persistent(21):
                store(tickets[item], atomic_add(counter[0], 1))
    """)
    counter, tickets = (torch.zeros(size, dtype=torch.int32, device=device) for size in (1, 21))
    kernel(counter, tickets, programs=1)
    assert tickets.tolist() == list(range(21))


@pytest.mark.interpreter
def test_interpreter_reports_a_scatter_of_two_values_to_one_element(build):
    kernel = build("""
        @kernel
        def case(index: Tensor[i32, 4], values: Tensor[f32, 4], out: Tensor[f32, 4]):
            store(out[load(index)], load(values))
    """)
    index, out = torch.tensor([2, -1, 2, -1], dtype=torch.int32), torch.zeros(4)
    kernel(index, torch.tensor([5.0, 6.0, 5.0, 7.0]), out)
    assert out.tolist() == [0, 0, 5, 0]
    with pytest.raises(moejit.TemplateError, match=r"case\.tile:3:\d+: .* two different values to one element of out"):
        kernel(index, torch.tensor([5.0, 6.0, 7.0, 8.0]), out)


# Arguments that overlap

REVERSE = """
    @kernel
    def reverse(source: Tensor[f32, 1024], target: Tensor[f32, 1024]):
        backwards = 1023 - span(0, 1024)
        store(target, load(source[backwards]))
"""

DOUBLE = """
    FETCHES = parameter(False)

    @kernel
    def double(x: Tensor[f32, "rows", 256], out: Tensor[f32, "rows", 256]):
        slots = ring(2)
        for item in persistent(cdiv(x.shape[0], 4) * 2):
            rows, columns = span(item // 2 * 4, 4), span(item % 2 * 128, 128)
            store(out[rows, columns], 2.0 * (fetch(slots, x[rows, columns]) if FETCHES else load(x[rows, columns])))
"""


@pytest.mark.parametrize("shift", [0, 4, 1020])
def test_a_vector_is_reversed_onto_itself(build, device, shift):
    kernel, start = build(REVERSE), numbered(2048, device=device)
    for _ in runs_on(device):
        memory = start.clone()
        kernel(memory[:1024], memory[shift : shift + 1024], programs=1)
        assert torch.equal(memory[shift : shift + 1024], start[:1024].flip(0))


def test_one_kernel_serves_separate_and_overlapping_arguments(build, device):
    kernel, x, y = build(REVERSE), numbered(1024, device=device), torch.zeros(1024, device=device)
    for source, target in [(x, y), (y, y), (y, x)]:
        kernel(source, target, programs=1)
    assert torch.equal(x, numbered(1024, device=device).flip(0))


def test_the_default_grid_is_one_program_where_more_would_race(build, device):
    kernel, x = build(REVERSE), numbered(1024, device=device)
    kernel(x, x)
    assert torch.equal(x, numbered(1024, device=device).flip(0))


def test_a_grid_that_would_race_is_refused(build, device):
    kernel, x = build(REVERSE), numbered(1024, device=device)
    with pytest.raises(moejit.ArgumentError, match=r"source overlaps target.*programs must be 1, but is 2"):
        kernel(x, x, programs=2)
    assert torch.equal(x, numbered(1024, device=device))


@pytest.mark.parametrize("fetches", [False, True])
def test_elementwise_work_runs_in_place_on_many_programs(build, device, fetches):
    x = numbered(30, 256, device=device)
    build(DOUBLE, FETCHES=fetches)(x, x, programs=5)
    assert torch.equal(x, 2 * numbered(30, 256, device=device))


def test_the_example_of_a_softmax_runs_in_place(device):
    x = torch.randn(7, 1500, device=device)
    expected = x.softmax(1)
    moejit.Kernel(EXAMPLES / "softmax.tile")(x, x, programs=3)
    torch.testing.assert_close(x, expected)


@pytest.mark.parametrize(
    "views", [lambda both: both.view(8, 512).chunk(2, 1), lambda both: (both[::2], both[1::2])], ids=["halves", "rows"]
)
def test_views_that_interleave_do_not_overlap(build, device, views):
    x, out = views(numbered(16, 256, device=device))
    build(DOUBLE, FETCHES=True)(x, out, programs=3)
    assert torch.equal(out, 2 * x)


def test_a_fetch_cannot_run_ahead_of_a_store_to_its_elements(build, device):
    x = numbered(9, 256, device=device)
    with pytest.raises(moejit.ArgumentError, match=r"x overlaps out.*case\.tile:8:\d+: fetch runs ahead"):
        build(DOUBLE, FETCHES=True)(x[:8], x[1:], programs=1)
    assert torch.equal(x, numbered(9, 256, device=device))


def test_the_example_of_a_gemm_is_refused_in_place(device):
    x, w = torch.ones(2, 256, 256, dtype=torch.bfloat16, device=device)
    with pytest.raises(moejit.ArgumentError, match="x overlaps out"):
        moejit.Kernel(EXAMPLES / "gemm.tile", N=256, K=256)(x, w, torch.zeros(256, device=device), x)


def test_the_index_of_a_fetch_cannot_be_overwritten(build, device):
    kernel = build("""
        @kernel
        def case(table: Tensor[i32, 4, 4], row: Tensor[i32, 4], out: Tensor[i32, 4]):
            store(out, fetch(ring(), table[load(row[0])]))
    """)
    table, row = torch.zeros(4, 4, dtype=torch.int32, device=device), torch.zeros(4, dtype=torch.int32, device=device)
    with pytest.raises(moejit.ArgumentError, match=r"row overlaps out.*load runs ahead"):
        kernel(table, row, row, programs=1)


@pytest.mark.skipif(os.environ.get("MOEJIT_ARCH", "").startswith("sm_8"), reason="needs clusters")
def test_the_blocks_of_a_cluster_work_in_place_only_on_their_own_elements(build, device):
    source = """
        OTHER = parameter()

        @kernel(cluster=2)
        def case(x: Tensor[f32, 2, 128], out: Tensor[f32, 2, 128]):
            store(out[cluster_rank()], 2.0 * load(x[1 - cluster_rank() if OTHER else cluster_rank()]))
    """
    x = numbered(2, 128, device=device)
    build(source, OTHER=False)(x, x, programs=1)
    assert torch.equal(x, 2 * numbered(2, 128, device=device))
    with pytest.raises(moejit.ArgumentError, match="no order with the other blocks of its cluster"):
        build(source, OTHER=True)(x, x, programs=1)


def test_a_written_tensor_cannot_overlap_itself(build, device):
    windows = torch.zeros(512, device=device).unfold(0, 256, 128)
    kernel, out = build(DOUBLE), torch.ones(3, 256, device=device)
    kernel(windows, out)
    assert not out.any()
    with pytest.raises(moejit.ArgumentError, match=r"out is written, so its elements must not overlap.*\[128, 1\]"):
        kernel(out, windows)
