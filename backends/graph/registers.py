"""The registers of a frame, and the sizes and scalars that are computed into them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.dtype import FLOAT64, INT64, DataType
from ...ir.tir import PrimExpr
from ...ir.tir.op import constant_of
from ..native.emit.expressions import Binding, Expressions
from ..native.emit.text import Branch, Line, Text
from ..native.emit.writer import Writer
from ..native.language import graphs
from .compiled.layout import HEADER_SIZE

__all__ = ["Registers"]

_SATURATING: dict[type, str] = {
    tir.Add: "size_add",
    tir.Sub: "size_subtract",
    tir.Mul: "size_multiply",
}


class _Scalars(Expressions):
    def _binary(self, expr: tir.BinaryExpr, exact: bool) -> Text:
        if exact and expr.dtype.is_integer and type(expr) in _SATURATING:
            return self.writer.call(_SATURATING[type(expr)], self.index(expr.a), self.index(expr.b))
        return super()._binary(expr, exact)


class Registers:
    """A register has a name, which the source defines as its number."""

    def __init__(self) -> None:
        self.code = Writer()
        for name in ("frame", *graphs.__all__):
            self.code.names.fresh(name)
        self._scalars = _Scalars(self.code, tir.PrimFunc((), tir.Evaluate(tir.const(0))))
        self.scope: ChainMap[Any, Any] = ChainMap()
        """The value of each variable, and the register of each size and computed expression."""
        self._scalars.bindings = self.scope  # type: ignore[assignment]
        self.values: dict[int, str] = {}
        """The Python source of what registers hold at the start."""
        self.size = HEADER_SIZE
        self._variables: set[tir.Var] = set()
        self._numbers: dict[str, int] = {}
        self._presets: dict[str, str] = {}
        self._differences: dict[tuple[str, str], int | None] = {}

    def register(self, hint: str, count: int = 1) -> str:
        return self._numbered(self.code.names.fresh(hint), count)

    def _numbered(self, name: str, count: int) -> str:
        self._numbers[name], self.size = self.size, self.size + count
        return name

    def preset(self, hint: str, source: str, count: int = 1) -> str:
        """Give the register that starts with the value of some Python source."""
        if source not in self._presets:
            self._presets[source] = name = self.register(hint, count)
            self.values[self._numbers[name]] = source
        return self._presets[source]

    def bind(self, variable: tir.Var, register: str) -> None:
        source = f"frame[{register}]"
        scope = self.scope.maps[-1 if variable in self._variables else 0]
        scope["register", variable] = register
        if variable.dtype.is_float:
            real = self.code.invocation("reinterpret", Text(source), self._scalars.dtype(FLOAT64))
            scope[variable] = Binding(real, FLOAT64)
        else:
            scope[variable] = Binding(source, INT64)

    def variable(self, hint: str, dtype: DataType = INT64) -> tir.Var:
        """Give a new variable, with a new register."""
        self._variables.add(variable := tir.Var(hint, dtype))
        self.bind(variable, self.register(hint))
        return variable

    def size_register(self, size: PrimExpr) -> str:
        """Give a register that holds index arithmetic, computed here unless it has been."""
        if isinstance(size, tir.IntImm):
            return self.preset(f"constant_{size.value}", str(INT64.wrap(size.value)))
        if isinstance(size, tir.Var):
            return str(self.scope["register", size])
        return self._computed(self._scalars.index(size))

    def scalar_register(self, value: PrimExpr) -> str:
        """Like `size_register`, for a value of its own dtype, stored as in a kernel's slot."""
        if isinstance(value, tir.IntImm | tir.Var):
            return self.size_register(value)
        return self._computed(self._scalars.to_slot(self._scalars.value(value), value.dtype))

    def _computed(self, text: Text) -> str:
        if text.source not in self.scope:
            self.scope[text.source] = self.register("computed")
            self.code.line(f"frame[{self.scope[text.source]}] = {text}")
        return str(self.scope[text.source])

    def index(self, expr: PrimExpr) -> Text:
        return self._scalars.index(expr) if expr.dtype.is_integer else self._scalars.value(expr)

    def are_equal(self, one: PrimExpr, other: PrimExpr) -> bool:
        """Tell whether two sizes are proven equal."""
        if one is other or (isinstance(one, tir.IntImm) and isinstance(other, tir.IntImm)):
            return one is other or constant_of(one) == constant_of(other)
        key = self.index(one).source, self.index(other).source
        if key[0] != key[1] and key not in self._differences:
            is_index = one.dtype == other.dtype == INT64
            difference = constant_of(simplify_index(tir.Sub(one, other))) if is_index else None
            self._differences[key] = difference
        return key[0] == key[1] or self._differences[key] == 0

    def has_register(self, size: PrimExpr) -> bool:
        """Tell whether a size came from `variable`, and so can be assigned."""
        return isinstance(size, tir.Var) and size in self._variables

    @contextmanager
    def suite(self) -> Iterator[list[Line]]:
        """Collect the lines of a nested block, in a scope of their own."""
        self.scope.maps.insert(0, {})
        with self.code.suite() as lines:
            yield lines
        del self.scope.maps[0]

    @contextmanager
    def when(self, condition: Text) -> Iterator[None]:
        with self.suite() as body:
            yield
        self.code.line(Branch(condition, body))
