"""Python's operators, indexing, and ufuncs with their methods."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ..arrays import indexing
from ..arrays.elements import cast
from ..arrays.formulas import EXACT_EXPONENTS, REAL, integer_power
from ..arrays.maps import as_array, mapped
from ..arrays.numbers import python_operation
from ..arrays.scalars import is_python, is_scalar, promotable
from ..arrays.ufuncs import call_ufunc, formula_of, into
from ..arrays.values import Array, Scalar
from ..errors import Unsupported
from ..program.builder import current
from .elementwise import operand
from .joining import into_same_shape
from .picking import Flat, require_all
from .table import implements

_IN_PLACE_TOO = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_OTHERS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **{"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute},
}


def _operator(name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    if name in ("eq", "ne") and any(isinstance(each, str | None) for each in operands):
        if not any(isinstance(each, Array) for each in operands):
            return name == "ne"
    if name == "pow" and isinstance(operands[0], Array) and operands[0].dtype.kind == "b":
        raise Unsupported("the dtype of a boolean array's power depends on the exponent's value")
    kinds = [each.kind if isinstance(each, Scalar) else type(each) for each in operands]
    # NumPy's float64 is a subclass of float, so Python's complex takes it as one.
    if all(map(is_python, operands)) or kinds == [complex, np.float64]:
        return python_operation(getattr(operator, f"__{name}__"), ufunc, operands)
    return current().call(ufunc, *operands)


def _in_place(name: str, target: Any, value: Any) -> Any:
    if not isinstance(target, Array):
        return current().call(getattr(operator, f"__{name}__"), target, value)
    if name == "matmul":
        return into_same_shape(target, target @ value)
    return current().call(_IN_PLACE_TOO[name], target, value, out=target)


def _register(name: str, body: Callable[..., Any], *leading: Any) -> None:
    implements(name)(lambda *arguments, **named: body(*leading, *arguments, **named))


for _name, _ufunc in (_IN_PLACE_TOO | _OTHERS).items():
    _register(f"operator.__{_name}__", _operator, _name, _ufunc)
for _name in (*_IN_PLACE_TOO, "matmul"):
    _register(f"operator.i{_name}", _in_place, _name)
for _name in sorted(REAL.keys() - {"power"}):
    _register(f"numpy.{_name}", call_ufunc, getattr(np, _name))


@implements("numpy.power")
def power(x1: Any, x2: Any, *more: Any, **options: Any) -> Any:
    """An integer's power at run time needs checks, which a formula cannot make."""
    base, exponent = operand(x1), operand(x2)
    dtype = np.result_type(promotable(base), promotable(exponent))
    if dtype.kind not in "iu" or not isinstance(exponent, Scalar | Array):
        return call_ufunc(np.power, base, exponent, *more, **options)
    (out,) = more or [options.pop("out", None)]
    if options or not (out is None or np.can_cast(dtype, out.dtype, "same_kind")):
        raise Unsupported("an integer's power cannot be compiled with these options")

    def each(formula: Callable[..., Any], result: Any = bool) -> Any:
        return mapped(formula, [base, exponent], [dtype] * 2, np.dtype(result))

    def is_exact(x: PrimExpr, n: PrimExpr) -> PrimExpr:
        return (n < EXACT_EXPONENTS) | op.equal(x & 1, 0) | op.equal(abs(x), 1)

    message = "Integers to negative integer powers are not allowed."
    require_all(each(lambda x, n: n >= 0), ValueError, message)
    require_all(each(is_exact), OverflowError, "an integer's power overflows", is_ours=True)
    return into(out, each(integer_power, dtype))


@implements("operator.getitem")
def getitem(owner: Any, key: Any) -> Any:
    if isinstance(owner, Flat):
        return owner[key]
    if not isinstance(owner, list | tuple):
        return indexing.get_item(owner if isinstance(owner, Array) else _numpy_scalar(owner), key)
    kinds = {each.kind if isinstance(each, Scalar) else type(each) for each in owner}
    if not isinstance(key, Scalar) or len(kinds) != 1 or not is_scalar(owner[0]):
        return owner[key]
    element = as_array(owner)[current().call(operator.index, key)]  # A table of numbers.
    return Scalar(element.element, element.dtype, is_python(owner[0]))


def _numpy_scalar(value: Any) -> Array:
    if not is_scalar(value) or is_python(value):
        raise Unsupported(
            f"a {getattr(value, 'kind', type(value)).__name__} cannot be indexed here"
        )
    return as_array(value)


@implements("operator.setitem")
def setitem(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, Flat):
        owner[key] = value
    elif isinstance(owner, Array):
        indexing.set_item(owner, key, value)
    else:
        raise TypeError("the object does not support item assignment")


@implements("numpy.ufunc.outer")
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


@implements("numpy.ufunc.at")
def at(ufunc: np.ufunc, a: Array, indices: Any, b: Any) -> None:
    b = as_array(b)
    *dtypes, _ = ufunc.resolve_dtypes((a.dtype, b.dtype, None))
    formula = formula_of(ufunc, dtypes)
    indexing.set_item(a, indices, b, lambda *pair: formula(*map(cast, pair, dtypes)))
