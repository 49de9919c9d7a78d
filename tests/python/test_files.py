"""Saving files, printing results, and reading what other programs saved."""

import json
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cli import DATA, H200, NO_GPU, ROOT, SMALL, answer, complaint, needs_data, run

import moejit
from moejit._core import replace_file
from moejit._serving.won_ranges import save_won_ranges

TUNE = f"tune {SMALL} {H200} --estimate"
ENTRY = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
PLAIN = json.dumps({"1": ENTRY}, indent=1)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def hide_behind_link(path, folder):
    """Moves a file into a folder, makes it private, and leaves a relative link in its place."""
    folder.mkdir(exist_ok=True)
    target = path.rename(folder / path.name)
    target.chmod(0o600)
    path.symlink_to(os.path.relpath(target, path.parent))
    return target


# Saving


def test_tune_writes_through_links_and_keeps_modes(tmp_path):
    line = f"{TUNE} --save-dir {tmp_path} --report {tmp_path}/report.html --tokens"
    answer(line, 1)
    links = sorted(tmp_path.iterdir())
    targets = [hide_behind_link(link, tmp_path / "elsewhere") for link in links]
    before = [target.read_bytes() for target in targets]
    answer(line, 8)
    assert [(link.is_symlink(), mode_of(link)) for link in links] == [(True, 0o600)] * 3
    assert all(target.read_bytes() != old for target, old in zip(targets, before, strict=True))
    assert sorted((tmp_path / "elsewhere").iterdir()) == targets


def test_a_linked_table_shares_the_sidecar_of_its_target(tmp_path):
    table = Path(answer(f"{TUNE} --tokens 1 --save-dir", tmp_path / "first")["file"])
    link = tmp_path / table.name
    link.symlink_to(table)
    answer(f"{TUNE} --tokens 8 --save-dir", tmp_path)
    assert not link.with_suffix(".moejit.json").exists()
    assert list(json.loads(table.with_suffix(".moejit.json").read_text())["table"]) == ["1", "8"]


def test_a_new_sidecar_is_as_private_as_its_table(tmp_path):
    table = tmp_path / answer(f"shape {SMALL} {H200}")["file"]
    table.write_text("{}")
    table.chmod(0o600)
    answer(f"{TUNE} --tokens 1 --save-dir", tmp_path)
    assert mode_of(table.with_suffix(".moejit.json")) == 0o600


def save_routing(folder, value):
    recorder = moejit.RoutingRecorder(1, "cpu")
    recorder.start()
    recorder.record(torch.tensor([[value]]))
    recorder.save(folder / "ids.npy")
    return folder / "ids.npy"


@pytest.mark.parametrize(
    "save", [save_routing, lambda _, value: save_won_ranges("GPU", "layer", {"kernel": [(1, value)]})]
)
def test_python_writes_through_links_and_keeps_modes(save, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    link = save(tmp_path, 1)
    target = hide_behind_link(link, tmp_path / "elsewhere")
    before = target.read_bytes()
    save(tmp_path, 2)
    assert (link.is_symlink(), mode_of(target)) == (True, 0o600)
    assert target.read_bytes() != before


def test_a_link_may_lead_to_a_new_file_or_a_pipe_but_not_in_a_circle(tmp_path):
    for name, target in {"first": "second", "second": "new", "piped": "pipe", "circle": "circle"}.items():
        (tmp_path / name).symlink_to(target)
    replace_file(tmp_path / "first", b"text")
    assert (tmp_path / "new").read_bytes() == b"text"

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        replace_file(tmp_path / "piped", b"text")
        assert pipe.read() == b"text"

    with pytest.raises(OSError, match=r"cannot write .*circle: Too many levels"):
        replace_file(tmp_path / "circle", b"text")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file away")
def test_a_save_keeps_the_owner_and_a_mode_that_the_umask_would_narrow(tmp_path):
    file = tmp_path / "file"
    file.touch()
    file.chmod(0o666)
    os.chown(file, 1234, 5678)
    replace_file(file, b"text")
    assert (file.stat().st_uid, file.stat().st_gid, mode_of(file)) == (1234, 5678, 0o666)


def test_a_save_keeps_the_access_list(tmp_path):
    """With a list, the mode's group bits are only a mask. Without it, they would let the whole group in."""
    file, attribute = tmp_path / "file", "system.posix_acl_access"
    owner, one_user, group, mask, others = (1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    access = struct.pack("<I" + "HHi" * 5, 2, *owner, *one_user, *group, *mask, *others)
    file.touch()
    try:
        os.setxattr(file, attribute, access)
    except OSError:
        pytest.skip("needs a file system with access lists")
    replace_file(file, b"text")
    assert os.getxattr(file, attribute) == access


# Standard output


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "line",
    [
        f"jit-tune shape {SMALL} {H200}",
        f"jit-tune explain {SMALL} {H200} --tokens 1 --json",
        "jit-tune --help",
        "jit-tune --version",
        "layer-example",
    ],
)
def test_a_program_that_cannot_print_fails(line, redirection):
    result = subprocess.run(f"{line} {redirection}", shell=True, capture_output=True, text=True)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


@pytest.mark.parametrize("line", ["moejit.sweep --help >&-", "moejit.vllm tune --help >/dev/full"])
def test_a_python_program_that_cannot_print_fails(line):
    result = subprocess.run(f"{sys.executable} -u -m {line}", shell=True, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("error: cannot write to standard output")


# Recorded routing


@pytest.mark.parametrize("shape", [(24, 2), (4, 6, 2)])
def test_routing_is_the_same_in_any_order_of_axes_and_bytes(shape, tmp_path):
    ids = np.random.default_rng(0).integers(-1, 4, shape, np.int32)

    def rows(array):
        np.save(tmp_path / "ids.npy", array)
        return answer(f"bench {SMALL} --tokens 3 --routing", tmp_path / "ids.npy", **NO_GPU)["rows"]

    assert rows(ids) == rows(np.asfortranarray(ids)) == rows(ids.astype(">i2")) != rows(ids.T.reshape(shape).copy())


@pytest.mark.parametrize(
    ("ids", "flags", "words"),
    [
        ([[-1, -1]], "", "has no route:"),
        (np.zeros((0, 2), int), "", "has no route:"),
        ([[2, 3], [-1, 3]], "-tp 2 --enable-expert-parallel", "no route to the rank"),
    ],
)
def test_routing_that_would_measure_nothing_is_refused(ids, flags, words, tmp_path):
    np.save(tmp_path / "ids.npy", ids)
    assert words in complaint(f"bench {SMALL} {flags} --routing", tmp_path / "ids.npy", **NO_GPU)


def test_padding_in_recorded_routing_is_not_measured(tmp_path):
    np.save(tmp_path / "ids.npy", np.pad([[0, 1]], [(5000, 5000), (0, 0)], constant_values=-1))
    (row,) = answer(f"bench {SMALL} --tokens 8 --routing", tmp_path / "ids.npy", **NO_GPU)["rows"]
    assert row["local_routes"] == 16


# Tables for the servers


def entries(line, folder):
    result = run(f"{TUNE} {line} --json --save-dir", folder)
    assert result.returncode == 0, result.stderr
    assert "loses" not in result.stderr
    return list(json.loads(Path(json.loads(result.stdout)["file"]).read_text()).values())


@pytest.mark.parametrize(("layout", "split"), [("vllm", 1), ("sglang", None)])
def test_split_k_is_written_for_vllm_alone_and_blocks_hold_whole_groups(layout, split, tmp_path):
    (entry,) = entries(f"--dtype int4_w4a16 --group-size 128 --format {layout} --tokens 1", tmp_path)
    assert (entry.get("SPLIT_K"), entry["BLOCK_SIZE_K"]) == (split, 128)
    assert "SPLIT_K" not in run("check", tmp_path).stdout


def test_split_k_is_written_for_int8_per_channel_too(tmp_path):
    assert [entry["SPLIT_K"] for entry in entries("--dtype int8_w8a16 --per-channel --tokens 1 2", tmp_path)] == [1, 1]


def test_check_notes_a_missing_split_k(tmp_path):
    (tmp_path / "E=4,N=128,device_name=NVIDIA_H200,dtype=int8_w8a16.json").write_text(PLAIN)
    assert "SPLIT_K" in answer("check", tmp_path)["files"][0]["detail"]


def test_the_shipped_tables_lack_no_split_k():
    files = answer("check", *(ROOT / "configs").glob("*int*16.json"))["files"]
    assert {(file["status"], "SPLIT_K" in file["detail"]) for file in files} == {("ok", False)}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PLAIN.encode("utf-8-sig"), ":1: vLLM and SGLang cannot load a byte-order mark"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN.encode() + b"\0", "zero byte"),
        (PLAIN.replace("16,", "16, // rows").encode(), ":3: vLLM and SGLang cannot load a comment"),
        (PLAIN.replace(": 1\n", ": 1,\n").encode(), "a trailing comma"),
        (b'{"triton_version": "\xe9",' + PLAIN[1:].encode(), ":1: a string is neither UTF-8 nor UTF-16"),
        (PLAIN.replace('"1"', '"1.0"').encode(), "a token count in digits"),
        (PLAIN.replace("16", "16.0").encode(), "BLOCK_SIZE_M to be a plain integer"),
        (PLAIN.replace("16", '"16"').encode(), "BLOCK_SIZE_M to be a plain integer"),
        (PLAIN.replace("16", "24").encode(), "BLOCK_SIZE_M to be a power of two"),
        (json.dumps({"1": ENTRY | {"SPLIT_K": None}}).encode(), "SPLIT_K to be a plain integer"),
    ],
)
def test_check_fails_a_table_that_only_moejit_can_read(content, words, tmp_path):
    (tmp_path / "E=4,N=128,device_name=NVIDIA_H200.json").write_bytes(content)
    result = run("check", tmp_path)
    assert result.returncode == 1
    assert words in result.stdout


@pytest.mark.parametrize("body", [{"triton_version": float("nan"), "1": ENTRY}, {"1": ENTRY | {"SPLIT_K": 1}}])
def test_check_knows_the_keys_that_only_vllm_takes(body, tmp_path):
    for folder, status in ((tmp_path / "vllm", 0), (tmp_path / "configs/triton_3_6_0", 1)):
        replace_file(folder / "E=4,N=128,device_name=NVIDIA_H200.json", json.dumps(body).encode())
        assert run("check", folder).returncode == status


@pytest.mark.parametrize(
    ("device", "text", "status"),
    [
        ("Intel(R)_Arc(TM)_Pro_B70_Graphics", json.dumps({"1": ENTRY | {"grf_mode": "256"}}), "skipped"),
        ("AMD_Instinct_MI350X", json.dumps({"1": {"fc1": ENTRY, "fc2": ENTRY}}), "skipped"),
        ("AMD_Instinct_MI350X", '{"1": {"waves_per_eu": 2,}}', "broken"),
        ("L600", json.dumps({"1": ENTRY | {"grf_mode": "256"}}), "skipped"),
        ("NVIDIA_H200_down", PLAIN, "skipped"),
        ("NVIDIA_H200_down", PLAIN.replace(": 1\n", ": 1,\n"), "broken"),
        ("NVIDIA_H200", json.dumps({"1": ENTRY | {"grf_mode": "256"}}), "broken"),
    ],
)
def test_check_leaves_the_keys_of_other_vendors_to_them(device, text, status, tmp_path):
    (tmp_path / f"E=4,N=128,device_name={device}.json").write_text(text)
    assert run("check", tmp_path).stdout.startswith(status)


@needs_data
def test_check_passes_the_tables_that_the_servers_ship():
    assert answer("check", DATA / "tables")["ok"] > 600
