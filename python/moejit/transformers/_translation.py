"""Translates an experts module into options of `fused_experts`, and checks them against the module's own forward."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers.integrations import moe
from transformers.integrations.finegrained_fp8 import FP8Experts

from moejit import ArgumentError
from moejit.transformers._activation import LARGEST_EXPONENT, SMALLEST_EXPONENT, Activation, GateSample, Layout
from moejit.transformers._stand_in import stand_in_for

_TOLERANCE = 1e-4  # Of each token's result. The check is in float64, but a forward may sum in float32.
_GATE_DTYPES = (torch.float64, torch.bfloat16, torch.float16)  # That of the check, then those of real calls.


class Sizes(NamedTuple):
    experts: int
    hidden: int
    intermediate: int
    topk: int


def translate(experts: Any, sizes: Sizes) -> dict[str, Any]:
    """The options that give the module's activation. Raises `ArgumentError` if the module does anything more."""
    _check_for_norm(experts)
    activation = _sample_gate(experts, sizes).activation()
    if activation is None:
        if _layout_of(experts) is Layout.INTERLEAVED:
            raise ArgumentError("its gate and up rows are interleaved, which only gpt-oss's activation allows")
        if experts.has_gate and type(experts)._apply_gate is not moe._default_apply_gate:
            raise ArgumentError("it has a gate of its own, which no activation expresses")
        raise ArgumentError(f"its activation is {experts.act_fn}")
    _check_forward(experts, activation, sizes)
    if isinstance(experts, FP8Experts):
        _check_replaced_class(experts.config, activation, sizes)
    return activation.options


def _check_for_norm(experts: Any) -> None:
    """This gives a better message than a mismatch does."""
    if getattr(experts, "has_post_expert_norm", False):
        raise ArgumentError("it has a norm after each expert")


def _layout_of(experts: Any) -> Layout:
    if not experts.has_gate:
        return Layout.UNGATED
    return Layout.CONCATENATED if experts.is_concatenated else Layout.INTERLEAVED


def _sample_gate(experts: Any, sizes: Sizes) -> GateSample:
    stand_in = stand_in_for(experts)
    gate = stand_in._apply_gate if experts.has_gate else stand_in.act_fn
    sample, *narrow = (GateSample(gate, _layout_of(experts), sizes.intermediate, dtype) for dtype in _GATE_DTYPES)
    if any(other.transcript != sample.transcript for other in narrow):
        raise ArgumentError("its gate takes other steps or constants in another dtype")
    return sample


def _dispatches(kind: type) -> bool:
    """Whether `use_experts_implementation` has wrapped this very class."""
    return hasattr(vars(kind).get("forward"), "__wrapped__") and hasattr(kind, "_apply_gate")


def _check_forward(experts: Any, activation: Activation, sizes: Sizes) -> None:
    """Runs the eager forward that moejit takes the place of, and the layer that moejit would run, on test values."""
    random = torch.Generator().manual_seed(0)
    layout, first = _layout_of(experts), "gate_up_proj" if experts.has_gate else "up_proj"
    up = _TestProjection(sizes.experts, layout.halves * sizes.intermediate, sizes.hidden, experts.has_bias, random)
    down = _TestProjection(sizes.experts, sizes.hidden, sizes.intermediate, experts.has_bias, random)
    x, ids, weights = _test_routes(sizes, random)

    stand_in = stand_in_for(experts)
    for name, projection in ((first, up), ("down_proj", down)):
        vars(stand_in)[name] = projection.weights.mT if experts.is_transposed else projection.weights
    if experts.has_bias:
        vars(stand_in).update({f"{first}_bias": up.biases, "down_proj_bias": down.biases})
    # What a subclass does around the dispatching forward still runs with moejit.
    kind: Any = next(filter(_dispatches, type(stand_in).__mro__), type(stand_in))
    theirs = kind.forward(stand_in, x.clone(), ids.clone(), weights.clone())
    intermediate = activation.function(*layout.split(up.apply(x[:, None], ids)))
    ours = (weights[..., None] * down.apply(intermediate, ids)).sum(1)

    if theirs.shape != ours.shape:
        raise ArgumentError("its own forward does not give one row for each token")
    if theirs.isnan().any():
        raise ArgumentError("its own forward gives NaN on test values")
    miss = float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).nan_to_num(0, math.inf).max())
    if miss > _TOLERANCE:
        raise ArgumentError(f"its own forward does more than moejit would, with a relative difference of {miss:.2g}")


class _TestProjection:
    """Random weights. An expert's start one row after the last expert's, so all differ, in the memory of about one."""

    def __init__(self, experts: int, rows: int, columns: int, has_bias: bool, random: torch.Generator) -> None:
        bound = 2 / math.sqrt(columns)
        self._rows = torch.empty(rows + experts, columns, dtype=torch.float64).uniform_(-bound, bound, generator=random)
        self.weights = self._rows.as_strided((experts, rows, columns), (columns, columns, 1))
        self.biases = torch.randn(experts, rows, generator=random, dtype=torch.float64) * has_bias / 64

    def apply(self, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """Each route's product, from `x` of [tokens, topk or 1, columns]."""
        products = (x @ self._rows.T).expand(*ids.shape, -1)
        return products.gather(-1, ids[..., None] + torch.arange(self.weights.size(1))) + self.biases[ids]


def _test_routes(sizes: Sizes, random: torch.Generator) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A token of every size, then enough of the largest to reach every expert. Router weights vary widely too."""
    exponents = [*range(SMALLEST_EXPONENT, LARGEST_EXPONENT), *[LARGEST_EXPONENT] * -(-sizes.experts // sizes.topk)]
    tokens = len(exponents)
    x = torch.randn(tokens, sizes.hidden, generator=random, dtype=torch.float64) * 2.0 ** torch.tensor([exponents]).T
    ids = torch.arange(tokens * sizes.topk).view(tokens, sizes.topk) % sizes.experts
    weights = 0.5 + torch.rand(ids.shape, generator=random, dtype=torch.float64)
    return x, ids, weights * 2.0 ** (torch.arange(tokens)[:, None] * 5 % 17 - 12)


def _check_replaced_class(config: Any, activation: Activation, sizes: Sizes) -> None:
    """`FP8Experts` imitates the model's own experts class from a list of config fields, and drops what else it does."""
    packages = {_package_of(kind) for kind in type(config).__mro__}
    kinds = [kind for kind in torch.nn.Module.__subclasses__() if _dispatches(kind) and _package_of(kind) in packages]
    objection = "FP8Experts does not have its gate"
    for original in _instances_of(kinds, config):
        try:
            _check_for_norm(original)
            if original.is_transposed or not original.is_concatenated:
                raise ArgumentError("FP8Experts does not have its transposed or interleaved weights")
            if _sample_gate(original, sizes).matches(activation):
                return _check_forward(original, activation, sizes)
        except ArgumentError as error:
            objection = str(error)
    if kinds:
        raise ArgumentError(f"it stands for {' or '.join(kind.__name__ for kind in kinds)}, and {objection}")


def _package_of(kind: type) -> str:
    return kind.__module__.rpartition(".")[0] or kind.__module__


def _instances_of(kinds: list[Any], config: Any) -> Iterator[Any]:
    """Every experts module that a config may have given. `FP8Experts` keeps neither the class nor the layer's index."""
    for kind in kinds:
        by_layer = "layer_idx" in inspect.signature(kind.__init__).parameters
        for options in [{"layer_idx": index} for index in range(config.num_hidden_layers)] if by_layer else [{}]:
            with contextlib.suppress(AttributeError):  # The class is for another of the model's configs.
                with torch.device("meta"):
                    original = kind(config, **options)
                yield original
