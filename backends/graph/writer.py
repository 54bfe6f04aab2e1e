"""A graph's source as it is being written: its lines, its names, and its sizes as Python."""

from __future__ import annotations

import keyword
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...ir import tir
from ...ir.dtype import BOOL, INT64, DataType
from ...ir.error import TirjitError
from ...ir.tir import PrimExpr
from ...ir.traversal import walk
from . import runtime

__all__ = ["Writer", "tuple_text"]

_FIXED_NAMES = ("arguments", "constants", "entries", "kernels", "len", "max", "min", "pool")
_LONGEST_NAME = 40
_DEEPEST_INDENT = 90
"""CPython allows 99."""

_INFIX: dict[type, str] = {
    **{tir.Add: "+", tir.Sub: "-", tir.Mul: "*", tir.FloorDiv: "//", tir.FloorMod: "%"},
    **{tir.LT: "<", tir.LE: "<=", tir.GT: ">", tir.GE: ">=", tir.EQ: "==", tir.NE: "!="},
    **{tir.And: "and", tir.Or: "or"},
}
_CALLED: dict[type, str] = {tir.Min: "min", tir.Max: "max"}
_MOST_NODES = 150
"""A larger expression could pass CPython's limit on nested parentheses."""


def tuple_text(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


def _is_exact_in_python(node: object) -> bool:
    if not isinstance(node, PrimExpr) or node.dtype not in (INT64, BOOL):
        return False
    if isinstance(node, tir.FloorDiv | tir.FloorMod):
        return bool(tir.op.constant_of(node.b))
    return isinstance(node, tir.Var | tir.IntImm) or type(node) in _INFIX or type(node) in _CALLED


class Writer:
    def __init__(self) -> None:
        self.preamble: list[str] = []
        self.layouts: list[str] = []
        self.lines: list[str] = []
        self.constants: list[Any] = []
        """The objects that the source finds in `constants`."""
        self.scope: ChainMap[Any, str] = ChainMap()
        """The identifier of each variable and size that is defined."""
        self._counts = dict.fromkeys((*_FIXED_NAMES, *runtime.__all__, *keyword.kwlist), 0)
        self._globals: dict[Any, str] = {}
        self._indent = 0

    def fresh(self, hint: str) -> str:
        """Give an identifier like a user's name, that nothing else in the source has."""
        base = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:_LONGEST_NAME]
        name = base = base if base[:1].isalpha() else f"v{base}"
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base}_{self._counts[base]}"
        self._counts[name] = 0
        return name

    def define(self, variable: Any) -> str:
        self.scope[variable] = self.fresh(variable.name)
        return self.scope[variable]

    def line(self, text: str) -> None:
        self.lines.append("    " * self._indent + text)

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        """Indent what is written, and keep what is defined to it."""
        if self._indent >= _DEEPEST_INDENT:
            raise TirjitError(
                f"branches and functions are nested more than {_DEEPEST_INDENT} deep\n"
                "Move the inner ones to a function of the module."
            )
        self.line(header)
        self._indent, self.scope = self._indent + 1, self.scope.new_child()
        yield
        self._indent, self.scope = self._indent - 1, self.scope.parents

    def shared(self, hint: str, text: str) -> str:
        """Give the name of a global that holds the value of some source."""
        if text not in self._globals:
            self._globals[text] = self.fresh(hint)
            self.preamble.append(f"{self._globals[text]} = {text}")
        return self._globals[text]

    def constant(self, hint: str, value: Any) -> str:
        if id(value) not in self._globals:
            self.constants.append(value)
            self._globals[id(value)] = self.shared(hint, f"constants[{len(self.constants) - 1}]")
        return self._globals[id(value)]

    def dtype(self, dtype: DataType) -> str:
        return self.shared(dtype, f"DataType({str(dtype)!r}).numpy")

    def shape(self, sizes: Iterable[PrimExpr]) -> str:
        return tuple_text(map(self.scalar, sizes))

    def scalar(self, expr: PrimExpr) -> str:
        """Spell a size or a scalar. What Python would compute differently is interpreted."""
        if isinstance(expr, tir.Var):
            return self.scope[expr]
        if isinstance(expr, tir.IntImm):
            return repr(bool(expr.value) if expr.dtype.is_bool else expr.value)
        nodes = list(walk(expr))
        if len(nodes) <= _MOST_NODES and all(map(_is_exact_in_python, nodes)):
            return self._arithmetic(expr)
        variables = tir.free_variables(expr)
        formula = tir.PrimFunc(tuple(variables), tir.Evaluate(tir.intrinsics.ret(expr)))
        operands = [self.constant("formula", formula), *(self.scope[each] for each in variables)]
        return f"evaluate({', '.join(operands)})"

    def _arithmetic(self, expr: PrimExpr, *, is_operand: bool = False) -> str:
        if not isinstance(expr, tir.BinaryExpr):
            return self.scalar(expr)
        if type(expr) in _CALLED:
            return f"{_CALLED[type(expr)]}({self._arithmetic(expr.a)}, {self._arithmetic(expr.b)})"
        left, right = (self._arithmetic(each, is_operand=True) for each in (expr.a, expr.b))
        text = f"{left} {_INFIX[type(expr)]} {right}"
        return f"({text})" if is_operand else text

    def text(self) -> str:
        body = "\n".join([*self.preamble, *self.layouts, *self.lines])
        used = set(re.findall(r"\w+", body)) | {"exported"}
        words = ", ".join(word for word in runtime.__all__ if word in used)
        return (
            '"""A Relax module. Whoever loads it defines `kernels` and `constants`."""\n\n'
            f"from {runtime.__name__} import {words}\n\n{body}\n"
        )
