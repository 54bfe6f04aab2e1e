"""Computing whole register tiles at the ragged edge of a buffer.

An uneven split guards every statement of a tile, and guards keep accumulators out of registers.
Where the guard only keeps a store inside a private buffer, the buffer can grow instead: nothing
reads the extra cells for a result.

    if i < M and j < N:                         C_local[i, j] += (
        C_local[i, j] += A[i, k] * B[k, j]  ->      A[min(i, M - 1), k] * B[k, j where j < N])
"""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ...ir.arith import conjuncts, negated, render, simplify_index
from ...ir.tir import Buffer, BufferLoad, BufferStore, ForKind, PrimExpr, PrimFunc, Var, op
from ...ir.tir.intrinsics import all_of
from ...ir.traversal import find, rewrite, walk
from .rewriter import Guard, SizingRewriter, kernel_pass
from .storage import private_buffers

__all__ = ["ComputeWholeTiles"]

_LARGEST_TILE = 1024


@kernel_pass
def ComputeWholeTiles(function: PrimFunc) -> PrimFunc:
    """Drop the guards of unrolled and vectorized loops that only protect a private buffer."""
    return _TileCompleter(function).run()


class _TileCompleter(SizingRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        self.private = private_buffers(function) - _read_as_flat(function)
        self.shapes: dict[Buffer, list[PrimExpr]] = {}

    def run(self) -> PrimFunc:
        function = super().run()
        grown = {buffer: buffer.replace(shape=shape) for buffer, shape in self.shapes.items()}
        return tir.substitute(function, grown)

    def visit(self, node: Any) -> Any:
        match node:
            case tir.BlockRealize(block=tir.Block(body=BufferStore() as store, iter_vars=())):
                if store.buffer in self.private and _is_branch_free(store):
                    guards, store = self._completed(conjuncts(node.predicate), store)
                    block = node.block.replace(body=store)
                    return node.replace(predicate=all_of(*guards), block=block)
        return self.descend(node) if isinstance(node, tir.Stmt) else node

    def _completed(
        self, guards: list[PrimExpr], store: BufferStore
    ) -> tuple[list[PrimExpr], BufferStore]:
        for guard in list(guards):
            others = [other for other in guards if other is not guard]
            with self.inside(Guard(all_of(*others))):
                if (unguarded := self._without_guard(guard, store)) is not None:
                    guards, store = others, unguarded
        return guards, store

    def _without_guard(self, guard: PrimExpr, store: BufferStore) -> BufferStore | None:
        loops = self.loops
        driving = [loop for loop in loops if tir.uses_any(guard, {loop.loop_var})]
        if not driving or tir.reads_memory(guard) or not _is_tile(driving[-1]):
            return None
        with self.inside(Guard(negated(guard))):
            edges = zip(store.indices, store.buffer.shape, strict=True)
            if not any(self.analyzer.can_prove(index >= extent) for index, extent in edges):
                return None
        shapes = {buffer: list(shape) for buffer, shape in self.shapes.items()}
        variables = frozenset(loop.loop_var for loop in loops)
        lanes = {loop.loop_var for loop in driving if loop.kind is ForKind.VECTORIZED}
        if _clamps(store.value, lanes) or not self._make_room(store, variables, shapes):
            return None

        def made_safe(load: Any) -> Any:
            if not isinstance(load, BufferLoad) or not (
                unproven := self._unproven_dimensions(load)
            ):
                return None
            if load.buffer in self.private and self._make_room(load, variables, shapes):
                return None
            if not lanes and (clamped := self._clamped(load, unproven)) is not None:
                return clamped
            mask = guard if load.predicate is None else op.logical_and(load.predicate, guard)
            return load.replace(predicate=mask)

        store = store.replace(value=rewrite(store.value, made_safe))
        self.shapes = shapes
        return store

    def _unproven_dimensions(self, access: BufferLoad | BufferStore) -> list[int]:
        mask = tir.const(True) if access.predicate is None else access.predicate
        with self.inside(Guard(mask)):
            return [
                dimension
                for dimension, index in enumerate(access.indices)
                if not self.is_in_bounds(index, access.buffer.shape[dimension])
            ]

    def _make_room(
        self,
        access: BufferLoad | BufferStore,
        loops: frozenset[Var],
        shapes: dict[Buffer, list[PrimExpr]],
    ) -> bool:
        """Grow a private buffer, in `shapes`, to hold an access in every iteration."""
        analyzer, buffer = self.analyzer, access.buffer
        shape = list(shapes.get(buffer, buffer.shape))
        sizes = {
            var for each in self.function.buffer_map.values() for var in tir.variables_in(each)
        }
        for dimension in self._unproven_dimensions(access):
            index = analyzer.polynomial(access.indices[dimension])
            last = analyzer.limit(index, loops, 1)
            if last is None or not last.variables <= sizes or not analyzer.proves(index):
                return False
            shape[dimension] = simplify_index(op.maximum(shape[dimension], render(last + 1)))
        shapes[buffer] = shape
        return True

    def _clamped(self, load: BufferLoad, unproven: list[int]) -> BufferLoad | None:
        indices = list(load.indices)
        for dimension in unproven:
            indices[dimension] = op.minimum(indices[dimension], load.buffer.shape[dimension] - 1)
        clamped = load.replace(indices=indices)
        return None if self._unproven_dimensions(clamped) else clamped


def _read_as_flat(function: PrimFunc) -> set[Buffer]:
    """Give the buffers whose rows a fused loop runs across, and so must have no gaps.

    A gap would cost a vector loop a gather, and a convolution's depth a division at each step.
    """
    kinds = {loop.loop_var: loop.kind for loop in find(function, tir.For)}
    lanes = {var for var, kind in kinds.items() if kind is ForKind.VECTORIZED}
    inner = lanes | {var for var, kind in kinds.items() if kind is ForKind.SERIAL}
    return {
        access.buffer
        for access in walk(function.body)
        if isinstance(access, BufferLoad | BufferStore)
        for place, index in enumerate(reversed(access.indices))
        if any(tir.uses_any(wrap, lanes if place else inner) for wrap in find(index, tir.FloorMod))
    }


def _clamps(value: PrimExpr, lanes: set[Var]) -> bool:
    """Tell whether loads clamp a lane's index. Lanes past the edge would then be gathered."""
    indices = (index for load in find(value, BufferLoad) for index in load.indices)
    return any(tir.uses_any(each, lanes) for index in indices for each in find(index, tir.Min))


def _is_tile(loop: tir.For) -> bool:
    extent = op.constant_of(loop.extent)
    in_registers = loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED)
    return in_registers and extent is not None and extent <= _LARGEST_TILE


def _is_branch_free(store: BufferStore) -> bool:
    """Tell whether a store is scalar, and nothing in it branches on, or indexes by, a load."""
    accesses: list[BufferLoad | BufferStore] = [store, *find(store.value, BufferLoad)]
    named = {let.var for let in find(store, tir.Let)}

    def is_data(expr: PrimExpr) -> bool:
        return tir.reads_memory(expr) or (bool(named) and tir.uses_any(expr, named))

    if any(is_data(index) for access in accesses for index in access.indices):
        return False
    for node in walk(store):
        match node:
            case tir.Call(intrinsic="checked_index"):
                return False
            case tir.Call(intrinsic="if_then_else", args=(test, *_)) | tir.And(test) | tir.Or(test):
                if is_data(test):
                    return False
            case PrimExpr() if node.dtype.lanes > 1:
                return False
    return not tir.has_effect(store) and all(access.predicate is None for access in accesses)
