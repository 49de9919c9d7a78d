"""Checks and times moejit and vLLM's own layer on one testbed."""

import contextlib
import importlib
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from moejit import ArgumentError, fused_experts
from moejit._serving.releases import tested_releases
from moejit._tuning import timing
from moejit._tuning.random_layer import Arguments
from moejit._tuning.reference import TOLERANCES, errors, exact_result
from moejit._tuning.testbed import Batch, Testbed

MOEJIT, DEFAULT_BACKEND = "moejit", "auto"  # Every contender but moejit goes by a value of vLLM's --moe-backend.
WRONG = "its result is wrong"

Launch = Callable[[], torch.Tensor]
Router = Callable[[Batch], tuple[torch.Tensor, torch.Tensor]]

_ROUNDS = 15
_FEWEST_CHECKED_TOKENS = 16
_TOKENS_WITH_EVERY_TACTIC = 1024  # FlashInfer tries fewer tactics on small batches.


@dataclass(frozen=True)
class Result:
    """A contender has either a time or a failure. `error` is the relative L2 distance from the exact result."""

    kernel: str | None = None
    microseconds: float | None = None
    error: float | None = None
    failure: str | None = None


class _Layer(Protocol):
    kernel: str
    activation_bits: int

    def launch(self, batch: Batch, from_logits: bool) -> Launch: ...


def import_vllm() -> Any:
    """The module that builds vLLM's layer."""
    try:
        return importlib.import_module("moejit.vllm._own_layer")
    except ImportError as error:
        raise ArgumentError(f"{error}; a comparison needs {tested_releases('vllm')}") from error


class Contest:
    """Each contender has its own copies of the weights. One that raises an exception does not stop the others.

    Use it within `as_in_worker`. `announce` hears whose code runs next, or None for that of all, so that another
    process can tell who crashed this one.
    """

    def __init__(
        self,
        testbed: Testbed,
        names: Sequence[str],
        *,
        copies: int | None = None,
        announce: Callable[[str | None], object] = lambda name: None,
    ) -> None:
        self._testbed, self._names, self._announce, self._vllm = testbed, names, announce, import_vllm()
        self._layers: dict[str, Sequence[_Layer]] = {}
        self.not_built: dict[str, str] = {}
        count = copies or testbed.copy_count
        self._router: Router | None = None
        for name in names:
            with self._attempt(name, self.not_built):
                self._layers[name] = self._build(name, count)

    @property
    def includes_router(self) -> bool:
        """If one kernel routes by itself, all contenders start from the logits, and the others run vLLM's router."""
        return self._router is not None

    def warm_up(self, token_counts: Sequence[int]) -> None:
        """Compiles what `measure` will need, which may be done while the GPU is shared. Failures come again there."""
        for name in self._layers:
            with self._attempt(name, {}):
                self._autotune(name, self._testbed.batches(min(max(token_counts), _TOKENS_WITH_EVERY_TACTIC))[0])
                for tokens in token_counts:
                    self._launches(name, self._testbed.batches(tokens)[:1])[0]()
        self._vllm.forget_autotuning()  # On a shared GPU it chooses badly.

    def measure(self, tokens: int) -> dict[str, Result]:
        batches = self._testbed.batches(tokens)
        expected = self._expected(batches[: max(2, math.ceil(_FEWEST_CHECKED_TOKENS / tokens))])
        results = {name: Result(layers[0].kernel) for name, layers in self._layers.items()}
        failures, right = dict(self.not_built), {}
        for name, layers in self._layers.items():
            with self._attempt(name, failures):
                self._autotune(name, batches[0])
                launches = self._launches(name, batches)
                for launch in launches[: len(layers)]:
                    launch()  # vLLM's workspace moves when it grows, so it must have its size before any capture.
                error, worst = errors(_replayed(launches, expected), expected)
                results[name] = replace(results[name], error=error if math.isfinite(error) else None)
                if worst <= TOLERANCES[min(layers[0].activation_bits, self._testbed.shape.activation_bits)]:
                    right[name] = launches
                else:
                    failures[name] = WRONG
        times = dict(zip(right, timing.microseconds_in_turns(list(right.values()), _ROUNDS), strict=True))
        return {
            name: replace(results.get(name, Result()), microseconds=times.get(name), failure=failures.get(name))
            for name in self._names
        }

    def _build(self, name: str, count: int) -> Sequence[_Layer]:
        if name == MOEJIT:
            return [_MoejitLayer(self._testbed, copy, self._route) for copy in self._testbed.copies(count)]
        layers = [self._vllm.OwnLayer(self._testbed, name) for _ in range(count)]
        if layers[0].routes_by_itself:
            self._router = layers[0].route
        return layers

    def _route(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        assert self._router is not None
        return self._router(batch)

    def _launches(self, name: str, batches: Sequence[Batch]) -> list[Launch]:
        layers = self._layers[name]
        return [layers[i % len(layers)].launch(batch, self.includes_router) for i, batch in enumerate(batches)]

    def _autotune(self, name: str, batch: Batch) -> None:
        if name != MOEJIT:
            with self._vllm.autotuning(len(batch.hidden_states)):
                self._launches(name, [batch])[0]()

    def _expected(self, batches: Sequence[Batch]) -> torch.Tensor:
        fields = zip(*((batch.hidden_states, batch.topk_weights, batch.topk_ids) for batch in batches), strict=True)
        together = exact_result(self._testbed.shape, self._testbed.layer, *map(torch.cat, fields))
        return together.view(len(batches), -1, together.size(1))

    @contextlib.contextmanager
    def _attempt(self, name: str, failures: dict[str, str]) -> Iterator[None]:
        self._announce(name)
        try:
            yield
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            failures[name] = f"{type(error).__name__} in {place.name}: {error}"
        timing.wait_for(self._testbed.device)
        self._announce(None)


class _MoejitLayer:
    """Runs one copy of the weights as the plug-in for vLLM would."""

    kernel = MOEJIT

    def __init__(self, testbed: Testbed, arguments: Arguments, route: Router) -> None:
        shape = testbed.shape
        self.activation_bits, self._route = shape.activation_bits, route
        # vLLM multiplies the input by the router weight before any kernel sees it, except for static int8.
        self._weights_input = shape.weight_on_input and not (shape.dtype == "int8_w8a8" and shape.static_scales)
        self._arguments = dict(arguments)
        if self._weights_input:
            self._arguments["apply_router_weight_on_input"] = False

    def launch(self, batch: Batch, from_logits: bool) -> Launch:
        def call() -> torch.Tensor:
            x = batch.hidden_states
            weights, ids = self._route(batch) if from_logits else (batch.topk_weights, batch.topk_ids)
            if self._weights_input:
                return fused_experts(x * weights.to(x.dtype), topk_weights=None, topk_ids=ids, **self._arguments)
            return fused_experts(x, topk_weights=weights, topk_ids=ids, **self._arguments)

        return call


def _replayed(launches: Sequence[Launch], like: torch.Tensor) -> torch.Tensor:
    """What the first launches give inside a CUDA graph, which is how they are timed."""
    results = torch.empty_like(like)

    def keeping(index: int) -> Launch:
        return lambda: results[index].copy_(launches[index]())

    replay = timing.capture([keeping(index) for index in range(len(results))])
    results.fill_(math.nan)
    replay()
    timing.wait_for(like.device)
    return results
