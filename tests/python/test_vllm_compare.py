"""vLLM's layer needs its compiled helpers and so a GPU. Here plain torch takes its place, and times are made up."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from layers import exact

import moejit
from moejit._serving.layer import Layer
from moejit._serving.won_ranges import layer_key, won_ranges
from moejit._tuning import timing
from moejit._tuning.testbed import Shape, Testbed
from moejit.vllm import _fused_moe_file, compare
from moejit.vllm.__main__ import main

LAYER = ["--experts=4", "--topk=2", "--hidden=128", "--intermediate=64"]
KEY = layer_key(4, 2, 128, 64, "bf16", None)


@pytest.fixture
def rival(device, monkeypatch, tmp_path):
    """It is faster than moejit at the token counts in `wins`, and its results are multiplied by `factor`."""

    def fused_experts(quant_config=None, **layer):
        return rival.factor * exact(layer | {name: v for name, v in (quant_config or {}).items() if v is not None})

    def made_up(launches):
        if launches[0].func is moejit.fused_experts:
            return 10.0
        return 8.0 if len(launches[0].keywords["hidden_states"]) in rival.wins else 20.0

    configs = SimpleNamespace(make=lambda dtype, **fields: fields)
    rival = SimpleNamespace(
        fused_experts=fused_experts, FusedMoEQuantConfig=configs, MoEActivation=str, factor=1, wins=()
    )
    rival.saved = lambda: won_ranges(timing.device_name(torch.device(device)), KEY)
    monkeypatch.setattr(_fused_moe_file, "installed", lambda: rival)
    monkeypatch.setattr(timing, "gpu", lambda: torch.device(device))
    monkeypatch.setattr(timing, "microseconds", made_up)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return rival


def test_it_prints_both_times_and_saves_the_ranges_won(rival, capsys):
    rival.wins = (4,)
    assert main(["compare", *LAYER, "--tokens", "1,2", "4", "8", "64"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[2:4] == [["2", "20.0", "10.0", "2.00x"], ["4", "8.0", "10.0", "0.80x"]]
    assert rival.saved() == [(1, 2), (6, 16), (32, 128)]


def test_a_win_at_8192_tokens_has_no_end():
    rows = [compare._Row(tokens, 2, 1, True) for tokens in compare.TOKENS]
    assert compare._won_ranges(rows) == [(1, 2**31 - 1)]


@pytest.mark.parametrize(
    "flags",
    [
        "--static-scales --activation=relu2_no_mul",
        "--per-channel --apply-router-weight-on-input",
        "--block-shape=32,32 --tp-size=2 --enable-expert-parallel",
    ],
)
def test_both_sides_get_the_same_fp8_layer(rival, capsys, tmp_path, flags):
    assert main(["compare", *LAYER, "--dtype=fp8_w8a8", *flags.split(), "--tokens=24", "--json", "--no-save"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert rows == [{"tokens": 24, "vllm_microseconds": 20, "moejit_microseconds": 10, "agree": True}]
    assert not list(tmp_path.iterdir())


def test_the_layer_has_the_options_of_its_model_and_flags(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama4_text"}')
    shape = Shape.of([f"--model={tmp_path}", *LAYER, "--dtype=fp8_w8a8", "--fp16-activations"])
    call = Testbed(shape, torch.device("cpu")).calls(1)[0]
    assert call["apply_router_weight_on_input"]
    assert call["hidden_states"].dtype == torch.float16


@pytest.mark.parametrize(("flag", "blocks"), [("--per-channel", None), ("--block-shape=64,64", [64, 64])])
def test_ranges_are_won_for_one_block_shape(rival, device, flag, blocks):
    assert main(["compare", *LAYER, "--dtype=fp8_w8a8", flag, "--tokens=2"]) == 0
    for other in (None, [64, 64], [32, 32]):
        layer = Layer(4, 2, 128, 64, torch.bfloat16, "fp8_w8a8", other, {}, False, max_tokens=8, global_experts=4)
        won = won_ranges(timing.device_name(torch.device(device)), layer.key)
        assert won == ([(1, 4)] if other == blocks else None)


def test_results_that_differ_fail_and_win_nothing(rival, capsys):
    rival.factor = 1.05
    assert main(["compare", *LAYER, "--tokens=2"]) == 1
    assert "different results for 2 tokens" in capsys.readouterr().err
    assert rival.saved() == []


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--dtype=int4_w4a16", "is int4_w4a16"),
        ("--tp-size=3", "not divide"),
        *((flag, f"does not take {flag}") for flag in ("--weighted-input", "--quantized-input", "--batch-invariant")),
        ("--bias", "does not take --bias"),
        ("--arch=sm_80", "does not take --arch"),
    ],
)
def test_a_bad_layer_is_refused(rival, capsys, flag, reason):
    assert main(["compare", *LAYER, flag]) == 2
    assert reason in capsys.readouterr().err


def test_it_refuses_to_run_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = subprocess.run([sys.executable, "-m", "moejit.vllm", "compare", *LAYER], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "needs a GPU" in result.stderr


@pytest.mark.parametrize(
    "flags", ["--dtype=bf16", "--dtype=fp8_w8a8 --per-channel", "--dtype=fp8_w8a8 --block-shape=64,64"]
)
def test_against_the_real_vllm(gpu, capsys, flags):
    pytest.importorskip("vllm")
    assert main(["compare", *LAYER, *flags.split(), "--tokens=1,64", "--json", "--no-save"]) == 0
    assert all(1 < row["moejit_microseconds"] < 1000 for row in json.loads(capsys.readouterr().out)["rows"])
