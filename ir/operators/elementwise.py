"""Operators that compute each element from the same place in their operands, which broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import te, tir
from ..dtype import DataType
from ..error import InvalidTypeError
from ..te import Tensor
from ..tir import Buffer, PrimExpr, Stmt, op
from ..tir.intrinsics import MATH_FUNCTIONS, any_of, reinterpret, select
from .definition import Family, Scalar, Trait
from .shapes import accumulation_dtype, elementwise, number_of, same_dtype
from .statements import loops, store, with_scratch

__all__ = ["OPERATORS", "astype", "clip", "ewise_fma", "power", "where"]

OPERATORS = Family("relax")


def _unary(name: str, function: Callable[[Any], Any], doc: str, dtype: str | None = None) -> None:
    def compute(x: Tensor) -> Tensor:
        return elementwise(function, x)

    compute.__doc__ = doc
    traits = Trait.ACTIVATION if name in ("sigmoid", "tanh") else Trait.ELEMENTWISE
    OPERATORS.define(name, dtype=dtype, traits=traits)(compute)


def _binary(
    name: str,
    function: Callable[[Any, Any], Any],
    doc: str,
    dtype: str | None = None,
    traits: Trait = Trait.NONE,
) -> None:
    def compute(x1: Tensor, x2: Tensor) -> Tensor:
        same_dtype(x1, x2)
        return elementwise(function, x1, x2, name=f"T_{name}")

    compute.__doc__ = f"{doc} The operands broadcast."
    OPERATORS.define(name, dtype=dtype, traits=Trait.ELEMENTWISE | traits)(compute)


def _on_floats(name: str) -> Callable[..., PrimExpr]:
    def apply(*values: Any) -> PrimExpr:
        for value in values:
            if isinstance(value, PrimExpr) and not value.dtype.is_float:
                raise InvalidTypeError(f"`{name}` needs floats, not {value.dtype}\nUse `astype`.")
        return MATH_FUNCTIONS[name](*values)

    return apply


def _truth(value: Any) -> PrimExpr:
    return op.cast(value, "bool")


def _sign(value: PrimExpr) -> PrimExpr:
    one, zero = tir.const(1, value.dtype), tir.const(0, value.dtype)
    rest = select(op.equal(value, zero), zero, value) if value.dtype.is_float else zero
    if value.dtype.is_float or value.dtype.is_signed:
        rest = select(value < zero, -one, rest)
    return select(value > zero, one, rest)


def _rounded_once(formula: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """Have a formula of several steps work in float32 on half-precision operands."""

    def apply(*values: Any) -> PrimExpr:
        dtype = next(each.dtype for each in values if isinstance(each, PrimExpr))
        if (wide := accumulation_dtype(dtype)) is dtype:
            return formula(*values)
        return op.cast(formula(*(op.cast(each, wide) for each in values)), dtype)

    return apply


def _log_add_exp(a: Any, b: Any) -> PrimExpr:
    apart = _on_floats("log1p")(_on_floats("exp")(-op.absolute(op.subtract(a, b))))
    # Equal infinities have no difference.
    return op.maximum(a, b) + select(op.equal(a, b), math.log(2), apart)


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "expm1"),
    *("log", "log1p", "log2", "log10", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh"),
):
    _unary(_name, _on_floats(_name), f"Apply `{_name}` to each element of a floating tensor.")
for _name in ("isfinite", "isinf", "isnan"):
    _unary(_name, MATH_FUNCTIONS[_name], f"Test each element with `{_name}`.", "bool")
_unary("ceil", MATH_FUNCTIONS["ceil"], "Round up.")
_unary("floor", MATH_FUNCTIONS["floor"], "Round down.")
_unary("round", MATH_FUNCTIONS["round"], "Round to the nearest whole number, and ties to even.")
_unary("trunc", MATH_FUNCTIONS["trunc"], "Round towards zero.")
_unary("abs", op.absolute, "Give each element's magnitude.")
_unary("negative", op.negative, "Give `-x`.")
_unary("square", lambda value: value * value, "Give `x * x`.")
_unary("sign", _sign, "Give -1, 0 or 1, or NaN for NaN.")
_unary("bitwise_not", op.bitwise_not, "Give `~x`.")
_unary("logical_not", lambda value: op.logical_not(_truth(value)), "Test for zero.", "bool")

_binary("add", op.add, "Give `x1 + x2`.", traits=Trait.COMMUTATIVE)
_binary("subtract", op.subtract, "Give `x1 - x2`.")
_binary("multiply", op.multiply, "Give `x1 * x2`.", traits=Trait.COMMUTATIVE)
_binary("divide", op.div, "Give `x1 / x2`. Integers round towards zero.")
_binary("floor_divide", op.floordiv, "Give `x1 // x2`.")
_binary("mod", op.truncmod, "Give the remainder with the sign of `x1`.")
_binary("floor_mod", op.floormod, "Give `x1 % x2`, which has the sign of `x2`.")
_binary("atan2", _on_floats("atan2"), "Give the angle of the point `(x2, x1)`.")
_binary(
    "log_add_exp", _rounded_once(_log_add_exp), "Give `log(exp(x1) + exp(x2))`, without overflow."
)
_binary("maximum", op.maximum, "Give the greater element, or NaN if either is.")
_binary("minimum", op.minimum, "Give the lesser element, or NaN if either is.")
_binary("bitwise_and", op.bitwise_and, "Give `x1 & x2`.")
_binary("bitwise_or", op.bitwise_or, "Give `x1 | x2`.")
_binary("bitwise_xor", op.bitwise_xor, "Give `x1 ^ x2`.")
_binary("left_shift", op.shift_left, "Give `x1 << x2`.")
_binary("right_shift", op.shift_right, "Give `x1 >> x2`.")
_binary("equal", op.equal, "Give `x1 == x2`.", "bool")
_binary("not_equal", op.not_equal, "Give `x1 != x2`.", "bool")
_binary("less", op.less, "Give `x1 < x2`.", "bool")
_binary("less_equal", op.less_equal, "Give `x1 <= x2`.", "bool")
_binary("greater", op.greater, "Give `x1 > x2`.", "bool")
_binary("greater_equal", op.greater_equal, "Give `x1 >= x2`.", "bool")


def _logical(name: str, function: Callable[[Any, Any], Any], doc: str) -> None:
    _binary(f"logical_{name}", lambda a, b: function(_truth(a), _truth(b)), doc, "bool")


_logical("and", op.logical_and, "Tell where both are nonzero.")
_logical("or", op.logical_or, "Tell where either is nonzero.")
_logical("xor", op.not_equal, "Tell where exactly one is nonzero.")


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Square repeatedly, since a float would lose the low bits."""
    square = tir.decl_buffer((1,), base.dtype, "square")

    def fill(result: Buffer, at: Sequence[PrimExpr]) -> Stmt:
        def step(bit: PrimExpr) -> Stmt:
            is_set = op.not_equal((exponent(*at) >> op.cast(bit, base.dtype)) & 1, 0)
            update = tir.IfThenElse(is_set, store(result, at, result[at] * square[0]))
            return tir.sequence(update, store(square, [0], square[0] * square[0]))

        is_unit = any_of(op.equal(base(*at), 1), op.equal(base(*at), -1))
        start = (
            store(result, at, any_of(exponent(*at) >= 0, is_unit)),
            store(square, [0], base(*at)),
        )
        return with_scratch([square], tir.sequence(*start, loops([base.dtype.bits], step, "bit")))

    def body(inputs: list[Buffer], outputs: list[Buffer]) -> Stmt:
        return loops(base.shape, lambda *at: fill(outputs[0], at))

    powers: Tensor = te.extern(base.shape, [base, exponent], body, "T_power")
    return powers


@OPERATORS.define(traits=Trait.ELEMENTWISE)
def power(x1: Tensor, x2: Tensor) -> Tensor:
    """Give `x1 ** x2`. An integer's negative power rounds towards zero. The operands broadcast."""
    if not (same_dtype(x1, x2).is_integer and isinstance(x2, Tensor)) or isinstance(x1, float):
        return elementwise(op.power, x1, x2, name="T_power")
    base = elementwise(lambda a, b: op.cast(a, b.dtype), x1, x2, name="base")
    return _integer_power(base, elementwise(lambda a, b: b, x1, x2, name="exponent"))


@OPERATORS.define(traits=Trait.ELEMENTWISE)
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    """Give `x1` where the condition holds, and `x2` elsewhere. All three broadcast."""
    same_dtype(x1, x2)
    return elementwise(select, condition, x1, x2, name="T_where")


def _limit(bound: Any, dtype: DataType) -> PrimExpr:
    number = number_of(bound)
    if isinstance(number, int | float) and not dtype.is_float:
        number = min(max(number, dtype.limits[0]), dtype.limits[1])
    return op.cast(number, dtype)


@OPERATORS.define(traits=Trait.ACTIVATION)
def clip(x: Tensor, min: Scalar, max: Scalar) -> Tensor:
    """Limit each element to a range. NaN stays NaN."""
    low, high = _limit(min, x.dtype), _limit(max, x.dtype)
    return elementwise(lambda value: op.minimum(op.maximum(value, low), high), x)


@OPERATORS.define(traits=Trait.ELEMENTWISE, kernel_name="cast")
def astype(x: Tensor, dtype: str) -> Tensor:
    """Convert each element. A float becomes an integer by truncation."""
    return elementwise(lambda value: op.cast(value, dtype), x)


@OPERATORS.define(traits=Trait.ELEMENTWISE)
def bitcast(x: Tensor, dtype: str) -> Tensor:
    """Read each element's bits as another dtype of the same width. A bool counts as a byte."""
    wanted = DataType(dtype)

    def element(value: PrimExpr) -> PrimExpr:
        bits = op.cast(value, "uint8") if x.dtype.is_bool else value
        return op.cast(reinterpret("uint8" if wanted.is_bool else wanted, bits), wanted)

    return elementwise(element, x)


@OPERATORS.define(traits=Trait.ELEMENTWISE)
def ewise_fma(x1: Tensor, x2: Tensor, x3: Tensor) -> Tensor:
    """Give `x1 * x2 + x3`. The operands broadcast."""
    same_dtype(x1, x2, x3)
    return elementwise(_rounded_once(lambda a, b, c: a * b + c), x1, x2, x3, name="T_fma")
