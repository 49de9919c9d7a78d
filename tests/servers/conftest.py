import logging
import sys
from pathlib import Path

import pytest
import tomllib
import torch

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Publishes the entry points of pyproject.toml as pip would, and gives the folders that a process then needs."""
    folder = tmp_path_factory.mktemp("site")
    info = folder / "moejit-0.dist-info"
    info.mkdir()
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (info / "METADATA").write_text("Name: moejit\nVersion: 0\n")
    (info / "entry_points.txt").write_text("".join(f"[{name}]\nmoejit = {g['moejit']}\n" for name, g in groups.items()))
    (folder / "_moejit_plugins.py").symlink_to(ROOT / "python/_moejit_plugins.py")
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path, kernel_cache):
    monkeypatch.setenv("MOEJIT_SERVE", "on")
    monkeypatch.setenv("MOEJIT_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("MOEJIT_CONFIG_DIR", raising=False)
    monkeypatch.delenv("MOEJIT_RECORD_DIR", raising=False)


@pytest.fixture
def recordings(monkeypatch, tmp_path):
    """Asks for a recording alone, and gives its folder."""
    monkeypatch.setenv("MOEJIT_SERVE", "off")
    monkeypatch.setenv("MOEJIT_RECORD_DIR", str(tmp_path / "routing"))
    return tmp_path / "routing"


@pytest.fixture(autouse=True)
def pretend_gpu(monkeypatch):
    """Tensors stay on the CPU, but the GPU that is asked about is an H200 until this is called."""

    def pretend(name, capability):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)

    pretend("NVIDIA H200", (9, 0))
    return pretend


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO)
    return caplog
