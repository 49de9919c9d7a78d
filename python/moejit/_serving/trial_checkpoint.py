"""A tiny random checkpoint of one layer's experts, with the result that they should give.

The tensors follow the conventions of checkpoints, not those of a server's parameters. The parameters only tell which
tensors the checkpoint has, and how many scales. Every dtype is stated, since servers make the model's their default.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch

from moejit import _core
from moejit._serving.layer import Layer
from moejit._tuning.reference import E2M1_VALUES, activate, float_scales

EXPERTS, WIDTH, TOKENS = 4, 256, 16  # The width is both sizes, and no server pads it.

_FP8 = torch.float8_e4m3fn
_BYTE_SPREAD, _E2M1_SPREAD, _NVFP4_GROUP_SCALE = 32, 3, 128
# They cover values up to 6 in int8, and up to 10 in NVFP4.
_INPUT_SCALE, _NVFP4_INPUT_SCALE = 0.05, 0.004
_SCALE_NAMES = ("weight_scale_inv", "weight_scale", "scales")

Tensors = dict[str, torch.Tensor]


class TrialCheckpoint:
    """`module` is the server's tiny layer before it is loaded, and `layer` describes the real one."""

    def __init__(self, module: Any, layer: Layer, *, is_gated: bool) -> None:
        parameters = module.named_parameters(recurse=False)
        self._parts: Mapping[str, torch.Tensor] = {name[3:]: it for name, it in parameters if name.startswith("w2_")}
        self._layer, self._format = layer, _core.formats.get(layer.quantization or "")
        self._is_awq, self._has_awq_zero_points = _awq_traits(module.quant_config)
        self._random = torch.Generator("cpu").manual_seed(0)
        self.tensors: dict[tuple[int, str, str], torch.Tensor] = {}  # By expert, projection and part.
        self._true: dict[tuple[int, str], torch.Tensor] = {}
        self._first_projections = ("gate_proj", "up_proj") if is_gated else ("gate_proj",)
        with torch.device("cpu"):
            for expert in range(EXPERTS):
                for projection in (*self._first_projections, "down_proj"):
                    stored, self._true[expert, projection] = self._matrix()
                    self.tensors |= {(expert, projection, part): it for part, it in stored.items()}
            self.hidden_states = self._normal(TOKENS, WIDTH).to(layer.dtype)
            self.topk_weights, self.topk_ids = self._normal(TOKENS, EXPERTS).softmax(1).topk(min(layer.topk, 2))

    @property
    def is_quantized_online(self) -> bool:
        return self._format is not None and self._has_plain_weights

    def expected(self, *, weight_on_input: bool) -> torch.Tensor:
        result = torch.zeros_like(self.hidden_states, dtype=torch.float32)
        for expert in range(EXPERTS):
            tokens, choices = torch.where(self.topk_ids == expert)
            router_weights = self.topk_weights[tokens, choices, None]
            before, after = (router_weights, 1) if weight_on_input else (1, router_weights)
            w1 = torch.cat([self._true[expert, projection] for projection in self._first_projections])
            intermediate = activate(before * self.hidden_states[tokens].float() @ w1.T, **self._layer.activation)
            result.index_add_(0, tokens, after * intermediate @ self._true[expert, "down_proj"].T)
        return result

    @property
    def _has_plain_weights(self) -> bool:
        return "weight" in self._parts and self._parts["weight"].dtype.itemsize == 2

    def _matrix(self) -> tuple[Tensors, torch.Tensor]:
        """Its stored tensors by name, and its true values."""
        if self._format is None or self._has_plain_weights:
            weight = (self._normal(WIDTH, WIDTH) * WIDTH**-0.5).to(self._layer.dtype)
            return {"weight": weight}, weight.float()
        if self._format.fixed_group:
            return self._e2m1(self._format.fixed_group)
        is_in_bytes = self._format.floats or self._format.is_w8a8
        return self._bytes(self._format.floats) if is_in_bytes else self._integers(self._format.bits)

    def _bytes(self, floats: bool) -> tuple[Tensors, torch.Tensor]:
        weight = (_BYTE_SPREAD * self._normal(WIDTH, WIDTH)).clamp(-127, 127).to(_FP8 if floats else torch.int8)
        like = self._parts[self._scale_name]
        scales = self._scales(like.shape[1:], _BYTE_SPREAD, as_exponents=like.dtype.itemsize == 1)
        stored = {"weight": weight, self._scale_name: scales, **self._if_asked("input_scale", _INPUT_SCALE)}
        return stored, weight.float() * _for_each_weight(float_scales(scales))

    def _e2m1(self, group: int) -> tuple[Tensors, torch.Tensor]:
        codes = torch.randint(16, (WIDTH, WIDTH), generator=self._random)
        values, shape = torch.tensor(E2M1_VALUES, dtype=torch.float32)[codes], torch.Size((WIDTH, WIDTH // group))
        stored = {self._first_of("weight_packed", "weight"): _packed(codes, 4)}
        if str(self._layer.quantization).startswith("mxfp4"):
            scales = self._scales(shape, _E2M1_SPREAD, as_exponents=True)
            stored[self._scale_name] = scales.view(self._parts[self._scale_name].dtype)
            return stored, values * _for_each_weight(float_scales(scales))
        scales = (_NVFP4_GROUP_SCALE * self._near_one(shape)).to(_FP8)
        overall = float(self._scales(torch.Size(), _E2M1_SPREAD * _NVFP4_GROUP_SCALE))
        stored |= {"weight_scale": scales}
        stored |= self._if_asked("weight_scale_2", overall) | self._if_asked("input_scale", _NVFP4_INPUT_SCALE)
        # compressed-tensors stores the reciprocals.
        stored |= self._if_asked("weight_global_scale", [1 / overall])
        stored |= self._if_asked("input_global_scale", [1 / _NVFP4_INPUT_SCALE])
        return stored, values * _for_each_weight(scales.float()) * overall

    def _integers(self, bits: int) -> tuple[Tensors, torch.Tensor]:
        middle, groups = 1 << (bits - 1), self._parts[self._scale_name].numel() // (EXPERTS * WIDTH)
        codes = torch.randint(2 * middle, (WIDTH, WIDTH), generator=self._random)
        scales = self._scales(torch.Size((WIDTH, groups)), middle / 2).to(self._layer.dtype)
        zeros = torch.full((WIDTH, groups), middle)
        if self._has_awq_zero_points or "weight_zero_point" in self._parts:
            zeros += torch.randint(-2, 3, zeros.shape, generator=self._random)
        if self._is_awq:
            stored = {"qweight": _awq_words(codes), "qzeros": _awq_words(zeros), "scales": scales.T}
        elif "qweight" in self._parts:  # GPTQ, which stores each zero point less one.
            stored = {"qweight": _words(codes, bits).T, "qzeros": _words(zeros.T - 1, bits), "scales": scales.T}
        elif "weight_packed" in self._parts:
            stored = {"weight_packed": _words(codes, bits), "weight_scale": scales}
            stored |= {"weight_zero_point": _words(zeros.T, bits).T}
        else:  # w4afp8, in two's complement.
            stored = {"weight": _packed(codes ^ middle, bits).view(torch.int8), self._scale_name: scales.float()}
            stored |= self._if_asked("input_scale", [_INPUT_SCALE])
        true = (codes - _for_each_weight(zeros)) * _for_each_weight(scales.float())
        return {part: tensor for part, tensor in stored.items() if part in self._parts}, true

    @property
    def _scale_name(self) -> str:
        return self._first_of(*_SCALE_NAMES)

    def _first_of(self, *names: str) -> str:
        for name in names:
            if name in self._parts:
                return name
        raise KeyError(f"the layer has none of the parameters {', '.join(names)}")

    def _if_asked(self, part: str, value: float | list[float]) -> Tensors:
        return {part: torch.tensor(value, dtype=torch.float32)} if part in self._parts else {}

    def _scales(self, shape: torch.Size, spread: float, *, as_exponents: bool = False) -> torch.Tensor:
        """With these, a product keeps the size of its input. They differ enough for a misplaced one to show."""
        scales = self._near_one(shape) / (math.sqrt(WIDTH) * spread)
        return (scales.log2().round() + 127).to(torch.uint8) if as_exponents else scales

    def _near_one(self, shape: torch.Size) -> torch.Tensor:
        return 0.5 + torch.rand(shape, generator=self._random, dtype=torch.float32)

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._random, dtype=torch.float32)


def _awq_traits(config: Any) -> tuple[bool, bool]:
    """Whether a server's quantization config is of AWQ's packing, and whether it then has zero points."""
    names = (type(config).__name__, getattr(config, "linear_quant_method", ""), getattr(config, "packing_format", ""))
    is_awq = "awq" in str(names).lower()
    is_asymmetric = getattr(config, "zero_point", getattr(config, "has_zp", not getattr(config, "sym", True)))
    return is_awq, is_awq and bool(is_asymmetric)


def _for_each_weight(blocks: torch.Tensor) -> torch.Tensor:
    blocks = blocks.view(len(blocks) if blocks.ndim else 1, -1)
    return blocks.repeat_interleave(WIDTH // blocks.size(0), 0).repeat_interleave(WIDTH // blocks.size(1), 1)


def _packed(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Along the rows, with the first value lowest."""
    return (codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8).contiguous()


def _words(codes: torch.Tensor, bits: int) -> torch.Tensor:
    return _packed(codes, bits).view(torch.int32)


def _awq_words(codes: torch.Tensor) -> torch.Tensor:
    """A word has eight rows of a column, in the order 0, 2, 4, 6, 1, 3, 5, 7."""
    return _words(torch.unflatten(codes.T, 1, (-1, 4, 2)).mT.flatten(1), 4)
