"""Runs and checks the two GEMMs of vLLM's Triton layer, which are all of it that a config changes much."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import torch

from moejit._tuning.random_layer import Arguments
from moejit._tuning.search import Config
from moejit._tuning.testbed import Testbed

_TOLERANCE = 0.04  # A few roundings to bfloat16, and the short accumulator of FP8 tensor cores.


@dataclass(frozen=True)
class _Gemm:
    weights: str
    x: torch.Tensor
    x_scale: torch.Tensor | None
    routes_per_row: int
    weighted: bool
    out: torch.Tensor


class TritonGemms:
    """The GEMMs of one replay, on random inputs. `fused_moe` is vLLM's module."""

    def __init__(self, fused_moe: ModuleType, testbed: Testbed, tokens: int) -> None:
        self._fused_moe, self._testbed, self._tokens = fused_moe, testbed, tokens
        self._calls = testbed.calls(tokens)
        shape = testbed.shape
        self._gemms = [
            self._random_gemm("w1", shape.topk, weighted=shape.weight_on_input),
            self._random_gemm("w2", 1, weighted=not shape.weight_on_input),
        ]
        self._expected = [self._reference(gemm, self._calls[0]) for gemm in self._gemms]
        self._sorted: dict[int, list[Any]] = {}

    def launches(self, config: Config) -> list[Callable[[], None]]:
        """One for each call. Routes are sorted beforehand."""
        shape, rows = self._testbed.shape, config["BLOCK_SIZE_M"]
        if rows not in self._sorted:
            self._sorted[rows] = [
                self._fused_moe._prepare_expert_assignment(
                    call["topk_ids"],
                    config,
                    self._tokens,
                    shape.topk,
                    shape.global_experts,
                    call.get("expert_map"),
                    ignore_invalid_experts=True,
                )
                for call in self._calls
            ]
        return [partial(self._launch, config, *each) for each in zip(self._calls, self._sorted[rows], strict=True)]

    def are_right(self, config: Config) -> bool:
        for gemm in self._gemms:
            gemm.out.zero_()
        self.launches(config)[0]()
        pairs = zip(self._gemms, self._expected, strict=True)
        return all(_rows_agree(gemm.out, expected) for gemm, expected in pairs)

    def _launch(self, config: Config, call: Arguments, sorted_routes: Any) -> None:
        shape, tl = self._testbed.shape, self._fused_moe.tl
        for gemm in self._gemms:
            self._fused_moe.invoke_fused_moe_triton_kernel(
                gemm.x,
                call[gemm.weights],
                gemm.out,
                gemm.x_scale,
                call.get(f"{gemm.weights}_scale"),
                call["topk_weights"],
                *sorted_routes,
                gemm.weighted,
                gemm.routes_per_row,
                config,
                compute_type=tl.float16 if shape.activations == torch.float16 else tl.bfloat16,
                use_fp8_w8a8=shape.fp8,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=shape.per_channel,
                block_shape=shape.block_shape,
            )

    def _random_gemm(self, name: str, routes_per_row: int, weighted: bool) -> _Gemm:
        testbed, shape, weights = self._testbed, self._testbed.shape, self._calls[0][name]
        rows, columns = self._tokens * shape.topk // routes_per_row, weights.size(2)
        if shape.block_shape:
            scale = testbed.scales(rows, -(-columns // shape.block_shape[1]))
        else:
            scale = testbed.scales(rows, 1) if shape.per_channel else testbed.scales(1)
        x = testbed.normal(rows, columns).to(weights.dtype)
        out = x.new_empty(self._tokens, shape.topk, weights.size(1), dtype=shape.activations)
        return _Gemm(name, x, scale if shape.fp8 else None, routes_per_row, weighted, out)

    def _reference(self, gemm: _Gemm, call: Arguments) -> torch.Tensor:
        shape, scales = self._testbed.shape, call.get(f"{gemm.weights}_scale")
        rows, columns = shape.block_shape or (1, 1)
        x, ids = _scaled(gemm.x, gemm.x_scale, 1, columns), call["topk_ids"].flatten() - shape.first_expert
        result = torch.zeros_like(gemm.out).flatten(0, 1)
        for expert in ids[(ids >= 0) & (ids < shape.experts)].unique().tolist():
            weights = _scaled(call[gemm.weights][expert], None if scales is None else scales[expert], rows, columns)
            (routes,) = torch.where(ids == expert)
            factor = call["topk_weights"].view(-1, 1)[routes] if gemm.weighted else 1
            result[routes] = (factor * x[routes // gemm.routes_per_row] @ weights.T).to(result.dtype)
        return result.view_as(gemm.out)


def _rows_agree(result: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether each row is off by only a small share of its length. A NaN never agrees."""
    miss, size = (result.float() - expected.float()).norm(dim=-1), expected.float().norm(dim=-1)
    return bool((miss <= _TOLERANCE * size).all())


def _scaled(values: torch.Tensor, scales: torch.Tensor | None, rows: int, columns: int) -> torch.Tensor:
    """A matrix in float32, times a scale for all of it, for each row, or for each block of `rows` and `columns`."""
    if scales is None:
        return values.float()
    if scales.ndim == 2:
        scales = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: values.size(0), : values.size(1)]
    return values.float() * scales
