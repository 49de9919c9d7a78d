"""JIT-compiled Mixture-of-Experts layers."""

from moejit._core import ArgumentError, Error, TemplateError
from moejit._core import version as __version__
from moejit._experts import fused_experts
from moejit._kernel import Kernel

__all__ = ["ArgumentError", "Error", "Kernel", "TemplateError", "__version__", "fused_experts"]
