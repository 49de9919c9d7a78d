"""The types of `moejit.language`. A kernel's body never runs in Python, so they only describe it to tools."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from moejit import _core


def only_in_kernels() -> NoReturn:
    raise _core.Error("this part of moejit.language works only in a kernel, or in a function that a kernel calls")


class Value:
    """Whatever a kernel has at run time: a scalar, a tile, a span, a tensor or a window of one."""

    shape: tuple[Any, ...]
    """A tile's extents are constants. A tensor's may be known only at run time."""
    dtype: type["Value"]
    T: "Value"
    """The transpose of a matrix."""

    if TYPE_CHECKING:

        def __init__(self, x: "Value | float", /) -> None:
            """Calling a dtype converts to it."""

        def __getitem__(self, index: object, /) -> "Value": ...
        def __index__(self) -> int: ...
        def __iter__(self) -> Iterator["Value"]: ...  # For what `fetch` gives of several windows.
        def __neg__(self) -> "Value": ...
        def __invert__(self) -> "Value": ...
        def __abs__(self) -> "Value": ...
        def __matmul__(self, other: "Value", /) -> "Value": ...
        def __eq__(self, other: object, /) -> "Value": ...  # type: ignore[override]
        def __ne__(self, other: object, /) -> "Value": ...  # type: ignore[override]
        def __add__(self, other: "Value | float", /) -> "Value": ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


class Ring:
    """A software pipeline in shared memory, which `fetch` fills."""


class DType:
    """What a dtype is outside a kernel."""

    def __init__(self, name: str, torch_dtype: torch.dtype) -> None:
        self.name, self.torch_dtype = name, torch_dtype

    def __call__(self, x: object, /) -> NoReturn:
        only_in_kernels()

    def __repr__(self) -> str:
        return self.name


class TensorType:
    """What `Tensor` is outside a kernel. The compiler reads an annotation's text, so this keeps nothing."""

    def __getitem__(self, dtype_and_extents: object) -> "TensorType":
        return self


class Target:
    """The architecture that a kernel is being compiled for."""

    name: str
    """Such as "sm_90a"."""
    capability: int
    """Such as 90."""
    shared_bytes: int
    """The most shared memory that a block can have."""
    tma: bool
    """Whether `fetch` can use TMA, and `store` takes `bulk=True`."""
    clusters: bool
    """Whether `cluster` may be above 1."""
    wgmma: bool
    """Whether `dot` uses `wgmma`, rather than `mma.sync`."""
    tcgen05: bool
    """Whether `dot` uses `tcgen05.mma`, which is at full speed for multiples of 128 rows."""
    block_scales: bool
    """Whether the tensor cores apply the scales of `scaled_dot`."""
    truncates_fp8_sums: bool
    """Whether a long sum of `e4m3` products in one `dot`, or in a chain of them, may keep only 14 bits."""
    fp8_tensor_cores: bool
    """Whether `dot` multiplies `e4m3` natively, rather than widening it first."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name in Target.__annotations__:
                only_in_kernels()
            raise AttributeError(name)
