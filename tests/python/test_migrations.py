"""Sidecars and journals in format 1. The samples are as jit-tune wrote them, but for the journals' made-up lines."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cli import ROOT, SMALL, answer, complaint, fake, run

SAMPLES = ROOT / "tests/formats"
LAYER = f"{SMALL} --device-name NVIDIA_H200"

# By their traits: the flags and the forced code path of each layer in the samples.
TABLES = {
    "": ("", ""),
    "ungated": ("--activation relu2_no_mul", ""),
    "batch-invariant": ("--batch-invariant", ""),
    "as-sm_80": ("", "sm_80"),
    "mxfp4_w4a16 group-32": ("--dtype mxfp4_w4a16", ""),
    "int8_w8a8": ("--dtype int8_w8a8 --static-scales", ""),
    "quantized-input power-of-two": (
        "--dtype fp8_w8a8 --block-shape 64,64 --quantized-input --power-of-two-scales",
        "",
    ),
    "int8_w8a16 group-64 unsigned": ("--dtype int8_w8a16 --group-size 64", ""),
    "int4_w4a16 group-32": ("--dtype int4_w4a16 --group-size 32", ""),
}
JOURNALS = {
    "int4": "--dtype int4_w4a16 --group-size 32 --zero-points",
    "int8_static": "--dtype int8_w8a8 --static-scales --apply-router-weight-on-input",
    "mxfp4": "--dtype mxfp4_w4a16 --activation swigluoai --bias",
    "uint8_ungated": "--dtype int8_w8a16 --group-size 64 --fp16-activations --activation relu2_no_mul",
    "fp8_quantized_input": "--dtype fp8_w8a8 --block-shape 128,128 --quantized-input --power-of-two-scales "
    "--tp-size 2 --enable-expert-parallel",
    "fp8_narrow_blocks": "--dtype fp8_w8a8 --block-shape 16,16 --weighted-input",
}


def models_in(folder):
    return [model for file in folder.rglob("*.moejit.json") for model in json.loads(file.read_text())["models"]]


def settings_of(config):
    return {(kernel, setting) for kernel, text in re.findall(r"(\w+)\((.*?)\)", config) for setting in text.split()}


def assert_each_layer_gets_its_entry(folder):
    models = {model.get("traits", ""): model for model in models_in(SAMPLES / "tables-1")}
    assert models.keys() == TABLES.keys()
    for traits, (flags, path) in TABLES.items():
        ((tokens, entry),) = models[traits]["entries"].items()
        used = answer(f"explain {LAYER} {flags} --tokens {tokens}", MOEJIT_CONFIG_DIR=str(folder), MOEJIT_ARCH=path)
        assert settings_of(used["config"]) >= settings_of(entry["config"]), traits  # Kernels have gained tunables.
        assert "its sidecar has the config" in used["reason"], traits


@pytest.fixture
def tables(tmp_path):
    return shutil.copytree(SAMPLES / "tables-1", tmp_path / "tables")


def test_a_sidecar_gives_each_layer_its_entry(tables):
    assert_each_layer_gets_its_entry(tables)


def test_adding_to_a_sidecar_loses_nothing(tables):
    before = [model["entries"] for model in models_in(tables)]
    for flags in (
        "",
        "--dtype fp8_w8a8 --block-shape 64,64",
        "--dtype int8_w8a16",
        "--dtype int4_w4a16 --format sglang",
    ):
        answer(f"tune {LAYER.replace('256', '512')} {flags} --estimate --tokens 4096 --save-dir", tables)
    kept = [model for model in models_in(tables) if model["layer"]["hidden"] == 256]
    assert sorted(json.dumps(model["entries"]) for model in kept) == sorted(map(json.dumps, before))
    assert {model["layer"]["intermediate"] for model in kept} == {128}
    assert_each_layer_gets_its_entry(tables)


def test_a_link_tells_the_layer_of_a_sidecar_with_any_name(tables):
    (table,) = tables.glob("*fp8_w8a8*].json")
    table.with_suffix(".moejit.json").rename(tables / "mine.moejit.json")
    table.symlink_to(table.rename(tables / "mine.json"))
    answer(f"tune {LAYER} --dtype fp8_w8a8 --block-shape 64,64 --estimate --tokens 4096 --save-dir", tables)
    assert_each_layer_gets_its_entry(tables)


def test_saving_through_a_link_for_another_format_keeps_the_targets_entries(tables):
    table = tables / "E=4,N=128,device_name=NVIDIA_H200.json"
    (tables / table.name.replace(".json", ",dtype=fp8_w8a8.json")).symlink_to(table)
    answer(f"tune {LAYER} --dtype fp8_w8a8 --estimate --tokens 4096 --save-dir", tables)
    assert_each_layer_gets_its_entry(tables)


@pytest.mark.parametrize("traits", TABLES)
def test_check_tries_the_configs_of_a_layer_with_traits(traits, tables):
    for file in tables.rglob("*.moejit.json"):
        sidecar = json.loads(file.read_text())
        for model in sidecar["models"]:
            if model.get("traits", "") == traits:
                next(iter(model["entries"].values()))["config"] = "gate_up(BLOCK_M=7) down()"
        file.write_text(json.dumps(sidecar))
    result = answer("check", tables)
    assert sum(file["detail"].count("cannot run") for file in result["files"]) == 1


def resume(journal, flags):
    line = f"tune {SMALL} {flags} --tokens 8 --json --journal {journal} --save-dir {journal.parent}"
    return run(line, **fake("90 13000 NVIDIA H200"))


@pytest.mark.parametrize("name", JOURNALS)
def test_a_journal_resumes(name, tmp_path):
    sample = SAMPLES / f"journals-1/{name}.jsonl"
    journal = Path(shutil.copy(sample, tmp_path))
    result = resume(journal, JOURNALS[name])
    assert result.returncode == 0, result.stderr
    assert "earlier release" in result.stderr
    assert "gate_up(BLOCK_M=32) down() failed: crashed" in result.stderr
    (model,) = models_in(tmp_path)
    assert model["layer"] == answer(f"shape {LAYER} {JOURNALS[name]}")["layer"]
    assert model["entries"]["8"]["microseconds"] == 1.5
    assert model["entries"]["8"]["versions"] == "moejit 0.1.0"
    assert journal.read_bytes() == sample.read_bytes()


@pytest.mark.parametrize(
    "other", ["--hidden 512", "--fp16-activations", "--activation gelu", "--seed 1", "--skew 1", "--batch-invariant"]
)
def test_the_journal_of_another_run_is_refused(other, tmp_path):
    journal = shutil.copy(SAMPLES / "journals-1/int4.jsonl", tmp_path)
    layer = SMALL.replace("--hidden 256", "") if "hidden" in other else SMALL
    tokens = "" if other == "--batch-invariant" else "--tokens 8"
    line = f"tune {layer} {JOURNALS['int4']} {other} {tokens} --journal {journal} --save-dir {tmp_path}"
    assert "not a journal of this layer" in complaint(line, **fake("90 13000 NVIDIA H200"))


def test_the_cost_model_is_fitted_to_journals_of_any_format_of_weights():
    program = Path(shutil.which("moejit-tests")).parents[1] / "benchmarks/fit-cost-model"
    result = subprocess.run([program, *(SAMPLES / "journals-1").iterdir()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for layer in ("int4_w4a16 in 1x32 blocks", "int8_w8a8", "mxfp4_w4a16 in 1x32 blocks swigluoai", "int8_w8a16"):
        assert f"I=128 {layer}" in result.stderr
