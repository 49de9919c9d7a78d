"""JIT-compiled Mixture-of-Experts layers."""

from moejit._core import ArgumentError, Error, TemplateError
from moejit._core import version as __version__
from moejit._experts import fused_experts, warmup
from moejit._kernel import Kernel
from moejit._routing import fused_moe, select_experts
from moejit._shard import shard_experts

__all__ = [
    "ArgumentError",
    "Error",
    "Kernel",
    "TemplateError",
    "__version__",
    "fused_experts",
    "fused_moe",
    "select_experts",
    "shard_experts",
    "warmup",
]
