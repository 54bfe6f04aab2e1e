"""TIR expressions.

A constructor builds exactly the node that it names. Python's operators, and the functions in
`op`, also convert their operands to one type and fold constants.

Indices, extents, block bindings and block predicates are *index arithmetic*: they are evaluated
in int64 whatever their declared type, and never overflow. There a cast between int32 and int64
does nothing, and any other cast, load or call is evaluated as a value, then widened. All other
integers, those in an `if` condition included, are *values*, and wrap at their own width.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from ..dtype import BOOL, FLOAT32, HANDLE, INT32, INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..expr import BaseExpr, GlobalVar, Op
from ..node import Node, Symbol, binds, converted, derived, ignored, node
from ..span import Span
from ..symbolic import is_lookup, is_own_code
from ..type import PointerType, PrimType
from . import op, truth, weak as weak_floats
from .operands import ExprOperators, Operand

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Arithmetic",
    "BinaryExpr",
    "Broadcast",
    "Call",
    "Cast",
    "Comparison",
    "Div",
    "ExprOperators",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "Let",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Operand",
    "Or",
    "PrimExpr",
    "Ramp",
    "Range",
    "Select",
    "Shuffle",
    "SizeVar",
    "StringImm",
    "Sub",
    "Var",
    "as_expr",
    "as_exprs",
    "const",
    "optional_expr",
]


class PrimExpr(ExprOperators, BaseExpr):
    """A scalar or vector value."""

    dtype: DataType
    weak: ClassVar[weak_floats.Weak | None] = None
    """The forms of a weak float, which has not met a typed one yet."""

    def as_expr(self) -> PrimExpr:
        return self

    def __hash__(self) -> int:
        # A set or dict lookup compares hashes, so `==` would never raise.
        if truth.is_describing() and not is_own_code() and is_lookup() and truth.varies(self):
            truth.refuse_truth(f"a search for `{self}`")
        return object.__hash__(self)

    def _stay_weak(self, build: Callable[..., PrimExpr], *operands: Any) -> bool:
        """Become what `build` gives if an operand is weak, in a node that only passes values on."""
        if not any(map(weak_floats.weak_of, operands)):
            return False
        result = weak_floats.weakly(build, weak_floats.Effect.KEEPS)(*operands)
        self.__dict__.update(result.__dict__, span=self.span)
        return True


def const(value: Any, dtype: Any = None) -> PrimExpr:
    """Give a literal. Without a dtype an int is int32, or int64 if need be, and a float is weak."""
    if isinstance(value, FloatImm) and value.weak:
        value = float(value)
    if not dtype and isinstance(value, float) and (weak := weak_floats.weak_of(value)):
        return weak.expr()
    if isinstance(value, IntImm | FloatImm):
        value, dtype = value.value, dtype or value.dtype
    dtype = DataType(dtype or _literal_dtype(value))
    if dtype.lanes > 1:
        return Broadcast(const(value, dtype.element), dtype.lanes)
    return FloatImm(dtype, value) if dtype.is_float else IntImm(dtype, value)


def _literal_dtype(value: Any) -> DataType:
    if isinstance(value, bool):
        return BOOL
    if isinstance(value, np.generic):
        return DataType(value.dtype)
    if isinstance(value, int):
        return INT32 if INT32.holds(value) else INT64
    if isinstance(value, float):
        return FLOAT32
    raise InvalidTypeError(f"expected a number or an expression, got {type(value).__name__}")


def as_expr(value: Any) -> PrimExpr:
    """Give an expression for a number, a string or anything that stands in for one.

    A weak float becomes float32.
    """
    if isinstance(value, PrimExpr):
        return value if value.weak is None else value.weak.single
    if isinstance(value, ExprOperators):
        return as_expr(value.as_expr())
    return StringImm(value) if isinstance(value, str) else const(value, _literal_dtype(value))


def as_exprs(values: Iterable[Any]) -> tuple[PrimExpr, ...]:
    return tuple(map(as_expr, values))


def optional_expr(value: Any) -> PrimExpr | None:
    return None if value is None else as_expr(value)


@node
class Var(PrimExpr, Symbol):
    """A variable. For a pointer, give a `PointerType` in place of the dtype."""

    name: str = ignored()
    dtype: DataType
    type_annotation: PointerType | None

    def __init__(self, name: str, dtype: Any = INT32, span: Span | None = None) -> None:
        pointer = dtype if isinstance(dtype, PointerType) else None
        dtype = HANDLE if pointer else dtype.dtype if isinstance(dtype, PrimType) else dtype
        self.__dict__.update(name=name, dtype=DataType(dtype), type_annotation=pointer, span=span)

    __hash__ = object.__hash__  # Passes hash variables all the time, and this runs no Python.

    @property
    def name_hint(self) -> str:
        return self.name

    def renamed(self, name: str) -> Var:
        """Give another variable of the same type."""
        return self.replace(name=name)


class SizeVar(Var):
    """A variable that is never negative."""


@node
class IntImm(PrimExpr):
    """An integer or boolean literal. It compares and hashes as its value."""

    dtype: DataType
    value: int

    def _complete(self, fields: dict[str, Any]) -> None:
        value, dtype = fields["value"], self.dtype
        if type(value) is int and (dtype is INT64 or dtype is INT32) and abs(value) < 1 << 31:
            return  # Passes make these all the time.
        dtype = fields["dtype"] = DataType(dtype)
        if type(value) is not int:
            whole = isinstance(value, numbers.Integral | np.bool_ | IntImm) or (
                isinstance(value, numbers.Real) and float(value).is_integer()
            )
            if not whole:
                raise InvalidTypeError(f"{value!r} is not a whole number, as {dtype} needs")
            value = fields["value"] = int(value)
        if not (dtype.is_integer or dtype.is_bool) or dtype.lanes > 1:
            raise InvalidTypeError(f"an integer literal cannot be {dtype}")
        if not dtype.holds(value):
            raise InvalidValueError(f"{value} does not fit in {dtype}")

    def as_attribute(self) -> Any:
        return bool(self.value) if self.dtype.is_bool else self.value

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)


@node
class FloatImm(PrimExpr):
    """A floating literal, already rounded to its dtype."""

    dtype: DataType = converted(DataType)
    value: float

    def _complete(self, fields: dict[str, Any]) -> None:
        if not self.dtype.is_float or self.dtype.lanes > 1:
            raise InvalidTypeError(f"a floating literal cannot be {self.dtype}")
        try:
            fields["value"] = self.dtype.round(float(fields["value"]))
        except (TypeError, ValueError, OverflowError):
            raise InvalidValueError(f"{fields['value']!r} is not a {self.dtype} value") from None

    def as_attribute(self) -> Any:
        return self.value

    def __float__(self) -> float:
        return float(self.weak.double) if self.weak else self.value  # type: ignore[arg-type]


@node
class StringImm(PrimExpr):
    value: str
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["dtype"] = HANDLE

    def as_attribute(self) -> Any:
        return self.value

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        return self.value == (other.value if isinstance(other, StringImm) else other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        return not self == other

    def __hash__(self) -> int:
        return hash(self.value)


@node
class Cast(PrimExpr):
    """A conversion. A float becomes an integer by truncation, as in NumPy's `astype`."""

    dtype: DataType = converted(DataType)
    value: PrimExpr

    def _complete(self, fields: dict[str, Any]) -> None:
        weak = weak_floats.weak_of(self.value)
        fields["value"] = weak.form_for(self.dtype) if weak else as_expr(self.value)


@node
class BinaryExpr(PrimExpr):
    """Two operands of one dtype."""

    a: PrimExpr
    b: PrimExpr
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        a, b = self.a, self.b
        if not (isinstance(a, PrimExpr) and isinstance(b, PrimExpr)) or a.weak or b.weak:
            fields["a"], fields["b"] = op.typed_operands(a, b)
        dtype = self.a.dtype
        fields["dtype"] = dtype if isinstance(self, Arithmetic) else BOOL.with_lanes(dtype.lanes)


class Arithmetic(BinaryExpr):
    """An operation whose result has its operands' dtype."""


class Add(Arithmetic):
    """A sum. On booleans it is `or`, as in NumPy."""


class Sub(Arithmetic):
    """A difference."""


class Mul(Arithmetic):
    """A product. On booleans it is `and`."""


class Div(Arithmetic):
    """A quotient. Integers round towards zero, and give 0 when divided by 0."""


class Mod(Arithmetic):
    """A remainder with the sign of the dividend."""


class FloorDiv(Arithmetic):
    """Python's `//`. Integers give 0 when divided by 0."""


class FloorMod(Arithmetic):
    """Python's `%`. Integers give 0 when divided by 0."""


class Min(Arithmetic):
    """The lesser operand, or NaN if either is."""


class Max(Arithmetic):
    """The greater operand, or NaN if either is."""


class Comparison(BinaryExpr):
    """A boolean relation of two operands."""


class EQ(Comparison):
    """`a == b`. Where `truth.py` allows it, `bool()` of this is `a is b`."""

    def __bool__(self) -> bool:
        if not is_own_code() and truth.asks_about_values(self):
            truth.refuse_truth(f"`{self}`")
        return self.a is self.b


class NE(Comparison):
    """`a != b`. Where `truth.py` allows it, `bool()` of this is `a is not b`."""

    def __bool__(self) -> bool:
        if not is_own_code() and truth.asks_about_values(self):
            truth.refuse_truth(f"`{self}`")
        return self.a is not self.b


class LT(Comparison):
    """`a < b`."""


class LE(Comparison):
    """`a <= b`."""


class GT(Comparison):
    """`a > b`."""


class GE(Comparison):
    """`a >= b`."""


class And(BinaryExpr):
    """`a and b`, where `b` is evaluated only if `a` holds."""


class Or(BinaryExpr):
    """`a or b`, where `b` is evaluated only if `a` fails."""


@node
class Not(PrimExpr):
    a: PrimExpr = converted(as_expr)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["dtype"] = BOOL.with_lanes(self.a.dtype.lanes)


@node
class Select(PrimExpr):
    """A choice that evaluates both values. `if_then_else` evaluates only the chosen one."""

    condition: PrimExpr = converted(as_expr)
    true_value: PrimExpr
    false_value: PrimExpr
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        def typed(*values: Any) -> Select:
            return Select(self.condition, *op.typed_operands(*values))

        if self._stay_weak(typed, self.true_value, self.false_value):
            return
        values = op.typed_operands(self.true_value, self.false_value)
        fields["true_value"], fields["false_value"] = values
        fields["dtype"] = values[0].dtype


@node
class Ramp(PrimExpr):
    """The vector `base, base + stride, base + 2 * stride, ...`."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int = converted(int)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["base"], fields["stride"] = op.typed_operands(self.base, self.stride)
        fields["dtype"] = self.base.dtype.with_lanes(self.lanes)


@node
class Broadcast(PrimExpr):
    """A scalar in every lane."""

    value: PrimExpr
    lanes: int = converted(int)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        if not self._stay_weak(lambda form: Broadcast(form, self.lanes), self.value):
            fields["value"] = as_expr(self.value)
            fields["dtype"] = self.value.dtype.with_lanes(self.lanes)


@node
class Shuffle(PrimExpr):
    """Lanes picked, by constant indices, from the vectors laid end to end."""

    vectors: tuple[PrimExpr, ...] = converted(as_exprs)
    indices: tuple[PrimExpr, ...] = converted(as_exprs)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        if not (self.vectors and self.indices):
            raise InvalidValueError("a shuffle needs at least one vector and one index")
        fields["dtype"] = self.vectors[0].dtype.with_lanes(len(self.indices))


@node
class Let(PrimExpr):
    var: Var = binds()
    value: PrimExpr = converted(as_expr)
    body: PrimExpr = converted(as_expr)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["dtype"] = self.body.dtype


@node
class Call(PrimExpr):
    """A call of one of the `intrinsics`, or of another function of the module."""

    dtype: DataType = converted(DataType)
    op: Op | GlobalVar = converted(lambda name: Op.get(name) if isinstance(name, str) else name)
    args: tuple[PrimExpr, ...] = converted(as_exprs)

    @property
    def intrinsic(self) -> str | None:
        """The intrinsic's short name, such as `exp`, or None for a call of a function."""
        return self.op.name.removeprefix("tir.") if isinstance(self.op, Op) else None


@node
class Range(Node):
    """The integers from `min` on, `extent` of them. The constructor is like Python's `range`."""

    min: PrimExpr
    extent: PrimExpr

    def __init__(self, begin: Operand, end: Operand | None = None, span: Span | None = None):
        start, extent = (0, begin) if end is None else (begin, op.subtract(end, begin))
        start, extent = op.matched_operands(start, extent)
        self.__dict__.update(min=start, extent=extent, span=span)

    @staticmethod
    def from_min_extent(min_value: Operand, extent: Operand, span: Span | None = None) -> Range:
        start, size = op.matched_operands(min_value, extent)
        made = object.__new__(Range)
        made.__dict__.update(min=start, extent=size, span=span)
        return made

    @property
    def end(self) -> PrimExpr:
        """The first value past the range."""
        return self.min + self.extent
