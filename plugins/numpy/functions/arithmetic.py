"""Python's operators, indexing, and ufuncs with their methods."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from ..arrays import indexing
from ..arrays.elements import cast
from ..arrays.formulas import REAL
from ..arrays.maps import as_array
from ..arrays.numbers import python_operation
from ..arrays.scalars import is_python, is_scalar
from ..arrays.ufuncs import call_ufunc, formula_of, into
from ..arrays.values import Array, Scalar
from ..errors import Unsupported
from ..program.builder import current
from .picking import Flat
from .table import implements

_UFUNCS = {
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
    if all(map(is_python, operands)):
        return python_operation(getattr(operator, f"__{name}__"), ufunc, operands)
    return current().call(ufunc, *operands)


def _in_place(name: str, target: Any, value: Any) -> Any:
    if not isinstance(target, Array):
        return current().call(getattr(operator, f"__{name}__"), target, value)
    if name == "matmul":
        return into(target, target @ value)
    return current().call(_UFUNCS[name], target, value, out=target)


def _own(function: Any) -> Any:
    function.__module__ = __name__
    return function


for _name, _ufunc in (_UFUNCS | _OTHERS).items():
    implements(f"operator.__{_name}__")(_own(partial(_operator, _name, _ufunc)))
for _name in (*_UFUNCS, "matmul"):
    implements(f"operator.i{_name}")(_own(partial(_in_place, _name)))
for _name in REAL:
    if _ufunc := getattr(np, _name, None):
        implements(f"numpy.{_name}")(_own(partial(call_ufunc, _ufunc)))


@implements("operator.getitem")
def getitem(owner: Any, key: Any) -> Any:
    if isinstance(owner, Flat):
        return owner.get(key)
    if not isinstance(owner, list | tuple):
        return indexing.get_item(owner if isinstance(owner, Array) else _numpy_scalar(owner), key)
    kinds = {each.kind if isinstance(each, Scalar) else type(each) for each in owner}
    if not isinstance(key, Scalar) or len(kinds) != 1 or not is_scalar(owner[0]):
        return owner[key]
    element = as_array(owner)[key]  # A table of numbers.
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
        owner.set(key, value)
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
