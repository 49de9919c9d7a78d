"""Asks vLLM and the plug-in what they would do with a model's MoE layers, without making any weights."""

import json
import pkgutil
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from vllm.config import ModelConfig, VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.models import registry
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM

from moejit._serving.layer import Layer
from moejit._serving.policy import Declined
from moejit._serving.won_ranges import Ranges
from moejit.vllm import _selection
from moejit.vllm._own_layer import activation_options

_OWN_LAYER_CLASSES = {
    "gpt_oss": "vllm.model_executor.models.gpt_oss:GptOssRoutedExperts",
    "muse_spark": "vllm.models.muse_spark.nvidia.muse_moe_runner:MuseSparkRoutedExperts",
}
_vllms_choice = getattr(RoutedExperts._get_quant_method, "__wrapped__", RoutedExperts._get_quant_method)


@dataclass
class Verdict(Exception):
    """Either `layer` is served at `ranges`, or `reason` says why not. Raising it ends the layer's construction."""

    kernel: str | None = None  # vLLM's own.
    layer: Layer | None = None
    ranges: Ranges | None = None
    reason: str | None = None


def read_model(model: str) -> Any:
    """Makes it the current model, and gives the quantization config that vLLM makes of it."""
    config = get_current_vllm_config()
    # Inspecting a model's class imports its GPU libraries, and tells nothing about its experts.
    decoder = registry._ModelInfo.from_model_cls(Qwen3MoeForCausalLM)
    with mock.patch.object(registry, "_try_inspect_model_cls", lambda *_: decoder):
        config.model_config = ModelConfig(model, skip_tokenizer_init=True)
    return VllmConfig.get_quantization_config(config.model_config, config.load_config)


def layer_name_pattern(model_config: Any) -> str:
    """With {} for the index. Only a checkpoint that lists its layers' formats by name makes the name matter."""
    listing = json.dumps(getattr(model_config.hf_config, "quantization_config", None))
    if (beside := Path(model_config.model, "hf_quant_config.json")).exists():
        listing += beside.read_text("utf-8", "replace")
    found = re.search(r'"((?!mtp)[\w.]*layers\.)\d+(\.[\w.]*?\bexperts)\b', listing)
    return f"{found[1]}{{}}{found[2]}" if found else "model.layers.{}.mlp.experts"


def examine(name: str, shape: dict[str, Any], quant_config: Any, ranks: int = 1) -> Verdict:
    """`shape` is the whole layer's, from `jit-tune shape`."""
    model = get_current_vllm_config().model_config
    own_class = _OWN_LAYER_CLASSES.get(model.hf_config.model_type)
    constants = (shape[field] for field in ("activation", "gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit"))
    try:
        with mock.patch.object(RoutedExperts, "_get_quant_method", _give_verdict), torch.device("meta"):
            FusedMoEFactory(
                *(shape[size] for size in ("experts", "topk", "hidden", "intermediate")),
                params_dtype=model.dtype,
                quant_config=quant_config,
                tp_size=ranks,
                prefix=name,
                has_bias=shape["bias"],
                apply_router_weight_on_input=shape["weight_on_input"],
                routed_experts_cls=own_class and pkgutil.resolve_name(own_class),
                **activation_options(*constants),
            )
    except Verdict as verdict:
        return verdict
    except (ValueError, NotImplementedError) as error:
        return Verdict(reason=f"vLLM itself cannot load it: {error}")
    return Verdict(reason="the model has its own code for the experts; no setting changes that")


def _give_verdict(module: Any, *arguments: Any) -> None:
    chosen = _vllms_choice(module, *arguments)
    kernel = getattr(getattr(chosen, "experts_cls", None), "__name__", None)
    try:
        _, layer, ranges = _selection.select(module, chosen, lambda: _vllms_choice(module, *arguments))
    except Declined as reason:
        raise Verdict(kernel, reason=str(reason)) from None
    raise Verdict(kernel, layer, ranges)
