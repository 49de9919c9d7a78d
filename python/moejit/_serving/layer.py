from dataclasses import dataclass
from typing import Any

import torch

from moejit._serving.won_ranges import layer_key


@dataclass(frozen=True)
class Layer:
    """One rank's share of a layer, as far as it is known before its weights are loaded."""

    experts: int
    topk: int
    hidden: int
    intermediate: int
    dtype: torch.dtype
    quantization: str | None  # Such as "fp8_w8a8": a flag of fused_experts, less its "use_".
    block_shape: list[int] | None
    activation: dict[str, Any]  # The arguments of fused_experts that describe it.
    has_bias: bool
    batch_invariant: bool
    max_tokens: int
    global_experts: int
    scale_format: str | None = None  # The `scale_fmt` of the model's quantization_config.

    @property
    def key(self) -> str:
        name = self.quantization or ("fp16" if self.dtype == torch.float16 else "bf16")
        sizes = self.experts, self.topk, self.hidden, self.intermediate
        return layer_key(*sizes, name, self.block_shape, self.global_experts)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fused_experts` that these fields fix."""
        flags = {f"use_{self.quantization}": True} if self.quantization else {}
        # Other blocks leave activations in 16 bits, with no scales to round.
        if self.quantization == "fp8_w8a8" and self.block_shape and self.block_shape[1] in (32, 64, 128):
            flags["power_of_two_scales"] = self.scale_format == "ue8m0"
        return {**flags, **self.activation, "block_shape": self.block_shape, "batch_invariant": self.batch_invariant}
