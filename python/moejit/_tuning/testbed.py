"""Random layers, and calls of them as a server would make them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch

from moejit._core import ArgumentError
from moejit._tuning import jit_tune

Call = dict[str, Any]  # The arguments of `fused_experts`.

_L2S_PER_REPLAY = 8  # So that no call finds its weights in the cache.
_BYTES_OF_COPIES = 6e9
_FEWEST_CALLS, _MOST_CALLS = 2, 64
# What a testbed does not have, or takes from the GPU that it is on.
_FLAGS_LEFT_OUT = (
    *("--weighted-input", "--quantized-input", "--batch-invariant", "--bias", "--gemm1", "--power-of-two-scales"),
    *("--device-name", "--arch"),
)


@dataclass(frozen=True)
class Shape:
    """A rank's layer, in the words of `jit-tune shape`."""

    experts: int
    global_experts: int
    topk: int
    hidden: int
    intermediate: int
    dtype: str
    block_shape: list[int] | None
    per_channel: bool
    static_scales: bool
    activation: str
    weight_on_input: bool
    fp16_activations: bool

    @classmethod
    def of(cls, flags: Sequence[str]) -> "Shape":
        for flag in flags:
            if flag.replace("_", "-").startswith(_FLAGS_LEFT_OUT):
                raise ArgumentError(f"this command does not take {flag.partition('=')[0]}")
        answer = jit_tune.run("shape", flags)
        shape = cls(**{field.name: answer[field.name] for field in fields(cls)})
        if shape.dtype not in ("bf16", "fp16", "fp8_w8a8"):
            raise ArgumentError(f"this command takes bf16, fp16 and fp8_w8a8 layers, but this one is {shape.dtype}")
        if shape.topk > shape.global_experts:
            raise ArgumentError(f"--topk is {shape.topk}, but there are {shape.global_experts} experts")
        return shape

    @property
    def fp8(self) -> bool:
        return self.dtype == "fp8_w8a8"

    @property
    def gated(self) -> bool:
        return not self.activation.endswith("_no_mul")

    @property
    def activations(self) -> torch.dtype:
        return torch.float16 if self.fp16_activations else torch.bfloat16


class Testbed:
    """Copies of a random layer. `skew` is the spread of a router bias per expert, as for jit-tune."""

    def __init__(self, shape: Shape, device: torch.device, skew: float = 0) -> None:
        self.shape, self.device, self.skew = shape, device, skew
        self._random = torch.Generator(device).manual_seed(0)
        layer = self._random_layer()
        self._layer_bytes = layer["w1"].nbytes + layer["w2"].nbytes
        self._replay_bytes, copies = 0, 1
        if device.type == "cuda":
            self._replay_bytes = _L2S_PER_REPLAY * torch.cuda.get_device_properties(device).L2_cache_size
            room = min(_BYTES_OF_COPIES, torch.cuda.mem_get_info(device)[0] / 2)
            copies = min(int(room / self._layer_bytes), _MOST_CALLS)
        self._copies = [layer]
        for _ in range(copies - 1):
            self._copies.append({name: v.clone() if torch.is_tensor(v) else v for name, v in layer.items()})

    def calls(self, tokens: int) -> list[Call]:
        """The calls of one replay. Each has its own routing, and the next copy of the weights."""
        shape = self.shape
        share_read = 1 - (1 - shape.topk / shape.global_experts) ** tokens
        count = min(max(math.ceil(self._replay_bytes / (share_read * self._layer_bytes)), _FEWEST_CALLS), _MOST_CALLS)
        x = self.normal(tokens, shape.hidden).to(shape.activations)
        calls = []
        for index in range(count):
            logits = self.normal(tokens, shape.global_experts) + self.skew * self.normal(shape.global_experts)
            best, ids = logits.topk(shape.topk)
            batch = {"hidden_states": x, "topk_weights": best.softmax(1), "topk_ids": ids.int()}
            calls.append(self._copies[index % len(self._copies)] | batch)
        return calls

    def normal(self, *size: int) -> torch.Tensor:
        return torch.randn(size, generator=self._random, device=self.device)

    def scales(self, *size: int) -> torch.Tensor:
        """Near 1, and different enough for a wrong one to show."""
        return 0.5 + torch.rand(size, generator=self._random, device=self.device)

    def _random_layer(self) -> Call:
        shape = self.shape
        layer: Call = {
            "global_num_experts": shape.global_experts,
            "apply_router_weight_on_input": shape.weight_on_input,
        }
        if shape.global_experts > shape.experts:
            ids = torch.arange(shape.global_experts, dtype=torch.int32, device=self.device)
            layer["expert_map"] = torch.where(ids < shape.experts, ids, -1)
        if not shape.gated:  # One gate costs about as much as another, so SiLU stands for all.
            layer["activation"] = shape.activation
        if shape.fp8:
            layer.update(use_fp8_w8a8=True, per_channel_quant=shape.per_channel, block_shape=shape.block_shape)
        if shape.static_scales:
            layer.update(a1_scale=self.scales(1) / 16, a2_scale=self.scales(1) / 2)
        dtype = torch.float8_e4m3fn if shape.fp8 else shape.activations
        sizes = {"w1": ((1 + shape.gated) * shape.intermediate, shape.hidden), "w2": (shape.hidden, shape.intermediate)}
        for name, (rows, columns) in sizes.items():
            spread = columns**-0.5
            layer[name] = torch.empty(shape.experts, rows, columns, dtype=dtype, device=self.device)
            for expert in layer[name]:  # All at once might not fit in float32.
                expert.copy_(self.normal(rows, columns) * (1 if shape.fp8 else spread))
            if shape.block_shape:
                grid = [math.ceil(size / block) for size, block in zip((rows, columns), shape.block_shape, strict=True)]
            else:
                grid = [rows, 1] if shape.per_channel else []
            if shape.fp8:
                layer[f"{name}_scale"] = spread * self.scales(shape.experts, *grid)
        return layer


def rows_agree(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """Whether each row is off by at most `tolerance` of its length. A NaN never agrees."""
    miss, size = (result.float() - expected.float()).norm(dim=-1), expected.float().norm(dim=-1)
    return bool((miss <= tolerance * size).all())
