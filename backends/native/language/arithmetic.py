"""Operators, conversions and math functions. `Numerics` gives them their meaning."""

import operator
from typing import Any

from llvmlite import ir as llvm

from ....ir.dtype import BOOL, SCALAR_NAMES, DataType
from ....ir.tir.intrinsics import INTRINSICS, Typing
from .kinds import Code, Number, Operand, Primitive, primitive

__all__ = ["DTYPES", "FUNCTIONS", "OPERATORS", "Conversion", "dtype_name", "reinterpret", "select"]


def _operation(name: str, *, is_test: bool = False) -> Primitive:
    def result(*operands: Number) -> Number:
        (dtype,) = {operand.dtype for operand in operands}
        return Number(BOOL.with_lanes(dtype.lanes) if is_test else dtype)

    def generate(code: Code, *operands: Operand) -> Any:
        return code.numerics.apply(name, operands[0].kind.dtype, *(each.raw for each in operands))

    return Primitive(result, generate)


class Conversion(Primitive):
    """A dtype. A call of it converts a value, lane by lane."""

    def __init__(self, dtype: DataType) -> None:
        super().__init__(lambda value: Number(dtype.with_lanes(value.dtype.lanes)), self._convert)
        self.dtype = dtype

    def _convert(self, code: Code, value: Operand) -> Any:
        source = value.kind.dtype
        if source == self.dtype.with_lanes(source.lanes):
            return value.raw
        is_literal = type(value.raw) is llvm.Constant and source in ("int64", "float64")
        if is_literal and source.is_float == self.dtype.is_float and not self.dtype.is_bool:
            return code.numerics.constant(self.dtype, value.raw.constant)
        return code.numerics.cast(source, self.dtype.with_lanes(source.lanes), value.raw)


def dtype_name(dtype: DataType) -> str:
    """Give the name of the intrinsic that casts to a dtype's element type."""
    return "bool_" if dtype.is_bool else "int64" if dtype == "handle" else dtype.element


@primitive(lambda value, target: Number(target.value.dtype.with_lanes(value.dtype.lanes)))
def reinterpret(code: Code, value: Operand, target: Operand) -> Any:
    source = value.kind.dtype
    dtype = target.kind.value.dtype.with_lanes(source.lanes)
    return code.numerics.reinterpret(source, dtype, value.raw)


@primitive(lambda condition, chosen, other: Number(chosen.dtype))
def select(code: Code, condition: Operand, chosen: Operand, other: Operand) -> Any:
    return code.builder.select(condition.raw, chosen.raw, other.raw)


DTYPES = {dtype_name(DataType(name)): Conversion(DataType(name)) for name in SCALAR_NAMES}

FUNCTIONS = {
    **{name: _operation(name) for name in ("div", "divide_all", "mod", "multiply_add")},
    **{
        name: _operation(name, is_test=intrinsic.typing is Typing.FLOAT_TEST)
        for name, intrinsic in INTRINSICS.items()
        if intrinsic.typing is not Typing.SPECIAL
    },
}
"""By name. On integers `div` and `mod` round towards zero, where `//` and `%` round down."""

OPERATORS: dict[Any, Primitive] = {
    operator.add: _operation("add"),
    operator.sub: _operation("sub"),
    operator.mul: _operation("mul"),
    operator.neg: _operation("neg"),
    operator.truediv: FUNCTIONS["div"],
    operator.floordiv: _operation("floordiv"),
    operator.mod: _operation("floormod"),
    operator.and_: FUNCTIONS["bitwise_and"],
    operator.or_: FUNCTIONS["bitwise_or"],
    operator.xor: FUNCTIONS["bitwise_xor"],
    operator.invert: FUNCTIONS["bitwise_not"],
    operator.lshift: FUNCTIONS["shift_left"],
    operator.rshift: FUNCTIONS["shift_right"],
    operator.not_: _operation("not"),
    **{
        getattr(operator, name): _operation(name, is_test=True)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    min: _operation("min"),
    max: _operation("max"),
    bool: DTYPES["bool_"],
}
"""By the Python function that stands for the operator."""
OPERATORS |= {operator.iadd: OPERATORS[operator.add], operator.isub: OPERATORS[operator.sub]}
