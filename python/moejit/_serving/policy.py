"""Decides which layers and token counts the plug-ins serve."""

import functools
import logging
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch

import moejit
from moejit import _core
from moejit._serving.evidence import format_class, shipped_evidence
from moejit._serving.layer import Layer
from moejit._serving.settings import SERVE_VARIABLE, setting
from moejit._serving.trial_checkpoint import TOKENS
from moejit._serving.won_ranges import Ranges, won_ranges

logger = logging.getLogger("moejit")

_OVERRULE = f"set {SERVE_VARIABLE}=required to serve it anyway"
WITHOUT_EVIDENCE = f"set {SERVE_VARIABLE}=untuned to serve it without evidence"

# While it is set, the server is building moejit's own tiny layer, which is served whatever its speed and in silence.
is_on_trial = ContextVar("is_on_trial", default=False)


class Declined(Exception):
    """Says why a layer is left to the server."""


def choose(layer: Layer, rivals: Sequence[str], *, can_alternate: bool) -> Ranges | None:
    """The token counts to serve, or None for all.

    `rivals` names the kernel that the server chose, and then any whose comparison may stand in for its own.
    `can_alternate` says that the server's kernel takes these weights.

    Raises:
        Declined: There are none.
    """
    device = _device_name()
    try:
        layer.check()
    except moejit.ArgumentError as error:
        raise Declined(error) from error
    if setting() == "required" or is_on_trial.get():
        return None
    won = won_ranges(device, layer.key, rivals)
    if setting() == "on":
        _demand_evidence(layer, device, rivals[0], is_compared=won is not None)

    if won is None or _covers(won, layer.max_tokens):
        return None
    if not won:
        raise Declined(f"it was slower at every token count compared; {_OVERRULE}")
    if layer.batch_invariant:
        raise Declined(
            f"it is faster only at {spell(won)}, and changing kernels would break batch invariance; {_OVERRULE}"
        )
    if not can_alternate:
        raise Declined(
            f"it is faster only at {spell(won)}, and cannot share its weights with the server's kernel; {_OVERRULE}"
        )
    return won


def serves(ranges: Ranges | None, tokens: int) -> bool:
    return ranges is None or any(first <= tokens <= last for first, last in ranges)


def spell(ranges: Ranges | None) -> str:
    return "all token counts" if ranges is None else ", ".join(f"{first}-{last}" for first, last in ranges) + " tokens"


def warm_up(
    name: str,
    layer: Layer,
    ranges: Ranges | None,
    w1: torch.Tensor,
    w2: torch.Tensor,
    options: dict[str, Any],
    *,
    ids_dtype: torch.dtype = torch.int32,
    weighted: bool = True,
    has_fp8_input: bool = False,
) -> None:
    """Compiles all that a loaded layer can need, and logs that it is served."""
    columns = (layer.hidden, layer.dtype), (layer.topk, torch.float32), (layer.topk, ids_dtype)
    x, weights, ids = (torch.empty(0, width, dtype=dtype, device=w1.device) for width, dtype in columns)
    if has_fp8_input:
        scales = weights.new_empty(0, -(-layer.hidden // (layer.input_group or layer.hidden)))
        x, options = x.to(w1.dtype), with_input_scales(options, scales) | {"out": x}
    max_tokens = TOKENS if is_on_trial.get() else layer.max_tokens
    tables = moejit.warmup(x, w1, w2, weights if weighted else None, ids, max_tokens=max_tokens, **options)
    if is_on_trial.get():
        return
    logger.info(
        "moejit serves %s (%s) at %s, with configs from %s", name, layer.key, spell(ranges), " and ".join(tables)
    )
    _log_code_path(w1.get_device())


def with_input_scales(options: dict[str, Any], scales: torch.Tensor) -> dict[str, Any]:
    """The options for tokens that arrive quantised. They do so with a static scale only if all ranks share it."""
    static = options.get("a1_scale")
    return options | {"a1_scale": None, "a1q_scale": scales if static is None else static}


@functools.cache
def _log_code_path(device: int) -> None:
    logger.info("moejit: %s", _core.code_path(device))


def has_scaled_products() -> bool:
    """Whether the GPU on which the server is building its model may run moejit's block-scaled products."""
    return _core.has_scaled_products(torch.empty(0).get_device())


def decline(name: str, reason: Exception) -> None:
    """Logs that a layer is left to the server, or fails if the user forbids that."""
    if is_on_trial.get():
        raise reason
    message = f"moejit does not serve {name}: {reason}"
    if setting() == "required":
        raise moejit.Error(f"{message} ({SERVE_VARIABLE} is 'required')") from reason
    logger.warning(message)


def _demand_evidence(layer: Layer, device: str, rival: str, *, is_compared: bool) -> None:
    if layer.batch_invariant:
        raise Declined(f"it is not measured in batch-invariant mode, which slows it; {WITHOUT_EVIDENCE}")
    if is_compared:
        return
    kind = format_class(layer.format_name, layer.block_shape)
    evidence = shipped_evidence(device, kind, rival)
    cure = f"run python -m moejit.vllm compare on this GPU, or {WITHOUT_EVIDENCE}"
    if evidence is None:
        raise Declined(f"it is not measured against {rival} for {kind} weights on {device}; {cure}")
    if not evidence.is_win:
        raise Declined(f"it is not clearly faster for {kind} weights on {device}: {evidence}; {cure}")


def _device_name() -> str:
    try:
        name, (major, minor) = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    except (AssertionError, RuntimeError) as error:
        raise Declined("PyTorch sees no NVIDIA GPU; check the driver and CUDA_VISIBLE_DEVICES") from error
    # AMD's MI200 also calls itself 9.0.
    if torch.version.hip:
        raise Declined(f"{name} is not an NVIDIA GPU, and moejit runs on no other")
    if 10 * major + minor not in _core.capabilities:
        supported = ", ".join(f"{capability / 10:.1f}" for capability in _core.capabilities)
        raise Declined(f"{name} has compute capability {major}.{minor}, not one of {supported} that moejit runs on")
    return name


def _covers(ranges: Ranges, max_tokens: int) -> bool:
    # A gap starts at 1, or just after a range.
    return all(serves(ranges, tokens) for tokens in (1, *(last + 1 for _, last in ranges)) if tokens <= max_tokens)
