"""Loads and runs a tiny layer like a given one, for the trial of an untested release."""

from typing import Any

import torch
from sglang.srt import runtime_context as context
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.topk import StandardTopKOutput

from moejit._serving import trial
from moejit._serving.layer import Layer
from moejit._serving.policy import Declined
from moejit._serving.releases import untested_release
from moejit._serving.trial_checkpoint import EXPERTS, WIDTH, TrialCheckpoint
from moejit.sglang import _dispatch

# The parameters and the shard that each projection fills.
_SHARDS = {"gate_proj": ("w13", "w1"), "up_proj": ("w13", "w3"), "down_proj": ("w2", "w2")}
_SETTINGS = (
    *("activation", "is_gated", "gate_up_interleaved", "apply_router_weight_on_input"),
    *("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit", "swiglu_limit"),
)
_ONE_RANK = {"moe_tp_size": 1, "moe_ep_size": 1, "moe_tp_rank": 0, "moe_ep_rank": 0}


def demand_trial(module: Any, layer: Layer, method: Any) -> None:
    """Raises Declined if the release is untested, and a tiny layer like `module` gives a wrong result in it."""
    if _dispatch.is_all_to_all() and (release := untested_release("sglang")):
        raise Declined(f"{release} is untested, and its all-to-all backends cannot be tried on one rank")
    trial.demand_trial("sglang", layer, method, lambda: _run_tiny_layer(module, layer))


def _run_tiny_layer(module: Any, layer: Layer) -> tuple[TrialCheckpoint, torch.Tensor, bool]:
    """It has `module`'s name, by which a checkpoint may choose its format."""
    config, device = module.moe_runner_config, torch.device(context.get_parallel().tp_group.device)
    with context.get_parallel().override(**_ONE_RANK), device:
        tiny = FusedMoE(
            *(EXPERTS, WIDTH, WIDTH, module.layer_id),
            top_k=min(layer.topk, 2),
            params_dtype=layer.dtype,
            quant_config=module.quant_config,
            prefix=module.layer_name,
            **{name: getattr(config, name) for name in _SETTINGS},
        )
        checkpoint = TrialCheckpoint(tiny, layer, is_gated=config.is_gated)
        for (expert, projection, part), tensor in checkpoint.tensors.items():
            matrix, shard = _SHARDS[projection]
            parameter = getattr(tiny, f"{matrix}_{part}")
            parameter.weight_loader(parameter, tensor, f"experts.{matrix}_{part}", shard_id=shard, expert_id=expert)
        tiny.quant_method.process_weights_after_loading(tiny)
        batch = checkpoint.hidden_states, checkpoint.topk_weights, checkpoint.topk_ids.int()
        x, weights, ids = (tensor.to(device, copy=True) for tensor in batch)
        result = tiny(x, StandardTopKOutput(weights, ids, weights.new_zeros(len(x), EXPERTS)))
    return checkpoint, result, config.apply_router_weight_on_input
