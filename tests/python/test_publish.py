"""The figures against vLLM in the README, the manual and the chart."""

import importlib
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
QWEN, GPT_OSS = "Qwen3-30B, bf16", "gpt-oss-120b, MXFP4"
FILES = ("README.md", "docs/performance.md", "docs/speed.svg")


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("publish")


def row(layer, tokens, **times):
    def result(name, time):
        outcome = {"microseconds": time, "failure": None if time else "it broke"}
        return {"kernel": f"{name.title()}Experts", "error": 0.003 if name == "moejit" else 0.004} | outcome

    results = {name: result(name, time) for name, time in times.items()}
    layout = {"sizes": [8, 2, 64, 32], "includes_router": layer == GPT_OSS}
    return {"layer": layer, "tokens": tokens, **layout, "floor_microseconds": 10, "results": results}


H200 = [row(GPT_OSS, 1, moejit=40, auto=20), row(QWEN, 1, moejit=10, auto=80), row(QWEN, 8192, moejit=250, auto=None)]
H100 = [row(QWEN, 1, moejit=20, auto=30, triton=25), row(QWEN, 8, moejit=20, auto=30, triton=None)]


@pytest.fixture
def run(publish, monkeypatch, tmp_path):
    """Publishes each card's rows in a copy of the pages, and gives the status and the files' texts."""
    for folder in ("docs", "rows", "python/moejit/_serving"):
        (tmp_path / folder).mkdir(parents=True)
    for name in (*FILES, "docs/serving.md"):
        shutil.copy(ROOT / name, tmp_path / name)
    monkeypatch.setattr(publish, "ROOT", tmp_path)
    monkeypatch.setattr(publish, "FOLDER", tmp_path / "rows")

    def run(failed_layers=None, **cards):
        for card, rows in cards.items():
            content = {"device": f"NVIDIA {card} 80GB", "versions": {"vllm": "0.36.0"}, "rows": rows}
            content["failed_layers"] = failed_layers or {}
            (tmp_path / "rows" / f"{card}.json").write_text(json.dumps(content))
        return publish.main([]), *((tmp_path / name).read_text("utf-8") for name in FILES)

    return run


def test_the_pages_and_the_chart_agree_with_the_rows(publish):
    for path, text in publish.generated_files(ROOT, publish.cards_in(publish.FOLDER)).items():
        assert path.read_text("utf-8") == text, "run benchmarks/publish.py"


def test_the_readme_leads_with_the_figure_against_the_default_kernel(run):
    status, readme, _, _ = run(H100=H100, H200=H200)
    assert status == 0
    assert "**2.00x** on an H200 and **1.50x** on an H100" in readme.partition("```")[0]
    assert "| H200 | 0.36.0 | 2 | **2.00x** | 0.50x |\n| H100 | 0.36.0 | 2 | **1.50x** | 1.50x |" in readme


def test_the_page_has_every_case_with_its_kernel(run):
    page, gaps = run(H200=H200)[2], " Not measured |" * 4
    assert (
        f"| {QWEN} | 8, 2, 64, 32 | `AutoExperts` | 10.0 (8.00x) |{gaps} 250 (vLLM failed) |\n"
        f"| {GPT_OSS} | 8, 2, 64, 32 | `AutoExperts`, with the router | 40.0 (0.50x) |{gaps} Not measured |\n\n"
        "The geometric mean of these 2 cases is 2.00x, and the worst case 0.50x.\n"
        "moejit runs at 50% of the floor's speed, and vLLM at 25%.\n"
        "moejit's error against exact arithmetic is at most 0.75 times vLLM's error.\n<!-- end -->"
    ) in page


def test_the_plugins_learn_which_kernels_were_beaten(run, tmp_path):
    run(H100=H100, H200=H200)
    evidence = json.loads((tmp_path / "python/moejit/_serving/evidence.json").read_text())
    assert [tuple(each.values()) for each in evidence] == [
        ("NVIDIA H200 80GB", "16-bit", "AutoExperts", 1, 8.0, 8.0),
        ("NVIDIA H200 80GB", "mxfp4_w4a16", "AutoExperts", 1, 0.5, 0.5),
        ("NVIDIA H100 80GB", "16-bit", "AutoExperts", 2, 1.5, 1.5),
        ("NVIDIA H100 80GB", "16-bit", "TritonExperts", 1, 1.25, 1.25),
    ]
    assert "mxfp4" not in (tmp_path / "docs/serving.md").read_text().partition("<!-- generated")[2].split("<!-- end")[0]


def test_other_backends_get_a_table_of_their_own(run):
    assert f"| {QWEN} | `auto`, `triton` | 1.25x `triton` | 1.50x | Not measured |" in run(H100=H100)[2]


def test_the_bars_are_as_long_as_the_speedups(run):
    boxes = ElementTree.fromstring(run(H100=H100, H200=H200)[3]).findall("{*}rect")
    lengths = [float(box.get("width")) for box in boxes if box.get("height") == "4.5"]
    assert [8 * length / lengths[0] for length in lengths] == pytest.approx([8, 0.5, 1.5, 1.5], rel=0.01)


def test_only_the_marked_parts_change_and_a_second_run_changes_nothing(run):
    first = run(H200=H200)
    assert run() == first
    for name, text in zip(FILES[:2], first[1:3], strict=True):
        old = (ROOT / name).read_text("utf-8")
        assert text.partition("<!-- generated")[0] == old.partition("<!-- generated")[0]
        assert text.rpartition("<!-- end -->")[2] == old.rpartition("<!-- end -->")[2]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ({}, "has no rows"),
        ({"H200": [*H200, row(QWEN, 8, moejit=None, auto=5)]}, f"moejit failed on {QWEN} at 8 tokens"),
        ({"H200": H200, "failed_layers": {QWEN: "it hung"}}, "measure it again: it hung"),
        ({"H200": [row("Other", 8, moejit=1, auto=5)]}, "not among the benchmark's layers"),
        ({"H200": H200[2:]}, "no time of vLLM's default kernel"),
    ],
)
def test_rows_that_would_mislead_change_no_file(run, capsys, content, reason):
    assert run(**content) == (1, *((ROOT / name).read_text("utf-8") for name in FILES))
    assert reason in capsys.readouterr().err
