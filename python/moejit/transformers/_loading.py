"""Lets `experts_implementation` decide how FP4 checkpoints are loaded, and holds a model to that choice.

transformers has no hook for this: it picks a quantizer by the checkpoint's format alone.
"""

from collections.abc import Callable
from typing import Any

from transformers import modeling_utils
from transformers.integrations.compressed_tensors import get_experts_scheme
from transformers.integrations.mxfp4 import Mxfp4GptOssExperts
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssPreTrainedModel
from transformers.quantizers.auto import AutoHfQuantizer, get_hf_quantizer
from transformers.quantizers.quantizer_compressed_tensors import CompressedTensorsHfQuantizer
from transformers.utils.quantization_config import Mxfp4Config

from moejit import ArgumentError
from moejit.transformers._gpt_oss import PackedQuantizer, is_packed

_their_choice: Callable[..., Any] = get_hf_quantizer


def install() -> None:
    modeling_utils.get_hf_quantizer = _choose_quantizer  # type: ignore[attr-defined, assignment]
    GptOssPreTrainedModel.get_correct_experts_implementation = _check_implementation  # type: ignore[method-assign, assignment]


def _choose_quantizer(config: Any, requested: Any, device_map: Any, *others: Any, **options: Any) -> Any:
    """`requested` is the `quantization_config` that was passed to `from_pretrained`."""
    if config.get_text_config(decoder=True)._experts_implementation != "moejit" or options.get("gguf_file"):
        return _their_choice(config, requested, device_map, *others, **options)
    if settings := _settings_to_keep_packed(config, requested):
        config.quantization_config = settings
        return PackedQuantizer(settings), config, device_map
    quantizer, config, device_map = _their_choice(config, requested, device_map, *others, **options)
    if _drops_global_scales(quantizer):
        raise ArgumentError(
            "moejit cannot run this NVFP4 checkpoint: transformers would dequantise its experts without their global "
            "scales, which gives wrong results. Serve it with vLLM or SGLang"
        )
    return quantizer, config, device_map


def _settings_to_keep_packed(config: Any, requested: Any) -> Any:
    """None unless this is gpt-oss in MXFP4, and the caller did not ask to dequantise it."""
    text = config.get_text_config(decoder=True)
    if text.model_type != "gpt_oss":
        return None
    stored: Any = getattr(config, "quantization_config", None) or getattr(text, "quantization_config", None)
    if _is_mxfp4(stored):
        settings = AutoHfQuantizer.merge_quantization_configs(stored, requested)
        return None if settings.dequantize else settings
    if _is_mxfp4(requested):
        raise ArgumentError("moejit cannot quantise to MXFP4 while loading. Load a checkpoint that is in MXFP4")
    return None


def _drops_global_scales(quantizer: Any) -> bool:
    if not isinstance(quantizer, CompressedTensorsHfQuantizer) or not quantizer.quantization_config.quantization_config:
        return False
    weights = get_experts_scheme(quantizer.quantization_config.quantization_config).weights  # type: ignore[no-untyped-call]
    return weights is not None and weights.strategy == "tensor_group"


def _is_mxfp4(settings: Any) -> bool:
    return settings.get("quant_method") == "mxfp4" if isinstance(settings, dict) else isinstance(settings, Mxfp4Config)


def _check_implementation(model: Any, requested_experts: str | None) -> Any:
    """`set_experts_implementation` calls this before it changes anything."""
    is_unreadable = _is_swizzled if requested_experts == "moejit" else is_packed
    if any(map(is_unreadable, model.modules())):
        raise ArgumentError(
            "moejit and transformers lay out MXFP4 experts differently, so a loaded model cannot switch between them. "
            f"Load it again with experts_implementation={requested_experts!r}"
        )
    return super(GptOssPreTrainedModel, model).get_correct_experts_implementation(requested_experts)


def _is_swizzled(module: Any) -> bool:
    return isinstance(module, Mxfp4GptOssExperts)
