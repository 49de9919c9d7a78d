"""The one list of the arguments of `fused_experts`. All other code finds an argument by its name here."""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar, cast

import torch

from moejit import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
    use_nvfp4_w4a16: bool = False,
    use_mxfp4_w4a8: bool = False,
    use_int4_w4a8: bool = False,
    use_nvfp4_w4a4: bool = False,
    per_channel_quant: bool = False,
    block_shape: Sequence[int] | None = None,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    w1_global_scale: torch.Tensor | None = None,
    w2_global_scale: torch.Tensor | None = None,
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
        gemm1_alpha: The factor inside swigluoai's sigmoid, or situ's soft cap on the gate half.
        gemm1_beta: What swigluoai adds to the up half, or situ's soft cap on that half.
        gemm1_clamp_limit: The limit of silu, swiglustep or swigluoai; swigluoai_uninterleave needs one.
        apply_router_weight_on_input: Weight the first product instead of the second.
        global_num_experts: The length of `expert_map`, or E without one, with or without fused shared experts. -1 takes
            it from there.
        expert_map: int32: for each global expert, its local index or -1.
        w1_bias: [E, rows of w1], float32 or like the result.
        w2_bias: [E, H], likewise.
        use_fp8_w8a8: This or another `use_*` flag names the format of quantised weights.
        per_channel_quant: W8A8 weights have a scale per row, [E, rows, 1], rather than per expert, [E].
        block_shape: Rows and columns of weights per scale; [0, g] for groups of g columns.
        w1_scale: The scales of quantised weights, as is `w2_scale`.
        w1_global_scale: NVFP4's float32 factor on each expert, [E], or on its gate and up halves, [E, 2].
        w2_global_scale: Likewise, [E].
        w1_zp: The zero points of unsigned weights, as is `w2_zp`.
        a1_scale: One static scale for the input of W8A8 or W4A8, or its global scale for W4A4.
        a2_scale: Likewise for the intermediate.
        a1q_scale: The scales that `hidden_states` was quantised with.
        power_of_two_scales: Round the dynamic scales of activations up to a power of two.
        batch_invariant: Give a token's result the same bits in every batch.
        inplace: Write the result over `hidden_states`.
        quant_config: vLLM's `FusedMoEQuantConfig`, in place of the arguments that it holds.

    Raises:
        ArgumentError: It names the argument, and nothing has been launched.
    """
    raise NotImplementedError("this only declares moejit.fused_experts")


SIGNATURE = inspect.signature(fused_experts)
# A call's arguments travel as one tuple in this order, since a dict would cost microseconds.
PLACES = {name: place for place, name in enumerate(SIGNATURE.parameters)}
TENSOR_PLACES = tuple(
    PLACES[name]
    for name, each in SIGNATURE.parameters.items()
    if each.annotation in (torch.Tensor, torch.Tensor | None)
)
# The package restates these as other arguments, so neither `_core` nor the custom op has them.
RESTATED = ("inplace", "quant_config")
CORE_EXPERTS = _core.FusedExperts({name: place for name, place in PLACES.items() if name not in RESTATED})


def implement(declaration: _Function, body: Callable[[tuple[Any, ...]], object]) -> _Function:
    """A function like `declaration`, which calls `body` with all of its arguments as a tuple.

    It is generated, as a dataclass's methods are: torch.compile cannot trace `locals()`, and `**options` is slow.
    """
    parameters = inspect.signature(declaration).parameters
    bare = inspect.Signature([inspect.Parameter(name, each.kind) for name, each in parameters.items()])
    scope: dict[str, Any] = {"body": body}
    exec(f"def function{bare}: return body(({', '.join(parameters)},))", scope)
    function = scope["function"]
    functools.update_wrapper(function, declaration)
    del function.__wrapped__  # The declaration cannot be called in its place.
    function.__defaults__, function.__kwdefaults__ = declaration.__defaults__, declaration.__kwdefaults__
    function.__module__ = body.__module__  # Where pickle finds it.
    return cast(_Function, function)
