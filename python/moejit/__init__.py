"""JIT-compiled Mixture-of-Experts layers."""

from moejit._core import ArgumentError, Error, TemplateError
from moejit._core import version as __version__
from moejit._experts import fused_experts, warmup
from moejit._jit_tune import tune
from moejit._kernel import Kernel
from moejit._recorder import RoutingRecorder
from moejit._routing import fused_moe, select_experts
from moejit._search import search
from moejit._shard import shard_experts

__all__ = [
    "ArgumentError",
    "Error",
    "Kernel",
    "RoutingRecorder",
    "TemplateError",
    "__version__",
    "fused_experts",
    "fused_moe",
    "search",
    "select_experts",
    "shard_experts",
    "tune",
    "warmup",
]
