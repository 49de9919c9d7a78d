"""Faults that only a GPU can show: offsets past 32 bits, graphs, streams, and launches that overlap."""

import faulthandler
import sys

import pytest
import torch
from layers import assert_right, make_layer

import moejit

PER_TOKEN = ("hidden_states", "topk_weights", "topk_ids")
# Between them, they take the vector and the tiled kernels, with and without launches that prepare the activations.
CASES = [("bf16", 1), ("bf16", 200), ("static", 2), ("block64", 200), ("int4", 20)]

LATE_COPY = """
@kernel
def late_copy(zero: Tensor[i32, 1], delay: i32, source: Tensor[i32, "words"], target: Tensor[i32, "words"]):
    zero, source, target = awaited(zero, source, target)
    # The next launch may start from here on. Each of these loads has to wait for the one before it.
    first = load(zero[0])
    for _ in range(0, delay):
        first = load(zero[first])
    for start in range(first, source.shape[0], 1024):
        store(target[span(start, 1024)], load(source[span(start, 1024)]))
"""


@pytest.fixture(autouse=True)
def deadline(gpu):
    """Nothing can interrupt a wait for a kernel that hangs, so the process ends instead."""
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def test_the_last_tokens_of_a_batch_past_32_bit_offsets(gpu):
    with torch.device(gpu):
        layer = make_layer("bf16", gpu, 37_500, experts=8, topk=8, hidden=7168, intermediate=32)
    assert_right(moejit.fused_experts(**layer)[-64:], layer | {name: layer[name][-64:] for name in PER_TOKEN})


@pytest.mark.parametrize("tokens", [1, 2000])
def test_an_expert_past_32_bit_offsets(tokens, gpu):
    alone = make_layer("channel", gpu, tokens, experts=1, topk=1, hidden=4096, intermediate=1024)
    layer = alone | {"topk_ids": alone["topk_ids"] + 256}
    for name in ("w1", "w2", "w1_scale", "w2_scale"):
        raw = alone[name].view(torch.uint8)
        stack = raw.new_zeros(257, *raw.shape[1:])
        stack[256] = raw[0]
        layer[name] = stack.view(alone[name].dtype)
    assert_right(moejit.fused_experts(**layer), alone)


def test_a_graph_captures_a_call_without_tokens(gpu):
    layer, replays = make_layer("bf16", gpu, 0), torch.zeros((), device=gpu)
    graph, (result, _) = captured(lambda: (moejit.fused_experts(**layer), replays.add_(1)))
    graph.replay()
    assert result.shape == (0, 256)
    assert replays.item() == 1


def test_a_graph_and_larger_eager_calls_leave_each_other_alone(gpu):
    layer, prefill = (make_layer("block64", gpu, tokens) for tokens in (4, 4096))
    graph, result = captured(lambda: moejit.fused_experts(**layer))
    expected = moejit.fused_experts(**prefill)
    # These take whatever memory the calls have given back.
    sentinels = [torch.full((1 << bits,), 7, dtype=torch.uint8, device=gpu) for bits in range(9, 25) for _ in range(4)]
    layer["topk_ids"].copy_((layer["topk_ids"] + 1) % 4)
    graph.replay()
    assert_right(result, layer)
    assert all((sentinel == 7).all() for sentinel in sentinels)

    del graph, result
    torch.cuda.empty_cache()
    assert_right(moejit.fused_experts(**layer), layer)
    assert torch.equal(moejit.fused_experts(**prefill), expected)


@pytest.mark.parametrize(("mode", "tokens"), CASES)
def test_two_streams_give_their_serial_results(mode, tokens, gpu):
    layers = [make_layer(mode, gpu, tokens, seed=seed) for seed in (0, 1)]
    expected = [moejit.fused_experts(**layer) for layer in layers]
    streams, results = [torch.cuda.Stream() for _ in layers], ([], [])
    torch.cuda.synchronize()
    for stream in streams:
        # The calls queue up behind this, so that they run side by side however slow the host is.
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
    for _ in range(200):
        for stream, layer, own in zip(streams, layers, results, strict=True):
            with torch.cuda.stream(stream):
                own.append(moejit.fused_experts(**layer))
    torch.cuda.synchronize()
    for own, serial in zip(results, expected, strict=True):
        assert (torch.stack(own) == serial).all()


@pytest.mark.parametrize("on_input", [False, True])
@pytest.mark.parametrize(("mode", "tokens"), CASES)
def test_a_call_sees_what_a_launch_that_signals_early_writes_late(mode, tokens, on_input, gpu, tmp_path):
    (tmp_path / "late_copy.tile").write_text(LATE_COPY)
    late_copy, zero = moejit.Kernel(tmp_path / "late_copy.tile"), torch.zeros(1, dtype=torch.int32, device=gpu)
    layer = make_layer(mode, gpu, tokens, apply_router_weight_on_input=on_input)
    for name in (name for name in layer if name in PER_TOKEN or name.endswith("_scale")):
        versions = layer[name].clone(), (layer[name] + 1) % 4 if name == "topk_ids" else layer[name] * 1.5
        expected = [moejit.fused_experts(**layer | {name: version}) for version in versions]
        assert not torch.equal(*expected)
        *sources, target = (tensor.view(-1).view(torch.int32) for tensor in (*versions, layer[name]))
        results = []
        for turn in range(1000):
            late_copy(zero, 5000, sources[turn % 2], target, programs=1)
            results.append(moejit.fused_experts(**layer))
        assert (torch.stack(results).unflatten(0, (-1, 2)) == torch.stack(expected)).all(), name


class SelfCheckingGraph:
    """Each replay takes the next of some routings, and counts itself as right if it gives an eager call's bits."""

    def __init__(self, layer, stream):
        self.layer, self.stream = layer, stream
        ids = layer["topk_ids"]
        self.routings = torch.randint(-1, len(layer["w1"]), (31, *ids.shape), dtype=ids.dtype, device=ids.device)
        self.expected = torch.stack([moejit.fused_experts(**layer | {"topk_ids": ids}) for ids in self.routings])
        self.turn, self.right = (torch.zeros(1, dtype=torch.int64, device=ids.device) for _ in range(2))
        self.graph, _ = captured(self.step)

    def step(self):
        result = moejit.fused_experts(**self.layer | {"topk_ids": self.routings.index_select(0, self.turn)[0]})
        self.right.add_((result == self.expected.index_select(0, self.turn)).all())
        self.turn.add_(1).remainder_(len(self.routings))

    def replay(self):
        with torch.cuda.stream(self.stream):
            self.graph.replay()


def test_100_000_replays_on_two_streams_beside_a_hog_keep_their_bits(gpu):
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    layers = [make_layer(mode, gpu, tokens, experts=8) for mode, tokens in CASES]
    graphs = [SelfCheckingGraph(layer, streams[index % 2]) for index, layer in enumerate(layers)]
    hog, square = torch.cuda.Stream(), torch.zeros(4096, 4096, dtype=torch.bfloat16, device=gpu)
    rounds = 100_000 // len(graphs)
    torch.cuda.synchronize()
    for turn in range(rounds):
        if turn % 2 == 0:
            with torch.cuda.stream(hog):
                torch.mm(square, square)
        for graph in graphs:
            graph.replay()
    torch.cuda.synchronize()
    assert [graph.right.item() for graph in graphs] == [rounds] * len(graphs)


@pytest.mark.parametrize(("mode", "tokens"), CASES)
def test_queued_calls_keep_their_own_arguments_on_many_streams(mode, tokens, gpu):
    """A call changes the nodes of a graph whose earlier launches still wait, and later streams evict graphs."""
    layers = [make_layer(mode, gpu, tokens, seed=seed) for seed in range(3)]
    expected = [moejit.fused_experts(**layer) for layer in layers]
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream() for _ in range(20)]:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**7)
            results = [moejit.fused_experts(**layer) for layer in layers * 10]
            assert all(map(torch.equal, results, expected * 10))
