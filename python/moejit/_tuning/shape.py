"""One rank's layer, as the flags of `jit-tune shape` name it."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch

from moejit import _core
from moejit._core import ArgumentError
from moejit._tuning import jit_tune

# What a testbed does not have, or takes from the GPU that it is on.
_FLAGS_LEFT_OUT = (
    *("--weighted-input", "--quantized-input", "--batch-invariant", "--server", "--all2all-backend"),
    *("--device-name", "--arch"),
)


@dataclass(frozen=True)
class Shape:
    """The fields have the names that `jit-tune shape` prints, except for the last two."""

    experts: int
    global_experts: int
    ep_rank: int
    topk: int
    hidden: int
    intermediate: int
    dtype: str
    block_shape: list[int] | None
    group_size: int | None
    zero_points: bool
    e8m0_scales: bool
    per_channel: bool
    static_scales: bool
    power_of_two_scales: bool
    activation: str
    gemm1_alpha: float | None
    gemm1_beta: float | None
    gemm1_clamp_limit: float | None
    bias: bool
    weight_on_input: bool
    fp16_activations: bool
    ranks: int
    checkpoint_block_shape: list[int] | None  # Larger than `block_shape` where the shard cuts through the blocks.

    @classmethod
    def of(cls, flags: Sequence[str], *, refused: tuple[str, ...] = (), for_moejit: bool = True) -> "Shape":
        """`refused` has the beginnings of further flags that the caller cannot honour."""
        flags = [_with_hyphens(flag) for flag in flags]
        for flag in flags:
            if flag.startswith(_FLAGS_LEFT_OUT + refused):
                raise ArgumentError(f"this command does not take {flag.partition('=')[0]}")
        shard = _described(flags)
        if shard["topk"] > shard["global_experts"]:
            raise ArgumentError(f"--topk is {shard['topk']}, but there are {shard['global_experts']} experts")
        if for_moejit and shard["layer"] is None:
            raise ArgumentError(f"moejit cannot run this {shard['dtype']} layer")
        ranks, without_ranks = _split_off_ranks(flags)
        may_cut_blocks = shard["block_shape"] and ranks > 1 and shard["experts"] == shard["global_experts"]
        whole = _described(without_ranks) if may_cut_blocks else shard
        shard |= {"ranks": ranks, "checkpoint_block_shape": whole["block_shape"]}
        return cls(**{field.name: shard[field.name] for field in fields(cls)})

    @property
    def format(self) -> _core.Format | None:
        """None for 16-bit weights."""
        return _core.formats.get(self.dtype)

    @property
    def fp8(self) -> bool:
        return self.dtype == "fp8_w8a8"

    @property
    def activation_bits(self) -> int:
        return 8 if self.dtype.endswith("a8") else 16

    @property
    def activations(self) -> torch.dtype:
        return torch.float16 if self.fp16_activations else torch.bfloat16

    @property
    def gated(self) -> bool:
        return not self.activation.endswith("_no_mul")

    @property
    def interleaved(self) -> bool:
        """Whether gate rows and up rows alternate in w1."""
        return self.activation == "swigluoai"

    @property
    def expert_parallel(self) -> bool:
        return self.experts < self.global_experts

    @property
    def first_expert(self) -> int:
        """The global id of this rank's first expert. The lower ranks get those that do not divide evenly."""
        share, rest = divmod(self.global_experts, self.ranks)
        return self.ep_rank * share + min(self.ep_rank, rest)

    @property
    def integer_groups(self) -> list[int] | None:
        """The `block_shape` of unsigned integers, as the plug-ins give it. None for all other weights."""
        if not self.dtype.startswith("int") or self.dtype == "int8_w8a8" or self.block_shape:
            return None
        if self.group_size:
            return [0, math.gcd(self.group_size, self.hidden, self.intermediate)]
        is_unsigned = self.dtype.startswith("int4") or self.zero_points
        return [0, max(self.hidden, self.intermediate)] if is_unsigned else None


def _with_hyphens(flag: str) -> str:
    name, equals, value = flag.partition("=")
    return name.replace("_", "-") + equals + value if flag.startswith("--") else flag


def _described(flags: Sequence[str]) -> dict[str, Any]:
    answer = jit_tune.run("shape", flags)
    if answer["group_size"] and answer["dtype"].startswith(("fp8", "int8_w8a8")):  # These have blocks of one row.
        answer |= {"block_shape": [1, answer["group_size"]], "group_size": None}
    return answer


def _split_off_ranks(flags: Sequence[str]) -> tuple[int, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--tp-size", "--tensor-parallel-size", type=int, default=1)
    options, others = parser.parse_known_args(flags)
    return options.tp_size, others
