"""What the plug-ins share. No server is needed."""

import dataclasses
import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from moejit import _core
from moejit._serving import evidence, policy, releases, settings
from moejit._serving.layer import Layer
from moejit._serving.won_ranges import save_won_ranges, won_ranges

LAYER = Layer(4, 2, 128, 64, torch.bfloat16, None, None, {"activation": "silu"}, False, 100, 4)


RIVALS = ["SomeExperts"]
MEASURED = ["FlashInferCuteDSLSm90Experts"]


def save(ranges):
    return save_won_ranges("NVIDIA H200", LAYER.key, {"SomeExperts": ranges})


@pytest.mark.parametrize("setting", ["", "off", "0", "False"])
def test_a_plugin_that_is_off_imports_nothing(setting, installed, monkeypatch):
    monkeypatch.setenv("MOEJIT_SERVE", setting)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    script = """
import importlib.metadata, sys
for group in ("vllm.general_plugins", "sglang.srt.plugins"):
    importlib.metadata.entry_points(group=group)["moejit"].load()()
assert not {"moejit", "torch"} & sys.modules.keys()
import moejit, moejit.vllm, moejit.sglang
assert not {"vllm", "sglang"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_misspelt_setting_stops_the_server(monkeypatch):
    for spelling, meaning in {"true": "on", "ON": "on", "1": "on", "False": "off", "": "off"}.items():
        monkeypatch.setenv("MOEJIT_SERVE", spelling)
        assert settings.setting() == meaning
    monkeypatch.setenv("MOEJIT_SERVE", "require")
    with pytest.raises(SystemExit, match="off, on, untuned, required"):
        releases.install_plugin("vllm")


@pytest.mark.parametrize(
    ("version", "is_tested"), [("0.36.0", True), ("0.36.0.post1", True), ("0.36.0+cu129", True), ("0.36.01", False)]
)
def test_only_tested_releases_record(version, is_tested, monkeypatch, log):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: version)
    assert releases.can_record("vllm") == is_tested
    assert (f"does not record routing: vllm {version} is untested" in log.text) != is_tested


def test_a_release_that_the_plugin_does_not_fit_is_left_alone_unless_required(untested, monkeypatch, log):
    monkeypatch.setitem(sys.modules, "moejit.vllm._plugin", None)
    releases.install_plugin("vllm")
    assert "its plug-in does not fit vllm 99.0 (ModuleNotFoundError" in log.text
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    with pytest.raises(SystemExit, match="does not fit vllm 99"):
        releases.install_plugin("vllm")


@pytest.mark.parametrize("gpu", ["NVIDIA H200", "NVIDIA H200 NVL", "NVIDIA H100 80GB HBM3"])
def test_shipped_measurements_are_evidence_for_their_class(gpu, on_evidence, pretend_gpu):
    pretend_gpu(gpu, (9, 0))
    for dtype in (torch.bfloat16, torch.float16):
        assert policy.choose(dataclasses.replace(LAYER, dtype=dtype), MEASURED, can_alternate=False) is None


@pytest.mark.parametrize(
    ("gpu", "changes", "rivals", "reason"),
    [
        (
            "NVIDIA H20",
            {},
            MEASURED,
            "not measured against FlashInferCuteDSLSm90Experts for 16-bit weights on NVIDIA H20",
        ),
        ("NVIDIA H200", {}, RIVALS, "not measured against SomeExperts"),
        ("NVIDIA H200", {}, [*RIVALS, *MEASURED], "not measured against SomeExperts"),
        ("NVIDIA H200", {"quantization": "int8_w8a8"}, MEASURED, "for int8_w8a8 weights"),
        ("NVIDIA H200", {"batch_invariant": True}, MEASURED, "batch-invariant mode"),
    ],
)
def test_anything_else_is_served_only_on_request(gpu, changes, rivals, reason, on_evidence, monkeypatch, pretend_gpu):
    pretend_gpu(gpu, (9, 0))
    layer = dataclasses.replace(LAYER, **changes)
    with pytest.raises(policy.Declined, match=reason):
        policy.choose(layer, rivals, can_alternate=True)
    for setting in ("untuned", "required"):
        monkeypatch.setenv("MOEJIT_SERVE", setting)
        assert policy.choose(layer, rivals, can_alternate=True) is None


@pytest.mark.parametrize(("mean", "worst"), [(1.02, 1.0), (1.5, 0.9)])
def test_a_measurement_that_is_no_clear_win_is_no_evidence(mean, worst, on_evidence, monkeypatch):
    monkeypatch.setattr(evidence, "_all", lambda: [evidence.Evidence("NVIDIA H200", "16-bit", *RIVALS, 6, mean, worst)])
    with pytest.raises(policy.Declined, match=f"not clearly faster .* {mean:.2f}x over SomeExperts"):
        policy.choose(LAYER, RIVALS, can_alternate=True)


def test_a_tuned_table_is_no_evidence(on_evidence, pretend_gpu, tmp_path):
    pretend_gpu("NVIDIA B200", (10, 0))
    (tmp_path / "moejit").mkdir()
    for file in (Path(__file__).parents[2] / "configs").glob("E=128,N=768,device_name=NVIDIA_H200.*"):
        shutil.copy(file, tmp_path / "moejit" / file.name.replace("H200", "B200"))
    assert len(list((tmp_path / "moejit").iterdir())) == 2
    with pytest.raises(policy.Declined, match="not measured"):
        policy.choose(Layer(128, 8, 2048, 768, *dataclasses.astuple(LAYER)[4:10], 128), RIVALS, can_alternate=True)


@pytest.mark.parametrize("capability", [(8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0), (12, 1)])
def test_a_comparison_is_evidence_for_its_layer_and_its_kernel_only(capability, on_evidence, pretend_gpu):
    pretend_gpu("NVIDIA X", capability)
    save_won_ranges("NVIDIA X", LAYER.key, {"SomeExperts": [(1, 8)], "Second": [(1, 4)]})
    assert policy.choose(LAYER, RIVALS, can_alternate=True) == [(1, 8)]
    assert policy.choose(LAYER, ["Own", "Second", *RIVALS], can_alternate=True) == [(1, 4)]
    for layer, rivals in ((dataclasses.replace(LAYER, topk=1), RIVALS), (LAYER, ["Other"])):
        with pytest.raises(policy.Declined, match="not measured"):
            policy.choose(layer, rivals, can_alternate=True)


def test_a_comparison_overrules_the_shipped_measurements(on_evidence):
    save_won_ranges("NVIDIA H200", LAYER.key, {MEASURED[0]: []})
    with pytest.raises(policy.Declined, match="slower"):
        policy.choose(LAYER, MEASURED, can_alternate=True)


def test_unsupported_gpus(pretend_gpu, monkeypatch):
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    pretend_gpu("Tesla T4", (7, 5))
    with pytest.raises(policy.Declined, match=r"capability 7\.5, not one of 8\.0, 8\.6"):
        policy.choose(LAYER, RIVALS, can_alternate=True)
    pretend_gpu("AMD Instinct MI250", (9, 0))
    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(policy.Declined, match="not an NVIDIA GPU"):
        policy.choose(LAYER, RIVALS, can_alternate=True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"intermediate": 60}, "multiple of 8"),
        ({"experts": 10000}, "1 to 8192 experts"),
        ({"dtype": torch.float32}, "runs in torch.float32, and moejit needs --dtype bfloat16"),
        ({"activation": {"activation": "mish"}}, "activation must be one of"),
        ({"activation": {"activation": "gelu", "gemm1_alpha": 2}}, "gemm1_alpha does not go with"),
        ({"quantization": "int4_w4a16", "block_shape": [0, 4]}, "block_shape must be"),
    ],
)
def test_the_library_gives_the_reason_for_a_bad_layer(changes, reason):
    with pytest.raises(policy.Declined, match=reason):
        policy.choose(dataclasses.replace(LAYER, **changes), RIVALS, can_alternate=True)


@pytest.mark.parametrize("quantization", _core.formats)
def test_every_format_is_served_with_its_flag(quantization):
    layer = dataclasses.replace(LAYER, quantization=quantization)
    assert policy.choose(layer, RIVALS, can_alternate=False) is None
    assert [name for name in layer.options if name.startswith("use_")] == [f"use_{quantization}"]


@pytest.mark.parametrize(
    ("quantization", "block_shape", "rounds"),
    [
        ("fp8_w8a8", [128, 128], True),
        ("fp8_w8a8", [16, 16], False),
        ("fp8_w8a8", None, False),
        ("fp8_w8a16", [128, 128], False),
        ("int8_w8a8", [128, 128], False),
    ],
)
def test_only_fp8_activations_in_blocks_get_power_of_two_scales(quantization, block_shape, rounds):
    layer = dataclasses.replace(LAYER, quantization=quantization, block_shape=block_shape, scale_format="ue8m0")
    assert layer.options.get("power_of_two_scales", False) == rounds


@pytest.mark.parametrize("ranges", [[(1, 100)], [(51, 999), (1, 50)], [(0, 60), (5, 9), (40, 100)]])
def test_a_layer_won_everywhere_needs_no_other_kernel(ranges):
    save(ranges)
    assert policy.choose(LAYER, RIVALS, can_alternate=False) is None


@pytest.mark.parametrize("ranges", [[(2, 100)], [(1, 99)], [(1, 49), (51, 100)]])
def test_a_layer_won_in_part(ranges, monkeypatch):
    save(ranges)
    assert policy.choose(LAYER, RIVALS, can_alternate=True) == ranges
    with pytest.raises(policy.Declined, match="cannot share"):
        policy.choose(LAYER, RIVALS, can_alternate=False)
    with pytest.raises(policy.Declined, match="batch invariance"):
        policy.choose(dataclasses.replace(LAYER, batch_invariant=True), RIVALS, can_alternate=True)
    monkeypatch.setenv("MOEJIT_SERVE", "required")
    assert policy.choose(LAYER, RIVALS, can_alternate=True) is None


def test_a_layer_lost_everywhere():
    save([])
    with pytest.raises(policy.Declined, match="slower"):
        policy.choose(LAYER, RIVALS, can_alternate=True)


def test_ranges_belong_to_one_gpu_code_path_and_layer(tmp_path, monkeypatch):
    save([(1, 2)])
    path = save([(3, 4)])
    assert list((tmp_path / "moejit").iterdir()) == [path]
    assert won_ranges("NVIDIA H200", LAYER.key, RIVALS) == [(3, 4)]
    assert won_ranges("NVIDIA H20", LAYER.key, RIVALS) is None
    assert won_ranges("NVIDIA H200", dataclasses.replace(LAYER, topk=1).key, RIVALS) is None
    assert won_ranges("NVIDIA H200", dataclasses.replace(LAYER, global_experts=8).key, RIVALS) is None
    monkeypatch.setenv("MOEJIT_ARCH", "sm_80")
    assert won_ranges("NVIDIA H200", LAYER.key, RIVALS) is None


def test_ranges_in_format_1_still_open(tmp_path):
    (tmp_path / "moejit").mkdir()
    file = tmp_path / "moejit" / "E=4,k=2,H=128,N=64,format=bf16,device_name=NVIDIA_H200.won.json"
    file.write_text('{"format": 1, "won": [[1, 2], [6, 2147483647]]}\n')
    assert won_ranges("NVIDIA H200", LAYER.key, ["TritonExperts"]) == [(1, 2), (6, 2**31 - 1)]
    assert won_ranges("NVIDIA H200", LAYER.key, MEASURED) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"format": 2, "won": []}',
        '{"format": 1, "won": [], "against": 3}',
        '{"format": 1, "won": [[5, 1]]}',
        '{"format": 1, "won": [[1, Infinity]]}',
    ],
)
def test_a_broken_file_of_ranges_costs_a_warning(text, log):
    path = save([])
    path.write_text(text)
    assert won_ranges("NVIDIA H200", LAYER.key, RIVALS) is None
    assert str(path) in log.text
