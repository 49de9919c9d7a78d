import importlib
from pathlib import Path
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
    names = [(layer.name, layer.sizes) for layer in published.layers()]
    monkeypatch.setattr(against_vllm, "moejit_vllm", made_up)
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", "")
    against_vllm.main(["--tune", str(tmp_path)])
    assert commands == ["tune", "compare"] * len(names)

    monkeypatch.setattr(published, "PAGE", tmp_path / "page.md")
    published.PAGE.write_text(capsys.readouterr().out)
    assert [(layer.name, layer.sizes) for layer in published.layers()] == names
    assert {speedup for layer in published.layers() for speedup in layer.speedups.values()} == {1.5}
