"""TIR statements for the operators that `te.compute` cannot express, such as scans and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import tir
from ..dtype import INT64
from ..node import Attributes
from ..tir import Buffer, ForKind, PrimExpr, Stmt, op
from ..tir.function import OWN_LOOPS

__all__ = ["copied", "loops", "named", "store", "tasks", "with_scratch"]


def loops(
    extents: Sequence[Any],
    body: Callable[..., Stmt],
    name: str = "i",
    kind: ForKind = ForKind.SERIAL,
) -> Stmt:
    """Run `body(*indices)` at each point of a shape, in order."""
    numbers = range(len(extents)) if len(extents) > 1 else [""] * len(extents)
    variables = [tir.Var(f"{name}{number}", INT64) for number in numbers]
    nest = body(*variables)
    for var, extent in reversed(list(zip(variables, extents, strict=True))):
        nest = tir.For(var, tir.const(0), op.cast(extent, INT64), kind, nest)
    return nest


def tasks(extents: Sequence[Any], body: Callable[..., Stmt], name: str) -> Stmt:
    """Like `loops`, with the body in a block, so that a schedule may give the loops to threads."""

    def task(*indices: PrimExpr) -> Stmt:
        block = tir.Block(
            (), (), (), f"{name}_task", body(*indices), annotations=Attributes({OWN_LOOPS: True})
        )
        return tir.BlockRealize((), tir.const(True), block)

    return loops(extents, task)


def copied(target: Buffer, element: Callable[..., PrimExpr], name: str) -> Stmt:
    """Fill a buffer in a block with iterators, which the rules schedule as they do a stage."""

    def cell(*indices: PrimExpr) -> Stmt:
        kind = tir.IterVar.DataPar
        axes = tuple(tir.IterVar(tir.Range(size), tir.Var("v", INT64), kind) for size in sizes)
        body = store(target, at := [axis.var for axis in axes], element(*at))
        return tir.BlockRealize(indices, tir.const(True), tir.Block(axes, (), (), name, body))

    sizes = [op.cast(size, INT64) for size in target.shape]
    return loops(sizes, cell)


def named(value: PrimExpr, body: Callable[[PrimExpr], Stmt]) -> Stmt:
    """Evaluate an expression once, before a statement that may change what it reads."""
    variable = tir.Var("value", value.dtype)
    return tir.LetStmt(variable, value, body(variable))


def store(buffer: Buffer, indices: Sequence[Any], value: Any) -> Stmt:
    return tir.BufferStore(buffer, op.cast(value, buffer.dtype), tuple(indices))


def with_scratch(buffers: Sequence[Buffer], body: Stmt) -> Stmt:
    """Give a statement some memory of its own."""
    for buffer in buffers:
        declared = tir.DeclBuffer(buffer, body)
        body = tir.Allocate(buffer.data, buffer.dtype, buffer.shape, tir.const(True), declared)
    return body
