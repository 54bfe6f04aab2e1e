"""Finding a contraction of small integers into int32, by its accesses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer, render
from ....ir.arith.polynomial import Variable
from ....ir.base import structural_equal
from ....ir.dtype import INT32
from ....ir.tir import Buffer, BufferLoad, BufferStore, IterVar, PrimExpr, Var, op
from ....ir.tir.nests import is_rectangular, statements_in
from ....ir.traversal import find, rewrite
from ..nests import perfect_nest
from ..stages import Map, as_map, store_of

__all__ = ["Contraction", "Factor", "contractions_in"]


class Factor(NamedTuple):
    """`int32(load) + shift`, where the shift is the same for all terms of a sum."""

    load: BufferLoad
    shift: PrimExpr
    dimension: int
    """The one that the packed axis runs along. Its index is `group * depth + axis`."""
    group: PrimExpr
    groups: int


class Contraction(NamedTuple):
    """`result = start + sum(left * right)`, in terms of the loops."""

    name: str
    spatial: Mapping[Var, PrimExpr]
    reduced: Mapping[Var, PrimExpr]
    axis: Var
    """The reduced one that is packed into words."""
    result: BufferLoad
    start: PrimExpr | None
    """None if the sum is added to what the result holds."""
    factors: tuple[Factor, Factor]

    @property
    def depth(self) -> PrimExpr:
        return self.reduced[self.axis]


def contractions_in(stages: Sequence[tir.Stmt]) -> dict[tir.Stmt, Contraction]:
    """Find them among a kernel's stages, looking through earlier ones that widen an operand."""
    if not any(_is_int32_sum(store) for stage in stages for store in statements_in(stage)):
        return {}
    found, widened = {}, dict[Buffer, Map]()
    for stage in stages:
        if contraction := _contraction(stage, widened):
            found[stage] = contraction
        if store_of(stage) is None or tir.has_effect(stage):
            widened = {}
            continue
        written = {each.buffer.data for each in find(stage, BufferStore)}
        widened = {k: e for k, e in widened.items() if not tir.uses_any(e.statement, written)}
        if (made := as_map(stage)) and _widens(made):
            widened[made.buffer] = made
    return found


def _widens(made: Map) -> bool:
    match made.value:
        case tir.Cast(_, load) | tir.Sub(tir.Cast(_, load), _) if isinstance(load, BufferLoad):
            pairs = (load.indices, made.indices), (load.buffer.shape, made.buffer.shape)
            return made.buffer.dtype is INT32 and all(structural_equal(*pair) for pair in pairs)
    return False


def _contraction(stage: tir.Stmt, widened: Mapping[Buffer, Map]) -> Contraction | None:
    def inlined(node: Any) -> Any:
        is_widened = isinstance(node, BufferLoad) and node.predicate is None
        return (
            widened[node.buffer].at(node.indices) if is_widened and node.buffer in widened else None
        )

    loops, realize = perfect_nest(stage)
    if not isinstance(realize, tir.BlockRealize) or not _is_int32_sum(realize.block.body):
        return None
    block, store = realize.block, tir.substitute(realize.block.body, realize.bindings)
    if not isinstance(store, BufferStore) or not _is_plain(loops, realize):
        return None
    extents = {loop.loop_var: loop.extent for loop in loops}
    indices = [index for index in store.indices if not isinstance(index, tir.IntImm)]
    spatial = {var: extents[var] for var in indices if isinstance(var, Var) and var in extents}
    reduced = {var: extent for var, extent in extents.items() if var not in spatial}
    result, written = BufferLoad(store.buffer, store.indices), {store.buffer.data}
    assert isinstance(store.value, tir.Add)
    total, term = store.value.a, store.value.b
    if not structural_equal(total, result):
        total, term = term, total
    if len(spatial) < len(indices) or not structural_equal(total, result):
        return None
    if tir.uses_any(term, written) or tir.has_effect(store):
        return None
    if not isinstance(term := rewrite(term, inlined), tir.Mul) or tir.uses_any(term, written):
        return None
    start = None
    if block.init is not None:
        init = tir.substitute(block.init, realize.bindings)
        if not isinstance(init, BufferStore) or not _starts_each_sum(init, store, realize, reduced):
            return None
        start = init.value
    # The longest axis wastes the least of its last word.
    for axis in sorted(reduced, key=lambda var: op.constant_of(reduced[var]) or 1 << 62)[::-1]:
        left, right = (next(_factors(each, axis, reduced), None) for each in (term.a, term.b))
        if left and right and op.constant_of(reduced[axis]) not in (0, 1):
            factors = left, right
            return Contraction(block.name_hint, spatial, reduced, axis, result, start, factors)
    return None


def _is_int32_sum(node: Any) -> bool:
    is_store = isinstance(node, BufferStore) and node.predicate is None
    return is_store and isinstance(node.value, tir.Add) and node.value.dtype is INT32


def _is_plain(loops: list[tir.For], realize: tir.BlockRealize) -> bool:
    """Tell whether a block runs at each point of a box from 0, with a loop for each iterator."""
    block, values = realize.block, realize.iter_values
    if block.match_buffers or block.alloc_buffers or block.annotations:
        return False
    if any(loop.annotations or not op.is_constant(loop.min, 0) for loop in loops):
        return False
    moving = [value for value in values if not op.is_constant(value, 0)]
    is_bound = len(moving) == len(loops) and set(moving) == {loop.loop_var for loop in loops}
    return is_bound and op.is_constant(realize.predicate, 1) and is_rectangular(loops)


def _starts_each_sum(
    init: BufferStore,
    store: BufferStore,
    realize: tir.BlockRealize,
    reduced: Mapping[Var, PrimExpr],
) -> bool:
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    summed = {value: each for each, value in pairs if each.iter_type == IterVar.CommReduce}
    moving = {value for value in summed if isinstance(value, Var)}
    long = {var for var, extent in reduced.items() if not op.is_constant(extent, 1)}
    return (
        long <= moving <= reduced.keys()
        and all(op.is_constant(each.dom.min, 0) for each in summed.values())
        and structural_equal(init, store.replace(value=init.value))
        and not (tir.uses_any(init.value, {store.buffer.data, *reduced}) or tir.has_effect(init))
    )


def _factors(value: PrimExpr, axis: Var, reduced: Mapping[Var, PrimExpr]) -> Iterator[Factor]:
    """Yield the value as a factor, if it is one that can be packed along an axis."""
    match value:
        case tir.Add(a, b) | tir.Sub(a, b) if not tir.uses_any(b, reduced):
            for inner in _factors(a, axis, reduced):
                yield inner._replace(shift=op.rebuilt(type(value), inner.shift, b))
        case tir.Cast(_, BufferLoad(predicate=None) as load):
            is_small = load.dtype.is_integer and load.dtype.bits <= 16
            places = [n for n, index in enumerate(load.indices) if tir.uses_any(index, {axis})]
            if is_small and len(places) == 1 and not any(map(tir.reads_memory, load.indices)):
                (place,), polynomial = places, Analyzer().polynomial
                step, rest = polynomial(load.indices[place]).split(Variable.of(axis))
                if step.constant != 1 or axis in rest.variables:
                    return
                if not (depth := polynomial(reduced[axis])):
                    return
                group, offset = rest.divided(depth)
                groups, spare = polynomial(load.buffer.shape[place]).divided(depth)
                if groups.constant and not (offset or spare):
                    yield Factor(load, tir.const(0, INT32), place, render(group), groups.constant)
