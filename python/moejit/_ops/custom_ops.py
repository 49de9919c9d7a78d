"""Custom ops, through which torch.compile, tracers and autograd see the calls of `_core`."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from moejit import _core
from moejit._ops.signature import CORE_EXPERTS, PLACES, RESTATED, SIGNATURE

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_SCHEMA_TYPES = {
    torch.Tensor: "Tensor",
    torch.Tensor | None: "Tensor?",
    bool: "bool",
    int: "int",
    float | None: "float?",
    str | Enum: "str",
    Sequence[int] | None: "int[]?",
}
# Autograd takes no op that writes to an argument, so the op has no buffers.
_OP_NAMES = [name for name in PLACES if name not in ("out", "workspace", *RESTATED)]
_EXPERTS_SCHEMA = "({}, ScalarType out_dtype) -> Tensor".format(
    ", ".join(f"{_SCHEMA_TYPES[SIGNATURE.parameters[name].annotation]} {name}" for name in _OP_NAMES)
)
_ROUTING_SCHEMA = """(Tensor gating_output, int scoring, bool renormalize, Tensor? e_score_correction_bias,
    int num_expert_group, int topk_group, float routed_scaling_factor, int num_fused_shared_experts,
    int topk) -> (Tensor, Tensor)"""


def is_needed(arguments: tuple[object, ...], tensor_places: Sequence[int]) -> bool:
    """An op costs more than the call itself, so a plain call goes around it."""
    if forward_ad._current_level >= 0:
        _refuse_tangents(arguments)
    if torch.is_grad_enabled():
        for place in tensor_places:  # A generator would be slower.
            if arguments[place] is not None and getattr(arguments[place], "requires_grad", False):
                return True
    return torch.compiler.is_compiling() or is_traced()


def is_traced() -> bool:
    """Whether something records torch's operations, and would miss a call that is none."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        # The second question takes a microsecond, and the first is about all threads.
        or (is_in_torch_dispatch_mode() and torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH))
    )


def _refuse_tangents(arguments: tuple[object, ...]) -> None:
    """An op would drop them without a word."""
    unpack: Any = forward_ad.unpack_dual
    if any(isinstance(x, torch.Tensor) and unpack(x).tangent is not None for x in arguments):
        raise _core.Error("moejit has no derivative, so it takes no tensor with a tangent")


def fused_experts(arguments: tuple[Any, ...]) -> torch.Tensor:
    """Like `CORE_EXPERTS.run`. The workspace comes from torch's allocator."""
    hidden_states, out = arguments[PLACES["hidden_states"]], arguments[PLACES["out"]]
    dtype = torch.bfloat16 if hidden_states.element_size() == 1 else hidden_states.dtype
    if out is not None:
        if out.shape != hidden_states.shape or out.device != hidden_states.device:
            raise _core.ArgumentError("out must have the shape and the device of hidden_states")
        dtype = out.dtype
    result: torch.Tensor = _experts(*[arguments[PLACES[name]] for name in _OP_NAMES], dtype)
    return result if out is None else out.copy_(result)


@torch.library.custom_op("moejit::fused_experts", mutates_args=(), schema=_EXPERTS_SCHEMA)
def _experts(*values: Any) -> torch.Tensor:
    arguments: list[object] = [None] * len(PLACES)
    for name, value in zip(_OP_NAMES, values, strict=False):  # The last value is out_dtype.
        arguments[PLACES[name]] = value
    arguments[PLACES["out"]] = _empty_result(*values)
    return CORE_EXPERTS.run(tuple(arguments))


def _empty_result(hidden_states: torch.Tensor, *others: Any) -> torch.Tensor:
    *_, out_dtype = others
    return hidden_states.new_empty(hidden_states.shape, dtype=out_dtype)


@torch.library.custom_op("moejit::select_experts", mutates_args=(), schema=_ROUTING_SCHEMA)
def select_experts(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    routing = empty_routing(*arguments)
    _core.select_experts(*arguments[:-1], *routing)
    return routing


def empty_routing(gating_output: torch.Tensor, *arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    *_, shared, topk = arguments
    shape = gating_output.size(0), topk + shared
    return gating_output.new_empty(shape, dtype=torch.float32), gating_output.new_empty(shape, dtype=torch.int32)


@torch.library.custom_op("moejit::_no_backward", mutates_args=())
def _no_backward(gradient: torch.Tensor) -> torch.Tensor:
    """An op, since torch.compile traces the backward pass even for a caller who never runs it."""
    raise _core.Error("moejit has no backward pass; train with another kernel, or detach the result")


def _note_inputs(ctx: Any, inputs: tuple[object, ...], output: object) -> None:
    ctx.inputs = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) and x.requires_grad else None for x in inputs]


def _backward(ctx: Any, gradient: torch.Tensor, *others: object) -> tuple[torch.Tensor | None, ...]:
    never = _no_backward(gradient)
    return tuple(wanted and never.to(wanted[1]).expand(wanted[0]) for wanted in ctx.inputs)


_experts.register_fake(_empty_result)
_experts.register_autograd(_backward, setup_context=_note_inputs)
select_experts.register_fake(empty_routing)
select_experts.register_autograd(_backward, setup_context=_note_inputs)
_no_backward.register_fake(lambda gradient: gradient.new_empty(()))
