"""Sums the rows up by GPU, class of formats and vLLM's kernel, which is what MOEJIT_SERVE=on goes by."""

import functools
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from statistics import geometric_mean

from benchmark_layers import LAYERS
from measurements import Measurements

from moejit._serving.evidence import Evidence, format_class
from moejit._tuning import jit_tune
from moejit.vllm._contest import MOEJIT


def as_json(cards: Sequence[Measurements]) -> str:
    lines = ",\n".join(json.dumps(asdict(each)) for card in cards for each in _evidence_in(card))
    return f"[\n{lines}\n]\n"


def as_table(cards: Sequence[Measurements]) -> str:
    gpus: dict[tuple[str, str], list[str]] = defaultdict(list)
    for card in cards:
        for each in _evidence_in(card):
            if each.is_win:
                gpus[each.format, each.kernel].append(card.card)
    rows = (f"| {kind} | `{kernel}` | {', '.join(names)} |" for (kind, kernel), names in sorted(gpus.items()))
    return "\n".join(["| Weights | vLLM's kernel | GPUs |", "|---|---|---|", *rows])


def _evidence_in(card: Measurements) -> list[Evidence]:
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in card.rows:
        for backend, result in row.results.items():
            if backend != MOEJIT and (speedup := row.speedup(backend)):
                speedups[_format_class_of(row.layer), result["kernel"]].append(speedup)
    return [
        Evidence(card.device, kind, kernel, len(cases), round(geometric_mean(cases), 3), round(min(cases), 3))
        for (kind, kernel), cases in sorted(speedups.items())
    ]


@functools.cache
def _format_class_of(name: str) -> str:
    flags = next(layer.flags for layer in LAYERS if layer.name == name).split()
    shape = jit_tune.run("shape", [*flags, "--arch", "sm_90a"])
    return format_class(shape["dtype"], shape["block_shape"])
