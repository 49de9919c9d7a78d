"""Calls moejit as SGLang's models expect a runner to work."""

from typing import Any

import torch
from sglang.srt.distributed.device_communicators.pynccl_allocator import use_symmetric_memory
from sglang.srt.layers.dp_attention import is_allocation_symmetric
from sglang.srt.runtime_context import get_parallel

import moejit
from moejit._serving import policy
from moejit.sglang import _dispatch


def routing_options(module: Any, w1: torch.Tensor) -> dict[str, Any]:
    config = module.moe_runner_config
    options = {"apply_router_weight_on_input": config.apply_router_weight_on_input}
    if len(w1) < config.num_experts:
        # Where the ids are local already, this changes none. Its length tells moejit how few of them count.
        first = _dispatch.first_expert(module)
        options["expert_map"] = torch.arange(-first, config.num_experts - first, dtype=torch.int32, device=w1.device)
    return options


def run(
    dispatched: Any, config: Any, w1: torch.Tensor, w2: torch.Tensor, options: dict[str, Any], out: torch.Tensor | None
) -> Any:
    tokens = _dispatch.tokens_in(dispatched)
    x, factor = tokens.hidden_states, config.routed_scaling_factor
    if _dispatch.is_all_to_all():
        # The tokens may lie in the dispatcher's own buffer. The model or its router applies the factor.
        out, factor = tokens.out, None
    if out is None:
        # The all-reduce that follows may need its input in this pool.
        with use_symmetric_memory(get_parallel().tp_group, disabled=not is_allocation_symmetric()):
            out = torch.empty_like(x, dtype=config.params_dtype)
    if tokens.scales is not None:
        options = policy.with_input_scales(options, tokens.scales)
    # Warm-up assumed these types, but Llama-4 routes with 16-bit weights.
    route_weights, ids = tokens.topk_weights.float(), tokens.topk_ids.int()
    if factor not in (None, 1) and not config.apply_router_weight_on_input:
        route_weights, factor = route_weights * factor, None
    moejit.fused_experts(x, w1, w2, route_weights, ids, out=out, **options)
    return _dispatch.combine_input(dispatched, out if factor in (None, 1) else out.mul_(factor))
