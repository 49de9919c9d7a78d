"""Times the layers of docs/performance.md in moejit and in vLLM's own layer, and merges the rows into a JSON file.

It needs an idle GPU and vLLM. The exit status is 1 if a layer or a contender was not timed.
"""

import argparse
import importlib.metadata
import os
import re
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

import floor
import torch
from benchmark_layers import LAYERS, TOKENS, Layer
from layer_process import LayerProcess
from measurements import FOLDER, Measurements, Row

import moejit
from moejit._tuning import timing
from moejit.vllm._contest import DEFAULT_BACKEND, MOEJIT

_PACKAGES = ("vllm", "triton", "flashinfer-python", "nvidia-cutlass-dsl", "humming-kernels")
_BYTES_OF_A_WARM_UP = 8e9  # Of the largest layer: two copies of its weights, and the buffers for 8192 tokens.


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="by default this GPU's file in benchmarks/rows")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="the layers whose names contain one of these")
    parser.add_argument("--tokens", nargs="+", type=int, choices=TOKENS, default=TOKENS)
    parser.add_argument("--other-backends", action="store_true", help="also time the kernels that vLLM does not choose")
    parser.add_argument("--jobs", type=_positive, help="warm-ups at a time; by default as many as fit")
    parser.add_argument("--patience", type=_positive, default=300, help="seconds for one step; by default 300")
    return parser


def _chosen_layers(parts: Sequence[str]) -> list[Layer]:
    for part in parts:
        if not any(part.lower() in layer.name.lower() for layer in LAYERS):
            raise moejit.ArgumentError(f"no layer's name contains {part!r}")
    return [layer for layer in LAYERS if any(part.lower() in layer.name.lower() for part in parts)]


def _versions() -> dict[str, str]:
    versions = {"moejit": moejit.__version__, "torch": str(torch.__version__)}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def _continued(path: Path, device: str) -> Measurements:
    """The file's rows, if new ones can stand beside them."""
    fresh = Measurements(device, _versions())
    try:
        stored = Measurements.read(path) if path.exists() else fresh
    except (ValueError, TypeError, KeyError) as error:
        raise moejit.ArgumentError(f"{path} does not hold rows, so it will not be overwritten: {error!r}") from error
    if (stored.device, stored.versions) != (device, fresh.versions):
        raise moejit.ArgumentError(
            f"{path} is from {stored.device} with {stored.versions}, but this is {device} with {fresh.versions}; "
            "delete it, or give another --out"
        )
    return stored


def _jobs_that_fit(gpu: torch.device) -> int:
    return max(1, min(len(os.sched_getaffinity(0)), int(torch.cuda.mem_get_info(gpu)[0] / _BYTES_OF_A_WARM_UP)))


def _line(row: Row) -> str:
    cells = [f"{row.layer:42}{row.tokens:5}", f"floor {row.floor_microseconds:.1f}"]
    for name, result in row.results.items():
        kernel = f" ({result['kernel']})" if name == DEFAULT_BACKEND else ""
        cells.append(f"{name}{kernel} " + (result["failure"] or f"{result['microseconds']:.1f}"))
    return "  ".join(cells)


def _run(options: argparse.Namespace) -> bool:
    """Whether everything was timed."""
    started, layers, gpu = time.monotonic(), _chosen_layers(options.only or [""]), timing.gpu()
    device, tokens, is_complete = timing.device_name(gpu), sorted(set(options.tokens)), True
    path = options.out or FOLDER / (re.sub(r"\W+", "_", device) + ".json")
    measurements = _continued(path, device)
    measurements.write(path)  # A path that cannot be written should not cost a run.

    with ExitStack() as running:
        processes = []
        for layer in layers:
            others = layer.other_backends if options.other_backends else ()
            processes.append(LayerProcess(layer, [MOEJIT, DEFAULT_BACKEND, *others], options.patience))
            running.callback(processes[-1].stop)
        with ThreadPoolExecutor(options.jobs or _jobs_that_fit(gpu)) as threads:
            list(threads.map(lambda process: process.warm_up(tokens), processes))
        rates = floor.measure_rates(gpu)
        torch.cuda.empty_cache()
        measurements.rates = {name: round(rate) for name, rate in asdict(rates).items()}
        speed = f"{rates.bytes_read / 1e6:.2f} TB/s and {rates.bf16_operations / 1e6:.0f} bf16 TFLOP/s"
        print(f"Warm after {time.monotonic() - started:.0f} s. {device} does {speed}. Times are in us.", flush=True)

        for process in processes:
            measurements.failed_layers.pop(process.layer.name, None)
            for row in process.measure(tokens, rates):
                is_complete &= all(row.microseconds(name) for name in row.results)
                measurements.merge(row)
                measurements.write(path)
                print(_line(row), flush=True)
            process.stop()
            if process.failure:
                is_complete, measurements.failed_layers[process.layer.name] = False, process.failure
                measurements.write(path)
    print(f"Done after {time.monotonic() - started:.0f} s. The rows are in {path}.")
    return is_complete


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return 0 if _run(_parser().parse_args(arguments)) else 1
    except (moejit.ArgumentError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
