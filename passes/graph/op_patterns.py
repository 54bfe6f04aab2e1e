"""What kind of computation a kernel is, judged from its accesses, for fusion."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from weakref import WeakKeyDictionary

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.module import IRModule
from ...ir.transform import pass_factory
from ...ir.traversal import find, walk
from .nests import is_size_check, perfect_nest, root_parts
from .reshapes import is_reshape

__all__ = ["OP_PATTERN", "AnnotateTIROpPattern", "KernelTraits", "OpPatternKind", "traits_of"]

OP_PATTERN = "op_pattern"

_Access = tir.BufferLoad | tir.BufferStore


class OpPatternKind(IntEnum):
    """The values of the attribute `op_pattern`."""

    kElemWise = 0
    kBroadcast = 1
    kInjective = 2
    kCommReduce = 3
    kOutEWiseFusable = 4
    kTuple = 7
    kOpaque = 8


@pass_factory(0)
def AnnotateTIROpPattern(module: IRModule) -> IRModule:
    """Give each kernel that has none the attribute `op_pattern`, an `OpPatternKind`."""
    for name, kernel in module.functions.items():
        if isinstance(kernel, tir.PrimFunc) and OP_PATTERN not in kernel.attrs:
            traits = traits_of(kernel)
            pattern = OpPatternKind.kOpaque if traits is None else traits.pattern
            module[name] = kernel.with_attr(OP_PATTERN, int(pattern))
    return module


def _nontrivial_indices(access: _Access) -> list[tir.PrimExpr]:
    """Give the indices of the dimensions that hold more than one element."""
    pairs = zip(access.indices, access.buffer.shape, strict=True)
    return [index for index, size in pairs if not tir.op.is_constant(size, 1)]


def _nontrivial_sizes(access: _Access) -> list[tir.PrimExpr]:
    return [size for size in access.buffer.shape if not tir.op.is_constant(size, 1)]


@dataclass(frozen=True, eq=False)
class _Stage:
    """A block that stores one element in each iteration of its own loops."""

    stores: list[tir.BufferStore]
    loads: list[tir.BufferLoad]
    """Of the buffers that it does not write."""
    spatial: list[tir.PrimExpr]
    reduced: frozenset[tir.Var]

    def is_aligned(self, load: tir.BufferLoad) -> bool:
        # The first part of a concatenation has the same indices too, but is smaller.
        is_whole = structural_equal(_nontrivial_sizes(load), _nontrivial_sizes(self.stores[0]))
        return (
            not self.reduced
            and is_whole
            and structural_equal(_nontrivial_indices(load), self.spatial)
        )

    def _is_broadcast(self, load: tir.BufferLoad) -> bool:
        remaining = iter(self.spatial)
        indices = (each for each in _nontrivial_indices(load) if not isinstance(each, tir.IntImm))
        return all(any(index is axis for axis in remaining) for index in indices)

    @cached_property
    def _varying(self) -> list[tir.BufferLoad]:
        return [load for load in self.loads if tir.uses_any(load, self.reduced)]

    @cached_property
    def is_contraction(self) -> bool:
        """Whether it combines operands, one of which serves several outputs."""
        axes = set(self.spatial)
        is_reused = any(not axes.issubset(tir.variables_in(load)) for load in self._varying)
        return len(self._varying) > 1 and is_reused

    @cached_property
    def is_window(self) -> bool:
        indices = (index for load in self._varying for index in _nontrivial_indices(load))
        return any(not isinstance(e, tir.Var) and tir.uses_any(e, self.reduced) for e in indices)

    @cached_property
    def is_along_rows(self) -> bool:
        return all(
            self.reduced.issuperset(_nontrivial_indices(load)[-1:]) for load in self._varying
        )

    @cached_property
    def is_transpose(self) -> bool:
        """Whether it reads, along the memory of an operand, with another axis than its last."""
        lasts = (index for load in self.loads for index in _nontrivial_indices(load)[1:][-1:])
        outer = set(self.spatial[:-1])
        return self.pattern is OpPatternKind.kInjective and not outer.isdisjoint(lasts)

    @cached_property
    def pattern(self) -> OpPatternKind:
        if self.is_contraction or self.is_window:
            return OpPatternKind.kOutEWiseFusable
        if self.reduced:
            return OpPatternKind.kCommReduce
        if not all(map(self._is_broadcast, self.loads)):
            return OpPatternKind.kInjective
        is_elementwise = not self.loads or any(map(self.is_aligned, self.loads))
        return OpPatternKind.kElemWise if is_elementwise else OpPatternKind.kBroadcast


_stages: WeakKeyDictionary[tir.Stmt, _Stage | None] = WeakKeyDictionary()


def _stage_of(statement: tir.Stmt) -> _Stage | None:
    """Memoized, since pass after pass asks for the traits of the same kernels."""
    if statement not in _stages:
        _stages[statement] = _described(statement)
    return _stages[statement]


def _described(statement: tir.Stmt) -> _Stage | None:
    loops, realize = perfect_nest(statement)
    if not isinstance(realize, tir.BlockRealize) or not tir.op.is_constant(realize.predicate, 1):
        return None
    block = realize.block
    if block.match_buffers or block.alloc_buffers or any(loop.annotations for loop in loops):
        return None
    # Loops that have been split or fused mean that the kernel is scheduled already.
    if not all(isinstance(value, tir.Var | tir.IntImm) for value in realize.iter_values):
        return None
    statements = walk(block.body, lambda node: isinstance(node, tir.Stmt))
    plain = tir.LetStmt | tir.SeqStmt | tir.BufferStore
    if any(isinstance(each, tir.Stmt) and not isinstance(each, plain) for each in statements):
        return None
    body = tir.substitute(tir.sequence(block.init, block.body), realize.bindings)
    stores, loads = list(find(body, tir.BufferStore)), list(find(body, tir.BufferLoad))
    if not stores or tir.has_effect(body) or any(e.dtype == "handle" for e in find(body, tir.Var)):
        return None
    written, spatial = {store.buffer for store in stores}, _nontrivial_indices(stores[0])
    own: list[_Access] = [*stores, *(load for load in loads if load.buffer in written)]
    axes = {loop.loop_var for loop in loops if not tir.op.is_constant(loop.extent, 1)}
    if len(axes.intersection(spatial)) < len(spatial):
        return None
    if not all(structural_equal(_nontrivial_indices(access), spatial) for access in own):
        return None
    others = [load for load in loads if load.buffer not in written]
    return _Stage(stores, others, spatial, frozenset(axes.difference(spatial)))


class KernelTraits:
    """What fusion needs to know of a kernel that is a series of plain loop nests."""

    def __init__(self, kernel: tir.PrimFunc, stages: list[_Stage]) -> None:
        self.kernel, self._stages = kernel, stages
        self.written = {store.buffer for stage in stages for store in stage.stores}
        self.reductions = sum(bool(stage.reduced) for stage in stages)
        self.has_contraction = any(stage.is_contraction for stage in stages)
        self.is_anchor = self.has_contraction or any(stage.is_window for stage in stages)
        """Whether it is a contraction or a window, whose tiles decide the loops of its group."""
        self.is_along_rows = all(stage.is_along_rows for stage in stages)
        intrinsics = {call.intrinsic for call in find(kernel, tir.Call)}
        self.has_transpose = any(stage.is_transpose for stage in stages)
        self.has_exponential, self.has_power = "exp" in intrinsics, "pow" in intrinsics
        indices = [index for stage in stages for load in stage.loads for index in load.indices]
        parts = [part for index in indices for part in walk(index)]
        named = {each.var for each in find(kernel, tir.LetStmt)}
        named.update(each.var for each in find(kernel, tir.Let))
        self.is_gather = any(isinstance(e, tir.BufferLoad) or e in named for e in parts)
        """Whether data may decide where it reads."""
        linear = tir.Var | tir.IntImm | tir.Add | tir.Sub | tir.Mul | tir.Cast
        self.is_regular = not self.is_gather and all(isinstance(each, linear) for each in parts)
        self.has_division = any(isinstance(each, tir.FloorDiv | tir.FloorMod) for each in parts)
        """Whether it divides an index, as a tiling or a resize does."""
        values = (store.value for stage in stages for store in stage.stores)
        self._only_copies = all(isinstance(value, tir.BufferLoad) for value in values)
        self.is_view = self._only_copies and self.is_regular and not self.reductions

    @cached_property
    def pattern(self) -> OpPatternKind:
        highest = max(stage.pattern for stage in self._stages)
        is_finished_later = self.reductions and not self._stages[-1].reduced
        return OpPatternKind.kOutEWiseFusable if is_finished_later else highest

    @cached_property
    def is_reshape(self) -> bool:
        return self._only_copies and is_reshape(self.kernel)

    @cached_property
    def aligned_inputs(self) -> frozenset[int]:
        """The indices of the parameters whose elements affect only the same output element."""
        buffers = enumerate(map(self.kernel.buffer_map.get, self.kernel.params))
        return frozenset(place for place, each in buffers if each and self._is_aligned(each))

    def _is_aligned(self, source: tir.Buffer) -> bool:
        affected = {source}
        for stage in self._stages:
            loads = [load for load in stage.loads if load.buffer in affected]
            if not all(map(stage.is_aligned, loads)):
                return False
            affected.update(store.buffer for store in stage.stores if loads)
        return True


def traits_of(kernel: tir.PrimFunc) -> KernelTraits | None:
    """Describe a kernel, unless it is opaque: scheduled, extern, a scan, a scatter or the like."""
    if tir.is_scheduled(kernel):
        return None
    stages = [_stage_of(each) for each in root_parts(kernel)[1] if not is_size_check(each)]
    plain = [stage for stage in stages if stage is not None]
    return KernelTraits(kernel, plain) if plain and len(plain) == len(stages) else None
