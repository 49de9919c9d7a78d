"""The tutorials, run outside the checkout from the package that pip installs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli import ROOT

import moejit

PACKAGE = Path(moejit.__file__).parent
TUTORIALS = sorted(path.name for path in (ROOT / "examples/tutorials").glob("*.py"))
# The simulator is not installed. It joins the installed library, which is loaded by then.
RUN = """
import ctypes, runpy, sys
import moejit
site, tutorial, device, simulator = sys.argv[1:]
assert moejit.__file__.startswith(site), moejit.__file__
if simulator:
    ctypes.CDLL(simulator).moejit_simulate(ctypes.c_bool(True))
    assert {line.split()[-1] for line in open("/proc/self/maps") if "/libmoejit.so" in line} == {
        f"{site}/moejit/libmoejit.so"
    }
    runpy.run_path(tutorial)["main"](device)
else:
    runpy.run_path(tutorial, run_name="__main__")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not (PACKAGE.parents[1] / "CMakeCache.txt").exists():
        return PACKAGE.parent  # It is installed already.
    folder = tmp_path_factory.mktemp("site")
    reuse = f"--config-settings=cmake.define.MOEJIT_LIBRARY_BUILD={PACKAGE.parents[1]}"
    command = [sys.executable, "-m", "pip", "install", "--verbose", "--no-deps", "--target", folder, reuse, ROOT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    assert "Reusing the library" in result.stderr
    assert len(re.findall(r"(?:Installing|Up-to-date): .*/_core\.", result.stderr)) == 1, (
        "the build's own module came too"
    )
    return folder


def run(site, tutorial, folder, device, simulator="", **environment):
    shutil.copy(ROOT / "examples/tutorials" / tutorial, folder)
    environment |= {"PYTHONPATH": str(site), "MOEJIT_CACHE_DIR": str(folder / "cache")}
    if device == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-c", RUN, site, tutorial, device, simulator]
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=os.environ | environment)
    assert result.returncode == 0, result.stderr[-4000:]
    assert f"on {device} match" in result.stdout
    assert "gives another result" not in result.stderr


def test_the_tutorials_are_numbered():
    assert [name[:3] for name in TUTORIALS] == [f"{number:02}_" for number in range(1, 8)]


@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_a_tutorial_runs(site, tutorial, tmp_path, device):
    run(site, tutorial, tmp_path, device)


@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_a_tutorial_runs_in_the_simulator(site, tutorial, tmp_path):
    run(site, tutorial, tmp_path, "cpu", PACKAGE / "libmoejit_simulator.so", MOEJIT_ARCH="sm_90a")
