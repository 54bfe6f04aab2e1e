"""Finding attention in a fused kernel, by its accesses."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.base import structural_equal
from ....ir.operators.nn.activations import exp_below_peak
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Stmt, Var, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS
from ....ir.tir.limits import measure
from ....ir.traversal import find, rewrite
from ..nests import is_size_check, root_parts
from ..op_patterns import traits_of
from ..stages import Map, store_of

__all__ = ["Attention", "attention_in"]

_REDUCTIONS = 4
"""Two products, and the maximum and the sum of the softmax."""
_LARGEST_FORMULA = 400
"""In nodes. A chain of stages that each use a value twice would double with every one."""
_IDENTITIES = {tir.Add: 0, tir.Max: -math.inf}


class Attention(NamedTuple):
    """`output = result(sum(softmax(score(sum(query * key))) * value))`, in terms of its axes."""

    sizes: Mapping[Var, PrimExpr]
    """Of each axis."""
    batch: Sequence[Var]
    row: Var
    """The axis of the queries."""
    place: Var
    """The axis of the keys and of the values."""
    depth: Var
    column: Var
    query: PrimExpr
    key: PrimExpr
    value: PrimExpr
    product: Var
    """What `score` calls the sum over the depth."""
    score: PrimExpr
    mixed: Var
    """What `result` calls the sum over the keys."""
    result: PrimExpr
    output: BufferLoad
    before: Sequence[Stmt]
    """The kernel's other stages that are still needed. So is `after`."""
    after: Sequence[Stmt]


class _Reduction(NamedTuple):
    combine: type
    size: PrimExpr
    terms: Map
    """Its last index is the reduced one."""


def attention_in(kernel: tir.PrimFunc) -> Attention | None:
    """Find attention whose scores and weights nothing else uses."""
    traits = traits_of(kernel)
    if traits is None or traits.reductions != _REDUCTIONS or traits.is_gather:
        return None
    stages = _Stages(kernel)
    return stages.attention() if len(stages.reductions) == _REDUCTIONS else None


def _is_unit(size: PrimExpr) -> bool:
    return op.is_constant(size, 1)


def _loads(root: Any, buffers: Any) -> list[BufferLoad]:
    return [load for load in find(root, BufferLoad) if load.buffer in buffers]


def _factors(value: PrimExpr) -> Iterator[tuple[PrimExpr, ...]]:
    is_product = isinstance(value, tir.Mul) and value.dtype == "float32"
    return permutations((value.a, value.b)) if is_product else iter(())  # type: ignore[attr-defined]


def _shifted_exponent(power: PrimExpr) -> tuple[PrimExpr, PrimExpr] | None:
    """Give `x` and `peak`, if a value is `exp(x - peak)` or `exp_below_peak` of them."""
    for each in (each for each in find(power, tir.Sub) if each.dtype.is_float):
        forms = MATH_FUNCTIONS["exp"](each), exp_below_peak(each.a, each.b)
        if any(structural_equal(power, form) for form in forms):
            return each.a, each.b
    return None


class _Stages:
    """A kernel's stages as formulas, in which an index of a dimension of 1 is 0."""

    def __init__(self, kernel: tir.PrimFunc) -> None:
        self.owned, self.statements = root_parts(kernel)
        self.maps: dict[Buffer, Map] = {}
        self.reductions: dict[Buffer, _Reduction] = {}
        self.inlined: dict[Buffer, Map] = {}
        """The views, and the maps that follow a reduction."""
        self.written: dict[Stmt, Buffer] = {}
        if not all(is_size_check(each) or self._read(each) for each in self.statements):
            self.reductions.clear()

    def _read(self, statement: Stmt) -> bool:
        if (parts := store_of(statement)) is None:
            return False
        extents, store, init = parts
        buffer, indices = store.buffer, list(store.indices)
        units = {var: tir.const(0, var.dtype) for var, size in extents.items() if _is_unit(size)}
        value, reduced = store.value, [var for var in extents if var not in set(indices)]
        if init is not None:
            start = _IDENTITIES.get(type(value))
            if start is None or len(reduced) != 1 or not isinstance(init, tir.BufferStore):
                return False
            if buffer.dtype != "float32":
                return False
            wanted = store.replace(value=tir.const(start, buffer.dtype)), buffer[store.indices]
            if not structural_equal((init, value.a), wanted):
                return False
            value = value.b
        elif reduced:
            return False
        # Stages can be moved only if each buffer is written once, and not read before that.
        is_early = any(tir.uses_any(each, {buffer.data}) for each in (value, *self.written))
        if is_early or buffer in self.written.values():
            return False
        self.written[statement] = buffer
        value = _expanded(tir.substitute(value, units), self.inlined)
        made = Map(statement, buffer, [*indices, *reduced], value)
        if reduced:
            self.reductions[buffer] = _Reduction(type(store.value), extents[reduced[0]], made)
        elif measure(value).nodes <= _LARGEST_FORMULA:
            self.maps[buffer] = made
            if buffer in self.owned and (_is_view(value) or _loads(value, self.reductions)):
                self.inlined[buffer] = made
        return True

    def _term(self, total: PrimExpr, combine: type, place: Var, size: Any) -> PrimExpr | None:
        """Give a term of a value, if that is a reduction over so many."""
        found = self.reductions.get(total.buffer) if isinstance(total, BufferLoad) else None
        if found is None or found.combine is not combine or tir.uses_any(total, {place}):
            return None
        is_whole = structural_equal(found.size, size)
        return found.terms.at([*total.indices, place]) if is_whole else None  # type: ignore[attr-defined]

    def _score(self, weight: PrimExpr, place: Var, size: PrimExpr) -> PrimExpr | None:
        """Give what a weight is the softmax of."""
        match weight:
            case tir.Div(power, total) | tir.Mul(power, tir.Div(tir.FloatImm(value=1), total)):
                if (parts := _shifted_exponent(power)) is not None:
                    score, peak = parts
                    pairs = (total, tir.Add), (peak, tir.Max)
                    terms = [self._term(each, combine, place, size) for each, combine in pairs]
                    if all(map(structural_equal, terms, (power, score))):
                        return score
        return None

    def attention(self) -> Attention | None:
        first, *_, last = self.reductions.values()
        *indices, place = last.terms.indices
        depth, shape = first.terms.indices[-1], zip(indices, last.terms.buffer.shape, strict=True)
        sizes = {var: size for var, size in shape if not _is_unit(size)}
        cell = last.terms.buffer[tuple(e if e in sizes else tir.const(0, e.dtype) for e in indices)]
        for weight, value in _factors(last.terms.value) if last.combine is tir.Add else ():
            score = self._score(weight, place, last.size)
            products = [] if score is None else _loads(score, self.reductions)
            if not products or not all(structural_equal(products[0], each) for each in products):
                continue
            term = self._term(products[0], tir.Add, depth, first.size)
            for query, key in () if term is None else _factors(term):
                rows = [
                    var for var in sizes if not any(tir.uses_any(e, {var}) for e in (key, value))
                ]
                columns = [var for var in sizes if not tir.uses_any(weight, {var})]
                if not rows or len(columns) != 1 or columns[0] in set(rows):
                    continue
                product, mixed = Var("product", "float32"), Var("mixed", "float32")
                named = _replaced(score, products[0].buffer, product)
                output, result, end = self._finished(cell, mixed, sizes)
                query = _expanded(query, self.maps)
                others = self._others(end, (query, key, value, named, result))
                if others and not tir.uses_any(query, {place}):
                    batch = [var for var in sizes if var not in {rows[-1], columns[0]}]
                    sizes |= {place: last.size, depth: first.size}
                    axes = batch, rows[-1], place, depth, columns[0]
                    formulas = query, key, value, product, named, mixed, result, output
                    return Attention._make((sizes, *axes, *formulas, *others))
        return None

    def _finished(
        self, cell: BufferLoad, mixed: Var, sizes: Mapping[Var, PrimExpr]
    ) -> tuple[BufferLoad, PrimExpr, Stmt]:
        """Follow an element to the one output that it goes to. Give that, its value and stage."""
        maps = (each for each in self.maps.values() if each.buffer not in self.owned)
        readers = [each for each in maps if _loads(each.value, {cell.buffer})]
        for made in readers if len(readers) == 1 and cell.buffer in self.owned else ():
            load, *others = _loads(made.value, {cell.buffer})
            axes = dict(zip(load.indices, cell.indices, strict=True))
            indices = [axes.get(var, tir.const(0, var.dtype)) for var in made.indices]
            shape = [sizes.get(each, 1) for each in indices]  # type: ignore[call-overload]
            is_permuted = sum(each in sizes for each in indices) == len(sizes) and all(
                _is_unit(size) if isinstance(mine, int) else structural_equal(mine, size)
                for mine, size in zip(shape, made.buffer.shape, strict=True)
            )
            if is_permuted and all(structural_equal(load, each) for each in others):
                result = _replaced(made.at(indices), cell.buffer, mixed)
                if self._others(made.statement, [result]):
                    return made.buffer[tuple(indices)], result, made.statement
        return cell, mixed, self.reductions[cell.buffer].terms.statement

    def _others(
        self, end: Stmt, formulas: Sequence[PrimExpr]
    ) -> tuple[list[Stmt], list[Stmt]] | None:
        """Give the stages that stay before and after `end`, unless a reduction would be one."""
        read = {load.buffer for each in formulas for load in find(each, BufferLoad)}
        kept: list[Stmt] = []
        for statement in reversed(self.statements):
            buffer = self.written.get(statement)
            if statement is end:
                kept.insert(0, end)
            elif buffer in read or buffer not in self.owned:
                if buffer in self.reductions:
                    return None
                kept.insert(0, statement)
                read.update(load.buffer for load in find(statement, BufferLoad))
        return kept[: kept.index(end)], kept[kept.index(end) + 1 :]


def _is_view(value: PrimExpr) -> bool:
    return isinstance(value, BufferLoad)


def _expanded(value: PrimExpr, maps: Mapping[Buffer, Map]) -> PrimExpr:
    def inlined(node: Any) -> Any:
        made = maps.get(node.buffer) if isinstance(node, BufferLoad) else None
        return None if made is None else made.at(node.indices)

    return rewrite(value, inlined)


def _replaced(value: Any, buffer: Buffer, name: Var) -> PrimExpr:
    def named(node: Any) -> Any:
        return name if isinstance(node, BufferLoad) and node.buffer is buffer else None

    result: PrimExpr = rewrite(value, named)
    return result
