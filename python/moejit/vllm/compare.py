"""Times moejit beside vLLM's own layer, and saves the token ranges that moejit wins for the plug-in."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import geometric_mean
from typing import Any

from moejit import ArgumentError, Error
from moejit._serving.won_ranges import layer_key, save_won_ranges
from moejit._tuning import timing
from moejit._tuning.command_line import output_to_stderr, print_result
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed
from moejit.vllm._contest import DEFAULT_BACKEND, MOEJIT, WRONG, Contest, Result, import_vllm

TOKENS = tuple(1 << power for power in range(14))

_UNBOUNDED = 2**31 - 1


@dataclass(frozen=True)
class _Row:
    """moejit and one of vLLM's backends at one token count."""

    tokens: int
    vllm: Result
    moejit: Result

    @property
    def speedup(self) -> float | None:
        ours, theirs = self.moejit.microseconds, self.vllm.microseconds
        return theirs / ours if ours and theirs else None

    @property
    def failures(self) -> dict[str, str]:
        sides = {"vLLM": self.vllm, "moejit": self.moejit}
        return {side: result.failure for side, result in sides.items() if result.failure}

    def as_json(self) -> dict[str, Any]:
        return {
            "tokens": self.tokens,
            "vllm_microseconds": self.vllm.microseconds,
            "moejit_microseconds": self.moejit.microseconds,
            "agree": not self.failures,
            "vllm_error": self.vllm.error,
            "moejit_error": self.moejit.error,
        }

    def as_text(self) -> str:
        if self.speedup is None:
            return f"{self.tokens:6}  " + "; ".join(f"{side}: {reason}" for side, reason in self.failures.items())
        return f"{self.tokens:6} {self.vllm.microseconds:10.1f} {self.moejit.microseconds:10.1f} {self.speedup:8.2f}x"


def _won_ranges(rows: list[_Row]) -> list[tuple[int, int]]:
    """A count speaks for those nearest to it, up to half and twice itself. From 8192 on, the last has no end."""
    ranges: list[tuple[int, int]] = []
    for i, row in enumerate(rows):
        if row.speedup is None:
            return []  # A kernel that is wrong somewhere has won nowhere.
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


def _text(backend: str, rows: list[_Row], includes_router: bool) -> str:
    lines = [f"vLLM runs {rows[0].vllm.kernel} with --moe-backend {backend}."]
    if includes_router:
        lines.append("Both times include the router.")
    lines += ["tokens    vLLM us  moejit us  speed-up", *(row.as_text() for row in rows)]
    if speedups := [row.speedup for row in rows if row.speedup]:
        lines.append(f"The geometric mean is {geometric_mean(speedups):.2f}x.")
    return "\n".join(lines)


def _json(backend: str, rows: list[_Row]) -> dict[str, Any]:
    return {"moe_backend": backend, "kernel": rows[0].vllm.kernel, "rows": [row.as_json() for row in rows]}


def key_of(shape: Shape) -> str:
    """The name under which the plug-ins look this layer's ranges up."""
    sizes = shape.experts, shape.topk, shape.hidden, shape.intermediate
    return layer_key(*sizes, shape.dtype, shape.block_shape or shape.integer_groups, shape.global_experts)


def _shape_of(layer_flags: Sequence[str]) -> Shape:
    shape = Shape.of(layer_flags)
    if "def activation" in shape.activation:
        raise ArgumentError("vLLM's layer takes only named activation functions; choose one with --activation")
    if shape.weight_on_input and shape.topk > 1:
        raise ArgumentError(f"vLLM applies the router weight on the input only for --topk 1, but it is {shape.topk}")
    return shape


def _measure(testbed: Testbed, backends: list[str], token_counts: list[int]) -> tuple[dict[str, list[_Row]], bool]:
    """Each backend's rows, and whether they include the router."""
    with output_to_stderr(), import_vllm().as_in_worker(testbed.device, max(token_counts)):
        contest = Contest(testbed, [MOEJIT, *backends])
        for name, reason in contest.not_built.items():
            who = "moejit" if name == MOEJIT else f"vLLM with --moe-backend {name}"
            raise ArgumentError(f"{who} cannot load this layer: {reason}")
        measured = {tokens: contest.measure(tokens) for tokens in token_counts}
    rows = {
        backend: [_Row(tokens, results[backend], results[MOEJIT]) for tokens, results in measured.items()]
        for backend in backends
    }
    return rows, contest.includes_router


def _both_ran(rows: list[_Row]) -> bool:
    return all(reason == WRONG for row in rows for reason in row.failures.values())


def _raise_first_failure(backend: str, rows: list[_Row]) -> None:
    for row in rows:
        for side, reason in row.failures.items():
            raise Error(f"{side} was not timed for {row.tokens} tokens with --moe-backend {backend}: {reason}")


def run(layer_flags: Sequence[str], options: Namespace) -> None:
    gpu, shape = timing.gpu(), _shape_of(layer_flags)
    backends = list(dict.fromkeys(options.moe_backend or [DEFAULT_BACKEND]))
    if MOEJIT in backends:
        raise ArgumentError("--moe-backend names one of vLLM's kernels, and moejit is always timed")
    rows, includes_router = _measure(Testbed(shape, gpu, options.skew), backends, options.tokens)
    device, deciding = timing.device_name(gpu), rows[backends[0]]
    won = _won_ranges(deciding)
    first, *others = (_json(*each) for each in rows.items())
    report = {"device": device, "layer": asdict(shape), "includes_router": includes_router, **first, "won": won}
    text = "\n\n".join(_text(*each, includes_router) for each in rows.items())
    try:
        print_result(json.dumps(report | {"other_backends": others}, indent=2) if options.json else text)
    finally:
        # A kernel that could not run, for example for lack of memory, says nothing about the other.
        against = {str(each[0].vllm.kernel): _won_ranges(each) for each in rows.values() if _both_ran(each)}
        if _both_ran(deciding) and not options.no_save:
            path = save_won_ranges(device, key_of(shape), against)
            print(f"The ranges that moejit won are in {path}", file=sys.stderr)
    for backend in backends:
        _raise_first_failure(backend, rows[backend])
