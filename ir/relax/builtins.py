"""Calls of the operators that the executor itself runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..error import InvalidTypeError
from ..expr import GlobalVar, Op
from ..node import as_integer
from .expr import Call, Expr, ExternFunc, StringImm, Tuple, as_relax
from .struct_info import ShapeExpr, StructInfo, TupleStructInfo

__all__ = [
    "assert_op",
    "call_dps_packed",
    "call_packed",
    "call_pure_packed",
    "call_tir",
    "call_tir_inplace",
    "item",
    "null_value",
    "print",
    "shape_of",
    "shape_to_tensor",
    "tensor_to_shape",
]


def _call(name: str, *arguments: Any, types: Any = None) -> Call:
    return Call(Op.get(f"relax.{name}"), arguments, sinfo_args=types)


def _arguments(given: Any) -> Expr:
    value = as_relax(given)
    is_tuple = isinstance(value, Tuple) or isinstance(value.struct_info, TupleStructInfo)
    if not is_tuple:
        return Tuple((value,))
    return value if isinstance(value, Tuple) else Tuple(tuple(value))  # type: ignore[arg-type]


def _types(given: Any) -> tuple[StructInfo, ...]:
    listed = () if given is None else given if isinstance(given, tuple | list) else [given]
    # In a script, a bare `R.Tensor` or `R.Object` is a function that makes the type.
    types = tuple(each() if callable(each) else each for each in listed)
    if not all(isinstance(each, StructInfo) for each in types):
        raise InvalidTypeError(f"expected a type or a list of types, got {given!r}")
    return types


def _output(given: Any) -> tuple[StructInfo]:
    types = _types(given)
    return (types[0] if len(types) == 1 else TupleStructInfo(types),)


def _callee(func: Any) -> Expr:
    return ExternFunc(func) if isinstance(func, str) else as_relax(func)


def call_tir(
    gvar: GlobalVar, args: Any, out_sinfo: Any = None, tir_vars: Any = None, *, out_ty: Any = None
) -> Call:
    """Call a kernel with the arguments, then new outputs, then the `tir_vars` as scalars."""
    if isinstance(gvar, str):
        raise InvalidTypeError("`call_tir` takes a GlobalVar\nFor a name, use `call_dps_packed`.")
    sizes = [ShapeExpr(tuple(tir_vars))] if isinstance(tir_vars, tuple | list) else [tir_vars]
    extra = [] if tir_vars is None else sizes
    return _call("call_tir", gvar, _arguments(args), *extra, types=_output(out_sinfo or out_ty))


def call_tir_inplace(
    gvar: GlobalVar,
    args: Any,
    inplace_indices: int | Sequence[int],
    out_sinfo: Any = None,
    tir_vars: Any = None,
    *,
    out_ty: Any = None,
) -> Call:
    """Call a kernel that overwrites some of its arguments, which must not be used again.

    For each output, `inplace_indices` has the index of the argument that it overwrites, or -1 for
    a new tensor. The kernel takes the arguments, then the new outputs, then the `tir_vars`.
    """
    listed = inplace_indices if isinstance(inplace_indices, tuple | list) else [inplace_indices]
    return call_tir(gvar, args, out_sinfo, tir_vars, out_ty=out_ty).replace(
        op=Op.get("relax.call_tir_inplace"),
        attrs={"inplace_indices": tuple(map(as_integer, listed))},
    )


def call_dps_packed(func: Any, args: Any, out_sinfo: Any = None, *, out_ty: Any = None) -> Call:
    """Call a registered function, or a kernel of the module, with the arguments and new outputs."""
    types = _output(out_sinfo or out_ty)
    return _call("call_dps_packed", _callee(func), _arguments(args), types=types)


def call_packed(func: Any, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> Call:
    """Call a registered function, which returns its result and may have effects."""
    return Call(_callee(func), args, sinfo_args=_types(sinfo_args or ty_args))


def call_pure_packed(func: Any, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> Call:
    """Call a registered function that has no effects."""
    return _call("call_pure_packed", _callee(func), *args, types=_types(sinfo_args or ty_args))


def item(x: Any) -> Call:
    """Give the one element of a tensor as a scalar. `match_cast` can then make a size of it."""
    return _call("item", x)


def shape_of(expr: Any) -> Call:
    return _call("shape_of", expr)


def tensor_to_shape(expr: Any) -> Call:
    return _call("tensor_to_shape", expr)


def shape_to_tensor(expr: Any) -> Call:
    return _call("shape_to_tensor", expr)


def null_value() -> Call:
    return _call("null_value")


def print(*values: Any, format: str | StringImm = "") -> Call:
    """Print some values when the program runs, by `str.format` if a format is given."""
    return _call("print", format, *values)


def assert_op(condition: Any, format_args: Any = None, format: str | StringImm = "") -> Call:
    """Raise an `AssertionError` when the program runs, unless the condition holds."""
    shown = format_args if isinstance(format_args, tuple | list) else [format_args]
    return _call("assert_op", condition, format, *([] if format_args is None else shown))
