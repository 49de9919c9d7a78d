import subprocess
import sys

import numpy
import pytest
import torch

from moejit import ArgumentError, Error
from moejit._tuning import jit_tune
from moejit._tuning.recorder import RoutingRecorder


def rows(first, end, device="cpu"):
    return torch.arange(2 * first, 2 * end, device=device).view(-1, 2)


def saved(recorder, folder):
    count = recorder.save(folder / "ids.npy")
    result = numpy.load(folder / "ids.npy")
    assert (len(result), result.dtype) == (count, numpy.int32)
    return result.tolist()


def test_warm_up_and_padding_are_left_out(device, tmp_path):
    with torch.inference_mode():
        recorder = RoutingRecorder(2, device)
        recorder.record(rows(50, 60, device))
    recorder.start()
    recorder.record(rows(0, 8, device), tokens=torch.tensor([3], device=device))
    recorder.record(torch.tensor([[-1, -1], [6, 7], [-1, -1], [8, -1]], dtype=torch.int32, device=device))
    recorder.record(rows(0, 0, device))
    assert saved(recorder, tmp_path) == [*rows(0, 4).tolist(), [8, -1]]


def test_the_ring_keeps_the_latest_rows_in_order(device, tmp_path):
    recorder = RoutingRecorder(2, device, capacity=5)
    recorder.start()
    for first in range(0, 12, 3):
        recorder.record(rows(first, first + 4, device), tokens=3)
    assert saved(recorder, tmp_path) == rows(7, 12).tolist()
    recorder.record(rows(20, 40, device))
    assert saved(recorder, tmp_path) == rows(20, 25).tolist()


def test_recording_reads_no_value_on_the_host(tmp_path):
    recorder = RoutingRecorder(2, "cpu")
    recorder.start()
    torch.compile(recorder.record, fullgraph=True, backend="aot_eager")(rows(0, 4), torch.tensor(3))
    assert saved(recorder, tmp_path) == rows(0, 3).tolist()


def test_replays_of_a_graph_are_recorded(gpu, tmp_path):
    recorder, ids, tokens = RoutingRecorder(2, gpu), rows(0, 4, gpu), torch.tensor(4, device=gpu)
    recorder.record(ids, tokens)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        recorder.record(ids, tokens)
    recorder.start()
    for first, count in ((0, 3), (3, 1), (4, 4)):
        ids.copy_(rows(first, first + 4))
        tokens.fill_(count)
        graph.replay()
    assert saved(recorder, tmp_path) == rows(0, 8).tolist()


def test_misuse_is_named(tmp_path):
    recorder = RoutingRecorder(2, "cpu")
    with pytest.raises(ArgumentError, match=r"must be \[M, 2\] on cpu, but is \[4, 3\]"):
        recorder.record(torch.zeros(4, 3))
    recorder.record(rows(0, 4))
    with pytest.raises(Error, match="after start"):
        recorder.save(tmp_path / "ids.npy")
    with pytest.raises(ArgumentError, match="positive"):
        RoutingRecorder(2, "cpu", capacity=0)


def test_jit_tune_reads_the_file(tmp_path):
    recorder = RoutingRecorder(2, "cpu")
    recorder.start()
    recorder.record(rows(0, 2))
    recorder.save(tmp_path / "ids.npy")
    flags = f"--topk 2 --hidden 64 --intermediate 32 --tokens 2 --routing {tmp_path / 'ids.npy'}".split()
    assert [row["tokens"] for row in jit_tune.run("bench", ["--experts=4", *flags])["rows"]] == [2]
    with pytest.raises(ArgumentError, match="names expert 3"):
        jit_tune.run("bench", ["--experts=3", *flags])


def test_the_library_imports_nothing_of_the_plugins():
    script = "import sys, moejit; assert 'moejit._serving' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
