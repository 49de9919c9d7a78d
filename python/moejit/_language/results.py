"""What `compile` and `tune` return."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class CompiledKernel:
    """A kernel at each stage of its compilation."""

    mlir: str = field(repr=False)
    """The tile IR after its last pass: with roles, layouts and shared memory."""
    ptx: str = field(repr=False)
    cubin: bytes = field(repr=False)
    registers: int
    """Of each thread at the launch. Consumers may take more from their producers later."""
    spilled_bytes: int
    """Of each thread."""
    shared_bytes: int
    """Of each block."""
    stages: dict[str, str] = field(repr=False)
    """Every stage that is text, by a suffix for its file, such as "0-source.mlir", "ll" or "log"."""


@dataclass(frozen=True)
class Trial:
    config: dict[str, Any]
    microseconds: float
    """Infinite if the config was skipped."""
    why_skipped: str


@dataclass(frozen=True)
class TuningResult:
    config: dict[str, Any]
    """A value for each tunable that the kernel was not given."""
    microseconds: float
    default_microseconds: float
    trials: list[Trial] = field(repr=False)
    """Empty if the winner was stored already."""
