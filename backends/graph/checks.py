"""Source that holds values to their types when the program runs, and defines their sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...ir import relax, tir
from ...ir.relax import StructInfo
from .writer import Writer, tuple_text

__all__ = ["Claim", "write_checks"]


class Claim(NamedTuple):
    """That the value of an identifier is of a type. `subject` names it in errors."""

    identifier: str
    struct_info: StructInfo | None
    subject: str


class _Sizes(NamedTuple):
    actual: str
    declared: Sequence[tir.PrimExpr] | tir.PrimExpr | relax.Var
    subject: str


def write_checks(writer: Writer, claims: Sequence[Claim]) -> None:
    """Every size is defined before any is checked: `n + 1` may stand to the left of `n`."""
    found = [sizes for claim in claims for sizes in _normalized(writer, claim)]
    origins: dict[tir.Var, str] = {}
    doubtful = []
    for sizes in found:
        actual, declared, subject = sizes
        places = (
            [(f"{actual}[{axis}]", size) for axis, size in enumerate(declared)]
            if isinstance(declared, Sequence)
            else [(actual, declared)]
        )
        defined = 0
        for text, size in places:
            if isinstance(size, tir.Var) and size not in writer.scope:
                writer.line(f"{writer.define(size)} = {text}")
                origins[size], defined = subject, defined + 1
        if defined < len(places):
            doubtful.append(sizes)
    for actual, declared, subject in doubtful:
        if isinstance(declared, relax.Var):
            expected, hint = writer.scope[declared], ""
        elif isinstance(declared, Sequence):
            expected, hint = writer.shape(declared), _hint(declared, origins)
        else:
            expected, hint = writer.scalar(declared), ""
        operand = f"({expected})" if isinstance(declared, tir.BinaryExpr) else expected
        with writer.suite(f"if {actual} != {operand}:"):
            details = f", {hint!r}" if hint else ""
            writer.line(f"raise mismatch({subject!r}, {expected}, {actual}{details})")


def _hint(sizes: Sequence[tir.PrimExpr], origins: dict[tir.Var, str]) -> str:
    variables = dict.fromkeys(var for size in sizes for var in tir.variables_in(size))
    if not variables:
        return ""
    spelt = (str(size.value) if isinstance(size, tir.IntImm) else str(size) for size in sizes)
    sources = (
        f", where `{var.name}` is from {origins[var]}" for var in variables if var in origins
    )
    return tuple_text(spelt) + "".join(sources)


def _normalized(writer: Writer, claim: Claim) -> Iterator[_Sizes]:
    """Check all but the sizes, and rebind the identifier to the value as the executor holds it."""
    name, held, subject = claim
    match held:
        case relax.TensorStructInfo():
            dtype = writer.dtype(held.dtype) if held.dtype else None
            writer.line(f"{name} = as_tensor({name}, {dtype}, {held.ndim}, {subject!r})")
            if held.shape is not None:
                declared = held.shape if isinstance(held.shape, relax.Var) else held.shape.values
                yield _Sizes(f"{name}.shape", declared, subject)
        case relax.ShapeStructInfo():
            writer.line(f"{name} = as_shape({name}, {held.ndim}, {subject!r})")
            if held.values is not None:
                yield _Sizes(name, held.values, subject)
        case relax.PrimStructInfo():
            writer.line(f"{name} = as_scalar({name}, {str(held.dtype)!r}, {subject!r})")
            if isinstance(held.value, tir.Var) or (
                held.value is not None and not held.dtype.is_float
            ):
                yield _Sizes(name, held.value, subject)
        case relax.TupleStructInfo():
            fields = [writer.fresh(f"{name}_field") for _ in held.fields]
            writer.line(f"{tuple_text(fields)} = as_tuple({name}, {len(fields)}, {subject!r})")
            for place, (field, inner) in enumerate(zip(fields, held.fields, strict=True)):
                yield from _normalized(writer, Claim(field, inner, f"field {place} of {subject}"))
            writer.line(f"{name} = {tuple_text(fields)}")
        case relax.FuncStructInfo():
            writer.line(f"{name} = as_callable({name}, {subject!r})")
