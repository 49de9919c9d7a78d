"""Custom ops, through which torch.compile, tracers and autograd see the calls of `_core`."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from moejit import _core

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
# The arguments of `_core`, in its order. Autograd takes no op that writes to an argument, so there are no buffers.
_EXPERTS = """(Tensor hidden_states, Tensor w1, Tensor w2, Tensor? topk_weights, Tensor topk_ids, ScalarType out_dtype,
    str activation, float? gemm1_alpha, float? gemm1_beta, float? gemm1_clamp_limit, bool apply_router_weight_on_input,
    int global_num_experts, Tensor? expert_map, Tensor? w1_bias, Tensor? w2_bias, bool use_fp8_w8a8, bool use_int8_w8a8,
    bool use_fp8_w8a16, bool use_int8_w8a16, bool use_int4_w4a16, bool use_mxfp4_w4a16, bool per_channel_quant,
    int[]? block_shape, Tensor? w1_scale, Tensor? w2_scale, Tensor? w1_zp, Tensor? w2_zp, Tensor? a1_scale,
    Tensor? a2_scale, Tensor? a1q_scale, bool power_of_two_scales, bool batch_invariant) -> Tensor"""
_ROUTING = """(Tensor gating_output, int scoring, bool renormalize, Tensor? e_score_correction_bias,
    int num_expert_group, int topk_group, float routed_scaling_factor, int num_fused_shared_experts,
    int topk) -> (Tensor, Tensor)"""


def is_needed(*floats: object) -> bool:
    """An op costs more than the call itself, so a plain call goes around it. `floats` may need gradients."""
    if forward_ad._current_level >= 0:
        _refuse_tangents(floats)
    if torch.is_grad_enabled():
        for tensor in floats:  # A generator would be slower.
            if tensor is not None and getattr(tensor, "requires_grad", False):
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


def _refuse_tangents(floats: tuple[object, ...]) -> None:
    """An op would drop them without a word."""
    unpack: Any = forward_ad.unpack_dual
    if any(isinstance(x, torch.Tensor) and unpack(x).tangent is not None for x in floats):
        raise _core.Error("moejit has no derivative, so it takes no tensor with a tangent")


def fused_experts(*arguments: Any) -> torch.Tensor:
    """Like `_core.fused_experts`. The workspace comes from torch's allocator."""
    hidden_states, w1, w2, topk_weights, topk_ids, out, _, *options = arguments
    dtype = torch.bfloat16 if hidden_states.element_size() == 1 else hidden_states.dtype
    if out is not None:
        if out.shape != hidden_states.shape or out.device != hidden_states.device:
            raise _core.ArgumentError("out must have the shape and the device of hidden_states")
        dtype = out.dtype
    result: torch.Tensor = _experts(hidden_states, w1, w2, topk_weights, topk_ids, dtype, *options)
    return result if out is None else out.copy_(result)


@torch.library.custom_op("moejit::fused_experts", mutates_args=(), schema=_EXPERTS)
def _experts(*arguments: Any) -> torch.Tensor:
    return _core.fused_experts(*arguments[:5], _empty_result(*arguments), None, *arguments[6:])


def _empty_result(hidden_states: torch.Tensor, *arguments: Any) -> torch.Tensor:
    return hidden_states.new_empty(hidden_states.shape, dtype=arguments[4])


@torch.library.custom_op("moejit::select_experts", mutates_args=(), schema=_ROUTING)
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
