"""Times moejit beside vLLM's Triton kernel, and saves the token ranges that moejit wins for the plug-in."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from statistics import geometric_mean, median
from types import ModuleType

import torch

from moejit import ArgumentError, Error, fused_experts
from moejit._serving.won_ranges import layer_key, save_won_ranges
from moejit._tuning import timing
from moejit._tuning.command_line import print_result
from moejit._tuning.testbed import Call, Testbed, rows_agree
from moejit.vllm import _fused_moe_file

TOKENS = tuple(1 << power for power in range(14))

_TURNS = 5
_UNBOUNDED = 2**31 - 1
# Each side has its own errors, and in FP8 they quantise activations differently.
_TOLERANCE, _FP8_TOLERANCE = 0.02, 0.15


@dataclass(frozen=True)
class _Row:
    tokens: int
    vllm_microseconds: float
    moejit_microseconds: float
    agree: bool

    @property
    def speedup(self) -> float:
        return self.vllm_microseconds / self.moejit_microseconds


def _vllm_launch(fused_moe: ModuleType, call: Call) -> Callable[[], torch.Tensor]:
    arguments = dict(call)
    if "activation" in call:
        arguments["activation"] = fused_moe.MoEActivation(call["activation"])
    if arguments.pop("use_fp8_w8a8", False):
        per_channel = arguments.pop("per_channel_quant")
        scales = {
            name: arguments.pop(name, None) for name in ("w1_scale", "w2_scale", "a1_scale", "a2_scale", "block_shape")
        }
        arguments["quant_config"] = fused_moe.FusedMoEQuantConfig.make(
            torch.float8_e4m3fn, per_act_token_quant=per_channel, per_out_ch_quant=per_channel, **scales
        )
    return partial(fused_moe.fused_experts, **arguments)


def _compare(fused_moe: ModuleType, testbed: Testbed, tokens: int) -> _Row:
    calls = testbed.calls(tokens)
    theirs = [_vllm_launch(fused_moe, call) for call in calls]
    ours = [partial(fused_experts, **call) for call in calls]
    agree = rows_agree(ours[0](), theirs[0](), _FP8_TOLERANCE if testbed.shape.fp8 else _TOLERANCE)
    # In turns, so that a GPU that warms up or throttles favours neither.
    turns = [(timing.microseconds(theirs), timing.microseconds(ours)) for _ in range(_TURNS)]
    vllm_time, moejit_time = (median(times) for times in zip(*turns, strict=True))
    return _Row(tokens, vllm_time, moejit_time, agree)


def _won_ranges(rows: list[_Row]) -> list[tuple[int, int]]:
    """A count speaks for those nearest to it, up to half and twice itself. From 8192 on, the last has no end."""
    ranges: list[tuple[int, int]] = []
    for i, row in enumerate(rows):
        first, last = -(-row.tokens // 2), 2 * row.tokens
        if i > 0:
            first = max(first, math.isqrt(rows[i - 1].tokens * row.tokens) + 1)
        if i + 1 < len(rows):
            last = min(last, math.isqrt(row.tokens * rows[i + 1].tokens))
        elif row.tokens >= TOKENS[-1]:
            last = _UNBOUNDED
        if row.speedup > 1:
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] + 1 == first else first, last))
    return ranges


def _text(rows: list[_Row]) -> str:
    lines = ["tokens    vLLM us  moejit us  speed-up"]
    for row in rows:
        times = f"{row.tokens:6} {row.vllm_microseconds:10.1f} {row.moejit_microseconds:10.1f} {row.speedup:8.2f}x"
        lines.append(times if row.agree else f"{times}  the results differ")
    return "\n".join([*lines, f"The geometric mean is {geometric_mean(row.speedup for row in rows):.2f}x."])


def run(testbed: Testbed, options: Namespace) -> None:
    try:
        fused_moe = _fused_moe_file.installed()
    except ImportError as error:
        raise ArgumentError(f"{error}; a comparison needs vLLM") from error
    shape, device = testbed.shape, timing.device_name(testbed.device)
    rows = [_compare(fused_moe, testbed, tokens) for tokens in options.tokens]
    wrong = [row.tokens for row in rows if not row.agree]
    # A kernel that is wrong somewhere has won nowhere.
    won = [] if wrong else _won_ranges(rows)
    report = {"device": device, "layer": asdict(shape), "rows": [asdict(row) for row in rows], "won": won}
    try:
        print_result(json.dumps(report, indent=2) if options.json else _text(rows))
    finally:
        if not options.no_save:
            sizes = shape.experts, shape.topk, shape.hidden, shape.intermediate
            key = layer_key(*sizes, shape.dtype, shape.block_shape, shape.global_experts)
            print(f"The ranges that moejit won are in {save_won_ranges(device, key, won)}", file=sys.stderr)
    if wrong:
        raise Error(f"moejit and vLLM give different results for {', '.join(map(str, wrong))} tokens")
