import inspect
from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch

from moejit import _core
from moejit._ops import custom_ops
from moejit._ops.quant_config import options_of


def fused_experts(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor | None,
    topk_ids: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    workspace: torch.Tensor | None = None,
    activation: str | Enum = "silu",
    gemm1_alpha: float | None = None,
    gemm1_beta: float | None = None,
    gemm1_clamp_limit: float | None = None,
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: torch.Tensor | None = None,
    w1_bias: torch.Tensor | None = None,
    w2_bias: torch.Tensor | None = None,
    use_fp8_w8a8: bool = False,
    use_int8_w8a8: bool = False,
    use_fp8_w8a16: bool = False,
    use_int8_w8a16: bool = False,
    use_int4_w4a16: bool = False,
    use_mxfp4_w4a16: bool = False,
    per_channel_quant: bool = False,
    block_shape: Sequence[int] | None = None,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    w1_zp: torch.Tensor | None = None,
    w2_zp: torch.Tensor | None = None,
    a1_scale: torch.Tensor | None = None,
    a2_scale: torch.Tensor | None = None,
    a1q_scale: torch.Tensor | None = None,
    power_of_two_scales: bool = False,
    batch_invariant: bool = False,
    inplace: bool = False,
    quant_config: object = None,
) -> torch.Tensor:
    """Runs a Mixture-of-Experts layer. Arguments mean what they mean in vLLM's `fused_experts`.

    CUDA tensors run in their device's current stream and nothing waits for it, so a CUDA graph can capture the
    call. CPU tensors run in the interpreter. There is no backward pass. docs/formats.md has each layout.

    Args:
        hidden_states: [M, H], bfloat16 or float16; float32 under autocast; or 8 bits wide, with `a1q_scale`.
        w1: [E, 2 * I, H], gate rows first; [E, I, H] without a gate.
        w2: [E, H, I].
        topk_weights: [M, k]. None means 1, for an input that already carries them.
        topk_ids: [M, k], int32 or int64. An id that names no local expert adds nothing.
        out: Where the result goes, if not in a new tensor. That of a quantised input is bfloat16.
        workspace: Scratch memory that may hold anything, if not from torch's allocator.
        activation: One of vLLM's names, or a `def activation` in the tile language.
        gemm1_alpha: The factor inside swigluoai's sigmoid.
        gemm1_beta: What swigluoai adds to the up half.
        gemm1_clamp_limit: The limit of silu, swiglustep or swigluoai; swigluoai_uninterleave needs one.
        apply_router_weight_on_input: Weight the first product instead of the second.
        global_num_experts: The length of `expert_map`, or E without one, with or without fused shared experts. -1 takes
            it from there.
        expert_map: int32: for each global expert, its local index or -1.
        w1_bias: [E, rows of w1], float32 or like the result.
        w2_bias: [E, H], likewise.
        use_fp8_w8a8: This or one of the next five flags names the format of quantised weights.
        per_channel_quant: W8A8 weights have a scale per row, [E, rows, 1], rather than per expert, [E].
        block_shape: Rows and columns of weights per scale; [0, g] for groups of g columns.
        w1_scale: The scales of quantised weights, as is `w2_scale`.
        w1_zp: The zero points of unsigned weights, as is `w2_zp`.
        a1_scale: One static scale for the input of W8A8.
        a2_scale: Likewise for the intermediate.
        a1q_scale: The scales that `hidden_states` was quantised with.
        power_of_two_scales: Round the dynamic scales of activations up to a power of two.
        batch_invariant: Give a token's result the same bits in every batch.
        inplace: Write the result over `hidden_states`.
        quant_config: vLLM's `FusedMoEQuantConfig`, in place of the arguments that it holds.

    Raises:
        ArgumentError: It names the argument, and nothing has been launched.
    """
    # torch.compile cannot trace locals().
    arguments: tuple[Any, ...] = (
        hidden_states,
        w1,
        w2,
        topk_weights,
        topk_ids,
        out,
        workspace,
        activation,
        gemm1_alpha,
        gemm1_beta,
        gemm1_clamp_limit,
        apply_router_weight_on_input,
        global_num_experts,
        expert_map,
        w1_bias,
        w2_bias,
        use_fp8_w8a8,
        use_int8_w8a8,
        use_fp8_w8a16,
        use_int8_w8a16,
        use_int4_w4a16,
        use_mxfp4_w4a16,
        per_channel_quant,
        block_shape,
        w1_scale,
        w2_scale,
        w1_zp,
        w2_zp,
        a1_scale,
        a2_scale,
        a1q_scale,
        power_of_two_scales,
        batch_invariant,
    )
    if inplace or quant_config is not None or type(activation) is not str or activation[:1].isspace():
        arguments = _plain(list(arguments), inplace, quant_config)
        if quant_config is not None:
            w1_bias, w2_bias, w1_scale, w2_scale, a1_scale, a2_scale = [arguments[_PLACES[name]] for name in _FLOATS]
    if getattr(hidden_states, "dtype", None) is torch.float32:
        arguments = (*_autocast(hidden_states, w1, w2), *arguments[3:])
    if custom_ops.is_needed(
        hidden_states, w1, w2, topk_weights, out, w1_bias, w2_bias, w1_scale, w2_scale, a1_scale, a2_scale, a1q_scale
    ):
        return custom_ops.fused_experts(*arguments)
    result = _core.fused_experts(*arguments)
    if inplace or out is not None:
        torch.autograd.graph.increment_version(result)  # Autograd may have saved what was overwritten.
    return result


_SIGNATURE = inspect.signature(fused_experts)
_PLACES = {name: place for place, name in enumerate(_SIGNATURE.parameters)}
_DEFAULTS = [parameter.default for parameter in _SIGNATURE.parameters.values()]
_FLOATS = ("w1_bias", "w2_bias", "w1_scale", "w2_scale", "a1_scale", "a2_scale")  # Those that a quant_config can set.


def autocast_dtype(weights: torch.Tensor) -> torch.dtype | None:
    """What float32 operands become beside these weights. None outside autocast."""
    if not torch.is_autocast_enabled(weights.device.type):
        return None
    # bfloat16 has all of float16's range, so such weights are not worth a cast at every call.
    return torch.bfloat16 if weights.dtype == torch.bfloat16 else torch.get_autocast_dtype(weights.device.type)


def _autocast(*operands: Any) -> tuple[Any, ...]:
    """The hidden states and both weights, as autocast has a matrix product take them."""
    dtype = autocast_dtype(operands[1]) if all(isinstance(operand, torch.Tensor) for operand in operands) else None
    return tuple(operand.to(dtype) if dtype and operand.element_size() > 1 else operand for operand in operands)


def _plain(call: list[Any], inplace: bool, quant_config: object) -> tuple[Any, ...]:
    """The same call in only the arguments that `_core` takes."""
    if inplace:
        if call[_PLACES["out"]] is not None and call[_PLACES["out"]] is not call[0]:
            raise _core.ArgumentError("out cannot go with inplace=True")
        call[_PLACES["out"]] = call[0]
    for name, value in options_of(quant_config).items():
        if call[_PLACES[name]] is not _DEFAULTS[_PLACES[name]]:
            raise _core.ArgumentError(f"{name} cannot go with a quant_config that sets it")
        call[_PLACES[name]] = value
    given = call[_PLACES["activation"]]
    activation = getattr(given, "value", given)
    if not isinstance(activation, str):
        raise _core.ArgumentError(f"activation must be a string, but is {activation!r}")
    indent = activation.removesuffix(activation.lstrip()).rpartition("\n")[2]  # torch.compile cannot trace textwrap.
    call[_PLACES["activation"]] = activation.replace("\n" + indent, "\n").lstrip()
    return tuple(call)


def warmup(*arguments: Any, max_tokens: int, **options: Any) -> list[str]:
    """Compiles and loads, in parallel, all that calls like this one need for 1 to `max_tokens` tokens.

    It takes the arguments of `fused_experts`, with any number of tokens, and launches nothing. Dtypes matter,
    that of `topk_ids` too. Returns the tables that the configs come from, or "the cost model".
    """
    bound = _SIGNATURE.bind(*arguments, **options)
    bound.apply_defaults()
    *call, inplace, quant_config = bound.arguments.values()
    if getattr(call[0], "dtype", None) is torch.float32:
        call[:3] = _autocast(*call[:3])
    return _core.warmup(max_tokens, *_plain(call, inplace, quant_config))
