"""Run-time checks of values against their struct info, which also bind size variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir import relax, tir
from ...ir.operators.shapes import shown
from ...ir.tir import PrimExpr
from .boundary import Boundary
from .values import Boxed, Closure, Literal, Scalar, Shape, Tensor, Value, is_boxed

__all__ = ["TypeCheck", "laid_out", "matched"]


class TypeCheck(NamedTuple):
    """A value and the struct info that it must have. `subject` names it in errors."""

    value: Value
    struct_info: Any
    subject: str


def matched(
    boundary: Boundary, checks: Sequence[TypeCheck], *, is_normalized: bool = False
) -> list[Value]:
    """Give the values with their declared sizes, which later checks can then be proven from.

    Every size is defined before any is checked: `n + 1` may stand to the left of `n`.
    """
    native = boundary.native
    if not is_normalized:
        checks = [check._replace(value=_with_checked_kind(boundary, check)) for check in checks]
    found = [sizes for check in checks for sizes in _sizes(boundary, check)]
    origins: dict[tir.Var, str] = {}
    for actual, declared, subject, is_scalar in found:
        register_of = native.scalar_register if is_scalar else native.size_register
        for given, size in zip(actual, declared, strict=True):
            if isinstance(size, tir.Var) and size not in native.scope:
                native.bind(size, register_of(given))
                origins[size] = subject
    for sizes in found:
        _check(boundary, sizes, origins)
    return [_with_declared_sizes(check.value, check.struct_info) for check in checks]


def laid_out(boundary: Boundary, check: TypeCheck) -> Value:
    """Give a value in the form that `moves.fresh` has for a type. Sizes are not checked."""
    value, sinfo, subject = check
    if is_boxed(sinfo) and not isinstance(value, Boxed):
        return boundary.call_python(str, [value], sinfo, subject)
    if isinstance(sinfo, relax.TupleStructInfo) and _has_kind(value, sinfo):
        return tuple(laid_out(boundary, each) for each in _fields(check))
    return (
        value if isinstance(sinfo, relax.ObjectStructInfo) else _with_checked_kind(boundary, check)
    )


def _has_kind(value: Value, sinfo: Any) -> bool:
    match sinfo, value:
        case relax.TensorStructInfo(), Tensor():
            return sinfo.dtype in ("", value.dtype) and sinfo.ndim in (-1, len(value.sizes))
        case relax.ShapeStructInfo(), Shape():
            return sinfo.ndim in (-1, len(value.sizes))
        case relax.PrimStructInfo(), Scalar():
            return bool(sinfo.dtype == value.expr.dtype)
        case relax.TupleStructInfo(), tuple():
            return len(sinfo.fields) == len(value)
        case relax.FuncStructInfo(), _:
            return isinstance(value, Closure | Literal)
    return sinfo is None or isinstance(sinfo, relax.ObjectStructInfo)


def _fields(check: TypeCheck) -> Iterator[TypeCheck]:
    assert isinstance(check.value, tuple)
    for place, pair in enumerate(zip(check.value, check.struct_info.fields, strict=True)):
        yield TypeCheck(*pair, f"field {place} of {check.subject}")


def _with_checked_kind(boundary: Boundary, check: TypeCheck) -> Value:
    """Check all but the sizes. What cannot be proven is left to Python."""
    value, sinfo, subject = check
    if not _has_kind(value, sinfo):
        return boundary.call_python(str, [value], sinfo, subject)
    if isinstance(sinfo, relax.TupleStructInfo):
        return tuple(_with_checked_kind(boundary, each) for each in _fields(check))
    return value


class _Sizes(NamedTuple):
    actual: Sequence[PrimExpr]
    declared: Sequence[PrimExpr]
    subject: str
    is_scalar: bool = False


def _sizes(boundary: Boundary, check: TypeCheck) -> Iterator[_Sizes]:
    value, sinfo, subject = check
    match sinfo, value:
        case relax.TupleStructInfo(), _:
            for field in _fields(check):
                yield from _sizes(boundary, field)
        case relax.TensorStructInfo(shape=relax.Var() as shape), _:
            wanted = boundary.native.scope[shape]
            if isinstance(value, Tensor) and isinstance(wanted, Shape) and sinfo.ndim >= 0:
                yield _Sizes(value.sizes, wanted.sizes, subject)
            else:
                boundary.call_python(
                    lambda a, b: f"require_shape({a}, {b}, {subject!r})", [value, wanted]
                )
        case relax.TensorStructInfo(shape=relax.ShapeExpr(declared)), _:
            if isinstance(value, Boxed):
                rank = relax.ShapeStructInfo(ndim=sinfo.ndim)
                value = boundary.call_python(lambda array: f"{array}.shape", [value], rank)
            assert isinstance(value, Tensor | Shape)
            yield _Sizes(value.sizes, declared, subject)
        case relax.ShapeStructInfo(), Shape() if sinfo.values is not None:
            yield _Sizes(value.sizes, sinfo.values, subject)
        case relax.PrimStructInfo(), Scalar() if sinfo.value is not None:
            if isinstance(sinfo.value, tir.Var) or not sinfo.dtype.is_float:
                yield _Sizes([value.expr], [sinfo.value], subject, is_scalar=True)


def _check(boundary: Boundary, sizes: _Sizes, origins: dict[tir.Var, str]) -> None:
    native, (actual, declared, subject, is_scalar) = boundary.native, sizes
    register_of = native.scalar_register if is_scalar else native.size_register
    if all(map(native.are_equal, actual, declared)):
        return

    def error(got: str, wanted: str) -> str:
        if is_scalar:
            dtype = f"DataType({str(declared[0].dtype)!r})"
            return (
                f"mismatch({subject!r}, from_slot(*{wanted}, {dtype}), from_slot(*{got}, {dtype}))"
            )
        return f"mismatch({subject!r}, {wanted}, {got}, {_hint(declared, origins)!r})"

    boundary.check(list(map(register_of, actual)), list(map(register_of, declared)), error)


def _hint(sizes: Sequence[PrimExpr], origins: dict[tir.Var, str]) -> str:
    variables = dict.fromkeys(var for size in sizes for var in tir.variables_in(size))
    if not variables:
        return ""
    sources = (
        f", where `{var.name}` is from {origins[var]}" for var in variables if var in origins
    )
    return shown(sizes) + "".join(sources)


def _with_declared_sizes(value: Value, sinfo: Any) -> Value:
    match sinfo, value:
        case relax.TupleStructInfo(), tuple():
            return tuple(map(_with_declared_sizes, value, sinfo.fields))
        case relax.TensorStructInfo(shape=relax.ShapeExpr(sizes)), Tensor():
            return replace(value, sizes=sizes)
        case relax.ShapeStructInfo(), Shape() if sinfo.values is not None:
            return Shape(sinfo.values)
    return value
