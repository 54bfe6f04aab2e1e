"""The text of a script, and the Python values that it can see."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import FunctionType
from typing import Any

from ..error import DiagnosticError
from ..span import Span

__all__ = ["SOURCE_GLOBAL", "Definition", "Source"]

SOURCE_GLOBAL = "__script_source__"
"""The global that holds the `Source` of code that was run from a string."""


class Source:
    """A file, a notebook cell or a string, with its syntax tree."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.lines = re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))
        self.statements = self._parse()

    def _parse(self) -> list[ast.stmt]:
        code = (line for line in self.lines if line.strip() and not line.lstrip().startswith("#"))
        # Indented text becomes the body of an `if`, which keeps its columns and its strings.
        header = ["if True:"] if next(code, "").startswith((" ", "\t")) else []
        try:
            tree = ast.parse("\n".join([*header, *self.lines]))
        except SyntaxError as error:
            line = min(max((error.lineno or 1) - len(header), 1), len(self.lines))
            column = max((error.offset or 1) - 1, 0)
            span = Span(self.name, line, column, column + 1, self.lines[line - 1])
            raise DiagnosticError(error.msg, span) from None
        except (ValueError, MemoryError, RecursionError) as error:
            raise DiagnosticError(f"Python cannot read {self.name}: {error!r}") from None
        if not header:
            return tree.body
        first, *rest = ast.increment_lineno(tree, -1).body
        assert isinstance(first, ast.If)
        return first.body + rest

    def span(self, node: ast.AST) -> Span:
        """Give the place of a node, or of its first line if it has several."""
        place: Any = node
        text = self.lines[place.lineno - 1]
        start = place.col_offset
        end = place.end_col_offset if place.end_lineno == place.lineno else len(text.encode())
        if not text.isascii():  # Python counts bytes.
            start, end = (len(text.encode()[:at].decode(errors="ignore")) for at in (start, end))
        return Span(self.name, place.lineno, start, end, text)

    @cached_property
    def functions(self) -> dict[tuple[str, int], ast.FunctionDef]:
        """Every function, by its name and first line as its code object gives them."""
        return {
            (node.name, min([node.lineno, *(line.lineno for line in node.decorator_list)])): node
            for statement in self.statements
            for node in ast.walk(statement)
            if isinstance(node, ast.FunctionDef)
        }


_source_of_file = lru_cache(maxsize=16)(Source)


@dataclass(frozen=True)
class Definition:
    """A `def`, with the Python values that were in scope there."""

    source: Source
    tree: ast.FunctionDef
    captured: Mapping[str, Any]
    annotations: Mapping[str, Any] = field(default_factory=dict)
    """The annotations that Python evaluated. They may have used names that are gone by now."""

    @staticmethod
    def of(function: Any) -> Definition:
        function = getattr(function, "__func__", function)
        if not isinstance(function, FunctionType):
            raise DiagnosticError(f"expected a function written with `def`, got {function!r}")
        code = function.__code__
        source = function.__globals__.get(SOURCE_GLOBAL)
        if source is None:
            linecache.checkcache(code.co_filename)
            lines = linecache.getlines(code.co_filename, function.__globals__)
            source = _source_of_file(code.co_filename, "".join(lines))
        tree = source.functions.get((code.co_name, code.co_firstlineno))
        if tree is None:
            raise DiagnosticError(
                f"cannot find the `def` of `{code.co_name}` in {code.co_filename}\n"
                "Put it in a file or a notebook cell, or give its text to `script.from_source`."
            )
        annotations: dict[str, Any] = {}
        with suppress(NameError):  # From Python 3.14 on, reading them is what evaluates them.
            annotations = function.__annotations__
        evaluated = {name: value for name, value in annotations.items() if type(value) is not str}
        return Definition(source, tree, _captured(function), evaluated)


def _captured(function: FunctionType) -> Mapping[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty until its variable is assigned.
            cells[name] = cell.cell_contents
    # A name that only an annotation uses has no cell, but the enclosing calls still hold it.
    enclosing = []
    inner, frame = function.__code__, inspect.currentframe()
    while frame is not None:
        if any(constant is inner for constant in frame.f_code.co_consts):
            enclosing.append(dict(frame.f_locals))
            inner = frame.f_code
        frame = frame.f_back
    return ChainMap(cells, *enclosing, function.__globals__)
