import inspect
from typing import Any

import torch

from moejit import _core
from moejit._ops import custom_ops
from moejit._ops.experts import fused_experts

_SCORINGS = ("softmax", "sigmoid", "sqrtsoftplus")  # In the order of `Scoring` in C++.


def select_experts(
    gating_output: torch.Tensor,
    topk: int,
    renormalize: bool,
    *,
    scoring_func: str = "softmax",
    e_score_correction_bias: torch.Tensor | None = None,
    num_expert_group: int | None = None,
    topk_group: int | None = None,
    routed_scaling_factor: float = 1.0,
    num_fused_shared_experts: int = 0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Chooses each token's experts in one launch, best first. Ties go to the lower index.

    Whatever the logits are, the weights are finite and a token's ids are distinct. With no tokens it only
    compiles, which warms it up.

    Args:
        gating_output: [M, E] logits, in float32, bfloat16 or float16.
        topk: Routed experts per token.
        renormalize: Make a token's weights sum to 1, before `routed_scaling_factor`.
        scoring_func: "softmax", "sigmoid" or "sqrtsoftplus".
        e_score_correction_bias: [E]. It is added to the scores for the choice, but not for the weights.
        num_expert_group: Cuts the experts into equal groups, of which only the best `topk_group` count.
        routed_scaling_factor: Multiplies the weights.
        num_fused_shared_experts: Appends experts E, E + 1 and so on to every token, with a weight of 1.

    Returns:
        The float32 weights and the int32 ids, each [M, topk + num_fused_shared_experts].
    """
    if not isinstance(gating_output, torch.Tensor) or gating_output.dim() != 2:
        raise _core.ArgumentError("gating_output must be a tensor of [tokens, experts]")
    for name, value, least in (("topk", topk, 1), ("num_fused_shared_experts", num_fused_shared_experts, 0)):
        if not isinstance(value, int) or not least <= value <= 1 << 16:
            raise _core.ArgumentError(f"{name} must be a small integer from {least}, but is {value!r}")
    if scoring_func not in _SCORINGS:
        raise _core.ArgumentError(f"scoring_func must be one of {', '.join(_SCORINGS)}, but is {scoring_func!r}")
    if bool(num_expert_group) != bool(topk_group):
        raise _core.ArgumentError("num_expert_group and topk_group go together")
    bias = e_score_correction_bias
    arguments = (
        gating_output.contiguous(),
        _SCORINGS.index(scoring_func),
        renormalize,
        bias.float().contiguous() if isinstance(bias, torch.Tensor) else bias,
        num_expert_group or 1,
        topk_group or 1,
        routed_scaling_factor,
        num_fused_shared_experts,
    )
    if custom_ops.is_needed((gating_output, bias), (0, 1)):
        weights, ids = custom_ops.select_experts(*arguments, topk)
    else:
        weights, ids = custom_ops.empty_routing(*arguments, topk)
        _core.select_experts(*arguments, weights, ids)
    return weights, ids


_ROUTING_OPTIONS = tuple(inspect.signature(select_experts).parameters)


def fused_moe(
    hidden_states: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    gating_output: torch.Tensor,
    topk: int,
    renormalize: bool,
    *,
    use_grouped_topk: bool | None = None,
    **options: Any,
) -> torch.Tensor:
    """`select_experts`, then `fused_experts`. It takes the options of both.

    Llama-4 is `topk=1, renormalize=False, scoring_func="sigmoid", apply_router_weight_on_input=True`.
    vLLM's `use_grouped_topk` is not needed, but must agree with `num_expert_group`.
    """
    if use_grouped_topk not in (None, bool(groups := options.get("num_expert_group"))):
        raise _core.ArgumentError(f"use_grouped_topk is {use_grouped_topk}, but num_expert_group is {groups}")
    routing = {name: options.pop(name) for name in _ROUTING_OPTIONS if name in options}
    weights, ids = select_experts(gating_output, topk, renormalize, **routing)
    named = options.get("expert_map")
    routed = len(w1 if named is None else named) - routing.get("num_fused_shared_experts", 0)
    if gating_output.size(1) != routed:
        raise _core.ArgumentError(f"gating_output must have {routed} experts, but has {gating_output.size(1)}")
    if isinstance(hidden_states, torch.Tensor) and hidden_states.shape[:-1] != gating_output.shape[:1]:
        shapes = f"{list(gating_output.shape)}, but hidden_states is {list(hidden_states.shape)}"
        raise _core.ArgumentError(f"gating_output must have a row for each token: it is {shapes}")
    return fused_experts(hidden_states, w1, w2, weights, ids, **options)
