from collections.abc import Sequence
from enum import Enum

import torch

from moejit import _core


def fused_experts(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    topk_weights: torch.Tensor,
    topk_ids: torch.Tensor,
    *,
    out: torch.Tensor | None = None,
    inplace: bool = False,
    activation: str | Enum = "silu",
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: torch.Tensor | None = None,
    use_fp8_w8a8: bool = False,
    per_channel_quant: bool = False,
    w1_scale: torch.Tensor | None = None,
    w2_scale: torch.Tensor | None = None,
    a1_scale: torch.Tensor | None = None,
    a2_scale: torch.Tensor | None = None,
    block_shape: Sequence[int] | None = None,
) -> torch.Tensor:
    """Runs a Mixture-of-Experts layer. Arguments mean what they mean in vLLM's `fused_experts`.

    CUDA tensors run in their device's current stream and nothing waits for it, so a CUDA graph can capture the
    call. CPU tensors run in the interpreter. There is no backward pass.

    Args:
        hidden_states: [M, H], bfloat16 or float16.
        w1: [E, 2 * I, H], gate rows first. Of the activations' dtype, or float8_e4m3fn.
        w2: [E, H, I].
        topk_weights: [M, k].
        topk_ids: [M, k], int32 or int64. An id that names no local expert adds nothing.
        out: Where the result goes, if not in a new tensor.
        inplace: Write the result over `hidden_states`.
        activation: "silu".
        apply_router_weight_on_input: Weight the first product instead of the second.
        global_num_experts: The length of `expert_map`, or E without one. -1 takes it from there.
        expert_map: int32: for each global expert, its local index or -1.
        use_fp8_w8a8: The weights are FP8.
        per_channel_quant: FP8 weights have a scale per row, [E, rows, 1], rather than per expert, [E].
        w1_scale: float32 scales of FP8 weights.
        w2_scale: Likewise.
        a1_scale: One static scale for the input, with weights that have one per expert.
        a2_scale: Likewise for the intermediate.
        block_shape: Rows and columns of FP8 weights per scale. Columns are 32, 64 or 128.

    Raises:
        ArgumentError: It names the argument, and nothing has been launched.
    """
    if inplace:
        if out is not None and out is not hidden_states:
            raise _core.ArgumentError("out cannot go with inplace=True")
        out = hidden_states
    if not isinstance(activation, str):
        activation = getattr(activation, "value", activation)
    return _core.fused_experts(
        hidden_states,
        w1,
        w2,
        topk_weights,
        topk_ids,
        out,
        activation,
        apply_router_weight_on_input,
        global_num_experts,
        expert_map,
        use_fp8_w8a8,
        per_channel_quant,
        w1_scale,
        w2_scale,
        a1_scale,
        a2_scale,
        block_shape,
    )
