import math
from typing import Any

import torch

from moejit import _core
from moejit._core import ArgumentError


def _take(tensor: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    """Negative positions give zeros. Bytes are selected as such, since torch cannot fill float8."""
    raw = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    index = index.to(tensor.device)
    taken = raw.index_select(axis, index.clamp(min=0))
    return taken.index_fill_(axis, (index < 0).nonzero().flatten(), 0).view(tensor.dtype)


def _expect(name: str, tensor: torch.Tensor, *shape: int) -> None:
    """Cutting a tensor of another shape could give a shard that looks right."""
    if tensor.shape[: len(shape)] != shape:
        raise ArgumentError(f"{name} must be {list(shape)}, but is {list(tensor.shape)}")


def shard_experts(rank: int, world_size: int, *, w1: torch.Tensor, w2: torch.Tensor, **options: Any) -> dict[str, Any]:
    """Cuts one tensor-parallel rank's share out of a whole layer. The ranks' results sum to the layer's.

    It takes and returns the weights and options of `fused_experts`, by name. No weight is requantised. Ranks past 0
    get a `w2_bias` of zeros. An MXFP4 or NVFP4 shard holds whole groups, so the last ones may end in zeros.
    """
    weight_format = next((each for each in _core.formats.values() if options.get(each.flag)), None)
    packing = 8 // weight_format.bits if weight_format else 1
    fixed_group = weight_format.fixed_group if weight_format else 0
    hidden, whole = w2.size(1), w2.size(2) * packing
    if options.get("quant_config") is not None:
        raise ArgumentError("quant_config cannot be sharded; give the arguments that it holds")
    if not 0 <= rank < world_size:
        raise ArgumentError(f"rank must be from 0 to {world_size - 1}, but is {rank}")
    padded = fixed_group > 0 and world_size > 1
    if whole % (world_size if padded else 8 * world_size) != 0:
        parts = "equal parts" if padded else "multiples of 8"
        raise ArgumentError(f"world_size must cut the intermediate size of {whole} into {parts}")
    if w1.size(1) not in (whole, 2 * whole):
        raise ArgumentError(f"w1 must have {whole} or {2 * whole} rows, but has {w1.size(1)}")

    given = options.get("block_shape") or ((1, fixed_group) if fixed_group else None)
    if given and (len(given) != 2 or given[0] < 0 or given[1] < 1):
        raise ArgumentError(f"block_shape must be the rows and columns of a block, but is {given}")
    block = [max(given[0], 1), given[1]] if given else [1, max(hidden, whole)]
    try:
        # Blocks that a shard cuts through become smaller ones, whose scales repeat.
        width, refined = _core.shard_sizes(
            world_size, hidden, whole, weight_format, block if given and not fixed_group else None
        )
    except ArgumentError as error:
        raise ArgumentError(f"world_size cuts blocks of {block} into less than 8 columns") from error
    own = refined or block

    columns = torch.arange(rank * width, (rank + 1) * width)
    columns[columns >= whole] = -4 * whole
    activation = options.get("activation")
    if _core.interleaves_gate_and_up(str(getattr(activation, "value", activation)).strip()):
        rows = torch.stack([2 * columns, 2 * columns + 1], 1).flatten()
    else:
        rows = torch.cat([columns + first for first in range(0, w1.size(1), whole)])

    shard = {name: value for name, value in options.items() if value is not None}
    shard.update(w1=_take(w1, 1, rows), w2=_take(w2, 2, columns[::packing] // packing))
    if "w1_bias" in shard:
        _expect("w1_bias", shard["w1_bias"], *w1.shape[:2])
        shard["w1_bias"] = _take(shard["w1_bias"], 1, rows)
    if "w2_bias" in shard and rank > 0:
        shard["w2_bias"] = torch.zeros_like(shard["w2_bias"])
    if own != block:
        shard["block_shape"] = [own[0] if given and given[0] else 0, own[1]]
    across = torch.arange(hidden)
    first, second = (rows, across, w1.size(1), hidden), (across, columns, hidden, whole)
    for name, (down, along, height, depth), per_byte in (
        ("w1_scale", first, 1),
        ("w2_scale", second, 1),
        ("w1_zp", first, packing),
        ("w2_zp", second, packing),
    ):
        # One scale for a whole expert serves every shard.
        if name in shard and (given or shard[name].numel() > len(w1)):
            grid = math.ceil(height / block[0] / per_byte), math.ceil(depth / block[1])
            _expect(name, shard[name], len(w1), *grid[: 2 if given else 1])
            values = _take(shard[name], 1, down[:: own[0] * per_byte] // (block[0] * per_byte))
            shard[name] = _take(values, 2, along[:: own[1]] // block[1]) if given else values
    return shard
