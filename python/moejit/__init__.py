"""JIT-compiled Mixture-of-Experts layers, and a language for kernels of your own."""

from moejit._core import ArgumentError, Error, TemplateError
from moejit._core import version as __version__
from moejit._language.jit import JitFunction, jit
from moejit._language.kernel import Kernel
from moejit._language.results import CompiledKernel, TuningResult
from moejit._ops.experts import fused_experts, warmup
from moejit._ops.routing import fused_moe, select_experts
from moejit._ops.sharding import shard_experts
from moejit._tuning.jit_tune import tune
from moejit._tuning.recorder import RoutingRecorder
from moejit._tuning.search import search

__all__ = [
    "ArgumentError",
    "CompiledKernel",
    "Error",
    "JitFunction",
    "Kernel",
    "RoutingRecorder",
    "TemplateError",
    "TuningResult",
    "__version__",
    "fused_experts",
    "fused_moe",
    "jit",
    "search",
    "select_experts",
    "shard_experts",
    "tune",
    "warmup",
]
