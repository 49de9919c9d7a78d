"""The benchmark against vLLM, with small layers and a stand-in for vLLM."""

import importlib
import json
from pathlib import Path

import pytest
import stand_in_vllm
import torch
from cli import H200, answer

from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed

ROOT = Path(__file__).parents[2]
SMALL = "--experts 4 --topk 2 --hidden 128 --intermediate 64"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def run(script, monkeypatch, tmp_path):
    """Takes each layer's flags and other backends by its name, and gives the status and the file's content."""
    against_vllm, out = script("against_vllm"), tmp_path / "rows" / "card.json"
    stand_in_vllm.install(monkeypatch)
    monkeypatch.setattr(script("layer_worker"), "serve", stand_in_vllm.serve)
    monkeypatch.setattr(script("floor"), "measure_rates", lambda _: script("floor").Rates(1e4, 1e6, 2e6))

    def run(layers, *options):
        monkeypatch.setattr(against_vllm, "LAYERS", [against_vllm.Layer(name, *rest) for name, rest in layers.items()])
        return against_vllm.main(["--out", str(out), "--jobs=2", *options]), json.loads(out.read_text())

    run.out = out
    return run


def times_in(content):
    return {
        (row["layer"], row["tokens"]): {name: result["microseconds"] for name, result in row["results"].items()}
        for row in content["rows"]
    }


def test_a_subset_is_merged_into_the_file(run):
    layers = {"first": (SMALL, ("triton",)), "second": (SMALL, ("triton",))}
    status, content = run(layers, "--tokens", "1", "8")
    assert (status, content["device"], content["versions"]["torch"]) == (0, "CPU", torch.__version__)
    row = content["rows"][0]
    assert (row["sizes"], row["results"]["auto"]["kernel"]) == ([4, 2, 128, 64], "AutoExperts")
    assert 0 < row["results"]["moejit"]["error"] < 0.005 and row["floor_microseconds"] > 0

    status, content = run(layers, "--only", "SEC", "--tokens", "8", "--other-backends")
    both = {"moejit": 10, "auto": 20}
    expected = {("first", 1): both, ("first", 8): both, ("second", 1): both, ("second", 8): both | {"triton": 20}}
    assert (status, times_in(content)) == (0, expected)


def test_a_contender_or_a_layer_that_fails_loses_no_other(run):
    backends = ("wrong", "raising", "unknown", "crashing")
    status, content = run(
        {"broken": ("--experts 4", ()), "sound": (SMALL, backends)}, "--tokens", "8", "--other-backends"
    )
    assert (status, times_in(content)) == (1, {("sound", 8): {"moejit": 10, "auto": 20} | dict.fromkeys(backends)})
    failures = [content["rows"][0]["results"][name]["failure"] for name in backends]
    for failure, reason in zip(failures, ("is wrong", "no compiler", "no such backend", "status 11"), strict=True):
        assert reason in failure
    assert "--topk is missing" in content["failed_layers"]["broken"]


def test_a_crash_while_timing_keeps_the_earlier_rows_and_goes_on(run, script):
    layer, rates = script("benchmark_layers").Layer("small", SMALL, ()), script("floor").Rates(1, 1, 1)
    process = script("layer_process").LayerProcess(layer, ["moejit", "auto", "crashing_at_8"], patience=200)
    try:
        rows = list(process.measure([1, 8, 32], rates))
    finally:
        process.stop()
    times = [(row.tokens, row.speedup(), row.speedup("crashing_at_8")) for row in rows]
    assert times == [(1, 2, 2), (8, 2, None), (32, 2, None)]


def test_a_silent_process_is_given_up(run, script):
    layer = script("benchmark_layers").Layer("small", SMALL, ())
    process = script("layer_process").LayerProcess(layer, ["moejit", "auto"], patience=0.01)
    process.warm_up([1])
    assert process.failure == "it gave no answer for 0.01 seconds"


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        ({"device": "NVIDIA H200", "versions": {}, "rows": []}, [], "is from NVIDIA H200"),
        ({"notes": 1}, [], "will not be overwritten"),
        ({}, ["--only=large"], "no layer's name contains 'large'"),
    ],
)
def test_a_refused_run_leaves_the_file(run, capsys, content, options, reason):
    run.out.parent.mkdir()
    run.out.write_text(json.dumps(content))
    assert run({"small": (SMALL, ())}, *options) == (2, content)
    assert reason in capsys.readouterr().err


def test_the_floor_is_the_longer_of_reading_and_multiplying(script):
    floor, testbed = script("floor"), Testbed(Shape.of([*SMALL.split(), "--dtype=fp8_w8a8"]), torch.device("cpu"))
    weights = 3 * 128 * 64
    assert floor.floor_microseconds(testbed, 1, floor.Rates(1, 1e9, 1e9)) == 2 * (weights + 2 * 4) + 2 * 128 * 2
    assert floor.floor_microseconds(testbed, 8, floor.Rates(1e9, 1, 2)) == 8 * 2 * weights


def test_the_layers_have_shipped_tables_except_for_two(script):
    shipped = [answer(f"shape {line} {H200}") for line in (ROOT / "configs/layers.txt").read_text().splitlines()]
    shapes = {layer.name: answer(f"shape {layer.flags} {H200}") for layer in script("benchmark_layers").LAYERS}
    untuned = {name for name, shape in shapes.items() if shape not in shipped}
    assert untuned <= {"DeepSeek-V3, EP8, FP8 blocks of 128", "Qwen3-30B, int4"}
