"""The tutorials' three jobs in Triton, each under Triton's autotuner, as rivals for against_triton.py."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def _multiprocessors() -> int:
    return torch.cuda.get_device_properties().multi_processor_count


@triton.autotune(
    [
        triton.Config({"ROWS": rows, "BLOCKS_PER_SM": blocks, "EVICTION": policy}, num_warps=warps, num_stages=stages)
        for policy in ("", "evict_first")
        for rows in (1, 2)
        for warps in (2, 4, 8, 16)
        for blocks, stages in ((0, 1), (4, 3), (8, 1))  # 0 is a program for each item.
    ],
    key=["m", "H"],
)
@triton.jit
def _rms_norm(
    x,
    weight,
    epsilon,
    out,
    out_scales,
    m,
    H: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCKS_PER_SM: tl.constexpr,
    EVICTION: tl.constexpr,
):
    groups = tl.arange(0, PADDED // 128)[None, :, None]
    columns = groups * 128 + tl.arange(0, 128)[None, None, :]
    for item in tl.range(tl.program_id(0), tl.cdiv(m, ROWS), tl.num_programs(0)):
        rows = item * ROWS + tl.arange(0, ROWS)[:, None, None]
        inside = (rows < m) & (groups < H // 128)
        values = tl.load(x + rows * H + columns, mask=inside, other=0.0, eviction_policy=EVICTION).to(tl.float32)
        squares = tl.sum(tl.reshape(values * values, ROWS, PADDED), 1)[:, None, None]
        normed = (
            values
            * tl.rsqrt(squares * (1 / H) + epsilon)
            * tl.load(weight + columns, mask=groups < H // 128).to(tl.float32)
        )
        scales = tl.maximum(tl.max(tl.abs(normed), 2, keep_dims=True), 1e-10) * (1 / 448.0)
        tl.store(out + rows * H + columns, (normed * (1.0 / scales)).to(tl.float8e4nv), mask=inside)
        tl.store(out_scales + rows * (H // 128) + groups, scales, mask=inside)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, epsilon: float, out: torch.Tensor, scales: torch.Tensor) -> None:
    m, hidden = x.shape

    def grid(config: dict[str, int]) -> tuple[int]:
        return (config["BLOCKS_PER_SM"] * _multiprocessors() or triton.cdiv(m, config["ROWS"]),)

    _rms_norm[grid](x, weight, epsilon, out, scales, m, hidden, triton.next_power_of_2(hidden))


def _set_gemm_boxes(arguments: dict[str, Any]) -> None:
    arguments["x"].block_shape = arguments["out"].block_shape = [arguments["BLOCK_M"], 128]


@triton.autotune(
    [
        triton.Config(
            {"BLOCK_M": rows, "GROUP_M": group, "BLOCKS_PER_SM": blocks},
            num_warps=warps,
            num_stages=stages,
            pre_hook=_set_gemm_boxes,
        )
        for rows, warps in ((64, 4), (128, 8), (128, 4), (256, 16))
        for stages in (3, 4)
        for group in (8, 16)
        for blocks in (0, 2 if rows == 64 else 1)
    ],
    key=["m", "N", "K"],
)
@triton.jit
def _block_scaled_gemm(
    x,
    x_scales,
    w,
    w_scales,
    out,
    m,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    GROUP_M: tl.constexpr,
    BLOCKS_PER_SM: tl.constexpr,
):
    down, across = tl.cdiv(m, BLOCK_M), N // 128
    for item in tl.range(tl.program_id(0), down * across, tl.num_programs(0)):
        first = item // (GROUP_M * across) * GROUP_M
        size, within = tl.minimum(GROUP_M, down - first), item - first * across
        row, block = (first + within % size) * BLOCK_M, within // size
        rows = tl.minimum(row + tl.arange(0, BLOCK_M), m - 1)
        total = tl.zeros((BLOCK_M, 128), tl.float32)
        for step in tl.range(K // 128):
            scales = tl.load(x_scales + rows * (K // 128) + step) * tl.load(w_scales + block * (K // 128) + step)
            total += tl.dot(x.load([row, step * 128]), w.load([block * 128, step * 128]).T) * scales[:, None]
        out.store([row, block * 128], total.to(tl.bfloat16))


def block_scaled_gemm(x: Any, w: Any, out: torch.Tensor) -> None:
    (m, n), k = out.shape, x.values.shape[1]

    def grid(config: dict[str, int]) -> tuple[int]:
        return (config["BLOCKS_PER_SM"] * _multiprocessors() or triton.cdiv(m, config["BLOCK_M"]) * (n // 128),)

    x_map, w_map, out_map = (TensorDescriptor.from_tensor(tensor, [128, 128]) for tensor in (x.values, w.values, out))
    _block_scaled_gemm[grid](x_map, x.scales, w_map, w.scales, out_map, m, n, k)


def _set_attention_boxes(arguments: dict[str, Any]) -> None:
    arguments["q"].block_shape = arguments["out"].block_shape = [arguments["BLOCK_M"], arguments["D"]]
    arguments["k"].block_shape = arguments["v"].block_shape = [arguments["BLOCK_N"], arguments["D"]]


@triton.jit
def _attend(
    total,
    peak,
    weight_sum,
    queries,
    k,
    v,
    base,
    start,
    stop,
    rows,
    SCALE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    MASKED: tl.constexpr,
):
    for first in tl.range(start, stop, BLOCK_N):
        scores = tl.dot(queries, k.load([base + first, 0]).T)
        if MASKED:
            scores = tl.where(rows[:, None] >= first + tl.arange(0, BLOCK_N)[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        weights, decay = tl.exp2(scores * SCALE - new_peak[:, None]), tl.exp2(peak - new_peak)
        weight_sum, peak = weight_sum * decay + tl.sum(weights, 1), new_peak
        total = tl.dot(weights.to(tl.bfloat16), v.load([base + first, 0]), total * decay[:, None])
    return total, peak, weight_sum


@triton.autotune(
    [
        triton.Config(
            {"BLOCK_M": rows, "BLOCK_N": columns},
            num_warps=warps,
            num_stages=stages,
            maxnreg=registers,
            pre_hook=_set_attention_boxes,
        )
        for rows, columns, warps, registers in (
            (128, 128, 8, None),
            (128, 64, 8, None),
            (128, 64, 8, 128),
            (128, 64, 4, None),
            (64, 64, 4, None),
            (64, 64, 4, 168),
            (256, 64, 16, None),
        )
        for stages in (2, 3, 4)
    ],
    key=["tokens", "D"],
)
@triton.jit
def _attention(
    q, k, v, out, tokens, D: tl.constexpr, SCALE: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    # The longest tiles start first.
    base, start = tl.program_id(1) * tokens, (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK_M
    queries, rows = q.load([base + start, 0]), start + tl.arange(0, BLOCK_M)
    total, peak, weight_sum = (
        tl.zeros((BLOCK_M, D), tl.float32),
        tl.full((BLOCK_M,), float("-inf"), tl.float32),
        tl.zeros((BLOCK_M,), tl.float32),
    )
    total, peak, weight_sum = _attend(
        total, peak, weight_sum, queries, k, v, base, 0, start, rows, SCALE, BLOCK_N, False
    )
    total, peak, weight_sum = _attend(
        total, peak, weight_sum, queries, k, v, base, start, start + BLOCK_M, rows, SCALE, BLOCK_N, True
    )
    out.store([base + start, 0], (total * (1.0 / weight_sum)[:, None]).to(tl.bfloat16))


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor) -> None:
    """The tokens must be a multiple of 256."""
    heads, tokens, size = q.shape
    maps = [TensorDescriptor.from_tensor(tensor.view(-1, size), [64, size]) for tensor in (q, k, v, out)]
    _attention[lambda config: (tokens // config["BLOCK_M"], heads)](*maps, tokens, size, 1.4426950408889634 / size**0.5)
