"""The functions that a `Call` can name, with the constructors that type their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..dtype import BOOL, HANDLE, INT32, INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..expr import Op
from ..node import Node
from ..traversal import find
from . import op
from .buffer import Buffer, BufferLoad
from .dot_products import DOT_PRODUCTS
from .expr import Call, IntImm, PrimExpr, Select, as_expr, as_exprs, const
from .weak import Effect, weakly

__all__ = [
    "INTRINSICS",
    "MATH_FUNCTIONS",
    "Intrinsic",
    "Typing",
    "address_of",
    "all_of",
    "any_of",
    "array_bytes",
    "assume",
    "call_extern",
    "call_intrin",
    "call_packed",
    "call_pure_extern",
    "checked_index",
    "has_call",
    "if_then_else",
    "infinity",
    "is_call",
    "likely",
    "max_value",
    "min_value",
    "prefetch",
    "reinterpret",
    "ret",
    "select",
    "swap_buffers",
    "undef",
]


class Typing(Enum):
    FLOAT = auto()
    """The arguments and the result share one floating dtype."""
    FLOAT_TEST = auto()
    """A floating argument gives a boolean."""
    INTEGER = auto()
    """The arguments and the result share one integer dtype, or are all boolean."""
    WORD = auto()
    """The arguments and the result are int32."""
    SPECIAL = auto()
    """Its constructor's docstring says."""


class Intrinsic(NamedTuple):
    arity: int | None
    """None for any number of arguments."""
    typing: Typing
    pure: bool = True
    """It has no effect, and its result depends on its arguments alone."""


_ROUNDING = ("floor", "ceil", "trunc", "round", "nearbyint")  # Ties go to even in the last two.
_FLOAT_UNARY = (
    *("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "erf", "sigmoid", "fabs", *_ROUNDING),
)
_FLOAT_BINARY = ("atan2", "pow", "fmod", "hypot", "copysign", "nextafter")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right")

INTRINSICS: dict[str, Intrinsic] = {
    **dict.fromkeys(_FLOAT_UNARY, Intrinsic(1, Typing.FLOAT)),
    **dict.fromkeys(_FLOAT_BINARY, Intrinsic(2, Typing.FLOAT)),
    "fma": Intrinsic(3, Typing.FLOAT),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), Intrinsic(1, Typing.FLOAT_TEST)),
    **dict.fromkeys(("popcount", "clz", "bitwise_not"), Intrinsic(1, Typing.INTEGER)),
    # As in NumPy, a shift by a negative count, or by the width or more, shifts everything out.
    **dict.fromkeys(_BITWISE, Intrinsic(2, Typing.INTEGER)),
    **dict.fromkeys(DOT_PRODUCTS, Intrinsic(2, Typing.WORD)),
    "if_then_else": Intrinsic(3, Typing.SPECIAL),
    "likely": Intrinsic(1, Typing.SPECIAL),
    "reinterpret": Intrinsic(1, Typing.SPECIAL),
    "undef": Intrinsic(0, Typing.SPECIAL),
    "checked_index": Intrinsic(4, Typing.SPECIAL),
    "array_bytes": Intrinsic(1, Typing.SPECIAL),
    "address_of": Intrinsic(1, Typing.SPECIAL),
    "tvm_access_ptr": Intrinsic(5, Typing.SPECIAL),
    "call_pure_extern": Intrinsic(None, Typing.SPECIAL),
    "call_extern": Intrinsic(None, Typing.SPECIAL, pure=False),
    "assume": Intrinsic(1, Typing.SPECIAL, pure=False),
    "prefetch": Intrinsic(2, Typing.SPECIAL, pure=False),
    "swap_buffers": Intrinsic(2, Typing.SPECIAL, pure=False),
    "ret": Intrinsic(1, Typing.SPECIAL, pure=False),
}
"""By short name: the operator of `exp` is `tir.exp`."""


def is_call(value: object, intrinsic: str) -> bool:
    return isinstance(value, Call) and value.intrinsic == intrinsic


def has_call(root: Node, intrinsic: str) -> bool:
    return any(call.intrinsic == intrinsic for call in find(root, Call))


def call_intrin(dtype: Any, func_name: str, *args: Any) -> PrimExpr:
    """Call an intrinsic by name, with the arguments as they are."""
    name = func_name.removeprefix("tirx.").removeprefix("tir.")
    if name not in INTRINSICS:
        raise InvalidValueError(f"there is no intrinsic `{func_name}`")
    return Call(DataType(dtype), Op.get(f"tir.{name}"), as_exprs(args))


def _math_function(name: str) -> Callable[..., PrimExpr]:
    arity, typing, _ = INTRINSICS[name]

    def call(*arguments: Any) -> PrimExpr:
        widest = reduce(lambda a, b: op.matched_operands(a, b)[0], arguments)
        common = as_expr(widest).dtype
        if typing is Typing.INTEGER:
            if not common.is_integer:
                raise InvalidTypeError(f"`{name}` needs an integer, not {common}")
        elif not common.is_float:
            if name in _ROUNDING:
                return as_expr(widest)
            if typing is Typing.FLOAT_TEST:
                return const(name == "isfinite", BOOL.with_lanes(common.lanes))
            raise InvalidTypeError(f"`{name}` needs a number, not {common}")
        result = BOOL.with_lanes(common.lanes) if typing is Typing.FLOAT_TEST else common
        return call_intrin(result, name, *(op.cast(value, common) for value in arguments))

    weak_call = weakly(call, of_integers=typing is Typing.FLOAT and name not in _ROUNDING)

    def build(*arguments: Any, dtype: Any = None) -> PrimExpr:
        # `dtype` is what older scripts pass. The arguments decide the type.
        if len(arguments) != arity:
            raise InvalidTypeError(f"`{name}` takes {arity} argument(s), not {len(arguments)}")
        return weak_call(*arguments)

    build.__name__ = build.__qualname__ = name
    return build


MATH_FUNCTIONS: dict[str, Callable[..., PrimExpr]] = {
    name: _math_function(name)
    for name, intrinsic in INTRINSICS.items()
    if intrinsic.typing is not Typing.SPECIAL and not name.startswith(("bitwise", "shift", "dot"))
}
"""Constructors by name. They take integers as weak floats, where the function needs a float."""


def _choice(build: Callable[..., PrimExpr], condition: Any, *choices: Any) -> PrimExpr:
    test = as_expr(condition)
    if not test.dtype.is_bool:
        raise InvalidTypeError(f"the condition `{test}` is {test.dtype}, not bool\nCompare it.")

    def choose(true_value: Any, false_value: Any) -> PrimExpr:
        values = op.matched_operands(true_value, false_value)
        dtype = values[0].dtype.with_lanes(max(values[0].dtype.lanes, test.dtype.lanes))
        chosen, other = (op.cast(value, dtype) for value in values)
        if isinstance(test, IntImm):
            return chosen if test.value else other
        return build(test, chosen, other)

    return weakly(choose, Effect.KEEPS)(*choices)


def if_then_else(cond: Any, t: Any, f: Any, dtype: Any = None) -> PrimExpr:
    """Choose a value, and evaluate only that one. A vector condition chooses lane by lane."""
    return _choice(lambda *parts: call_intrin(parts[1].dtype, "if_then_else", *parts), cond, t, f)


def select(condition: Any, true_value: Any, false_value: Any) -> PrimExpr:
    """Choose between two values that are both evaluated."""
    return _choice(Select, condition, true_value, false_value)


def all_of(*conditions: Any) -> PrimExpr:
    return _joined(op.logical_and, conditions, True)


def any_of(*conditions: Any) -> PrimExpr:
    return _joined(op.logical_or, conditions, False)


def _joined(join: Callable[[Any, Any], PrimExpr], conditions: Any, neutral: bool) -> PrimExpr:
    # Joining a vector with the neutral literal would not fold it away.
    if conditions and isinstance(conditions[0], PrimExpr) and conditions[0].dtype.is_bool:
        return reduce(join, conditions[1:], conditions[0])
    return reduce(join, conditions, const(neutral))


def likely(cond: Any, dtype: Any = None) -> PrimExpr:
    """Mark a condition as usually true. It has the condition's value."""
    test = as_expr(cond)
    return test if isinstance(test, IntImm) else call_intrin(test.dtype, "likely", test)


def reinterpret(dtype: Any, value: Any) -> PrimExpr:
    """Read a value's bits as another type of the same width and lanes."""
    dtype, source = DataType(dtype), as_expr(value)
    if (dtype.bits, dtype.lanes) != (source.dtype.bits, source.dtype.lanes):
        raise InvalidTypeError(f"cannot reinterpret {source.dtype} as {dtype}: the widths differ")
    return source if dtype is source.dtype else call_intrin(dtype, "reinterpret", source)


def undef(dtype: Any = INT32) -> PrimExpr:
    """Give a value that does not matter. A store of it may be dropped."""
    return call_intrin(dtype, "undef")


def assume(cond: Any) -> PrimExpr:
    """State a fact for the reader. Nothing relies on it, since it might be false."""
    return call_intrin(BOOL, "assume", cond)


def ret(value: Any) -> PrimExpr:
    """Return a scalar from the function."""
    return call_intrin(as_expr(value).dtype, "ret", value)


def checked_index(index: PrimExpr, extent: PrimExpr, buffer_name: str, dimension: int) -> PrimExpr:
    """Give a scalar index, after raising `IndexError` unless `0 <= index < extent`.

    The first two arguments are index arithmetic.
    """
    return call_intrin(index.dtype, "checked_index", index, extent, buffer_name, dimension)


def array_bytes(parameter: PrimExpr) -> PrimExpr:
    """Give the size of the array that the caller passed for a handle with no buffer."""
    return call_intrin(INT64, "array_bytes", parameter)


def address_of(element: Any) -> PrimExpr:
    """Give a pointer to a buffer's element, or to its first if given the buffer."""
    if not isinstance(element, BufferLoad):
        if not hasattr(element, "shape"):
            raise InvalidTypeError("`address_of` takes a buffer or one of its elements")
        element = element[(0,) * len(element.shape)]
    return call_intrin(HANDLE, "address_of", element)


def prefetch(element: BufferLoad, level: int = 1) -> PrimExpr:
    """Start to bring an element into L1 or L2. It may lie outside its buffer."""
    if not isinstance(element, BufferLoad) or level not in (1, 2):
        raise InvalidTypeError("`prefetch` takes an element of a buffer, and a level of 1 or 2")
    return call_intrin("void", "prefetch", element, level)


def swap_buffers(a: Buffer, b: Buffer) -> PrimExpr:
    """Exchange the contents of two contiguous buffers of one dtype and size, in distinct memory.

    The call's arguments are their `access_ptr`s. Symbolic sizes are compared when it runs.
    """
    if not (isinstance(a, Buffer) and isinstance(b, Buffer)) or a.dtype is not b.dtype:
        raise InvalidTypeError("`swap_buffers` takes two buffers of one dtype")
    sizes = {op.constant_of(each.size) for each in (a, b)} - {None}
    if a.data is b.data or a.strides or b.strides or len(sizes) > 1:
        raise InvalidValueError(
            f"cannot swap `{a.name}` and `{b.name}`: they must be distinct, contiguous and of "
            "one size"
        )
    return call_intrin("void", "swap_buffers", a.access_ptr("rw"), b.access_ptr("rw"))


def call_extern(dtype: Any, func_name: str, *args: Any) -> PrimExpr:
    """Call a registered function by name, with scalars and pointers."""
    return call_intrin(dtype, "call_extern", func_name, *args)


def call_pure_extern(dtype: Any, func_name: str, *args: Any) -> PrimExpr:
    """Call a registered function whose result depends on its arguments alone."""
    return call_intrin(dtype, "call_pure_extern", func_name, *args)


def call_packed(func_name: str, *args: Any) -> PrimExpr:
    return call_extern(INT32, func_name, *args)


def _extreme(dtype: Any, side: int) -> PrimExpr:
    dtype = DataType(dtype)
    if not dtype.is_float:
        return const(dtype.limits[side], dtype)
    largest = float(np.nextafter(*np.array([math.inf, 0], dtype.numpy)))
    return const(largest if side else -largest, dtype)


def min_value(dtype: Any) -> PrimExpr:
    """Give the least finite value of a type."""
    return _extreme(dtype, 0)


def max_value(dtype: Any) -> PrimExpr:
    """Give the greatest finite value of a type."""
    return _extreme(dtype, 1)


def infinity(dtype: Any) -> PrimExpr:
    if not DataType(dtype).is_float:
        raise InvalidTypeError(f"{dtype} has no infinity\nUse `max_value`.")
    return const(math.inf, dtype)
