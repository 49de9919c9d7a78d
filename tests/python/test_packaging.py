"""What an installation holds, and the oldest libraries that it must work with."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cli import H200, ROOT, SMALL

import moejit

BUILD = Path(moejit.__file__).parents[2]
OLDEST_NVRTC = BUILD / "oldest-nvrtc/nvidia/cuda_nvrtc/lib"


def search_path(binary):
    dynamic = subprocess.check_output(["readelf", "--dynamic", binary], text=True)
    return [folder for path in re.findall(r"(?:RUNPATH|RPATH).*\[(.*)\]", dynamic) for folder in path.split(":")]


def nvrtc_that_compiles_the_sort(jit_tune, cache, **environment):
    environment |= {"MOEJIT_CACHE_DIR": str(cache), "LD_DEBUG": "libs"}
    command = [jit_tune, *f"compile {SMALL} {H200} --tokens 2000".split()]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr[-2000:]
    nvrtc, builtins = (
        Path(re.search(rf"calling init: (\S*/{name}\.so\S*)", result.stderr)[1]).resolve()
        for name in ("libnvrtc", "libnvrtc-builtins")
    )
    # A toolkit on this machine must not stand in for a part that other machines would lack.
    assert builtins.parent == nvrtc.parent
    return nvrtc


def test_installed_binaries_name_no_folder_of_the_build_and_need_none(tmp_path):
    prefix = tmp_path / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True)
    # Only a wheel installs the Python module, which is built with the search path that it has there.
    for binary in (prefix / "bin/jit-tune", *prefix.glob("lib*/libmoejit.so"), Path(moejit._core.__file__)):
        assert {folder for folder in search_path(binary) if not folder.startswith("$ORIGIN")} <= {
            "/usr/local/cuda/lib64"
        }
        content = binary.read_bytes()
        assert os.fsencode(BUILD) not in content
        assert os.fsencode(ROOT / ".venv") not in content
    assert nvrtc_that_compiles_the_sort(prefix / "bin/jit-tune", tmp_path / "cache").is_relative_to(prefix)
    shutil.rmtree(prefix)


@pytest.mark.skipif(not OLDEST_NVRTC.is_dir(), reason="needs the NVRTC that scripts/test.sh downloads")
def test_the_sort_compiles_with_the_nvrtc_of_the_oldest_pytorch(tmp_path):
    # Under the name that moejit tries first, so that no later release on this machine is taken.
    (tmp_path / "libnvrtc.so.13").symlink_to(OLDEST_NVRTC / "libnvrtc.so.12")
    search = f"{tmp_path}:{OLDEST_NVRTC}"
    used = nvrtc_that_compiles_the_sort(shutil.which("jit-tune"), tmp_path / "cache", LD_LIBRARY_PATH=search)
    assert used.parent == OLDEST_NVRTC.resolve()
