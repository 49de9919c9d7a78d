import ast
import functools
import operator
import sys
import uuid
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any, overload

import torch

from moejit import _core
from moejit._language import launch_op
from moejit._language.constants import Declaration
from moejit._language.definitions import Definition
from moejit._language.kernel import Kernel, Reference, for_core, in_order
from moejit._language.results import CompiledKernel, TuningResult
from moejit._language.translation import Translation

# Where a call shows a parameter's value: its name, the argument, the fields that lead from that to a tensor, and the
# tensor's axis, or None for its dtype.
_Clue = tuple[str, int, tuple[str, ...], int | None]


@overload
def jit(function: Callable[..., None], /) -> "JitFunction": ...
@overload
def jit(
    *, warpgroups: int = 1, teams: int = 1, blocks_per_sm: int = 1, cluster: int = 1, max_instructions: int = ...
) -> Callable[[Callable[..., None]], "JitFunction"]: ...
def jit(function: Callable[..., None] | None = None, /, **options: int) -> Any:
    """Makes a kernel of a function in the tile language. The options are those of a template's `@kernel`."""
    if function is None:
        return lambda function: JitFunction(function, options, sys._getframe(1))
    return JitFunction(function, options, sys._getframe(1))


class JitFunction:
    """A kernel that is written in Python. It has a `Kernel` for each set of parameters that it is called with.

    Its methods take parameters and tunables by keyword. A parameter that stands alone in a tensor's annotation, as an
    extent or as the dtype, is taken from that tensor unless it is given.
    """

    def __init__(self, function: Callable[..., None], options: dict[str, int], frame: FrameType) -> None:
        if not isinstance(function, FunctionType):
            raise _core.ArgumentError(f"jit takes a function, but got {function!r}")
        functools.update_wrapper(self, function)
        self._definition = Definition.of_function(function, frame)
        self._options = options
        self._names = tuple(name for name, _ in self._definition.typed_names())
        self._identity = uuid.uuid4().hex
        # A function may use names that are defined after it, so it is translated when it is first used.
        self._translation: Translation | None = None
        self._clues: tuple[_Clue, ...] = ()
        self._kernels: dict[tuple[object, ...], Kernel] = {}
        # Those of earlier translations stay, since a CUDA graph may hold them.
        self._kernels_by_source: dict[str, dict[tuple[object, ...], Kernel]] = {}

    def __call__(self, /, *arguments: Any, programs: int = 0, **keywords: Any) -> None:
        """As calling a `Kernel`."""
        arguments, parameters = self._bind(arguments, keywords)
        if launch_op.is_needed():
            key, is_written = self._op_for(self._identity, tuple(parameters.items()))
            launch_op.launch(key, is_written, _flatten(arguments), programs)
        else:
            self._kernel_for(parameters)._kernel.launch(_flatten(arguments), programs)

    def __getitem__(self, grid: object) -> None:
        raise _core.ArgumentError("a kernel takes its grid as a keyword, as in kernel(x, out, programs=8)")

    @property
    def tunables(self) -> dict[str, tuple[Any, ...]]:
        """The choices of each tunable. The first is the default."""
        return {own.name: own.values for own in self._translated().declarations if own.kind == "tunable"}

    def specialize(self, /, **parameters: Any) -> Kernel:
        """The kernel with these parameters fixed. It takes a record as its fields, and is quicker to call."""
        self._translated()
        return self._kernel_for(parameters)

    def tune(
        self,
        /,
        *arguments: Any,
        programs: int = 0,
        reference: Reference | None = None,
        tolerance: float | None = None,
        budget: float = 60.0,
        again: bool = False,
        **keywords: Any,
    ) -> TuningResult:
        """As `Kernel.tune`. A tunable that is given stays fixed."""
        arguments, parameters = self._bind(arguments, keywords)
        return self._kernel_for(parameters).tune(
            *_flatten(arguments),
            programs=programs,
            reference=None if reference is None else lambda *_: reference(*arguments),
            tolerance=tolerance,
            budget=budget,
            again=again,
        )

    def compile(self, /, *arguments: Any, arch: str | None = None, **keywords: Any) -> CompiledKernel:
        """As `Kernel.compile`. Any arguments only supply parameters, so they may be on the device "meta"."""
        if arguments or any(name in self._names for name in keywords):
            _, keywords = self._bind(arguments, keywords)
        return self.specialize(**keywords).compile(arch)

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Divides a call into the function's arguments, in order, and the parameters."""
        parameters = {name: value for name, value in keywords.items() if name not in self._names}
        if len(arguments) > len(self._names):
            raise _core.ArgumentError(f"the kernel takes {len(self._names)} arguments, but got {len(arguments)}")
        if keywords or len(arguments) < len(self._names):
            named = {name: value for name, value in keywords.items() if name in self._names}
            arguments = in_order(self._names, arguments, named)
        for name, place, fields, axis in self._current_clues(self._identity):
            if name in parameters:
                continue
            tensor = arguments[place]
            for field in fields:
                tensor = getattr(tensor, field, None)
            if not isinstance(tensor, torch.Tensor) or (axis is not None and axis >= tensor.dim()):
                wanted = "a tensor" if axis is None else f"a tensor with an axis {axis}"
                raise _core.ArgumentError(
                    f"{'.'.join((self._names[place], *fields))} must be {wanted}, which gives {name}"
                )
            parameters[name] = tensor.dtype if axis is None else tensor.shape[axis]
        if torch.compiler.is_compiling() or any(type(value) is torch.SymInt for value in parameters.values()):
            # A parameter is a constant, so torch has to trace the call again if it changes.
            parameters = {
                name: operator.index(value)
                if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool)
                else value
                for name, value in parameters.items()
            }
        return arguments, parameters

    def _translated(self) -> Translation:
        if self._translation is None or not self._translation.is_current():
            translation = Translation(self._definition, self._options)
            self._clues = tuple(
                (name, place, fields, axis)
                for place, (_, annotation) in enumerate(self._definition.typed_names())
                for name, fields, axis in _clues_in(self._definition, annotation)
            )
            self._kernels = self._kernels_by_source.setdefault(repr(translation.modules), {})
            self._translation = translation
        return self._translation

    def _kernel_for(self, parameters: dict[str, Any]) -> Kernel:
        # With the types, since True, 1 and 1.0 are equal.
        key = (*parameters, *parameters.values(), *map(type, parameters.values()))
        try:
            return self._kernels[key]
        except (KeyError, TypeError):  # The compiler says what is wrong with a value that has no hash.
            pass
        translation = self._translated()
        kernel = Kernel._of(_core.Kernel(translation.main, translation.modules, for_core(parameters)))
        return self._kernels.setdefault(key, kernel)

    # torch.compile calls these two while it traces. `identity` makes it tell one function from another.

    @launch_op.constant_while_traced
    def _current_clues(self, identity: str) -> tuple[_Clue, ...]:
        self._translated()
        return self._clues

    @launch_op.constant_while_traced
    def _op_for(self, identity: str, parameters: tuple[tuple[str, Any], ...]) -> tuple[str, tuple[bool, ...]]:
        kernel = self._kernel_for(dict(parameters))
        return kernel._key, kernel._is_written


def _clues_in(owner: Definition, annotation: ast.expr | None) -> Iterator[tuple[str, tuple[str, ...], int | None]]:
    if isinstance(annotation, ast.Subscript) and isinstance(annotation.slice, ast.Tuple):
        for position, part in enumerate(annotation.slice.elts):
            if isinstance(part, ast.Starred):  # The axes after it are not known.
                return
            if isinstance(value := owner.value_of(part), Declaration) and value.kind == "parameter":
                yield value.name, (), position - 1 if position > 0 else None
    elif isinstance(record := getattr(owner.value_of(annotation), "_definition", None), Definition):
        for field, field_annotation in record.typed_names():
            for name, fields, axis in _clues_in(record, field_annotation):
                yield name, (field, *fields), axis


def _flatten(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """As a launch takes them: a record as its fields, and without those that are None."""
    flat: list[Any] = []
    for value in arguments:
        if isinstance(value, (torch.Tensor, int, float)):
            flat.append(value)
        elif hasattr(value, "_field_names"):
            flat.extend(_flatten(tuple([getattr(value, name) for name in value._field_names])))
        elif value is not None:
            flat.append(value)
    return tuple(flat)
