"""Calls moejit as SGLang's models expect a runner to work."""

from typing import Any

import torch
from sglang.srt.distributed.device_communicators.pynccl_allocator import use_symmetric_memory
from sglang.srt.layers.dp_attention import is_allocation_symmetric
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
from sglang.srt.runtime_context import get_parallel

import moejit


def routing_options(config: Any, w1: torch.Tensor) -> dict[str, Any]:
    options = {"apply_router_weight_on_input": config.apply_router_weight_on_input}
    if len(w1) < config.num_experts:
        # SGLang's ids are local already, so this changes none. Its length tells moejit how few of them count.
        options["expert_map"] = torch.arange(config.num_experts, dtype=torch.int32, device=w1.device)
    return options


def run(
    dispatched: Any, config: Any, w1: torch.Tensor, w2: torch.Tensor, options: dict[str, Any], out: torch.Tensor | None
) -> Any:
    x = dispatched.hidden_states
    if out is None:
        # The all-reduce that follows may need its input in this pool.
        with use_symmetric_memory(get_parallel().tp_group, disabled=not is_allocation_symmetric()):
            out = torch.empty_like(x)
    routes, factor = dispatched.topk_output, config.routed_scaling_factor
    # Warm-up assumed these types, but Llama-4 routes with 16-bit weights.
    route_weights, ids = routes.topk_weights.float(), routes.topk_ids.int()
    if factor not in (None, 1) and not config.apply_router_weight_on_input:
        route_weights, factor = route_weights * factor, None
    moejit.fused_experts(x, w1, w2, route_weights, ids, out=out, **options)
    return StandardCombineInput(out if factor in (None, 1) else out.mul_(factor))
