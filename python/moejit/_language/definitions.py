"""The source of a Python function or class, and the objects that its names refer to."""

import ast
import dataclasses
import functools
import linecache
from collections.abc import Iterable, Iterator, Set
from types import FrameType, FunctionType
from typing import Any

from moejit import _core

UNBOUND = object()


def syntax_of(file: str, module_names: dict[str, Any]) -> tuple[ast.Module, tuple[str, ...]]:
    """A file's tree and its lines. Notebooks put their cells in `linecache` too."""
    linecache.checkcache(file)
    lines = tuple(linecache.getlines(file, module_names))
    if not lines:
        raise _core.TemplateError(
            f"a kernel is compiled from its source, but Python has kept none of {file}; "
            "put the code in a file or a notebook"
        )
    return _parse(lines), lines


@functools.lru_cache(maxsize=16)
def _parse(lines: tuple[str, ...]) -> ast.Module:
    return ast.parse("".join(lines))


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    node: ast.FunctionDef | ast.ClassDef
    file: str
    text: str
    """From the line of `def` or `class` on, with its indent."""
    module_names: dict[str, Any]
    cells: dict[str, Any]
    """Of a function's closure."""
    enclosing: dict[str, Any]
    """Locals of the function around it. A closure lacks those that only annotations and class bodies use."""

    @classmethod
    def of_function(cls, function: FunctionType, frame: FrameType | None = None) -> "Definition":
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        return cls._find(code.co_name, code.co_filename, code.co_firstlineno, function.__globals__, cells, frame)

    @classmethod
    def of_class(cls, name: str, frame: FrameType) -> "Definition":
        """`frame` is the one that is applying the class's decorator."""
        return cls._find(name, frame.f_code.co_filename, frame.f_lineno, frame.f_globals, {}, frame)

    @classmethod
    def _find(
        cls,
        name: str,
        file: str,
        line: int,
        module_names: dict[str, Any],
        cells: dict[str, Any],
        frame: FrameType | None,
    ) -> "Definition":
        tree, lines = syntax_of(file, module_names)
        for node in ast.walk(tree):
            if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name != name:
                continue
            if min(part.lineno for part in (node, *node.decorator_list)) <= line <= node.lineno:
                outer = frame.f_locals if frame and frame.f_locals is not frame.f_globals else {}
                used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
                text = "".join(lines[node.lineno - 1 : node.end_lineno])
                return cls(node, file, text, module_names, cells, {key: outer[key] for key in used if key in outer})
        raise _core.TemplateError(
            f"{file}:{line}: cannot find the def of {name} here; "
            "it is a lambda, or the file has changed since Python read it"
        )

    def look_up(self, name: str) -> object:
        """`UNBOUND` for a name that only Python's builtins have, or none."""
        if name in self.cells:
            try:
                return self.cells[name].cell_contents
            except ValueError:
                return UNBOUND
        return self.enclosing[name] if name in self.enclosing else self.module_names.get(name, UNBOUND)

    def value_of(self, path: ast.expr | None) -> object:
        """What a name such as `a.b` refers to. `UNBOUND` for any other expression."""
        if isinstance(path, ast.Attribute):
            return getattr(self.value_of(path.value), path.attr, UNBOUND)
        return self.look_up(path.id) if isinstance(path, ast.Name) else UNBOUND

    def typed_names(self) -> list[tuple[str, ast.expr | None]]:
        """A function's arguments or a class's fields, with their annotations."""
        if isinstance(self.node, ast.FunctionDef):
            return [(argument.arg, argument.annotation) for argument in self.node.args.args]
        return [
            (ast.unparse(part.target), part.annotation) for part in self.node.body if isinstance(part, ast.AnnAssign)
        ]

    def uses_in_annotations(self) -> list[ast.expr]:
        return list(_paths_in(annotation for _, annotation in self.typed_names() if annotation))

    def uses_in_code(self) -> list[ast.expr]:
        """Each name that comes from outside, with the attributes that follow it, as in `math.pi`."""
        return list(_paths_in(self.node.body if isinstance(self.node, ast.ClassDef) else [self.node]))


def _root_of(path: ast.expr) -> ast.expr:
    return _root_of(path.value) if isinstance(path, ast.Attribute) else path


def _assigned_in(node: ast.AST) -> set[str]:
    """The names that get a value in the node's own scope."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    children = [] if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return {name for child in children for name in _assigned_in(child)}


def _paths_in(nodes: Iterable[ast.AST], local: Set[str] = frozenset()) -> Iterator[ast.expr]:
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(root := _root_of(node), ast.Name):
            yield from [] if root.id in local else [node]
        elif isinstance(node, ast.AnnAssign):  # Its annotation is for the reader.
            yield from _paths_in([node.value] if node.value else [], local)
        elif isinstance(node, ast.FunctionDef):
            arguments = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
            yield from _paths_in(node.args.defaults, local)
            yield from _paths_in(node.body, arguments | _assigned_in(node))
        elif isinstance(node, ast.ListComp | ast.GeneratorExp):
            yield from _paths_in([loop.iter for loop in node.generators], local)
            yield from _paths_in([node.elt], {*local, *_assigned_in(node.generators[0].target)})
        else:
            yield from _paths_in(ast.iter_child_nodes(node), local)
