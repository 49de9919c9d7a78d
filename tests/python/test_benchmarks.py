import importlib
import json
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from xml.etree import ElementTree

import pytest
from cli import H200, answer

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_chart_is_current(script):
    chart = script("draw_chart").draw(script("published").layers())
    assert (ROOT / "docs/speed.svg").read_text("utf-8") == chart, "run benchmarks/draw_chart.py"
    assert ElementTree.fromstring(chart).tag.endswith("svg")


def test_the_page_has_a_current_table_for_every_comparison(script):
    published = script("published")
    page = published.PAGE.read_text("utf-8")
    assert published.with_current_tables(page) == page, "run benchmarks/published.py"
    for comparison in json.loads(published.ROWS.read_bytes())["comparisons"]:
        assert page.count(published.table(published.layers(comparison))) == 1, comparison


def test_a_stale_table_is_rewritten_and_the_text_around_it_stays(script):
    published = script("published")
    page = "Before, in µs.\n<!-- published.json: tuned-h100 -->\n{}<!-- end -->\nAfter.\n"
    current = published.table(published.layers("tuned-h100"))
    assert published.with_current_tables(page.format("| stale |\n")) == page.format(current)


@pytest.mark.parametrize("gpu", ["H200", "H100"])
def test_the_readme_repeats_the_published_figures(script, gpu):
    layers = script("published").layers(f"tuned-{gpu.lower()}")
    speedups = [speedup for layer in layers for speedup in layer.speedups.values()]
    row = f"| {gpu} | **{geometric_mean(speedups):.2f}x** | {min(speedups):.2f}x |"
    assert row in (ROOT / "README.md").read_text("utf-8")


def test_the_published_layers_are_among_those_with_shipped_tables(script):
    shipped = [answer(f"shape {line} {H200}") for line in (ROOT / "configs/layers.txt").read_text().splitlines()]
    published = [answer(f"shape {H200}", *layer.flags()) for layer in script("published").layers()]
    assert len({str(shape) for shape in published}) == 7
    assert all(shape in shipped for shape in published)


def test_the_comparison_prints_a_table_in_the_published_form(script, monkeypatch, capsys, tmp_path):
    commands = []

    def made_up(*arguments):
        commands.append(arguments[0])
        return {"rows": [{"moejit_microseconds": 50, "vllm_microseconds": 75}] * 6}

    published, against_vllm = script("published"), script("against_vllm")
    layers = published.layers()
    monkeypatch.setattr(against_vllm, "moejit_vllm", made_up)
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", "")
    against_vllm.main(["--tune", str(tmp_path)])
    assert commands == ["tune", "compare"] * len(layers)

    tokens = list(layers[0].speedups)
    results = {"speedups": dict.fromkeys(tokens, 1.5), "microseconds": dict.fromkeys(tokens, 50)}
    assert capsys.readouterr().out == published.table([replace(layer, **results) for layer in layers])
