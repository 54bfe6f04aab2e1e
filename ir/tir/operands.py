"""Python's operators, for expressions and for what can stand for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..symbolic import Symbolic
from . import op, truth

if TYPE_CHECKING:
    from .expr import PrimExpr

__all__ = ["ExprOperators", "Operand"]

Operand: TypeAlias = "ExprOperators | int | float"


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Operand], PrimExpr]:
    def apply(self: Any, other: Any) -> Any:
        # A whole `te` tensor has operators of its own.
        if not isinstance(other, _OPERANDS) or getattr(other, "ndim", 0) > 0:
            return NotImplemented
        function = getattr(op, name)
        return function(other, self) if reflected else function(self, other)

    return apply


def _pair(name: str) -> tuple[Callable[[Any, Operand], PrimExpr], ...]:
    return _operator(name), _operator(name, reflected=True)


class ExprOperators(Symbolic):
    """Python's operators, for expressions and for what can stand in for one."""

    def as_expr(self) -> PrimExpr:
        raise NotImplementedError

    __add__, __radd__ = _pair("add")
    __sub__, __rsub__ = _pair("subtract")
    __mul__, __rmul__ = _pair("multiply")
    __truediv__, __rtruediv__ = _pair("true_divide")
    __floordiv__, __rfloordiv__ = _pair("floordiv")
    __mod__, __rmod__ = _pair("floormod")
    __pow__, __rpow__ = _pair("power")
    __lshift__, __rlshift__ = _pair("shift_left")
    __rshift__, __rrshift__ = _pair("shift_right")
    __and__, __rand__ = _pair("bitwise_and")
    __or__, __ror__ = _pair("bitwise_or")
    __xor__, __rxor__ = _pair("bitwise_xor")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> PrimExpr:
        return op.negative(self)

    def __pos__(self) -> PrimExpr:
        return self.as_expr()

    def __invert__(self) -> PrimExpr:
        return op.bitwise_not(self)

    def __abs__(self) -> PrimExpr:
        return op.absolute(self)

    def __bool__(self) -> bool:
        truth.refuse_truth(f"`{self.as_expr()}`")

    def equal(self, other: Operand) -> PrimExpr:
        return op.equal(self, other)

    def astype(self, dtype: Any) -> PrimExpr:
        return op.cast(self, dtype)


_OPERANDS = (ExprOperators, int, float, np.number, np.bool_)
