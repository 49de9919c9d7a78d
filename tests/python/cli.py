"""Runs jit-tune."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
SMALL = "--experts 4 --topk 2 --hidden 256 --intermediate 128"
H200 = "--device-name H200"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the corpus of models and tables")


def fake(gpus):
    """The environment of a machine with GPUs that run nothing. tests/driver/fake_driver.cpp says how to name them."""
    return {"FAKE_GPU": gpus, "LD_LIBRARY_PATH": str(Path(shutil.which("moejit-tests")).with_name("driver"))}


def run(line, *words, **environment):
    command = ["jit-tune", *line.split(), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def answer(line, *words, **environment):
    result = run(line, *words, "--json", **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def complaint(line, *words, **environment):
    result = run(line, *words, **environment)
    assert result.returncode == 2, result.stdout
    return result.stderr
