"""The command, against a stand-in. tests/servers/test_vllm_comparison.py has vLLM's real layer."""

import json
import os
import subprocess
import sys

import pytest
import stand_in_vllm
import torch

from moejit._serving.layer import Layer
from moejit._serving.won_ranges import layer_key, save_won_ranges, won_ranges
from moejit._tuning import timing
from moejit.vllm import compare
from moejit.vllm.__main__ import main
from moejit.vllm._contest import Result

LAYER = ["--experts=4", "--topk=2", "--hidden=128", "--intermediate=64"]
KEY = layer_key(4, 2, 128, 64, "bf16", None)


@pytest.fixture
def gpu_name(monkeypatch, tmp_path):
    """Installs the stand-in, and gives the name that ranges are saved under."""
    stand_in_vllm.install(monkeypatch)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return timing.device_name(timing.gpu())


def test_it_prints_the_kernel_and_both_times_and_saves_the_ranges_won(gpu_name, capsys):
    assert main(["compare", *LAYER, "--tokens", "1,2", "4", "8", "64", "--moe-backend=faster_at_4"]) == 0
    title, _, *lines = capsys.readouterr().out.splitlines()
    assert title == "vLLM runs Faster_At_4Experts with --moe-backend faster_at_4."
    assert [line.split() for line in lines[1:3]] == [["2", "20.0", "10.0", "2.00x"], ["4", "8.0", "10.0", "0.80x"]]
    assert won_ranges(gpu_name, KEY, ["Faster_At_4Experts"]) == [(1, 2), (6, 16), (32, 128)]


def test_the_default_is_vllms_own_choice(gpu_name, capsys, tmp_path):
    assert main(["compare", *LAYER, "--tokens=24", "--json", "--no-save"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["moe_backend"], report["kernel"], report["other_backends"]) == ("auto", "AutoExperts", [])
    (row,) = report["rows"]
    assert row.items() >= {"tokens": 24, "vllm_microseconds": 20, "moejit_microseconds": 10, "agree": True}.items()
    assert row["vllm_error"] < 1e-5 < row["moejit_error"] < 0.005
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("backends", "won"), [(["auto", "faster_at_4"], [[2, 8]]), (["faster_at_4", "auto"], [])])
def test_the_first_backend_decides_the_ranges(gpu_name, capsys, backends, won):
    assert main(["compare", *LAYER, "--tokens=4", "--json", "--moe-backend", *backends]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["won"] == won == [list(each) for each in won_ranges(gpu_name, KEY, [report["kernel"]])]
    assert [other["moe_backend"] for other in report["other_backends"]] == backends[1:]


def test_each_kernel_has_its_own_ranges(gpu_name):
    assert main(["compare", *LAYER, "--tokens=4", "--moe-backend", "auto", "faster_at_4"]) == 0
    assert won_ranges(gpu_name, KEY, ["AutoExperts"]) == [(2, 8)]
    assert won_ranges(gpu_name, KEY, ["Faster_At_4Experts"]) == []
    assert won_ranges(gpu_name, KEY, ["MarlinExperts"]) is None


def test_a_win_at_8192_tokens_has_no_end():
    rows = [compare._Row(tokens, Result(microseconds=2), Result(microseconds=1)) for tokens in compare.TOKENS]
    assert compare._won_ranges(rows) == [(1, 2**31 - 1)]


@pytest.mark.parametrize(("flag", "blocks"), [("--per-channel", None), ("--block-shape=64,64", [64, 64])])
def test_ranges_are_won_for_one_block_shape(gpu_name, flag, blocks):
    assert main(["compare", *LAYER, "--dtype=fp8_w8a8", flag, "--tokens=2"]) == 0
    for other in (None, [64, 64], [32, 32]):
        layer = Layer(4, 2, 128, 64, torch.bfloat16, "fp8_w8a8", other, {}, False, max_tokens=8, global_experts=4)
        assert won_ranges(gpu_name, layer.key, ["AutoExperts"]) == ([(1, 4)] if other == blocks else None)


def test_one_wrong_token_is_not_timed_and_nothing_is_won(gpu_name, capsys):
    assert main(["compare", *LAYER, "--tokens=64", "--json", "--moe-backend=wrong"]) == 1
    out, errors = capsys.readouterr()
    (row,) = json.loads(out)["rows"]
    assert (row["vllm_microseconds"], row["moejit_microseconds"], row["agree"]) == (None, 10, False)
    assert "vLLM was not timed for 64 tokens with --moe-backend wrong: its result is wrong" in errors
    assert won_ranges(gpu_name, KEY, ["WrongExperts"]) == []


def test_a_graph_that_writes_nothing_is_wrong(gpu_name, monkeypatch, capsys):
    monkeypatch.setattr(timing, "capture", lambda launches: [launch() for launch in launches].clear)
    assert main(["compare", *LAYER, "--tokens=8"]) == 1
    assert "vLLM: its result is wrong; moejit: its result is wrong" in capsys.readouterr().out


@pytest.mark.parametrize(("backends", "won"), [(["raising", "auto"], [(7, 9)]), (["auto", "raising"], [(4, 16)])])
def test_a_backend_that_cannot_run_decides_nothing_and_spares_the_others(gpu_name, capsys, backends, won):
    save_won_ranges(gpu_name, KEY, {"AutoExperts": [(7, 9)]})
    assert main(["compare", *LAYER, "--tokens=8", "--moe-backend", *backends]) == 1
    out, errors = capsys.readouterr()
    assert "2.00x" in out and "no compiler" in errors
    assert won_ranges(gpu_name, KEY, ["AutoExperts"]) == won


def test_what_a_library_prints_stays_out_of_the_result(gpu_name, monkeypatch, capfd):
    monkeypatch.setattr(timing, "wait_for", lambda _: (os.write(1, b"from C++\n"), print("from Python")))
    assert main(["compare", *LAYER, "--tokens=8", "--json"]) == 0
    out, errors = capfd.readouterr()
    assert json.loads(out)["won"] == [[4, 16]]
    assert "from C++" in errors and "from Python" in errors


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--tp-size=3", "not divide"),
        *((flag, f"does not take {flag}") for flag in ("--weighted-input", "--quantized-input", "--batch-invariant")),
        ("--arch=sm_80", "does not take --arch"),
        ("--zero-points", "moejit cannot run this bf16 layer"),
        ("--apply-router-weight-on-input", "only for --topk 1"),
        ("--activation=def activation(gate, up):\n    return gate * up", "only named activation functions"),
        ("--moe-backend=unknown", "no such backend"),
        ("--moe-backend=moejit", "names one of vLLM's kernels"),
    ],
)
def test_a_bad_layer_or_backend_is_refused(gpu_name, capsys, tmp_path, flag, reason):
    assert main(["compare", *LAYER, flag]) == 2
    assert reason in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_it_refuses_to_run_without_vllm(gpu_name, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "moejit.vllm._own_layer", None)
    assert main(["compare", *LAYER]) == 2
    assert "a comparison needs vllm 0.35.0 or" in capsys.readouterr().err


def test_it_refuses_to_run_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = subprocess.run([sys.executable, "-m", "moejit.vllm", "compare", *LAYER], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a GPU" in result.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype=bf16 --moe-backend=triton",
        "--dtype=fp8_w8a8",
        "--dtype=fp8_w8a8 --per-channel",
        "--dtype=fp8_w8a16 --block-shape=1,32 --e8m0-scales",
        "--dtype=int8_w8a8 --per-channel",
        "--dtype=int4_w4a8 --group-size=128",
        "--dtype=mxfp4_w4a8",
    ],
)
def test_against_the_real_vllm(gpu, capsys, flags):
    """The formats that the benchmark lacks."""
    pytest.importorskip("vllm")
    layer = ["--experts=8", "--topk=2", "--hidden=1024", "--intermediate=512"]
    assert main(["compare", *layer, *flags.split(), "--tokens=1,64", "--json", "--no-save"]) == 0
    assert all(1 < row["moejit_microseconds"] < 1000 for row in json.loads(capsys.readouterr().out)["rows"])
