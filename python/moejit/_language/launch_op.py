"""The custom op through which torch.compile and tracers see a kernel's launch."""

import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from moejit import _core
from moejit._ops import custom_ops

_Function = TypeVar("_Function", bound=Callable[..., Any])
_kernels: "weakref.WeakValueDictionary[str, _core.Kernel]" = weakref.WeakValueDictionary()


def register(kernel: _core.Kernel) -> str:
    """A key that no other process has, so that a saved graph cannot launch another kernel in this one's place."""
    key = uuid.uuid4().hex
    _kernels[key] = kernel
    return key


def constant_while_traced(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, which would take a second to import its compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_needed() -> bool:
    return torch.compiler.is_compiling() or custom_ops.is_traced()


def launch(key: str, is_written: Sequence[bool], arguments: Sequence[Any], programs: int) -> None:
    if not torch.compiler.is_compiling() and torch._C._is_tracing():  # It would drop an op that returns nothing.
        raise _core.Error("torch.jit.trace cannot record a kernel's launch; use torch.compile or make_fx")
    if len(arguments) != len(is_written):
        raise _core.ArgumentError(f"the kernel takes {len(is_written)} arguments, but got {len(arguments)}")
    kinds = ""
    by_kind: dict[str, list[Any]] = {"w": [], "r": [], "i": [], "f": []}
    for value, written in zip(arguments, is_written):  # noqa: B905 (torch 2.6 cannot trace `strict`)
        if isinstance(value, torch.Tensor):
            kinds += "w" if written else "r"
        else:
            kinds += "f" if isinstance(value, (float, torch.SymFloat)) else "i"
        by_kind[kinds[-1]].append(value)
    _launch(key, kinds, by_kind["w"], by_kind["r"], by_kind["i"], by_kind["f"], programs)


@torch.library.custom_op(
    "moejit::launch",
    mutates_args=["written"],
    # torch 2.6 cannot infer a schema from `list[...]`.
    schema="(str key, str kinds, Tensor(a!)[] written, Tensor[] read, SymInt[] integers, float[] floats, "
    "SymInt programs) -> ()",
)
def _launch(
    key: str,
    kinds: str,
    written: list[torch.Tensor],
    read: list[torch.Tensor],
    integers: list[int],
    floats: list[float],
    programs: int,
) -> None:
    """`kinds` has a letter for each of the kernel's arguments: the first of the list that holds it."""
    if key not in _kernels:
        raise _core.Error("this graph launches a kernel that is gone, or that belongs to another process")
    rest = {"w": iter(written), "r": iter(read), "i": iter(integers), "f": iter(floats)}
    _kernels[key].launch(tuple(next(rest[kind]) for kind in kinds), programs)
