"""What a testbed's layer should give, in float32 and with no rounding of its activations."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import gelu, silu

from moejit._tuning.random_layer import Arguments
from moejit._tuning.shape import Shape

E2M1_VALUES = [sign * magnitude for sign in (1, -1) for magnitude in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
# How far a token may be off, by the bits of the activations. Rounding them causes at most about half of that.
TOLERANCES = {16: 0.03, 8: 0.15, 4: 0.45}

_PLAIN_FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": silu,
    "gelu": gelu,
    "gelu_tanh": partial(gelu, approximate="tanh"),
    "relu2": lambda values: values.relu().square(),
}
# The alpha, beta and limit that each kind of SwiGLU has unless the layer gives them.
_SWIGLU_CONSTANTS = {
    "silu": (1.0, 0.0, torch.inf),
    "swigluoai": (1.702, 1.0, 7.0),
    "swigluoai_uninterleave": (1.0, 0.0, torch.inf),
    "swiglustep": (1.0, 0.0, 7.0),
}


def exact_result(
    shape: Shape, layer: Arguments, x: torch.Tensor, topk_weights: torch.Tensor, topk_ids: torch.Tensor
) -> torch.Tensor:
    """This rank's part of the result."""
    result = torch.zeros_like(x, dtype=torch.float32)
    for expert in torch.unique(local_routes(shape, topk_ids)).tolist():
        tokens, choices = torch.where(topk_ids == shape.first_expert + expert)
        router_weights = topk_weights[tokens, choices, None]
        before, after = (router_weights, 1) if shape.weight_on_input else (1, router_weights)
        product = before * _product(shape, layer, "w1", expert, x[tokens].float())
        intermediate = activate(product, shape.activation, shape.gemm1_alpha, shape.gemm1_beta, shape.gemm1_clamp_limit)
        result.index_add_(0, tokens, after * _product(shape, layer, "w2", expert, intermediate))
    return result


def local_routes(shape: Shape, topk_ids: torch.Tensor) -> torch.Tensor:
    """The local expert of each route that stays on this rank."""
    ids = topk_ids - shape.first_expert
    return ids[(ids >= 0) & (ids < shape.experts)]


def true_weights(shape: Shape, layer: Arguments, name: str, expert: int) -> torch.Tensor:
    """The values that one expert's "w1" or "w2" stands for."""
    stored: torch.Tensor = layer[name][expert]
    if shape.format is None:
        return stored.float()
    values = _nibbles(stored, 1) if shape.format.bits == 4 else stored.float()
    block = layer["block_shape"] or (1, shape.format.fixed_group)
    if shape.format.fixed_group:
        values = values.new_tensor(E2M1_VALUES)[values.long()]
    elif shape.zero_points:
        zeros = layer[f"{name}_zp"][expert]
        values -= _for_each_weight(_nibbles(zeros, 0) if shape.format.bits == 4 else zeros.float(), block, values)
    elif shape.integer_groups:
        values -= 1 << (shape.format.bits - 1)
    if (overall := layer.get(f"{name}_global_scale")) is not None:
        values *= overall[expert].flatten()[0]
    scales = float_scales(layer[f"{name}_scale"][expert])
    return values * (_for_each_weight(scales, block, values) if block[1] else scales.view(-1, 1))


def float_scales(scales: torch.Tensor) -> torch.Tensor:
    """An E8M0 scale is the exponent field of a float32."""
    return (scales.int() << 23).view(torch.float32) if scales.dtype == torch.uint8 else scales.float()


def activate(
    product: torch.Tensor,
    activation: str,
    gemm1_alpha: float | None = None,
    gemm1_beta: float | None = None,
    gemm1_clamp_limit: float | None = None,
) -> torch.Tensor:
    if activation.endswith("_no_mul"):
        return _PLAIN_FUNCTIONS[activation.removesuffix("_no_mul")](product)
    gate, up = (product[:, ::2], product[:, 1::2]) if activation == "swigluoai" else product.chunk(2, 1)
    if activation == "situ":
        return _soft_cap(gate, gemm1_alpha) * gate.sigmoid() * _soft_cap(up, gemm1_beta)
    if activation not in _SWIGLU_CONSTANTS:
        return _PLAIN_FUNCTIONS[activation](gate) * up
    given = gemm1_alpha, gemm1_beta, gemm1_clamp_limit
    alpha, beta, limit = (b if a is None else a for a, b in zip(given, _SWIGLU_CONSTANTS[activation], strict=True))
    capped = gate.clamp(max=limit)
    swish = silu(gate).clamp(max=limit) if activation == "swiglustep" else capped * (alpha * capped).sigmoid()
    return swish * (up.clamp(-limit, limit) + beta)


def errors(results: torch.Tensor, expected: torch.Tensor) -> tuple[float, float]:
    """Of all tokens together, and of the worst one. A token with few local routes is judged by the usual size."""
    misses, sizes = (results - expected).norm(dim=-1), expected.norm(dim=-1)
    usual = sizes.square().mean().sqrt().clamp(min=torch.finfo().tiny)
    return float(misses.square().mean().sqrt() / usual), float((misses / sizes.maximum(usual)).max())


def _product(shape: Shape, layer: Arguments, name: str, expert: int, inputs: torch.Tensor) -> torch.Tensor:
    product = inputs @ true_weights(shape, layer, name, expert).T
    return product.add_(layer[f"{name}_bias"][expert]) if shape.bias else product


def _nibbles(packed: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.stack([packed % 16, packed // 16], axis + 1).flatten(axis, axis + 1).float()


def _for_each_weight(blocks: torch.Tensor, block: tuple[int, int], weights: torch.Tensor) -> torch.Tensor:
    repeated = blocks.repeat_interleave(max(block[0], 1), 0).repeat_interleave(block[1], 1)
    return repeated[: weights.size(0), : weights.size(1)]


def _soft_cap(values: torch.Tensor, cap: float | None) -> torch.Tensor:
    return cap * (values / cap).tanh() if cap else values
