import json
from dataclasses import dataclass
from typing import Any

import torch

from moejit import _core
from moejit._serving.won_ranges import layer_key

_DTYPE_NAMES = {torch.bfloat16: "bf16", torch.float16: "f16"}


@dataclass(frozen=True)
class Layer:
    """One rank's share of a layer, as far as it is known before its weights are loaded."""

    experts: int
    topk: int
    hidden: int
    intermediate: int
    dtype: torch.dtype
    quantization: str | None  # The name of a weight format, such as "fp8_w8a8".
    block_shape: list[int] | None
    activation: dict[str, Any]  # The arguments of fused_experts that describe it.
    batch_invariant: bool
    max_tokens: int
    global_experts: int
    # That of the activations, as `scale_fmt` in a quantization_config names it, or "mx" for MXFP8 beside MXFP4.
    scale_format: str | None = None

    @property
    def format_name(self) -> str:
        """As jit-tune's `--dtype` has it."""
        return self.quantization or ("fp16" if self.dtype == torch.float16 else "bf16")

    @property
    def key(self) -> str:
        sizes = self.experts, self.topk, self.hidden, self.intermediate
        return layer_key(*sizes, self.format_name, self.block_shape, self.global_experts)

    @property
    def takes_fp8_input(self) -> bool:
        """Whether the tokens may arrive in FP8, with scales in float32."""
        is_mxfp8 = self.block_shape == [1, 32]
        return self.quantization == "fp8_w8a8" and not is_mxfp8 and self._in_library().quantizes_activations

    @property
    def input_group(self) -> int:
        """How many columns of a quantised token share a scale, or 0 for all."""
        return self.block_shape[1] if self.block_shape else 0

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fused_experts` that these fields fix."""
        options = {**self.activation, "block_shape": self.block_shape, "batch_invariant": self.batch_invariant}
        if self.quantization:
            weight_format = _core.formats[self.quantization]
            options[weight_format.flag] = True
            # Some blocks leave activations in 16 bits, with no scales to round.
            has_groups = bool(self.block_shape) or self.scale_format == "mx"
            if weight_format.floats and has_groups and self._in_library().quantizes_activations:
                options["power_of_two_scales"] = self.scale_format in ("ue8m0", "mx")
        return options

    def check(self) -> None:
        """Raises ArgumentError unless moejit can run it. The library judges, so its limits are stated in one place."""
        self._in_library().check()

    def _in_library(self) -> _core.Layer:
        """From the keys of a layer's JSON form that decide whether and how it runs."""
        if self.dtype not in _DTYPE_NAMES:
            raise _core.ArgumentError(f"the model runs in {self.dtype}, and moejit needs --dtype bfloat16 or float16")
        description = {
            "experts": self.experts,
            "topk": self.topk,
            "hidden": self.hidden,
            "intermediate": self.intermediate,
            "activations_dtype": _DTYPE_NAMES[self.dtype],
            "activation": self.activation["activation"],
            "activation_inputs": _core.activation_inputs(**self.activation),
            "quantization": self.quantization or "none",
        }
        weight_format = _core.formats.get(self.quantization or "")
        if weight_format and (self.block_shape or weight_format.fixed_group):
            rows, columns = self.block_shape or (1, weight_format.fixed_group)
            if not weight_format.is_w8a8:
                rows = rows or 1  # vLLM writes groups of columns as [0, g].
            description |= {"scaling": "block", "block_rows": rows, "block_columns": columns}
        if weight_format and weight_format.is_w4a4:
            description |= {"static_input_scale": True, "static_intermediate_scale": True}
        return _core.Layer(json.dumps(description))
