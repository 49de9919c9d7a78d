"""Two real ranks of a server's layer, each a process of its own, with collectives over gloo."""

import os
import subprocess
import sys
from pathlib import Path

import torch


def run_ranks(function, installed, folder, *arguments):
    """Calls `function(rank, store, *arguments)`, which its module must define, in both."""
    call = f"import sys, {function.__module__} as it; it.{function.__name__}(int(sys.argv[1]), *sys.argv[2:])"
    path = os.pathsep.join([str(installed), str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "MOEJIT_SERVE": "required", "GLOO_SOCKET_IFNAME": "lo"}
    logs = [folder / f"rank{rank}.log" for rank in range(2)]
    processes = []
    for rank, log in enumerate(logs):
        with log.open("w") as output:
            command = [sys.executable, "-c", call, str(rank), str(folder / "store"), *arguments]
            processes.append(subprocess.Popen(command, env=environment, stdout=output, stderr=output))
    try:
        statuses = [process.wait(400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert statuses == [0, 0], "\n".join(log.read_text()[-3000:] for log in logs)


def name_an_h200():
    torch.cuda.get_device_name = lambda *_: "NVIDIA H200"
    torch.cuda.get_device_capability = lambda *_: (9, 0)


def quantize_fp8(x, static_scale, per_token, block_shape=None, *_, **__):
    """The servers' own quantisers need a GPU."""
    groups = x.float().unflatten(1, (-1, block_shape[1] if block_shape else x.size(1)))
    scales = groups.abs().amax(2).clamp(min=1e-10) / 448 if static_scale is None else static_scale
    divisors = scales[..., None] if static_scale is None else scales
    return (groups / divisors).clamp(-448, 448).flatten(1).to(torch.float8_e4m3fn), scales
