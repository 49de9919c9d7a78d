"""Runs vLLM's real kernel, without a GPU in Triton's interpreter. Times are made up, unless a test says otherwise.

The kernel comes from the file that VLLM_FUSED_MOE names, or from an installed vLLM.
"""

import importlib.util
import json
import math
import os
import shutil
from pathlib import Path

import pytest
import torch

from moejit._tuning import timing
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed
from moejit.vllm import _fused_moe_file, tune
from moejit.vllm.__main__ import main
from moejit.vllm._triton_gemms import TritonGemms

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LAYER = ["--experts=8", "--topk=2", "--hidden=64", "--intermediate=32", "--dtype=fp16"]
CONFIG = dict(zip(tune._SPACE, (16, 64, 128, 1, 4, 3), strict=True))


@pytest.fixture(autouse=True)
def loop_bounds(monkeypatch):
    """Triton 3.6's interpreter calls int() on an array of one element, which recent numpy refuses."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    original = interpreter._patch_lang_tensor

    def patch(tensor, scope):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A copy, with no tables beside it."""
    source = os.environ.get("VLLM_FUSED_MOE")
    if not source and (package := importlib.util.find_spec("vllm")):
        source = Path(package.origin).parent / "model_executor/layers/fused_moe/fused_moe.py"
    if not source:
        pytest.skip("needs vLLM, or VLLM_FUSED_MOE")
    monkeypatch.delenv("VLLM_TUNED_CONFIG_FOLDER", raising=False)
    return Path(shutil.copy(source, tmp_path / "fused_moe.py"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def made_up(launches):
        config = launches[0].args[0]
        return 10 + abs(config["num_stages"] - 5) + abs(math.log2(config["BLOCK_SIZE_M"] / 32))

    def run(file, *flags, layer=LAYER):
        status = main(["tune", *layer, f"--fused-moe={file}", f"--save-dir={tmp_path / 'out'}", *flags])
        return status, *capsys.readouterr()

    monkeypatch.setattr(timing, "gpu", lambda: DEVICE)
    monkeypatch.setattr(timing, "microseconds", made_up)
    monkeypatch.setattr(tune, "_THREADS", 1)  # The interpreter has global state.
    monkeypatch.setattr(tune, "_SEEDS", tune._SEEDS[1:2])  # It is slow, too.
    few = {name: [value] for name, value in CONFIG.items()} | {"BLOCK_SIZE_M": [16, 32], "num_stages": [4, 5]}
    monkeypatch.setattr(tune, "_SPACE", few)
    return run


@pytest.mark.parametrize(
    "flags",
    [
        "--dtype=fp16 --tp-size=2 --enable-expert-parallel",
        "--dtype=fp8_w8a8 --static-scales --activation=relu2_no_mul",
        "--dtype=fp8_w8a8 --per-channel --apply-router-weight-on-input",
        "--dtype=fp8_w8a8 --block-shape=32,32",
        "--dtype=fp8_w8a8 --fp16-activations",
    ],
)
@pytest.mark.parametrize("tokens", [1, 70], ids=["unsorted", "sorted"])
def test_the_kernel_matches_the_reference(file, flags, tokens):
    testbed = Testbed(Shape.of(LAYER[:-1] + flags.split()), DEVICE, skew=1)
    assert TritonGemms(_fused_moe_file.load(file, DEVICE), testbed, tokens).are_right(CONFIG)


def test_it_writes_a_table_that_vllm_reads_and_then_has_to_beat(file, run, tmp_path, monkeypatch):
    status, out, _ = run(file, "--tokens=1")
    assert status == 0
    assert out.endswith("| 1 | 12.0 | 10.0 | 1.20x |\n")
    (table,) = (tmp_path / "out").iterdir()
    first = json.loads(table.read_text())
    assert list(first) == ["triton_version", *map(str, tune.TOKENS)]
    assert list(first["1"]) == list(CONFIG)

    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(table.parent))
    _, out, _ = run(file, "--tokens=1,2", "--budget=0", "--json")
    assert json.loads(out)["rows"] == [
        {"tokens": 1, "config": first["1"], "microseconds": 10, "default_microseconds": 10},
        {"tokens": 2, "config": first["1"], "microseconds": 10, "default_microseconds": 12},
    ]
    assert json.loads(table.read_text()) == first | {"2": first["1"]}


@pytest.mark.parametrize("flags", ["--dtype=fp16", "--dtype=fp8_w8a8 --block-shape=32,32"])
def test_counts_that_were_not_tuned_keep_vllms_defaults(flags, file, run, tmp_path, monkeypatch):
    layer = LAYER[:-1] + flags.split()
    assert run(file, "--tokens=1", "--budget=0", layer=layer)[0] == 0

    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(tmp_path / "out"))
    fused_moe, testbed = _fused_moe_file.load(file, DEVICE), Testbed(Shape.of(layer), DEVICE)
    dtype, blocks = "fp8_w8a8" if testbed.shape.fp8 else None, testbed.shape.block_shape
    table = fused_moe.get_moe_configs(8, 32, dtype, *(blocks or ()))
    assert tuple(table) == tune.TOKENS
    for tokens in tune.TOKENS[1:]:
        assert table[tokens] | {"SPLIT_K": 1} == fused_moe.get_default_config(tokens, 8, 32, 64, 2, dtype, blocks)
    assert TritonGemms(fused_moe, testbed, 8).are_right(table[4096])


def test_a_config_with_a_wrong_result_never_wins(file, run):
    right = "accumulator *= moe_weight[:, None]"
    file.write_text(file.read_text().replace(right, f"{right} * (1 + (BLOCK_SIZE_M == 32))"))
    _, out, _ = run(file, "--tokens=40", "--budget=0", "--json")
    (row,) = json.loads(out)["rows"]
    assert (row["config"]["BLOCK_SIZE_M"], row["default_microseconds"]) == (16, None)


def test_a_file_that_is_no_table_is_kept(file, run, tmp_path):
    table = tmp_path / "out" / _fused_moe_file.load(file, DEVICE).get_config_file_name(8, 32, None)
    table.parent.mkdir()
    table.write_text("notes")
    status, _, errors = run(file)
    assert (status, table.read_text()) == (2, "notes")
    assert "will not be overwritten" in errors


@pytest.mark.parametrize(("text", "reason"), [("x = 1", "has no invoke_fused_moe"), ("no python", "is not vLLM's")])
def test_another_file_is_refused(run, tmp_path, text, reason):
    (tmp_path / "other.py").write_text(text)
    status, _, errors = run(tmp_path / "other.py")
    assert status == 2
    assert reason in errors


def test_real_times_on_a_gpu(gpu, file, tmp_path, capsys):
    assert (
        main(["tune", *LAYER, f"--fused-moe={file}", f"--save-dir={tmp_path}", "--tokens=8", "--budget=5", "--json"])
        == 0
    )
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert 1 < row["microseconds"] <= row["default_microseconds"] < 1000
