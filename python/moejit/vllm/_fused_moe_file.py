"""Gives vLLM's fused_moe.py as a module, from the installed vLLM or from the bare file."""

import ast
import importlib
import os
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from moejit._core import ArgumentError
from moejit._tuning.timing import device_name


def installed() -> ModuleType:
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")  # Else its log would mix with a JSON result.
    return importlib.import_module("vllm.model_executor.layers.fused_moe.fused_moe")


def load(path: Path, device: torch.device) -> ModuleType:
    """Runs the file without the rest of vLLM. Only its GEMM launcher and its choice of configs will work."""
    try:
        statements = ast.parse(path.read_bytes(), path).body
    except (OSError, SyntaxError, ValueError) as error:
        raise ArgumentError(f"{path} is not vLLM's fused_moe.py: {error}") from error
    module = ModuleType("fused_moe")
    vars(module).update(_stand_ins(device), __file__=str(path))
    for statement in statements:
        if not re.match(r"(from|import) vllm\b", ast.unparse(statement)):
            with suppress(NameError):  # It needs a part of vLLM that has no stand-in, and so stays undefined.
                exec(compile(ast.Module([statement], []), path, "exec"), vars(module))
    return module


def _stand_ins(device: torch.device) -> dict[str, Any]:
    def nothing(*arguments: object, **options: object) -> None:
        return None

    triton, rocm = importlib.import_module("triton"), torch.version.hip is not None
    gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" and not rocm else None
    return {
        "triton": triton,
        "tl": triton.language,
        "logger": SimpleNamespace(info_once=nothing, warning_once=nothing),
        "envs": SimpleNamespace(
            VLLM_BATCH_INVARIANT=False, VLLM_TUNED_CONFIG_FOLDER=os.environ.get("VLLM_TUNED_CONFIG_FOLDER")
        ),
        "current_platform": SimpleNamespace(
            is_rocm=lambda: rocm,
            is_cuda=lambda: bool(gpu),
            is_device_capability_family=lambda capability: gpu and gpu.major == capability // 10,
            is_integrated_gpu=lambda index: gpu and gpu.is_integrated,
        ),
        "get_device_name_as_file_name": lambda: re.sub(r"[\s/]+", "_", device_name(device)),
        "enable_swap_ab": lambda rows, columns: bool(gpu and gpu.major == 9 and rows < 64 <= columns),
        "set_triton_allocator": nothing,  # Only descriptors that a kernel makes need one, and those are off.
        "resolve_moe_use_td": lambda: False,
        "warn_if_moe_use_td_ineffective": nothing,
        "moe_align_block_size": _sort_routes,
    }


def _sort_routes(
    topk_ids: torch.Tensor, block: int, experts: int, expert_map: torch.Tensor | None, **options: object
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The local routes by expert and padded to whole tiles, each tile's expert, and the padded count."""
    ids = topk_ids.flatten().long() if expert_map is None else expert_map[topk_ids.flatten()].long()
    ids, routes = ids.sort(stable=True)
    ids, routes = ids[ids >= 0], routes[ids >= 0]
    counts = ids.bincount(minlength=experts)
    padding = -counts % block
    places = torch.arange(len(ids), device=ids.device) + (padding.cumsum(0) - padding)[ids]
    # The launcher takes its grid from this length, so it has to be the one that vLLM allocates.
    total = topk_ids.numel()
    length = total + min(total, experts) * (block - 1)
    sorted_routes = topk_ids.new_full((length,), total)
    sorted_routes[places] = routes.int()
    tile_experts = topk_ids.new_full((-(-length // block),), -1)
    tile_experts[places // block] = ids.int()
    return sorted_routes, tile_experts, (counts + padding).sum(0, keepdim=True).int()
