"""Finds the activation of `fused_experts` that does what a gate does, by running the gate."""

import enum
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from moejit.transformers._transcriber import Transcriber, as_torch_function

# Test values range from 2^-12, where a norm's epsilon shows, to 2^24, past any clamp or soft cap.
SMALLEST_EXPONENT, LARGEST_EXPONENT = -12, 24
_TOLERANCE = 1e-5  # A gate may work in float32.
_CURVES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


class Layout(enum.Enum):
    """Where the gate and up halves lie in the first product."""

    UNGATED = enum.auto()
    CONCATENATED = enum.auto()
    INTERLEAVED = enum.auto()

    @property
    def halves(self) -> int:
        return 1 if self is Layout.UNGATED else 2

    def split(self, product: torch.Tensor) -> Sequence[torch.Tensor]:
        if self is Layout.INTERLEAVED:
            return product[..., ::2], product[..., 1::2]
        return product.chunk(self.halves, -1)

    def join(self, halves: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return torch.stack(halves, -1).flatten(-2) if self is Layout.INTERLEAVED else torch.cat(halves, -1)


@dataclass(frozen=True)
class Activation:
    options: dict[str, Any]  # For `fused_experts`.
    function: Callable[..., torch.Tensor]  # What those options mean, given the halves of the first product.


class GateSample:
    """What a gate makes of every pair of test values."""

    def __init__(
        self, gate: Callable[[torch.Tensor], torch.Tensor], layout: Layout, width: int, dtype: torch.dtype
    ) -> None:
        self._layout, halves = layout, layout.halves
        sizes = 2 ** torch.arange(SMALLEST_EXPONENT, LARGEST_EXPONENT + 1, 0.5, dtype=torch.float64)
        combinations = torch.cartesian_prod(*[torch.cat([sizes, -sizes])] * halves).view(-1, halves)
        rows = math.ceil(len(combinations) / width)
        self._halves = combinations[torch.arange(rows * width).view(rows, width) % len(combinations)].unbind(-1)
        product = layout.join(self._halves).to(dtype)
        self._transcriber = Transcriber(layout.split(product))
        with self._transcriber:
            self._result = gate(product)
        self.transcript = self._transcriber.source(self._result), self._transcriber.constants

    def matches(self, activation: Activation) -> bool:
        ours = activation.function(*self._halves)
        size = ours.abs() + math.prod(half.abs() for half in self._halves)
        return ours.shape == self._result.shape and bool(((ours - self._result).abs() <= _TOLERANCE * size).all())

    def activation(self) -> Activation | None:
        return next(filter(self.matches, self._candidates()), None)

    def _candidates(self) -> Iterator[Activation]:
        """Named activations come first, since tuned tables know them."""
        constants = sorted(constant for constant in self._transcriber.constants if 0 < constant < math.inf)
        if self._layout is Layout.INTERLEAVED:  # No other activation reads alternating rows.
            yield from _swiglu_oai_variants("swigluoai", constants)
            return
        yield from _ungated() if self._layout is Layout.UNGATED else _gated(constants)
        if source := self._transcriber.source(self._result):
            yield Activation({"activation": source}, as_torch_function(source))


def _ungated() -> Iterator[Activation]:
    for name, curve in _CURVES.items():
        yield Activation({"activation": f"{name}_no_mul"}, curve)
    yield Activation({"activation": "relu2_no_mul"}, _relu2)


def _gated(constants: list[float]) -> Iterator[Activation]:
    """Each named activation, with each of the constants that a gate used in each of its options."""
    for name, curve in _CURVES.items():
        yield Activation({"activation": name}, partial(_glu, curve))
    yield Activation({"activation": "relu2"}, partial(_glu, _relu2))
    for limit in constants:
        clamped = {"gemm1_clamp_limit": limit}
        yield Activation({"activation": "silu", **clamped}, partial(_swiglu_oai, limit, 1.0, 0.0))
        yield Activation({"activation": "swiglustep", **clamped}, partial(_swiglu_step, limit))
    yield from _swiglu_oai_variants("swigluoai_uninterleave", constants)
    for alpha in constants:
        situ = {"activation": "situ", "gemm1_alpha": alpha}
        yield Activation(situ, partial(_situ, alpha, None))
        for beta in constants:
            yield Activation({**situ, "gemm1_beta": beta}, partial(_situ, alpha, beta))


def _swiglu_oai_variants(name: str, constants: list[float]) -> Iterator[Activation]:
    for limit, alpha, beta in itertools.product(constants, [1.0, *constants], [0.0, *constants]):
        options = {"activation": name, "gemm1_alpha": alpha, "gemm1_beta": beta, "gemm1_clamp_limit": limit}
        yield Activation(options, partial(_swiglu_oai, limit, alpha, beta))


def _relu2(x: torch.Tensor) -> torch.Tensor:
    return x.relu().square()


def _glu(curve: Callable[[torch.Tensor], torch.Tensor], gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return curve(gate) * up


def _situ(alpha: float, beta: float | None, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return alpha * (gate / alpha).tanh() * gate.sigmoid() * (up if beta is None else beta * (up / beta).tanh())


def _swiglu_step(limit: float, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate).clamp(max=limit) * up.clamp(-limit, limit)


def _swiglu_oai(limit: float, alpha: float, beta: float, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    gate = gate.clamp(max=limit)
    return gate * (alpha * gate).sigmoid() * (up.clamp(-limit, limit) + beta)
