"""Reading the stages of a fused kernel, and writing others for the schedule rules to take.

A pass that gives a kernel another algorithm writes its outer loops, and leaves each stage in a
scope of its own, so that the rules tile and vectorize it where it stands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import infer_block_regions
from ...ir.base import structural_equal
from ...ir.dtype import INT64
from ...ir.tir import Buffer, BufferLoad, BufferStore, ForKind, IterVar, PrimExpr, Stmt, Var, op
from ...ir.tir.nests import loop_over, nested, with_lets
from ...ir.traversal import find, rewrite
from .nests import perfect_nest, root_parts

__all__ = [
    "Map",
    "StageWriter",
    "as_map",
    "assigned",
    "can_move",
    "digits",
    "epilogue_of",
    "finished",
    "padding_of",
    "serial",
    "store_of",
    "with_replaced",
]


class Map(NamedTuple):
    """A stage that computes each element of a buffer from its indices."""

    statement: Stmt
    buffer: Buffer
    indices: Sequence[Var]
    value: PrimExpr

    def at(self, indices: Sequence[PrimExpr]) -> PrimExpr:
        bound = tir.substitute(self.value, dict(zip(self.indices, indices, strict=True)))
        return tir.with_fresh_definitions(bound)


def store_of(stage: Stmt) -> tuple[dict[Any, PrimExpr], Any, Stmt | None] | None:
    """Give the extents, the store and the init of a block whose loops cover the buffer once."""
    loops, realize = perfect_nest(stage)
    if not isinstance(realize, tir.BlockRealize) or not isinstance(realize.block.body, BufferStore):
        return None
    if not op.is_constant(realize.predicate, 1) or realize.block.match_buffers:
        return None
    store, init = tir.substitute(realize.block.body, realize.bindings), realize.block.init
    extents: dict[Any, PrimExpr] = {e.loop_var: e.extent for e in loops}
    sizes = [extents.get(each) for each in store.indices]
    is_whole = all(tir.op.is_constant(each.min, 0) for each in loops) and store.predicate is None
    if not is_whole or len(set(store.indices)) < len(sizes):
        return None
    init = None if init is None else tir.substitute(init, realize.bindings)
    return (extents, store, init) if structural_equal(sizes, [*store.buffer.shape]) else None


def as_map(stage: Stmt) -> Map | None:
    match store_of(stage):
        case extents, store, None if len(extents) == store.buffer.ndim:
            if not tir.uses_any(store.value, {store.buffer.data}):
                return Map(stage, store.buffer, store.indices, store.value)
    return None


def can_move(stages: Sequence[Stmt]) -> bool:
    """Tell whether no buffer is written twice, other than by the init of its reduction."""
    blocks = (block for stage in stages for block in find(stage, tir.Block))
    written = [store.buffer for block in blocks for store in find(block.body, BufferStore)]
    return len(written) == len(set(written))


def padding_of(image: Buffer, before: Sequence[Stmt], after: Sequence[Stmt]) -> Map | None:
    """Give the stage that fills an image, if it can be computed where the one reader is."""
    users = [each for each in (*before, *after) if tir.uses_any(each, {image.data})]
    made = as_map(users[0]) if len(users) == 1 and users[0] in before else None
    if made is None or made.buffer is not image:
        return None
    # A transposition is faster as a stage of its own.
    is_dense = all(load.indices[-1:] == made.indices[-1:] for load in find(made.value, BufferLoad))
    return made if is_dense else None


def epilogue_of(result: Buffer, stages: Sequence[Stmt], owned: Sequence[Buffer]) -> list[Map]:
    """Give all the stages as maps, if only the last one's buffer is needed. Otherwise give none."""
    maps: list[Map] = []
    inner = [result]
    for stage in stages:
        made = as_map(stage)
        if made is None or inner[-1] not in owned:
            return []
        loads = (load for load in find(made.value, BufferLoad) if load.buffer in inner)
        is_aligned = all(structural_equal(load.indices, made.indices) for load in loads)
        if not is_aligned or not structural_equal(made.buffer.shape, result.shape):
            return []
        maps.append(made)
        inner.append(made.buffer)
    return maps


def finished(
    result: Buffer, epilogue: Sequence[Map], value: PrimExpr, indices: Sequence[PrimExpr]
) -> Stmt:
    """Take an element of a result through its epilogue, and store it."""
    names: dict[Buffer, PrimExpr] = {}
    values: dict[Var, PrimExpr] = {}
    buffer = result

    def named(node: Any) -> Any:
        return names.get(node.buffer) if isinstance(node, BufferLoad) else None

    for stage in epilogue:
        names[buffer] = var = Var(buffer.name, buffer.dtype)
        values[var] = value
        buffer, value = stage.buffer, rewrite(stage.at(indices), named)
    return with_lets(values, assigned(buffer[tuple(indices)], value))


def with_replaced(
    kernel: tir.PrimFunc,
    stage: Stmt,
    loops: Stmt,
    result: Buffer,
    padding: Map | None,
    epilogue: Sequence[Map],
) -> tir.PrimFunc:
    """Put some loops in the place of a stage, and of its padding and its result's epilogue."""
    (owned, stages), inlined = root_parts(kernel), [*filter(None, [padding]), *epilogue]
    statements = [
        loops if each is stage else each
        for each in stages
        if not any(each is one.statement for one in inlined)
    ]
    output = epilogue[-1].buffer if epilogue else result
    unused = {result, *(each.buffer for each in inlined)} - {output}
    kept = tuple(each for each in owned if each not in unused)
    root = tir.Block((), (), (), "root", tir.sequence(*statements), None, kept)
    return kernel.with_body(tir.BlockRealize((), tir.const(True), root))


def digits(number: PrimExpr, radices: Sequence[Any]) -> list[PrimExpr]:
    """Take a fused index apart."""
    found: list[PrimExpr] = []
    for radix in reversed(radices[1:]):
        number, found = number // radix, [number % radix, *found]
    return [number, *found]


def serial(name: str, extent: Any, body: Callable[[PrimExpr], Stmt]) -> Stmt:
    if op.is_constant(extent := op.cast(extent, INT64), 1):
        return body(tir.const(0, INT64))
    return loop_over(var := Var(name, INT64), extent, body=body(var))


def assigned(cell: Any, value: PrimExpr) -> Stmt:
    """Store a value in the element that a load names."""
    return BufferStore(cell.buffer, value, cell.indices)


class StageWriter(NamedTuple):
    prefix: str
    """Of the names of its buffers and blocks."""

    def buffer(self, name: str, *shape: Any, dtype: str = "float32") -> Buffer:
        sizes = [op.cast(each, INT64) for each in shape]
        return tir.decl_buffer(sizes, dtype, f"{self.prefix}_{name}")

    def scope(self, name: str, buffers: Sequence[Buffer], *statements: Stmt) -> Stmt:
        body = tir.sequence(*statements)
        return self._realized(tir.Block((), (), (), name, body, None, tuple(buffers)))

    def stage(
        self,
        name: str,
        extents: Sequence[Any],
        body: Callable[..., Any],
        sums: int = 0,
        maxima: int = 0,
        kinds: Sequence[ForKind] = (),
    ) -> Stmt:
        """Give a block under its loops. Its store may be reduced over some of the last axes.

        With `kinds`, which are those of the last loops, the stage is a register tile that needs no
        rule: the loops of its reduction go outside the others.
        """
        loops = [loop_over(Var(f"ax{place}", INT64), each) for place, each in enumerate(extents)]
        reduced = sums + maxima
        roles = [IterVar.DataPar] * (len(loops) - reduced) + [IterVar.CommReduce] * reduced
        axes = tuple(
            IterVar(tir.Range(loop.extent), Var(f"v_{loop.loop_var.name}", INT64), role)
            for loop, role in zip(loops, roles, strict=True)
        )
        statement, init = body(*(axis.var for axis in axes)), None
        if reduced:
            combine, start = (op.add, 0) if sums else (op.maximum, -math.inf)
            init = statement.replace(value=tir.const(start, statement.buffer.dtype))
            total = statement.buffer[statement.indices]
            statement = statement.replace(value=combine(total, statement.value))
        block = tir.Block(axes, (), (), name, statement, init)
        realize = self._realized(block, [loop.loop_var for loop in loops])
        if kinds:
            loops = [*loops[-reduced:], *loops[:-reduced]]
            last = zip(loops[-len(kinds) :], kinds, strict=True)
            loops[-len(kinds) :] = (loop.replace(kind=kind) for loop, kind in last)
        nest = nested(loops, realize)
        return self.scope(f"{name}_scope", (), nest)

    def _realized(self, block: tir.Block, values: Sequence[PrimExpr] = ()) -> tir.BlockRealize:
        reads, writes = infer_block_regions(block)
        name = f"{self.prefix}_{block.name_hint}"
        block = block.replace(name_hint=name, reads=reads, writes=writes)
        return tir.BlockRealize(tuple(values), tir.const(True), block)
