"""What `parameter`, `tunable` and `extent` give to the Python code around a kernel."""

import ast
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from moejit import _core
from moejit._language.definitions import syntax_of


def _operator(pattern: str) -> Callable[..., "Expression"]:
    def apply(*operands: object) -> "Expression":
        return Expression(pattern, operands)

    return apply


class Expression:
    """A constant whose value is known only while a kernel is compiled. It keeps the arithmetic that is done on it."""

    def __init__(self, pattern: str, operands: tuple[object, ...]) -> None:
        self.pattern, self.operands = pattern, operands

    def __repr__(self) -> str:
        return self.pattern.format(*map(repr, self.operands))

    def __bool__(self) -> NoReturn:
        raise _core.Error(f"{self} has no value until a kernel is compiled; use it inside the kernel, or in a helper")

    __index__ = __float__ = __bool__
    __hash__ = object.__hash__
    __neg__, __invert__, __abs__ = _operator("(-{})"), _operator("(~{})"), _operator("abs({})")


for _name, _symbol in {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"},
}.items():
    setattr(Expression, f"__{_name}__", _operator(f"({{0}} {_symbol} {{1}})"))
    setattr(Expression, f"__r{_name}__", _operator(f"({{1}} {_symbol} {{0}})"))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    setattr(Expression, f"__{_name}__", _operator(f"({{0}} {_symbol} {{1}})"))


class Declaration(Expression):
    """A call of `parameter`, `tunable` or `extent`. It has the name that the caller assigns it to."""

    def __init__(self, kind: str, values: tuple[object, ...], caller: FrameType) -> None:
        self.kind, self.values = kind, values
        self.file, self.line = caller.f_code.co_filename, caller.f_lineno
        names = [
            ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            for node in ast.walk(syntax_of(self.file, caller.f_globals)[0])
            if isinstance(node, ast.Assign | ast.AnnAssign)
            and isinstance(node.value, ast.Call)
            and node.lineno <= self.line <= (node.end_lineno or 0)
        ]
        if len(names) != 1 or not names[0].isidentifier():
            raise _core.TemplateError(
                f"{self.file}:{self.line}: {kind} must be assigned to one name, on a line of its own"
            )
        self.name = names[0]
        super().__init__(self.name, ())
