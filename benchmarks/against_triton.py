"""Times three of the tutorials' kernels after `tune`, beside autotuned Triton kernels for the same jobs.

    python benchmarks/against_triton.py --out rows.json

Both compile into empty caches. Each kernel's results are checked against PyTorch's before it is timed.
"""

import argparse
import ast
import functools
import json
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import triton
import triton_rivals

TUTORIALS = Path(__file__).resolve().parent.parent / "examples/tutorials"
ROUNDS = 7


@dataclass(frozen=True)
class Job:
    tutorial: str
    kernel: str
    """Its name in the tutorial and in triton_rivals.py."""
    triton_helpers: tuple[str, ...]
    sizes: dict[str, tuple[int, ...]]
    """By a description: what the tutorial's `make_arguments` takes."""
    tolerance: float
    """Of the root mean square of the error, as a share of the result's."""
    has_program_per_row: bool = False


JOBS = (
    Job("03_rms_norm.py", "rms_norm", (), {"8192 x 4096": (8192, 4096), "8192 x 7168": (8192, 7168)}, 0.04, True),
    Job(
        "05_block_scaled_gemm.py",
        "block_scaled_gemm",
        ("_set_gemm_boxes",),
        {"4096 x 4096 x 4096": (4096, 4096, 4096), "4096 x 4096 x 7168": (4096, 4096, 7168)},
        0.004,
    ),
    Job(
        "06_flash_attention.py",
        "attention",
        ("_set_attention_boxes", "_attend"),
        {"32 heads": (32, 4096, 128), "128 heads": (128, 4096, 128)},
        0.006,
    ),
)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def lines_of_code(file: Path, counts: Callable[[ast.stmt], bool]) -> int:
    """Of some top-level statements, without blank lines, comments and docstrings."""
    lines, numbers = file.read_text().splitlines(), set[int]()
    for statement in filter(counts, ast.parse(file.read_text()).body):
        first = min(getattr(node, "lineno", statement.lineno) for node in ast.walk(statement))
        numbers |= set(range(first - 1, statement.end_lineno or 0))
        for node in ast.walk(statement):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                numbers -= set(range(node.lineno - 1, node.end_lineno or 0))
    return sum(1 for number in numbers if lines[number].strip()[:1] not in ("", "#"))


def is_part_of_kernel(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.FunctionDef):
        return statement.name not in ("make_arguments", "reference", "main")
    return isinstance(statement, ast.Assign | ast.ClassDef)


def check(
    name: str,
    run: Callable[[], object],
    outputs: tuple[torch.Tensor, ...],
    expected: list[torch.Tensor],
    tolerance: float,
) -> None:
    for output in outputs:
        output.view(torch.uint8).fill_(0xFF)
    run()
    for output, wanted in zip(outputs, expected, strict=True):
        error = ((output.float() - wanted).norm() / wanted.float().norm()).item()
        if not error <= tolerance:
            raise SystemExit(f"{name} has an error of {error}, and {tolerance} is allowed")


def microseconds_of(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    """As CUDA graphs, with a cold L2. They take turns, so that the GPU's clock treats them alike."""
    graphs = {name: torch.cuda.CUDAGraph() for name in contenders}
    for name, run in contenders.items():
        run()
        with torch.cuda.graph(graphs[name]):
            run()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            times[name].append(1000 * triton.testing.do_bench(graph.replay, warmup=10, rep=40, return_mode="median"))
    return {name: round(statistics.median(values), 1) for name, values in times.items()}


def seconds_to_compile_winner(autotuner: Any, run: Callable[[], object]) -> float:
    """Triton's cache in memory is cleared, and the one on disk is passed over."""
    autotuner.fn.device_caches.clear()
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        return seconds_of(run)


def measure(job: Job, size: str) -> dict[str, Any]:
    tutorial = runpy.run_path(str(TUTORIALS / job.tutorial))
    kernel, autotuner = tutorial[job.kernel], getattr(triton_rivals, "_" + job.kernel)
    arguments = tutorial["make_arguments"](*job.sizes[size], "cuda")
    grid = {"programs": len(arguments[0])} if job.has_program_per_row else {}
    contenders: dict[str, Callable[[], object]] = {
        "moejit": functools.partial(kernel, *arguments, **grid),
        "triton": functools.partial(getattr(triton_rivals, job.kernel), *arguments),
    }
    tuning = {
        "moejit": seconds_of(lambda: kernel.tune(*arguments, reference=tutorial["reference"], **grid)),
        "triton": seconds_of(contenders["triton"]),
    }
    config = kernel.tune(*arguments, **grid).config
    expected = tutorial["reference"](*arguments)
    expected = [expected] if isinstance(expected, torch.Tensor) else expected
    for name, run in contenders.items():
        check(name, run, arguments[-len(expected) :], expected, job.tolerance)
    compiling = {
        "moejit": seconds_of(lambda: kernel.compile(*arguments, **config)),
        "triton": seconds_to_compile_winner(autotuner, contenders["triton"]),
    }
    if job.kernel == "attention":
        contenders |= pytorch_attention(functools.partial(tutorial["reference"], *arguments))
    own_names = (job.kernel, "_" + job.kernel, *job.triton_helpers)
    return {
        "kernel": job.kernel,
        "size": size,
        "microseconds": microseconds_of(contenders),
        "lines": {
            "moejit": lines_of_code(TUTORIALS / job.tutorial, is_part_of_kernel),
            "triton": lines_of_code(Path(triton_rivals.__file__), lambda node: getattr(node, "name", "") in own_names),
        },
        "compile_seconds": {name: round(seconds, 2) for name, seconds in compiling.items()},
        "tune_seconds": {name: round(seconds, 1) for name, seconds in tuning.items()},
        "config": {"moejit": config, "triton": str(autotuner.best_config)},
    }


def pytorch_attention(attend: Callable[[], object]) -> dict[str, Callable[[], object]]:
    def run(backend: torch.nn.attention.SDPBackend) -> None:
        with torch.nn.attention.sdpa_kernel(backend):
            attend()

    backends = torch.nn.attention.SDPBackend
    return {
        "pytorch": attend,
        "pytorch_flash": functools.partial(run, backends.FLASH_ATTENTION),
        "pytorch_cudnn": functools.partial(run, backends.CUDNN_ATTENTION),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="write the rows here as JSON")
    parser.add_argument("--kernels", nargs="+", choices=[job.kernel for job in JOBS], help="by default all")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    result: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
        "rows": [],
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MOEJIT_CACHE_DIR=f"{folder}/moejit", TRITON_CACHE_DIR=f"{folder}/triton")
        for job in JOBS:
            for size in job.sizes if job.kernel in (options.kernels or [job.kernel]) else []:
                result["rows"].append(measure(job, size))
                print(json.dumps(result["rows"][-1]), flush=True)
                if options.out:
                    options.out.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
