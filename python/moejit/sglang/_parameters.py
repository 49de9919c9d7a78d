"""Gives a layer its parameters in the layout that moejit reads. SGLang's own loader shards and fills them.

A tensor that needs converting is converted as it arrives. So there is no second copy, and updates work as loads do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from moejit._serving import packing
from moejit._serving.policy import Declined
from moejit.sglang._formats import Format, Part

Loader = Callable[..., None]


def shard_width(module: Any, stored: Format) -> int:
    """The intermediate size that this rank needs room for."""
    width: int = module.intermediate_size_per_partition
    if stored.is_integer or stored.group is None or width % stored.group == 0:
        return width
    if module.with_bias and module.quant_config.get_name() == "mxfp4":
        return stored.group * math.ceil(width / stored.group)  # gpt-oss deals out whole groups.
    raise Declined(
        f"tensor parallelism leaves each rank an intermediate size of {width}, which cuts through the groups of "
        f"{stored.group} weights that share a scale; choose another --tp-size, or add --ep-size"
    )


def shard_group(module: Any, stored: Format) -> int:
    """The columns that share a scale on this rank. Where a shard cuts a group, its scale is repeated."""
    return math.gcd(stored.group or 0, module.hidden_size, shard_width(module, stored))


def create(module: Any, stored: Format, load: Loader) -> None:
    experts, hidden, width = module.num_local_experts, module.hidden_size, shard_width(module, stored)
    group, per_byte = shard_group(module, stored), 8 // stored.bits
    is_gated = module.moe_runner_config.is_gated
    whole_width = width if module.use_presharded_weights else width * module.moe_tp_size

    def add(matrix: str, part: Part | None, shape: tuple[int, ...], loader: Loader, scaling: str = "group") -> None:
        if part is None:
            return
        # Zeros make padding harmless. SGLang takes a scale of 1 for an input scale that is not loaded yet.
        make = torch.ones if scaling == "tensor" or part.dtype == torch.float8_e8m0fnu else torch.zeros
        parameter: Any = torch.nn.Parameter(make(shape, dtype=part.dtype or module.params_dtype), requires_grad=False)
        parameter.weight_loader, parameter.quant_method = functools.partial(_convert, part, loader), scaling
        module.register_parameter(f"{matrix}_{part.name}", parameter)

    for matrix, rows, columns, whole_columns, one_each in (
        ("w13", 2 * width if is_gated else width, hidden, hidden, (experts, 2) if is_gated else (experts,)),
        ("w2", hidden, width, whole_width, (experts,)),
    ):
        load_groups = functools.partial(_repeat, (stored.group or whole_columns) // group, load)
        add(matrix, stored.weights, (experts, rows, columns // per_byte), functools.partial(_check_quantized, load))
        add(matrix, stored.scales, (experts, rows, columns // group), load_groups)
        add(matrix, stored.zero_points, (experts, rows // per_byte, columns // group), load_groups)
        add(matrix, stored.global_scale, one_each, load, "tensor")
        add(matrix, stored.input_scale, one_each, functools.partial(_overwrite, load), "tensor")
        if module.with_bias:
            add(matrix, Part("weight_bias"), (experts, rows), load)
        for name in stored.unused:
            # Llama-4 writes scales without asking their loader, so each expert has a place.
            add(matrix, Part(name, torch.float32), (experts,), _discard)


def _convert(part: Part, load: Loader, param: Any, loaded_weight: torch.Tensor, *where: Any, **options: Any) -> None:
    if part.convert:
        loaded_weight = part.convert(loaded_weight.to(param.device))
    if part.dtype == torch.uint8 and loaded_weight.dtype == torch.int32:
        loaded_weight = packing.as_bytes(loaded_weight)
    load(param, loaded_weight, *where, **options)


def _repeat(times: int, load: Loader, param: Any, tensor: torch.Tensor, *where: Any, **options: Any) -> None:
    load(param, tensor if times == 1 else tensor.repeat_interleave(times, -1), *where, **options)


def _check_quantized(load: Loader, param: Any, tensor: torch.Tensor, *where: Any, **options: Any) -> None:
    """Copying would cast the values without a word, and leave the old scales."""
    if tensor.element_size() > 1:
        raise ValueError(f"the experts are quantised, so they cannot load weights in {tensor.dtype}")
    load(param, tensor, *where, **options)


def _overwrite(load: Loader, param: Any, tensor: torch.Tensor, weight_name: str, *where: Any, **options: Any) -> None:
    """Under its own name, SGLang would refuse an input scale that differs from the one that it replaces."""
    load(param, tensor, weight_name.replace("input_scale", "scale"), *where, **options)


def _discard(*_: Any, **__: Any) -> None:
    pass
