import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import moejit

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_python(folder, device):
    return subprocess.run([sys.executable, folder / "kernels.py", "--device", device], capture_output=True, text=True)


def run_cpp(folder, device):
    options = ["--gpu"] if device == "cuda" else []
    return subprocess.run(["kernels-example", folder, *options], capture_output=True, text=True)


@pytest.mark.parametrize("run", [run_python, run_cpp])
def test_example_matches_its_reference(run, device):
    result = run(EXAMPLES, device)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [f"gemm matches on {device}", f"softmax matches on {device}"]


@pytest.mark.parametrize(("run", "complaint"), [(run_python, "not close"), (run_cpp, "instead of")])
@pytest.mark.parametrize(
    ("name", "right", "wrong"), [("gemm", "+ own_bias", "- own_bias"), ("softmax", "-inf)", "0.0)")]
)
def test_example_fails_on_a_wrong_template(tmp_path, run, complaint, name, right, wrong):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples")
    template = folder / f"{name}.tile"
    template.write_text(template.read_text().replace(right, wrong))
    result = run(folder, "cpu")
    assert result.returncode == 1
    assert complaint in result.stderr
    assert name not in result.stdout


def test_an_outside_project_builds_against_the_installed_library(tmp_path, device):
    build = Path(shutil.which("layer-example")).parents[1]
    cuda = re.search(r"CUDA_INCLUDE:PATH=(.*)", (build / "CMakeCache.txt").read_text())[1]
    prefix, out = tmp_path / "prefix", tmp_path / "out"
    for words in (
        ["--install", build, "--prefix", prefix],
        ["-G", "Ninja", "-S", EXAMPLES, "-B", out, f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCUDA_INCLUDE={cuda}"],
        ["--build", out, "--target", "layer-example"],
    ):
        subprocess.run(["cmake", *words], check=True)
    result = subprocess.check_output([out / "layer-example", *(["--gpu"] if device == "cuda" else [])], text=True)
    assert result.startswith("the layer matches")
    assert subprocess.check_output([prefix / "bin" / "jit-tune", "--version"], text=True).strip() == moejit.__version__
