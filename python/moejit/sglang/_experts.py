"""moejit as the fused function of SGLang's Triton runner."""

from typing import Any

import torch
from sglang.srt.distributed.device_communicators.pynccl_allocator import use_symmetric_memory
from sglang.srt.layers.dp_attention import is_allocation_symmetric
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
from sglang.srt.runtime_context import get_parallel

import moejit
from moejit._serving import policy
from moejit._serving.won_ranges import Ranges
from moejit.sglang import _selection


class MoejitExperts:
    def __init__(self, name: str, module: Any, runner: Any) -> None:
        self.name, self.module, self.config, self.other = name, module, runner.config, runner.fused_func
        self.prepared = False
        self.options: dict[str, Any] = {}
        self.ranges: Ranges | None = []

    def prepare(self, weights: Any) -> None:
        """Decides which token counts to serve, and warms up. `weights` is a TritonMoeQuantInfo."""
        try:
            layer = _selection.describe_loaded(self.module, weights)
            w2_blocks = getattr(weights, "w2_block_shape", None)  # Only of a shard that cuts FP8 blocks.
            ranges = policy.choose(layer, can_alternate=w2_blocks is None)
            if w2_blocks not in (None, weights.block_shape):
                raise policy.Declined(
                    f"w1's scales were loaded in blocks of {weights.block_shape}, w2's of {w2_blocks}"
                )
            self.options = layer.options | {"apply_router_weight_on_input": self.config.apply_router_weight_on_input}
            policy.warm_up(self.name, layer, ranges, weights.w13_weight, weights.w2_weight, self._options(weights))
            self.ranges = ranges
        except (policy.Declined, moejit.Error) as reason:
            self.ranges = []
            policy.decline(self.name, reason)
        self.prepared = True

    def __call__(self, dispatched: Any, weights: Any, config: Any) -> Any:
        if not self.prepared:  # Some loaders skip the step that prepares.
            self.prepare(weights)
        x = out = dispatched.hidden_states
        if not policy.serves(self.ranges, x.size(0)):
            return self.other(dispatched, weights, config)

        if not config.inplace:
            # The all-reduce that follows may need its input in this pool.
            with use_symmetric_memory(get_parallel().tp_group, disabled=not is_allocation_symmetric()):
                out = torch.empty_like(x)
        routes, factor = dispatched.topk_output, config.routed_scaling_factor
        # Warm-up assumed these types, but Llama-4 routes with 16-bit weights.
        route_weights, ids = routes.topk_weights.float(), routes.topk_ids.int()
        if factor not in (None, 1) and not config.apply_router_weight_on_input:
            route_weights, factor = route_weights * factor, None
        moejit.fused_experts(
            x, weights.w13_weight, weights.w2_weight, route_weights, ids, out=out, **self._options(weights)
        )
        return StandardCombineInput(out if factor in (None, 1) else out.mul_(factor))

    def _expert_map(self, w1: torch.Tensor) -> torch.Tensor | None:
        """SGLang's ids are local already, so this changes none. Its length tells moejit how few of them count."""
        if len(w1) >= self.config.num_experts:
            return None
        return torch.arange(self.config.num_experts, dtype=torch.int32, device=w1.device)

    def _options(self, weights: Any) -> dict[str, Any]:
        # No tensor is kept: SGLang may replace any, release its memory, or overwrite it to check an update.
        return self.options | {
            "expert_map": self._expert_map(weights.w13_weight),
            "per_channel_quant": weights.per_channel_quant,
            "w1_scale": weights.w13_scale,
            "w2_scale": weights.w2_scale,
            "w1_zp": weights.w13_zp,
            "w2_zp": weights.w2_zp,
            "w1_bias": weights.b13,
            "w2_bias": weights.b2,
            "a1_scale": weights.a13_scale,
            "a2_scale": weights.a2_scale,
        }
