"""What moejit's own benchmarks have shown against the servers' kernels. benchmarks/publish.py writes the file."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from moejit import _core

FILE = Path(__file__).with_name("evidence.json")
# The mean must be a clear gain. One case varies by a few percent between runs, so it may be this far below 1.
_LEAST_MEAN, _LEAST_CASE = 1.05, 0.95


@dataclass(frozen=True)
class Evidence:
    """The speed-ups over one kernel, for all the layers of one class of formats that were timed on one GPU."""

    device: str
    format: str
    kernel: str
    cases: int
    mean: float
    worst: float

    @property
    def is_win(self) -> bool:
        return self.mean >= _LEAST_MEAN and self.worst >= _LEAST_CASE

    def __str__(self) -> str:
        return f"{self.mean:.2f}x over {self.kernel} in {self.cases} shipped measurements, at worst {self.worst:.2f}x"


def format_class(format_name: str, block_shape: list[int] | None) -> str:
    """Formats that the same kernels run alike. `format_name` is a `--dtype` of jit-tune."""
    if format_name not in _core.formats:
        return "16-bit"
    return f"{format_name} in blocks" if block_shape and _core.formats[format_name].is_w8a8 else format_name


def shipped_evidence(device_name: str, format: str, kernel: str) -> Evidence | None:
    """GPUs that share their tables count as one."""
    matches = (each for each in _all() if (each.format, each.kernel) == (format, kernel))
    return next((each for each in matches if _core.share_tables(each.device, device_name)), None)


@functools.cache
def _all() -> list[Evidence]:
    return [Evidence(**fields) for fields in json.loads(FILE.read_bytes())]
