import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from moejit import sweep


def test_a_local_ray_gathers_tables_and_reports_the_layer_that_failed(tmp_path):
    layers = tmp_path / "layers.txt"
    layers.write_text("""
        # Two models that share a file, one with its own, and one that cannot run.
        --experts 4 --topk 2 --hidden 256 --intermediate 128
        --experts 4 --topk 2 --hidden 512 --intermediate 128 --format vllm
        --experts 8 --topk 2 --hidden 256 --intermediate 64
        --experts 2 --topk 3 --hidden 256 --intermediate 64
    """)
    command = [sys.executable, "-m", "moejit.sweep", layers, "--save-dir", tmp_path / "out", "--address", "local"]
    # With this, Ray listens only on 127.0.0.1.
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    flags = ["--estimate", "--device-name", "H200", "--tp-size", "2", "--tokens", "64"]
    earlier = "--experts 4 --topk 2 --hidden 128 --intermediate 128"
    subprocess.run(["jit-tune", "tune", *earlier.split(), *flags, "--save-dir", tmp_path / "out"], check=True)
    result = subprocess.run([*command, "--", *flags], capture_output=True, text=True, env=environment)
    assert result.returncode == 1
    assert "--topk is 3" in result.stderr
    assert len(list((tmp_path / "out").iterdir())) == 4
    sidecar = json.loads((tmp_path / "out" / "E=4,N=64,device_name=NVIDIA_H200.moejit.json").read_text())
    assert [model["layer"]["hidden"] for model in sidecar["models"]] == [128, 256, 512]


def test_a_folder_that_cannot_be_written_is_refused_before_any_tuning(tmp_path):
    layers = tmp_path / "layers.txt"
    layers.write_text("")
    command = [sys.executable, "-m", "moejit.sweep", layers, "--save-dir", layers, "--address", "local"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert f"cannot write to {layers}" in result.stderr


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_a_node_gets_the_table_that_it_adds_to(server, tmp_path):
    """The servers give an int4 layer different widths in its file's name."""
    flags = f"--experts 4 --topk 2 --hidden 256 --intermediate 128 --dtype int4_w4a16 --format {server} --estimate"
    for tokens in ("64", "256"):
        line = [*flags.split(), "--tokens", tokens]
        files, errors = sweep.tune([line], sweep.read_folder(tmp_path, sweep.table_prefix(line)))
        assert errors == []
        sweep.write_folder(tmp_path, files)
    (table,) = tmp_path.rglob("*w4a16.json")
    assert list(json.loads(table.read_text())) == ["64", "256"]


def test_writers_of_one_file_do_not_collide(tmp_path):
    contents = [bytes([value]) * 10_000 for value in range(200)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda content: sweep.write_folder(tmp_path, {"table.json": content}), contents))
    (table,) = tmp_path.iterdir()
    assert table.read_bytes() in contents
