"""Code that holds values to their types when the program runs, and defines their sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...ir import relax, tir
from ...ir.tir import PrimExpr
from .boundary import Boundary
from .host import tuple_text
from .values import Boxed, Closure, Literal, Scalar, Shape, Tensor, Value, is_boxed

__all__ = ["Claim", "laid_out", "matched"]


class Claim(NamedTuple):
    """That a value is of a type. `subject` names it in errors."""

    value: Value
    struct_info: Any
    subject: str


def matched(
    boundary: Boundary, claims: Sequence[Claim], *, is_normalized: bool = False
) -> list[Value]:
    """Give the values with their declared sizes, which later checks can then be proven from.

    Every size is defined before any is checked: `n + 1` may stand to the left of `n`.
    """
    native = boundary.native
    if not is_normalized:
        claims = [claim._replace(value=_conformed(boundary, claim)) for claim in claims]
    found = [sizes for claim in claims for sizes in _sizes(boundary, claim)]
    origins: dict[tir.Var, str] = {}
    for actual, declared, subject, is_scalar in found:
        register_of = native.scalar_register if is_scalar else native.size_register
        for given, size in zip(actual, declared, strict=True):
            if isinstance(size, tir.Var) and size not in native.scope:
                native.bind(size, register_of(given))
                origins[size] = subject
    for sizes in found:
        _check(boundary, sizes, origins)
    return [_with_declared_sizes(claim.value, claim.struct_info) for claim in claims]


def laid_out(boundary: Boundary, claim: Claim) -> Value:
    """Give a value in the form that `moves.fresh` has for a type. Sizes are not checked."""
    value, held, subject = claim
    if is_boxed(held) and not isinstance(value, Boxed):
        return boundary.hand_back(str, [value], held, subject)
    if isinstance(held, relax.TupleStructInfo) and _has_kind(value, held):
        return tuple(laid_out(boundary, each) for each in _fields(claim))
    return value if isinstance(held, relax.ObjectStructInfo) else _conformed(boundary, claim)


def _has_kind(value: Value, held: Any) -> bool:
    match held, value:
        case relax.TensorStructInfo(), Tensor():
            return held.dtype in ("", value.dtype) and held.ndim in (-1, len(value.sizes))
        case relax.ShapeStructInfo(), Shape():
            return held.ndim in (-1, len(value.sizes))
        case relax.PrimStructInfo(), Scalar():
            return bool(held.dtype == value.expr.dtype)
        case relax.TupleStructInfo(), tuple():
            return len(held.fields) == len(value)
        case relax.FuncStructInfo(), _:
            return isinstance(value, Closure | Literal)
    return held is None or isinstance(held, relax.ObjectStructInfo)


def _fields(claim: Claim) -> Iterator[Claim]:
    assert isinstance(claim.value, tuple)
    for place, pair in enumerate(zip(claim.value, claim.struct_info.fields, strict=True)):
        yield Claim(*pair, f"field {place} of {claim.subject}")


def _conformed(boundary: Boundary, claim: Claim) -> Value:
    """Check all but the sizes. What cannot be proven is left to Python."""
    value, held, subject = claim
    if not _has_kind(value, held):
        return boundary.hand_back(str, [value], held, subject)
    if isinstance(held, relax.TupleStructInfo):
        return tuple(_conformed(boundary, each) for each in _fields(claim))
    return value


class _Sizes(NamedTuple):
    actual: Sequence[PrimExpr]
    declared: Sequence[PrimExpr]
    subject: str
    is_scalar: bool = False


def _sizes(boundary: Boundary, claim: Claim) -> Iterator[_Sizes]:
    value, held, subject = claim
    match held, value:
        case relax.TupleStructInfo(), _:
            for field in _fields(claim):
                yield from _sizes(boundary, field)
        case relax.TensorStructInfo(shape=relax.Var() as shape), _:
            wanted = boundary.native.scope[shape]
            if isinstance(value, Tensor) and isinstance(wanted, Shape) and held.ndim >= 0:
                yield _Sizes(value.sizes, wanted.sizes, subject)
            else:
                boundary.hand_back(
                    lambda a, b: f"require_shape({a}, {b}, {subject!r})", [value, wanted]
                )
        case relax.TensorStructInfo(shape=relax.ShapeExpr(declared)), _:
            if isinstance(value, Boxed):
                rank = relax.ShapeStructInfo(ndim=held.ndim)
                value = boundary.hand_back(lambda array: f"{array}.shape", [value], rank)
            assert isinstance(value, Tensor | Shape)
            yield _Sizes(value.sizes, declared, subject)
        case relax.ShapeStructInfo(), Shape() if held.values is not None:
            yield _Sizes(value.sizes, held.values, subject)
        case relax.PrimStructInfo(), Scalar() if held.value is not None:
            if isinstance(held.value, tir.Var) or not held.dtype.is_float:
                yield _Sizes([value.expr], [held.value], subject, is_scalar=True)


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
    spelt = (str(size.value) if isinstance(size, tir.IntImm) else str(size) for size in sizes)
    sources = (
        f", where `{var.name}` is from {origins[var]}" for var in variables if var in origins
    )
    return tuple_text(spelt) + "".join(sources)


def _with_declared_sizes(value: Value, held: Any) -> Value:
    match held, value:
        case relax.TupleStructInfo(), tuple():
            return tuple(map(_with_declared_sizes, value, held.fields))
        case relax.TensorStructInfo(shape=relax.ShapeExpr(sizes)), Tensor():
            return replace(value, sizes=sizes)
        case relax.ShapeStructInfo(), Shape() if held.values is not None:
            return Shape(held.values)
    return value
