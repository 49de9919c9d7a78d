"""Random weights in each of moejit's formats, made on the generator's device."""

import math
from typing import Any

import torch

from moejit._tuning.shape import Shape

Arguments = dict[str, Any]  # Of `fused_experts`.

_VALUES_AT_ONCE = 1 << 26  # A whole layer might not fit in float32.
# The standard deviations of the stored values, which their scales undo.
_BYTE_SPREAD, _E2M1_SPREAD = 32, 3
_NVFP4_GROUP_SCALE = 128
# They cover the largest values of a batch, and are fine enough for int8.
_STATIC_SCALES = {"a1_scale": 1 / 20, "a2_scale": 1 / 8}


def random_layer(shape: Shape, random: torch.Generator) -> Arguments:
    """All arguments but those of a batch. Both GEMMs roughly keep the size of their inputs."""
    layer: Arguments = {
        "activation": shape.activation,
        "gemm1_alpha": shape.gemm1_alpha,
        "gemm1_beta": shape.gemm1_beta,
        "gemm1_clamp_limit": shape.gemm1_clamp_limit,
        "apply_router_weight_on_input": shape.weight_on_input,
        "global_num_experts": shape.global_experts,
    }
    if shape.expert_parallel:
        local = torch.arange(shape.global_experts, dtype=torch.int32, device=random.device) - shape.first_expert
        layer["expert_map"] = local.where((local >= 0) & (local < shape.experts), -1)
    if shape.format:
        layer |= {
            shape.format.flag: True,
            "block_shape": shape.block_shape or shape.integer_groups,
            "per_channel_quant": shape.per_channel and shape.format.is_w8a8,
            "power_of_two_scales": shape.power_of_two_scales,
        }
    if shape.static_scales:
        layer |= {name: torch.full((1,), scale, device=random.device) for name, scale in _STATIC_SCALES.items()}
    matrices = {
        "w1": _Matrix(shape, random, 1 + shape.gated, shape.intermediate, shape.hidden),
        "w2": _Matrix(shape, random, 1, shape.hidden, shape.intermediate),
    }
    for name, matrix in matrices.items():
        layer |= {name + suffix: tensor for suffix, tensor in matrix.tensors().items()}
    return layer


def near_one(random: torch.Generator, *size: int) -> torch.Tensor:
    """Scales that differ enough for a wrong one to show."""
    return 0.5 + torch.rand(size, generator=random, device=random.device)


class _Matrix:
    """One of the two matrices of all experts. Its `parts` are the gate and up halves, or the whole."""

    def __init__(self, shape: Shape, random: torch.Generator, parts: int, rows_of_part: int, columns: int) -> None:
        self.shape, self.random = shape, random
        self.parts, self.rows, self.columns = parts, parts * rows_of_part, columns
        self.weight_size: float = columns**-0.5

    def tensors(self) -> dict[str, torch.Tensor]:
        """By what follows "w1" or "w2" in an argument's name."""
        shape = self.shape
        if shape.format is None:
            tensors = {"": self._normal(self.weight_size, shape.activations)}
        elif shape.format.fixed_group:
            tensors = self._e2m1(shape.format.fixed_group)
        elif shape.integer_groups:
            tensors = self._unsigned(shape.format.bits, shape.integer_groups[1])
        else:
            values = self._normal(_BYTE_SPREAD, torch.float8_e4m3fn if shape.format.floats else torch.int8)
            scales = self._byte_scales() * (self.weight_size / _BYTE_SPREAD)
            tensors = {"": values, "_scale": _exponents(scales) if shape.e8m0_scales else scales}
        if shape.bias:
            tensors["_bias"] = (self._near_one(self.rows) - 1).to(shape.activations)
        return tensors

    def _e2m1(self, group: int) -> dict[str, torch.Tensor]:
        codes, scales = self._bytes(0, 256, self.rows, self.columns // 2), self._group_scales(group)
        size = self.weight_size / _E2M1_SPREAD
        if self.shape.dtype.startswith("mxfp4"):
            return {"": codes, "_scale": _exponents(scales * size)}
        # Gate and up share their global scale, since vLLM's kernels take only one.
        overall = (self._near_one(1) * (size / _NVFP4_GROUP_SCALE)).repeat(1, self.parts).squeeze(1)
        return {"": codes, "_scale": (scales * _NVFP4_GROUP_SCALE).to(torch.float8_e4m3fn), "_global_scale": overall}

    def _unsigned(self, bits: int, group: int) -> dict[str, torch.Tensor]:
        per_byte, middle = 8 // bits, 1 << (bits - 1)
        scales = self._group_scales(group) * (self.weight_size * math.sqrt(3) / middle)
        codes = self._bytes(0, 256, self.rows, self.columns // per_byte)
        tensors = {"": codes, "_scale": scales.to(self.shape.activations)}
        if self.shape.zero_points:
            zeros = self._bytes(middle - 2, middle + 2, *scales.shape[1:])
            tensors["_zp"] = zeros[:, ::2] | zeros[:, 1::2] << 4 if bits == 4 else zeros
        return tensors

    def _byte_scales(self) -> torch.Tensor:
        shape = self.shape
        if not (shape.block_shape and shape.checkpoint_block_shape):
            per_row = (self.rows, 1) if shape.activation_bits == 8 else (self.rows,)
            return self._near_one(*(per_row if shape.per_channel else ()))
        (height, width), (whole_height, whole_width) = shape.block_shape, shape.checkpoint_block_shape
        # The pieces of a checkpoint's block share its scale, so that vLLM can run them as one block too.
        parts = 1 if shape.interleaved or height == whole_height else self.parts
        down = torch.arange(0, self.rows // parts, height, device=self.random.device) // whole_height
        along = torch.arange(0, self.columns, width, device=self.random.device) // whole_width
        return self._near_one(parts, len(down), len(along))[:, :, down][..., along].flatten(1, 2).contiguous()

    def _group_scales(self, group: int) -> torch.Tensor:
        return self._near_one(self.rows, math.ceil(self.columns / group))

    def _near_one(self, *size: int) -> torch.Tensor:
        return near_one(self.random, self.shape.experts, *size)

    def _bytes(self, low: int, high: int, *size: int) -> torch.Tensor:
        whole = (self.shape.experts, *size)
        return torch.randint(low, high, whole, generator=self.random, dtype=torch.uint8, device=self.random.device)

    def _normal(self, spread: float, dtype: torch.dtype) -> torch.Tensor:
        values = torch.empty(self.shape.experts, self.rows, self.columns, dtype=dtype, device=self.random.device)
        for piece in torch.split(values.view(-1), _VALUES_AT_ONCE):
            normal = torch.empty_like(piece, dtype=torch.float32).normal_(0, spread, generator=self.random)
            piece.copy_(normal.clamp_(-127, 127))
        return values


def _exponents(scales: torch.Tensor) -> torch.Tensor:
    """The nearest powers of two, in E8M0."""
    return scales.log2().round_().add_(127).to(torch.uint8)
