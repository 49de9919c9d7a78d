"""Tunes vLLM's own Triton kernel, and writes the table that vLLM reads."""

import json
import math
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from moejit import ArgumentError, Error
from moejit._core import replace_file
from moejit._tuning import timing
from moejit._tuning.command_line import print_result
from moejit._tuning.search import Config, Outcome, search
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed
from moejit.vllm import _fused_moe_file
from moejit.vllm._triton_gemms import TritonGemms

TOKENS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)  # Those of vLLM's tables.

_SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [32, 64, 128, 256],
    "GROUP_SIZE_M": [1, 8, 16, 32, 64],
    "num_warps": [2, 4, 8],
    "num_stages": [2, 3, 4, 5, 6],
}
_TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3}
# All but BLOCK_SIZE_M. They lie far apart, since wider tiles and more warps often pay only together.
_SEEDS = ((32, 256, 1, 2, 4), (64, 128, 1, 4, 4), (128, 128, 16, 4, 3), (256, 64, 16, 8, 4))
_MOST_SUMS_PER_WARP = 32 * 256  # More spill for certain, and take very long to compile.
_THREADS = len(os.sched_getaffinity(0))
_NEEDED = (
    "invoke_fused_moe_triton_kernel",
    "_prepare_expert_assignment",
    "get_config_file_name",
    "get_moe_configs",
    "get_default_config",
)


class _Tuner:
    def __init__(self, fused_moe: ModuleType, testbed: Testbed) -> None:
        if missing := [name for name in _NEEDED if not hasattr(fused_moe, name)]:
            raise ArgumentError(f"{fused_moe.__file__} has no {missing[0]}; take fused_moe.py from vLLM 0.28 to 0.36")
        self.fused_moe, shape = fused_moe, testbed.shape
        self.shape, self.dtype = shape, shape.dtype if shape.fp8 else None
        layer = (shape.experts, shape.intermediate, self.dtype)
        self.file_name: str = fused_moe.get_config_file_name(*layer, shape.block_shape)
        self.table: dict[int, Config] = fused_moe.get_moe_configs(*layer, *(shape.block_shape or (0, 0))) or {}
        # vLLM cuts a deeper step down to a scale block, so those would only be duplicates.
        self.deepest = min(shape.block_shape or _SPACE["BLOCK_SIZE_K"][-1:])
        self.space = _SPACE | {"BLOCK_SIZE_K": sorted({min(size, self.deepest) for size in _SPACE["BLOCK_SIZE_K"]})}
        self.gemms = lru_cache(1)(lambda tokens: TritonGemms(fused_moe, testbed, tokens))

    def seeds(self, tokens: int) -> list[Config]:
        """First what vLLM runs now, then its default, then tiles that just hold an expert's routes."""
        shape = self.shape
        default = self.fused_moe.get_default_config(
            tokens, shape.experts, shape.intermediate, shape.hidden, shape.topk, self.dtype, shape.block_shape
        )
        current = self.table[min(self.table, key=lambda key: abs(key - tokens))] if self.table else default
        routes = tokens * shape.topk / shape.global_experts
        rows = next((size for size in (16, 32, 64) if size >= routes), 128)
        guesses = [dict(zip(_SPACE, (rows, *seed), strict=True)) for seed in _SEEDS]
        return [self.as_run(config) for config in (current, default, *guesses)]

    def as_run(self, config: Config) -> Config:
        """Spells alike the configs that run alike."""
        full = dict.fromkeys(_SPACE) | _TRITON_DEFAULTS | config
        full.pop("SPLIT_K", None)
        return full | {"BLOCK_SIZE_K": min(config["BLOCK_SIZE_K"], self.deepest)}

    def is_hopeless(self, config: Config, tokens: int) -> bool:
        sums = config["BLOCK_SIZE_M"] * config["BLOCK_SIZE_N"] / config["num_warps"]
        return bool(sums > _MOST_SUMS_PER_WARP) and config != self.seeds(tokens)[0]

    def compile(self, configs: list[Config], tokens: int) -> None:
        """Triton compiles at a first launch, mostly without the GIL. A failure comes again in `measure`."""
        gemms = self.gemms(tokens)
        hopeful = [config for config in configs if not self.is_hopeless(config, tokens)]
        threads = ThreadPoolExecutor(_THREADS)
        try:
            wait([threads.submit(lambda config: gemms.launches(config)[0](), config) for config in hopeful])
        finally:
            threads.shutdown(cancel_futures=True)  # Ctrl-C waits only for the compiles that have started.

    def measure(self, config: Config, tokens: int) -> float:
        if self.is_hopeless(config, tokens):
            return math.inf
        if not self.gemms(tokens).are_right(config):
            raise Error("its result is wrong")
        return timing.microseconds(self.gemms(tokens).launches(config))


def _read_table(path: Path) -> dict[int, Config]:
    try:
        return {int(key): entry for key, entry in json.loads(path.read_bytes()).items() if key != "triton_version"}
    except (ValueError, AttributeError) as error:
        raise ArgumentError(f"{path} is not a table, so it will not be overwritten: {error}") from error


def _write_table(path: Path, table: dict[int, Config], triton_version: str) -> None:
    content = {"triton_version": triton_version} | {str(tokens): table[tokens] for tokens in sorted(table)}
    replace_file(path, f"{json.dumps(content, indent=4)}\n".encode())


def _markdown(shape: Shape, setting: str, outcomes: list[Outcome]) -> str:
    lines = [
        f"Both GEMMs of E={shape.experts}, top-{shape.topk}, H={shape.hidden}, N={shape.intermediate}, {shape.dtype} "
        f"on {setting}, replayed from a CUDA graph with a cold L2 cache.",
        "",
        "| Tokens | Before (µs) | After (µs) | Speed-up |",
        "|---:|---:|---:|---:|",
    ]
    for outcome in outcomes:
        before, after = outcome.incumbent_time, outcome.time
        old, gain = (f"{before:.1f}", f"{before / after:.2f}x") if math.isfinite(before) else ("fails", "")
        lines.append(f"| {outcome.tokens} | {old} | {after:.1f} | {gain} |")
    return "\n".join(lines)


def _shape_of(layer_flags: Sequence[str]) -> Shape:
    shape = Shape.of(layer_flags, refused=("--bias", "--gemm1", "--power-of-two-scales"), for_moejit=False)
    if shape.dtype not in ("bf16", "fp16", "fp8_w8a8"):
        raise ArgumentError(f"this command takes bf16, fp16 and fp8_w8a8 layers, but this one is {shape.dtype}")
    return replace(shape, e8m0_scales=False)  # vLLM's Triton kernel gets every scale as a float.


def run(layer_flags: Sequence[str], options: Namespace) -> None:
    gpu = timing.gpu()
    testbed = Testbed(_shape_of(layer_flags), gpu, options.skew)
    try:
        file = options.fused_moe
        fused_moe = _fused_moe_file.load(file, testbed.device) if file else _fused_moe_file.installed()
    except ImportError as error:
        raise ArgumentError(f"{error}; install vLLM, or Triton and give --fused-moe FILE") from error
    tuner, version = _Tuner(fused_moe, testbed), fused_moe.triton.__version__
    options.save_dir.mkdir(parents=True, exist_ok=True)
    path = options.save_dir / tuner.file_name
    # vLLM reads a single file, so the new one keeps the entries that are not tuned now.
    table = tuner.table | (_read_table(path) if path.exists() else {})
    # It also takes the nearest entry however far that is, so a first table starts from its defaults.
    table = table or {tokens: tuner.seeds(tokens)[0] for tokens in TOKENS}
    outcomes = []
    for outcome in search(
        tuner.space, tuner.measure, options.tokens, seeds=tuner.seeds, prepare=tuner.compile, budget=options.budget
    ):
        outcomes.append(outcome)
        table[outcome.tokens] = outcome.config
        _write_table(path, table, version)
        print(f"{outcome.tokens} tokens: {outcome.incumbent_time:.1f} -> {outcome.time:.1f} us", file=sys.stderr)

    device = timing.device_name(testbed.device)
    if options.json:
        rows = [
            {
                "tokens": outcome.tokens,
                "config": outcome.config,
                "microseconds": outcome.time,
                "default_microseconds": outcome.incumbent_time if math.isfinite(outcome.incumbent_time) else None,
            }
            for outcome in outcomes
        ]
        report = {"device": device, "layer": asdict(testbed.shape), "file": str(path), "rows": rows}
        print_result(json.dumps(report, indent=2))
    else:
        print_result(_markdown(testbed.shape, f"{device} with Triton {version}", outcomes))
    print(f"Table: {path}\nvLLM uses it with VLLM_TUNED_CONFIG_FOLDER={path.parent.resolve()}", file=sys.stderr)
