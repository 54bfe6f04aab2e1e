"""Giving whole values registers, and moving them: out of a branch, round a loop, into a call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...ir import relax, tir
from ...ir.tir import PrimExpr
from ..native.emit.text import Text
from .compiled.layout import BLOCK
from .slots import Slot
from .values import Boxed, Closure, Scalar, Shape, Tensor, Value, is_boxed, leaves
from .writer import FrameWriter

__all__ = ["assign", "call", "fresh", "like"]


def fresh(
    native: FrameWriter,
    hint: str,
    sinfo: Any,
    *,
    is_borrowed: bool = False,
    is_trusted: bool = False,
) -> Value:
    """Give new registers for any value of a type. Trusted sizes are taken from the type."""
    if is_boxed(sinfo):
        return Boxed(native.slot(hint, is_borrowed=is_borrowed))
    if isinstance(sinfo, relax.TupleStructInfo):
        options = {"is_borrowed": is_borrowed, "is_trusted": is_trusted}
        return tuple(fresh(native, hint, each, **options) for each in sinfo.fields)
    if isinstance(sinfo, relax.PrimStructInfo):
        return Scalar(native.variable(hint, sinfo.dtype))
    is_shape = isinstance(sinfo, relax.ShapeStructInfo)
    sizes = sinfo.values if is_shape else sinfo.sizes
    if sizes is None or not is_trusted:
        sizes = tuple(native.variable(f"{hint}_size_{axis}") for axis in range(sinfo.ndim))
    if is_shape:
        return Shape(sizes)
    return Tensor(native.slot(hint, is_borrowed=is_borrowed), sizes, sinfo.dtype)


def like(native: FrameWriter, hint: str, value: Value) -> Value:
    """Give new registers for a parameter that takes the values of one variable."""

    def sizes(given: Iterable[PrimExpr]) -> tuple[PrimExpr, ...]:
        return tuple(s if isinstance(s, tir.IntImm) else native.variable(hint) for s in given)

    match value:
        case tuple():
            return tuple(like(native, hint, each) for each in value)
        case Closure():
            captured = {key: like(native, key.name, v) for key, v in value.captured.items()}
            return replace(value, captured=captured)
        case Tensor():
            return Tensor(native.slot(hint, is_borrowed=True), sizes(value.sizes), value.dtype)
        case Shape():
            return Shape(sizes(value.sizes))
        case Scalar():
            return Scalar(native.variable(hint, value.expr.dtype))
        case Boxed():
            return Boxed(native.slot(hint, is_borrowed=True))
    return value


def _pairs(native: FrameWriter, target: Value, source: Value) -> Iterator[tuple[Any, Any]]:
    """Pair each slot, and the name of each register, with its counterpart."""
    other: Any
    for leaf, other in zip(leaves(target), leaves(source), strict=True):
        if isinstance(leaf, Tensor | Boxed):
            yield leaf.slot, other.slot
        if isinstance(leaf, Scalar):
            yield native.scalar_register(leaf.expr), native.scalar_register(other.expr)
        if isinstance(leaf, Tensor | Shape):
            for into, size in zip(leaf.sizes, other.sizes, strict=True):
                if native.has_register(into):
                    yield native.size_register(into), native.size_register(size)


def assign(native: FrameWriter, target: Value, source: Value) -> None:
    """Copy a value into another's registers, all at once."""
    pairs = [(into, given) for into, given in _pairs(native, target, source) if into != given]
    changed, saved = {into for into, _ in pairs}, {}
    for given in dict.fromkeys(given for _, given in pairs if given in changed):
        saved[given] = native.slot("old") if isinstance(given, Slot) else native.register("old")
        _copy(native, saved[given], given)
    for into, given in pairs:
        _copy(native, into, saved.get(given, given))


def _copy(native: FrameWriter, into: Any, given: Any) -> None:
    if isinstance(into, Slot):
        into.sources.append(given)
        native.run("hold", native.use(into), native.use(given, escapes=True))
    else:
        native.code.line(f"frame[{into}] = frame[{given}]")


def call(
    native: FrameWriter,
    function: str,
    params: Value,
    arguments: Value,
    result: Value,
    returned: Value,
) -> None:
    """Call a function in the child frame. It borrows the arguments, and gives up its result."""
    code, passed = native.code, list(_pairs(native, params, arguments))
    entered = code.invocation("pointer", native.query("enter"), code.intrinsic("int64"))
    callee = code.assign("callee", entered).source
    with native.when(Text(f"{code.invocation('address', Text(callee))} != 0")):
        for into, given in passed:
            _move(native, callee, into, "frame", given)
            if isinstance(given, Slot):
                native.use(given, escapes=True)
        code.line(f"{function}({callee})")
        for into, given in _pairs(native, result, returned):
            _move(native, "frame", into, callee, given)
            if isinstance(given, Slot):
                code.line(f"{callee}[{given.name} + {BLOCK}] = 0")
        native.run("leave")


def _move(
    native: FrameWriter, target: str, into: str | Slot, origin: str, source: str | Slot
) -> None:
    if isinstance(into, Slot) and isinstance(source, Slot):
        into.sources.append(source)
        native.code.line(f"{target}[{into.name}] = {origin}[{source.name}]")
        into, source = f"{into.name} + {BLOCK}", f"{source.name} + {BLOCK}"
    native.code.line(f"{target}[{into}] = {origin}[{source}]")
