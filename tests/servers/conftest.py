import functools
import importlib.metadata
import json
import logging
import sys
from pathlib import Path

import pytest
import tomllib
import torch
from sglang_layers import running_server
from vllm_layers import MAX_TOKENS

import moejit
from moejit._ops import experts
from moejit.vllm._absent_gpu import stand_in_for_gpu

ROOT = Path(__file__).parents[2]
SERVERS = ("vllm", "sglang")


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
    monkeypatch.setenv("MOEJIT_SERVE", "untuned")
    monkeypatch.setenv("MOEJIT_CACHE_DIR", str(kernel_cache))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("MOEJIT_CONFIG_DIR", raising=False)
    monkeypatch.delenv("MOEJIT_RECORD_DIR", raising=False)


@pytest.fixture
def on_evidence(monkeypatch):
    monkeypatch.setenv("MOEJIT_SERVE", "on")


@pytest.fixture
def untested(monkeypatch):
    """Makes the installed servers pass for releases that nobody has tested."""
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99.0" if name in SERVERS else version(name))
    monkeypatch.setattr("moejit._serving.trial._verdicts", {})


@pytest.fixture
def warmed_layers(monkeypatch):
    """Each layer that is warmed up, in its JSON form, from which all of its kernels follow."""
    layers, warmup = [], moejit.warmup

    def record(*arguments, max_tokens, **options):
        call = experts.SIGNATURE.bind(*arguments, **options)
        call.apply_defaults()
        layers.append(json.loads(experts.CORE_EXPERTS.layer_json(experts._restated(list(call.arguments.values())))))
        return warmup(*arguments, max_tokens=max_tokens, **options)

    monkeypatch.setattr(moejit, "warmup", record)
    return layers


@pytest.fixture
def recordings(monkeypatch, tmp_path):
    """Asks for a recording alone, and gives its folder."""
    monkeypatch.setenv("MOEJIT_SERVE", "off")
    monkeypatch.setenv("MOEJIT_RECORD_DIR", str(tmp_path / "routing"))
    return tmp_path / "routing"


def name_gpu(patch, name, capability):
    patch.setattr(torch.cuda, "get_device_name", lambda *_: name)
    patch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)


@pytest.fixture(autouse=True)
def pretend_gpu(monkeypatch):
    """Tensors stay on the CPU, but the GPU that is asked about is an H200 until this is called."""
    pretend = functools.partial(name_gpu, monkeypatch)
    pretend("NVIDIA H200", (9, 0))
    return pretend


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO)
    return caplog


@pytest.fixture(scope="module")
def sglang_server(installed, tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("group") / "store"):
        yield


@pytest.fixture(scope="module")
def vllm_server(installed, tmp_path_factory):
    """Starts vLLM with the plug-in, for CPU tensors. Only the answers about the GPU are made up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOEJIT_SERVE", "on")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        name_gpu(patch, "NVIDIA H200", (9, 0))
        stand_in_for_gpu()
        from vllm import distributed
        from vllm.config import VllmConfig, set_current_vllm_config
        from vllm.plugins import load_general_plugins

        load_general_plugins()
        if not distributed.model_parallel_is_initialized():
            with set_current_vllm_config(VllmConfig()):
                store = tmp_path_factory.mktemp("group") / "store"
                distributed.init_distributed_environment(1, 0, f"file://{store}", 0, "gloo")
                distributed.initialize_model_parallel(backend="gloo")
        distributed.get_tp_group().device = torch.device("cpu")
        yield


@pytest.fixture
def config(vllm_server, log, monkeypatch):
    """vLLM's current config, which a test may change."""
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.v1.worker import workspace

    config = VllmConfig()
    config.scheduler_config.max_num_batched_tokens = MAX_TOKENS
    workspace.init_workspace_manager(torch.device("cpu"))
    # As in a server, so that `log` hears only what reaches vLLM's own logger.
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", False)
    logging.getLogger("vllm").addHandler(log.handler)
    with set_current_vllm_config(config):
        yield config
    logging.getLogger("vllm").removeHandler(log.handler)
    workspace.reset_workspace_manager()
