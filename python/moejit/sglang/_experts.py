"""moejit as the fused function of SGLang's Triton runner."""

from typing import Any

import torch
from sglang.srt.layers.moe.token_dispatcher.standard import StandardDispatchOutput
from sglang.srt.layers.moe.topk import StandardTopKOutput

import moejit
from moejit._serving import policy, trial
from moejit._serving.won_ranges import Ranges
from moejit.sglang import _call, _dispatch, _selection, _trial


def take_over(module: Any, *, is_decided: bool) -> None:
    """Serves a layer that SGLang has given to its Triton runner, whose weights have the layout that moejit reads.

    `is_decided` says that moejit has taken the layer from another runner, and has so chosen to serve all of it.
    """
    name = _selection.name_of(module)
    try:
        runner = _selection.triton_runner(module)
    except policy.Declined as reason:
        policy.decline(name, reason)
        return
    experts = runner.fused_func = MoejitExperts(name, module, runner, is_decided)
    method = module.quant_method
    process = method.process_weights_after_loading

    def process_and_prepare(layer: Any) -> None:
        process(layer)
        # Not every method can describe its weights, but each hands them to the runner, even for no tokens.
        none = torch.empty(0, layer.hidden_size, dtype=runner.config.params_dtype)
        runner.fused_func = lambda _, weights, __: experts.prepare(weights)
        method.apply(layer, StandardDispatchOutput(none, None, StandardTopKOutput(none, none, none)))
        runner.fused_func = experts

    method.process_weights_after_loading = process_and_prepare


class MoejitExperts:
    def __init__(self, name: str, module: Any, runner: Any, is_decided: bool) -> None:
        self.name, self.module, self.config, self.other = name, module, runner.config, runner.fused_func
        self.is_decided, self.prepared = is_decided, False
        self.options: dict[str, Any] = {}
        self.ranges: Ranges | None = []

    def prepare(self, weights: Any) -> None:
        """Decides which token counts to serve, and warms up. `weights` is a TritonMoeQuantInfo."""
        try:
            with trial.declining_surprises("sglang"):
                layer = _selection.describe_loaded(self.module, weights)
            w2_blocks = getattr(weights, "w2_block_shape", None)  # Only of a shard that cuts FP8 blocks.
            ranges = None
            if not self.is_decided:
                ranges = policy.choose(layer, _selection.TRITON_RIVALS, can_alternate=w2_blocks is None)
                _trial.demand_trial(self.module, layer, self.module.scheme or self.module.quant_method)
            if w2_blocks not in (None, weights.block_shape):
                raise policy.Declined(
                    f"w1's scales were loaded in blocks of {weights.block_shape}, w2's of {w2_blocks}"
                )
            self.options = layer.options
            w1, w2, has_fp8_input = (
                weights.w13_weight,
                weights.w2_weight,
                _dispatch.prepare_dispatcher(self.module, layer),
            )
            policy.warm_up(self.name, layer, ranges, w1, w2, self._options(weights), has_fp8_input=has_fp8_input)
            self.ranges = ranges
        except (policy.Declined, moejit.Error) as reason:
            if self.other is None:
                raise moejit.Error(
                    f"moejit cannot run {self.name}, and SGLang's Triton runner has no all-to-all backend; "
                    f"start the server with MOEJIT_SERVE=off. The cause: {reason}"
                ) from reason
            self.ranges = []
            policy.decline(self.name, reason)
        self.prepared = True

    def __call__(self, dispatched: Any, weights: Any, config: Any) -> Any:
        if not self.prepared:  # Some loaders skip the step that prepares.
            self.prepare(weights)
        x = dispatched.hidden_states
        if not policy.serves(self.ranges, x.size(0)):
            return self.other(dispatched, weights, config)
        out = x if config.inplace else None
        return _call.run(dispatched, config, weights.w13_weight, weights.w2_weight, self._options(weights), out)

    def _options(self, weights: Any) -> dict[str, Any]:
        # No tensor is kept: SGLang may replace any, release its memory, or overwrite it to check an update.
        return {
            **self.options,
            **_call.routing_options(self.module, weights.w13_weight),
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
