"""Calling a ufunc: NumPy's promotion, broadcasting, `out` and `where`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Unsupported
from ..program.builder import current
from .aliases import assign
from .elements import Dtype, Element, cast, choose, part_dtype
from .formulas import COMPLEX, REAL
from .maps import as_array, broadcast_to, mapped
from .masks import Selected, in_both_forms, selected_of
from .scalars import INT, dtype_of, is_python, is_scalar, literals_of, mixed_widths, promotable
from .values import Array, Scalar

__all__ = ["call_ufunc", "formula_of", "into"]

_BOOL = np.dtype(bool)


def _loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any], out: Any, **options: Any) -> list[Dtype]:
    """Give the dtypes in which the operands meet, and last the result's."""
    is_weak = [is_python(each) and dtype_of(each) != _BOOL for each in operands]
    if all(is_weak):
        is_weak = [False] * len(operands)
    given = [
        type(promotable(e)) if weak else dtype_of(e)
        for e, weak in zip(operands, is_weak, strict=True)
    ]
    dtypes = list(ufunc.resolve_dtypes((*given, out if out is None else out.dtype), **options))
    compares_integers = dtypes[-1] == _BOOL and all(each.kind in "iu" for each in dtypes[:-1])
    if compares_integers and any(is_weak) and any(_may_not_fit(e, dtypes[0]) for e in operands):
        # A comparison takes any of Python's integers.
        pairs = zip(dtypes, is_weak, strict=False)
        return [*(own if own == np.uint64 and not weak else INT for own, weak in pairs), _BOOL]
    return dtypes


def _may_not_fit(operand: Any, dtype: Dtype) -> bool:
    if isinstance(operand, Scalar):
        return operand.kind is int
    return type(operand) is int and not part_dtype(dtype).holds(operand)


def formula_of(ufunc: np.ufunc, dtypes: Sequence[Dtype]) -> Callable[..., Element]:
    formula = (COMPLEX if dtypes[0].kind == "c" else REAL).get(ufunc.__name__)
    if formula is None or getattr(np, ufunc.__name__) is not ufunc:
        raise Unsupported(f"`{ufunc.__name__}` of {dtypes[0]} has no compiled form")
    if not part_dtype(dtypes[0]).is_float or dtypes[0].itemsize > 2 or ufunc is np.nextafter:
        return formula
    return lambda *halves: formula(*(cast(each, np.dtype(np.float32)) for each in halves))


def call_ufunc(
    ufunc: np.ufunc,
    *arguments: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if ufunc.nout != 1 or len(arguments) not in (ufunc.nin, ufunc.nin + (out is None)):
        raise Unsupported(f"`{ufunc.__name__}` has no compiled form")
    out = arguments[-1] if len(arguments) > ufunc.nin else out
    (out,) = out if isinstance(out, tuple) else (out,)
    operands = [each if is_scalar(each) else as_array(each) for each in arguments[: ufunc.nin]]
    options = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(dtype))}
    *dtypes, result_dtype = _loop_dtypes(ufunc, operands, out, casting=casting, **options)
    formula = formula_of(ufunc, dtypes)
    result = in_both_forms(lambda values: mapped(formula, values, dtypes, result_dtype), operands)
    if isinstance(result, Scalar) and result_dtype.kind in "iu" and result_dtype != INT:
        result.literals = _literals(ufunc, operands, result_dtype)
    if where is not True:
        if out is None or dtype_of(where) != _BOOL:
            raise Unsupported("`where` needs booleans, and `out` for the other elements")
        result = mapped(choose, (where, result, out), (_BOOL, out.dtype, out.dtype), out.dtype)
    return into(out, result)


def _literals(ufunc: np.ufunc, operands: Sequence[Any], dtype: Dtype) -> frozenset[int]:
    """Follow the path on which the operands are all Python's, which must not wrap either."""
    choices = [literals_of(each) for each in operands]
    others = [each for each, own in zip(operands, choices, strict=True) if not own]
    is_mixed = any(isinstance(each, Scalar) and each.literals for each in operands)
    if is_mixed and others and all(map(is_python, others)) and dtype.itemsize < 4:
        raise mixed_widths(dtype)
    if others or not is_mixed:
        return frozenset()
    grid = np.ix_(*(np.array(sorted(each), INT) for each in choices))
    with np.errstate(all="ignore"):
        results = ufunc(*grid).ravel().tolist()
    if not all(map(part_dtype(dtype).holds, results)):
        raise mixed_widths(dtype)
    return frozenset(results)


def into(out: Any, result: Any) -> Any:
    """Give a result, or `out` after storing it there."""
    if out is None:
        return result
    if not isinstance(out, Array):
        raise TypeError("return arrays must be of ArrayType")
    own, new = selected_of(out), selected_of(result)
    assign(out, broadcast_to(as_array(result), out.extents))
    if own and new and own.selection is new.selection:
        out.selected = Selected(new.selection, as_array(new.whole, out.dtype), current().clock())
    return out
