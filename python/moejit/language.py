"""The tile language's builtins, for kernels that are marked with `moejit.jit`.

    import moejit.language as ml

The compiler reads a kernel's source, so most functions here only describe themselves to editors and type checkers.
Those that Python has too, such as `max` and `range`, are left out of `import *`. In a kernel, Python's own names mean
the language's.
"""

import builtins
import dataclasses
import math
import sys
from collections.abc import Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import torch
from typing_extensions import dataclass_transform

from moejit._language.constants import Declaration, Expression
from moejit._language.definitions import Definition
from moejit._language.values import DType, Ring, Target, TensorType, Value, only_in_kernels

__all__ = [
    "Ring",
    "Tensor",
    "Value",
    "aligned",
    "argmax",
    "argmin",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "awaited",
    "bf16",
    "bitcast",
    "broadcast",
    "cdiv",
    "ceil",
    "clamp",
    "cluster_rank",
    "cluster_sum",
    "concat",
    "cumsum",
    "deinterleave",
    "dot",
    "e4m3",
    "e8m0_values",
    "erf",
    "evict_first",
    "exp",
    "exp2",
    "export",
    "extent",
    "f16",
    "f32",
    "fetch",
    "floor",
    "fma",
    "gcd",
    "i8",
    "i32",
    "i64",
    "inf",
    "interleave",
    "load",
    "log",
    "log2",
    "maximum",
    "minimum",
    "pack_e2m1",
    "parameter",
    "permute_bytes",
    "persistent",
    "prefetch",
    "program_count",
    "program_id",
    "record",
    "replace",
    "require",
    "reshape",
    "reshape_axis",
    "ring",
    "roundeven",
    "rsqrt",
    "scaled_dot",
    "shared",
    "sigmoid",
    "sizeof",
    "span",
    "sqrt",
    "stack",
    "store",
    "tanh",
    "target",
    "transpose",
    "tunable",
    "u8",
    "unpack_e2m1",
    "unpack_u4",
    "unrolled",
    "where",
    "whole",
    "zeros",
]

Integer: TypeAlias = Value | int
Flag: TypeAlias = builtins.bool
_Record = TypeVar("_Record")

if TYPE_CHECKING:
    # So a type checker reads `Tensor[bf16, M, N]` as `bf16`, and that as `Value`.
    from typing import Annotated as Tensor

    bool: TypeAlias = Value
    i8: TypeAlias = Value
    u8: TypeAlias = Value
    i32: TypeAlias = Value
    i64: TypeAlias = Value
    f16: TypeAlias = Value
    bf16: TypeAlias = Value
    f32: TypeAlias = Value
    e4m3: TypeAlias = Value
else:
    Tensor = TensorType()
    bool = DType("bool", torch.bool)
    i8 = DType("i8", torch.int8)
    u8 = DType("u8", torch.uint8)
    i32 = DType("i32", torch.int32)
    i64 = DType("i64", torch.int64)
    f16 = DType("f16", torch.float16)
    bf16 = DType("bf16", torch.bfloat16)
    f32 = DType("f32", torch.float32)
    e4m3 = DType("e4m3", torch.float8_e4m3fn)

inf = math.inf
whole = slice(None)
"""The index `:` as a value."""
target = Target()
"""The architecture that a kernel is being compiled for."""


# Declarations, which stand outside a kernel


def parameter(default: object = None) -> Any:
    """A constant that the caller gives by the name that this is assigned to: a bool, number, string or dtype."""
    return Declaration("parameter", () if default is None else (default,), sys._getframe(1))


def tunable(*choices: object) -> Any:
    """A parameter with fixed choices, among which `tune` searches. The first is the default."""
    return Declaration("tunable", choices, sys._getframe(1))


def extent() -> Any:
    """A tensor's extent that is known only at run time. All axes that have it must be equally long."""
    return Declaration("extent", (), sys._getframe(1))


@dataclass_transform(frozen_default=True)
def record(cls: type[_Record]) -> type[_Record]:
    """Makes a class of fields and methods usable in kernels, and as a kernel's argument. It is a frozen dataclass."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    made._definition = Definition.of_class(cls.__name__, sys._getframe(1))
    made._field_names = tuple(field.name for field in dataclasses.fields(made))
    return cls


# Functions that also work outside a kernel


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def gcd(a: int, b: int) -> Any:
    """The greatest common divisor of two constants."""
    return math.gcd(a, b) if isinstance(a, int) and isinstance(b, int) else Expression("gcd({}, {})", (a, b))


def sizeof(dtype: object) -> Any:
    """The bytes of one element."""
    return dtype.torch_dtype.itemsize if isinstance(dtype, DType) else Expression("sizeof({})", (dtype,))


# Control flow


def range(start: Integer, stop: Integer | None = None, step: Integer = 1) -> Iterable[Value]:
    """A loop at run time, as Python's own `range` is in a kernel. The step must be positive."""
    only_in_kernels()


def unrolled(start: int, stop: int | None = None, step: int = 1) -> tuple[int, ...]:
    """The same numbers as a tuple of constants, so that a loop over them is unrolled."""
    only_in_kernels()


def persistent(count: Integer, tickets: Value | None = None) -> Iterable[Value]:
    """This program's share of `count` items.

    With `tickets`, an element of a tensor of `i32` that is 0, each program takes its next item when it is ready.
    """
    only_in_kernels()


def program_id() -> Value:
    """This program's index in the grid."""
    only_in_kernels()


def program_count() -> Value:
    """The size of the grid."""
    only_in_kernels()


def cluster_rank() -> Value:
    """This block's index in its cluster."""
    only_in_kernels()


# Memory


def span(start: Integer, length: int) -> Value:
    """Consecutive positions. As an index it is `start:start + length`, and in arithmetic a vector of `i32`."""
    only_in_kernels()


def load(window: Value, mask: Value | float | None = None, other: Value | float | None = None) -> Value:
    """Reads a window into registers. Outside the tensor, and where the mask is false, it gives `other` or else 0."""
    only_in_kernels()


def store(
    window: Value, value: Value | float, mask: Value | float | None = None, unique: Flag = False, bulk: Flag = False
) -> None:
    """Writes a value to a window, but not outside the tensor or where the mask is false.

    `unique` promises that no other store of the launch writes the same elements. With `bulk`, TMA copies the value in
    the background.
    """
    only_in_kernels()


def atomic_add(window: Value, value: Value | float, mask: Value | float | None = None) -> Any:
    """Adds to each element of a window of `f32`, `f16`, `bf16` or `i32`, atomically.

    For one element of `i32` and no mask, it gives the old value and orders the block's other accesses. Else it gives
    None.
    """
    only_in_kernels()


def atomic_max(window: Value, value: Value | float, mask: Value | float | None = None) -> Any:
    """Raises each element of a window of `f32` or `i32` to the value, atomically.

    For one element of `i32` and no mask, it gives the old value and orders the block's other accesses. Else it gives
    None.
    """
    only_in_kernels()


def atomic_min(window: Value, value: Value | float, mask: Value | float | None = None) -> Any:
    """Lowers each element of a window of `f32` or `i32` to the value, atomically.

    For one element of `i32` and no mask, it gives the old value and orders the block's other accesses. Else it gives
    None.
    """
    only_in_kernels()


def ring(slots: int = 0, overlap: Flag = False, beside: Ring | None = None, multicast: Flag = False) -> Ring:
    """Declares a software pipeline in shared memory. With 0 slots, it takes as many as fit.

    With `overlap`, a loop step's `dot` starts before the previous step's has ended. With `beside`, another ring's
    producer fills this one too. With `multicast`, the blocks of a cluster share their reads.
    """
    only_in_kernels()


def fetch(ring: Ring, *windows: Any) -> Any:
    """Copies windows into one slot ahead of time. It gives a tile in shared memory, or a tuple for several windows."""
    only_in_kernels()


def prefetch(window: Value) -> None:
    """Starts to bring a window into L2. It needs `target.tma`."""
    only_in_kernels()


def shared(x: Value) -> Value:
    """Copies a tile to shared memory, from where any thread can read any element."""
    only_in_kernels()


def awaited(*tensors: Any) -> Any:
    """Waits for the previous launch, and gives the same tensors. A kernel that calls it may start early."""
    only_in_kernels()


def evict_first(tensor: Value) -> None:
    """Makes L2 evict what is read from this tensor before other data."""
    only_in_kernels()


def aligned(tensor: Value, bytes: int) -> None:
    """Lets the tensor's address and strides be multiples of only 1, 2, 4 or 8 bytes."""
    only_in_kernels()


# Products and reductions


def dot(a: Value, b: Value, addend: Value | None = None) -> Value:
    """`addend + a @ b.T` on the tensor cores: in `f32` from `f16`, `bf16` or `e4m3`, or in `i32` from `i8`."""
    only_in_kernels()


def scaled_dot(a: Value, a_scales: Value, b: Value, b_scales: Value, addend: Value | None = None) -> Value:
    """`dot` with a scale for each group of columns in a row: MXFP8, MXFP4 or NVFP4."""
    only_in_kernels()


def sum(x: Value, axis: int | None = None, keepdims: Flag = False) -> Value:
    """Adds up a tile of `f32` or `i32` along an axis, or along all, in a fixed order."""
    only_in_kernels()


def max(x: Value, axis: int | None = None, keepdims: Flag = False) -> Value:
    """The largest of a tile of `f32` or `i32` along an axis, or along all. It ignores a NaN."""
    only_in_kernels()


def min(x: Value, axis: int | None = None, keepdims: Flag = False) -> Value:
    """The least of a tile of `f32` or `i32` along an axis, or along all. It ignores a NaN."""
    only_in_kernels()


def argmax(x: Value, axis: int | None = None) -> Value:
    """The first position of the largest element along an axis, or in the flattened tile. It ignores a NaN."""
    only_in_kernels()


def argmin(x: Value, axis: int | None = None) -> Value:
    """The first position of the least element along an axis, or in the flattened tile. It ignores a NaN."""
    only_in_kernels()


def cumsum(x: Value, axis: int = 0) -> Value:
    """Adds to each element of a tile of `f32` or `i32` all those before it along an axis."""
    only_in_kernels()


def cluster_sum(x: Value) -> Value:
    """Gives every block of a cluster the sum of the blocks' tiles of `f32`."""
    only_in_kernels()


# Element by element


def where(condition: Value | float, a: Value | float, b: Value | float) -> Value:
    """`a` where the condition is true, and else `b`."""
    only_in_kernels()


def maximum(a: Value | float, b: Value | float) -> Any:
    """The larger of the two. It ignores a NaN."""
    only_in_kernels()


def minimum(a: Value | float, b: Value | float) -> Any:
    """The smaller of the two. It ignores a NaN."""
    only_in_kernels()


def clamp(x: Value | float, low: Value | float, high: Value | float) -> Value:
    """`minimum(maximum(x, low), high)`."""
    only_in_kernels()


def abs(x: Value) -> Value:
    """The absolute value."""
    only_in_kernels()


def fma(a: Value | float, b: Value | float, c: Value | float) -> Value:
    """`a * b + c` of floats, rounded once."""
    only_in_kernels()


def exp(x: Value | float) -> Value:
    """e to the power of an `f32`."""
    only_in_kernels()


def exp2(x: Value | float) -> Value:
    """2 to the power of an `f32`."""
    only_in_kernels()


def log(x: Value | float) -> Value:
    """The natural logarithm of an `f32`."""
    only_in_kernels()


def log2(x: Value | float) -> Value:
    """The binary logarithm of an `f32`."""
    only_in_kernels()


def sqrt(x: Value | float) -> Value:
    """The square root of an `f32`."""
    only_in_kernels()


def rsqrt(x: Value | float) -> Value:
    """`1 / sqrt(x)` of an `f32`, in one instruction."""
    only_in_kernels()


def sigmoid(x: Value | float) -> Value:
    """`1 / (1 + exp(-x))` of an `f32`."""
    only_in_kernels()


def tanh(x: Value | float) -> Value:
    """The hyperbolic tangent of an `f32`, within 5e-7."""
    only_in_kernels()


def erf(x: Value | float) -> Value:
    """The error function of an `f32`, within 5e-7."""
    only_in_kernels()


def floor(x: Value | float) -> Value:
    """Rounds an `f32` down."""
    only_in_kernels()


def ceil(x: Value | float) -> Value:
    """Rounds an `f32` up."""
    only_in_kernels()


def roundeven(x: Value | float) -> Value:
    """Rounds an `f32` to the nearest integer, and a tie to the even one."""
    only_in_kernels()


# Bits


def bitcast(x: Value | float, dtype: type[Value]) -> Value:
    """Reads the bits as a dtype of equal width, or as several narrower elements along the last axis, low bits first."""
    only_in_kernels()


def permute_bytes(low: Integer, high: Integer, selector: Integer) -> Value:
    """PTX's `prmt` on `i32`: each of the selector's four low nibbles picks one of the eight bytes."""
    only_in_kernels()


def unpack_u4(packed: Value) -> Value:
    """Splits each byte into two `i32` from 0 to 15, low bits first."""
    only_in_kernels()


def unpack_e2m1(packed: Value) -> Value:
    """Splits each byte into two 4-bit floats as `f32`, low bits first."""
    only_in_kernels()


def pack_e2m1(x: Value) -> Value:
    """Rounds each two `f32` along the last axis into one `i8`, with ties to even and 6 for anything larger."""
    only_in_kernels()


def e8m0_values(exponents: Value) -> Value:
    """Reads each byte as the `f32` 2^(byte - 127)."""
    only_in_kernels()


# Shapes


def zeros(dtype: type[Value], *shape: int) -> Value:
    """A tile of zeros."""
    only_in_kernels()


def broadcast(x: Value | float, *shape: int) -> Value:
    """Repeats a scalar or a tile to fill a shape, by NumPy's rule."""
    only_in_kernels()


def reshape(x: Value, *shape: int) -> Value:
    """The same elements in row-major order, under another shape."""
    only_in_kernels()


def reshape_axis(x: Value, axis: int, count: int, *extents: int) -> Value:
    """Replaces `count` axes from `axis` on with `extents`."""
    only_in_kernels()


def transpose(x: Value) -> Value:
    """Swaps a matrix's axes, as `x.T` does."""
    only_in_kernels()


def concat(tiles: Sequence[Value], axis: int) -> Value:
    """Joins tiles of one shape along one of their axes."""
    only_in_kernels()


def stack(tiles: Sequence[Value], axis: int) -> Value:
    """Joins tiles of one shape along a new axis."""
    only_in_kernels()


def interleave(a: Value, b: Value, axis: int, run: int = 1) -> Value:
    """`run` positions of `a`, then `run` of `b`, and so on along an axis."""
    only_in_kernels()


def deinterleave(x: Value, axis: int, run: int = 1) -> tuple[Value, Value]:
    """The two tiles that `interleave` joined."""
    only_in_kernels()


# Constants and debugging


def len(items: Sized) -> int:
    """The length of a tuple."""
    only_in_kernels()


def replace(record: _Record, **fields: Any) -> _Record:
    """A copy of a record with some fields changed."""
    only_in_kernels()


def require(condition: Flag, rule: str) -> None:
    """Refuses the parameters unless the condition holds. Tuning skips such a config."""
    only_in_kernels()


def export(**constants: Any) -> None:
    """Hands constants from a template's top level to moejit's own runtime."""
    only_in_kernels()


def print(*values: object) -> None:
    """Prints while compiling if all values are constants, and else at run time. A GPU prints only scalars."""
    only_in_kernels()
