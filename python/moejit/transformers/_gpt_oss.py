"""Keeps the MXFP4 experts of gpt-oss as its checkpoints store them."""

from typing import Any

import torch
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import Mxfp4Config

from moejit import ArgumentError

_GROUP = 32  # The columns that share a scale. They fill one block of 16 bytes.


class PackedQuantizer(HfQuantizer):
    """Gives each experts module the checkpoint's own tensors as parameters, so loading and saving convert nothing.

    transformers' quantizer would swizzle them for a kernel from the Hub, or else dequantise them.
    """

    quantization_config: Mxfp4Config
    serialized_names = Mxfp4HfQuantizer.serialized_names  # By these, expert parallelism finds what to shard.
    is_trainable = False
    is_compileable = True

    def is_serializable(self) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        unquantised = self.quantization_config.modules_to_not_convert
        for name, module in model.named_modules():
            if isinstance(module, GptOssExperts) and should_convert_module(name, unquantised):
                _pack(module)


def _pack(experts: Any) -> None:
    """The module keeps its class, whose forward the check at the first call compares with."""
    for name in ("gate_up_proj", "down_proj"):
        count, columns, rows = getattr(experts, name).shape
        if columns % _GROUP:
            raise ArgumentError(f"MXFP4 needs whole groups of {_GROUP} columns, but {name} has {columns} columns")
        groups = count, rows, columns // _GROUP
        setattr(experts, name, None)
        setattr(experts, f"{name}_blocks", _bytes(*groups, _GROUP // 2))
        setattr(experts, f"{name}_scales", _bytes(*groups))
    experts._is_hf_initialized = True  # The model's initialiser would look for the 16-bit weights.


def _bytes(*shape: int) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.empty(shape, dtype=torch.uint8, device="meta"), requires_grad=False)


def is_packed(module: Any) -> bool:
    return isinstance(module, GptOssExperts) and module.down_proj is None


def weights_of(experts: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return experts.gate_up_proj_blocks.flatten(2), experts.down_proj_blocks.flatten(2)


def format_of(experts: Any) -> dict[str, Any]:
    """The options of `fused_experts` that describe those weights."""
    return {"use_mxfp4_w4a16": True, "w1_scale": experts.gate_up_proj_scales, "w2_scale": experts.down_proj_scales}
