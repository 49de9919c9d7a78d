"""What runs in the process of one layer. It answers each request with messages, the last of which is `DONE`."""

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from typing import Any

import torch
from benchmark_layers import Layer
from floor import Rates, floor_microseconds
from measurements import Row

from moejit._tuning import timing
from moejit._tuning.shape import Shape
from moejit._tuning.testbed import Testbed
from moejit.vllm._contest import Contest, Result, import_vllm

# The kinds of message. The first comes with the contender whose code runs next, and the third with a reason.
RUNNING, ROW, FAILED, DONE = "running", "row", "failed", "done"


def serve(pipe: Connection, layer: Layer) -> None:
    """A request has the contenders, the token counts, and the GPU's rates. Without rates, it only warms up."""
    try:
        vllm, shape = import_vllm(), Shape.of(layer.flags.split())
        while True:
            names, token_counts, rates = pipe.recv()
            # Warm-ups share the GPU. A layer that finds no memory then will compile in its turn.
            harmless = (torch.OutOfMemoryError,) if rates is None else ()
            with suppress(*harmless), vllm.as_in_worker(timing.gpu(), max(token_counts)):
                _answer(pipe.send, layer, Testbed(shape, timing.gpu()), names, token_counts, rates)
            gc.collect()
            torch.cuda.empty_cache()  # The other layers need the memory.
            pipe.send((DONE, None))
    except Exception as error:
        pipe.send((FAILED, f"{type(error).__name__}: {error}"))
        raise


def _answer(
    send: Callable[[object], None],
    layer: Layer,
    testbed: Testbed,
    names: Sequence[str],
    token_counts: Sequence[int],
    rates: Rates | None,
) -> None:
    def announce(name: str | None) -> None:
        send((RUNNING, name))

    if rates is None:
        Contest(testbed, names, copies=1, announce=announce).warm_up(token_counts)
        return
    shape, contest = testbed.shape, Contest(testbed, names, announce=announce)
    sizes = [shape.experts, shape.topk, shape.hidden, shape.intermediate]
    for tokens in token_counts:
        results = {name: _rounded(result) for name, result in contest.measure(tokens).items()}
        floor = round(floor_microseconds(testbed, tokens, rates), 2)
        send((ROW, Row(layer.name, tokens, sizes, contest.includes_router, floor, results)))


def _rounded(result: Result) -> dict[str, Any]:
    return {name: float(f"{v:.5g}") if isinstance(v, float) else v for name, v in asdict(result).items()}
