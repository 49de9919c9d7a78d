"""Turns a Python function, with all that it refers to, into the modules of a template.

No code is rewritten. Each function, record and declaration becomes a module that holds its own lines, under its own
file's name, and then one assignment for each name that it takes from outside.
"""

import ast
import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Mapping
from types import FunctionType

from moejit import _core, language
from moejit._language.constants import Declaration, Expression
from moejit._language.definitions import UNBOUND, Definition
from moejit._language.values import DType

Piece = tuple[str, str, int, int]  # The file, the text, its first line and its indent.

_DTYPES = [value for value in vars(language).values() if isinstance(value, DType)]
_LANGUAGE_NAMES = {id(getattr(language, name)): name for name in _core.language_names()} | {
    id(dtype.torch_dtype): dtype.name for dtype in _DTYPES
}


class _UnusableError(Exception):
    """The language has nothing for the object that is its argument."""


class _Module:
    """The generated lines of one module."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.imports = {"moejit.language as _language": None}  # A set that keeps its order.
        self.bindings: dict[str, str] = {}
        self.namespaces: dict[str, _Module] = {}
        """What stands for a name whose attributes are used, such as `math`."""

    def refer_to(self, other: "_Module") -> str:
        self.imports[other.name] = None
        return other.name

    def piece(self) -> Piece:
        lines = [f"import {name}" for name in self.imports] + [
            f"{name} = {text}" for name, text in self.bindings.items()
        ]
        return "<moejit.jit>", "\n".join(lines), 1, 0


class Translation:
    def __init__(self, kernel: Definition, options: Mapping[str, object]) -> None:
        self.main = f"{kernel.node.name}.py"
        self.declarations: list[Declaration] = []
        self._generated: dict[str, _Module] = {}
        self._before: dict[str, list[Piece]] = {}
        self._after: dict[str, list[Piece]] = {}
        self._known: dict[int, tuple[_Module, str]] = {}
        self._watched: dict[tuple[int, str], tuple[Callable[[], object], object]] = {}

        main = self._generated[self.main] = _Module(self.main)
        try:
            written = ", ".join(f"{name}={self._text_of(value, main)}" for name, value in options.items())
        except _UnusableError as error:
            raise _core.ArgumentError(f"each option of jit must be an integer, but one is {error.args[0]!r}") from None
        self._add_definition(main, kernel, f"@kernel({written})")
        self.modules = {
            file: [*self._before.get(module.name, []), module.piece(), *self._after.get(module.name, [])]
            for file, module in self._generated.items()
        }

    def is_current(self) -> bool:
        """Whether every name still refers to the same object. In a notebook, one may have been defined again."""
        return all(look_up() is value for look_up, value in self._watched.values())

    def _new_module(self) -> _Module:
        module = _Module(f"_module_{len(self._generated)}")
        self._generated[f"{module.name}.tile"] = module
        return module

    def _add_definition(self, module: _Module, definition: Definition, decorator: str) -> None:
        node = definition.node
        head = f"{definition.text[: node.col_offset]}{decorator}\n" if decorator else ""
        # It stands before the imports, so that a module which this one imports can import it in turn.
        self._before[module.name] = [
            (definition.file, head + definition.text, node.lineno - bool(head), node.col_offset)
        ]
        for use in definition.uses_in_annotations() if decorator else []:
            # The compiler evaluates a record's annotations only if the record is a kernel's argument.
            with contextlib.suppress(_UnusableError):
                self._bind(module, definition, use)
        for use in definition.uses_in_code():
            try:
                self._bind(module, definition, use)
            except _UnusableError as error:
                raise _core.TemplateError(_explain(definition, use, error.args[0])) from None

    def _bind(self, module: _Module, definition: Definition, use: ast.expr) -> None:
        """Makes a path such as `helpers.silu` mean in the module what it means in Python."""
        name, *attributes = ast.unparse(use).split(".")
        value = self._watch(definition, name, functools.partial(definition.look_up, name))
        while value is not UNBOUND:
            try:
                module.bindings[name] = self._text_of(value, module)
                return
            except _UnusableError:
                if not attributes:
                    raise
            if name not in module.namespaces:
                module.namespaces[name] = self._new_module()
                module.bindings[name] = module.refer_to(module.namespaces[name])
            module, name = module.namespaces[name], attributes.pop(0)
            value = self._watch(value, name, functools.partial(getattr, value, name, UNBOUND))

    def _watch(self, owner: object, name: str, look_up: Callable[[], object]) -> object:
        value = look_up()
        if value is not language:
            self._watched[id(owner), name] = look_up, value
        return value

    def _text_of(self, value: object, module: _Module) -> str:
        """An expression that gives the value in a module."""
        if value is language:
            return "_language"
        if id(value) in _LANGUAGE_NAMES:
            return f"_language.{_LANGUAGE_NAMES[id(value)]}"
        if isinstance(value, tuple) and not hasattr(value, "_fields"):
            return "({})".format("".join(f"{self._text_of(item, module)}, " for item in value))
        if isinstance(value, Expression) and not isinstance(value, Declaration):
            return value.pattern.format(*(self._text_of(operand, module) for operand in value.operands))
        if isinstance(value, Declaration | FunctionType) or isinstance(getattr(value, "_definition", None), Definition):
            if id(value) not in self._known:
                self._add(value)
            home, name = self._known[id(value)]
            return f"{module.refer_to(home)}.{name}"
        return _literal(value)

    def _add(self, value: object) -> None:
        if isinstance(value, Declaration):
            module = self._new_module()
            self._known[id(value)] = module, value.name
            self.declarations.append(value)
            given = ", ".join(self._text_of(choice, module) for choice in value.values)
            self._after[module.name] = [(value.file, f"{value.name} = {value.kind}({given})", value.line, 0)]
            return
        definition: Definition = Definition.of_function(value) if isinstance(value, FunctionType) else value._definition  # type: ignore[attr-defined]
        is_record = isinstance(definition.node, ast.ClassDef)
        if is_record and not isinstance(value, type):  # An instance, whose fields a kernel can still read.
            raise _UnusableError(value)
        module = self._new_module()
        self._known[id(value)] = module, definition.node.name
        self._add_definition(module, definition, "@record" if is_record else "")


def _literal(value: object) -> str:
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, numbers.Integral):
        return f"({int(value)})" if value < 0 else str(int(value))
    if isinstance(value, numbers.Real):
        real = float(value)
        if math.isfinite(real):
            return f"({real!r})" if math.copysign(1, real) < 0 else repr(real)
        return "(_language.inf * 0.0)" if math.isnan(real) else f"(_language.inf * {math.copysign(1, real)})"
    if isinstance(value, str):
        # The language's strings have no escapes.
        for quote in ('"""', "'''"):
            if quote[0] not in value:
                return quote + value + quote
    raise _UnusableError(value)


def _explain(definition: Definition, use: ast.expr, value: object) -> str:
    own_name = getattr(value, "__name__", None)
    if own_name in _LANGUAGE_NAMES.values():
        cure = f"use moejit.language.{own_name}"
    elif isinstance(value, list):
        cure = "make it a tuple"
    elif isinstance(value, type):
        cure = "mark it with @moejit.language.record"
    else:
        cure = "pass it as an argument, or use a number, a string, a dtype, a tuple or a function with source"
    line = definition.text.split("\n")[use.lineno - definition.node.lineno].encode()
    before = line[: use.col_offset].decode().lstrip()
    return (
        f"{definition.file}:{use.lineno}:{use.col_offset + 1}: a kernel cannot use {ast.unparse(use)}, "
        f"whose type is {type(value).__name__}; {cure}\n    {line.decode().strip()}\n    {' ' * len(before)}^"
    )
