"""The least time that a GPU needs for a layer, whatever the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean

import torch

from moejit._tuning import timing
from moejit._tuning.reference import local_routes
from moejit._tuning.testbed import Testbed

_READ_BYTES = 1 << 32
_GEMM_SIZE = 8192


@dataclass(frozen=True)
class Rates:
    """What a GPU does in a microsecond."""

    bytes_read: float
    bf16_operations: float
    fp8_operations: float


def measure_rates(device: torch.device) -> Rates:
    """From a sum over a large tensor, and from cuBLAS on large square matrices."""
    memory = torch.randn(_READ_BYTES // 4, device=device)
    wide = torch.randn(2, _GEMM_SIZE, _GEMM_SIZE, dtype=torch.bfloat16, device=device)
    narrow, scale = wide.to(torch.float8_e4m3fn), torch.ones((), device=device)
    tasks: list[Callable[[], object]] = [memory.sum, lambda: wide[0] @ wide[1].T]
    if torch.cuda.get_device_capability(device) >= (8, 9):
        tasks.append(lambda: torch._scaled_mm(narrow[0], narrow[1].T, scale, scale, out_dtype=torch.bfloat16))
    reading, *multiplying = (timing.microseconds([task] * 4) for task in tasks)
    operations = 2 * _GEMM_SIZE**3
    return Rates(_READ_BYTES / reading, operations / multiplying[0], operations / multiplying[-1])


def floor_microseconds(testbed: Testbed, tokens: int, rates: Rates) -> float:
    """Moving the input, the output and the routed experts once, or else the arithmetic, whichever takes longer."""
    shape, batches = testbed.shape, testbed.batches(tokens)
    weights = (value for name, value in testbed.layer.items() if name.startswith(("w1", "w2")))
    expert_bytes: float = sum(tensor.nbytes for tensor in weights) / shape.experts
    routes = [local_routes(shape, batch.topk_ids) for batch in batches]
    moved = mean(len(torch.unique(ids)) for ids in routes) * expert_bytes + 2 * batches[0].hidden_states.nbytes
    operations = 2 * mean(map(len, routes)) * (2 + shape.gated) * shape.hidden * shape.intermediate
    rate = rates.fp8_operations if shape.activation_bits == 8 else rates.bf16_operations
    return max(moved / rates.bytes_read, operations / rate)
