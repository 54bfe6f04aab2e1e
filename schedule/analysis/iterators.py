"""The values that block iterators really take. A declared domain is not trusted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir.arith import Analyzer
from ...ir.arith.rendering import range_of
from ...ir.tir import Block, BlockRealize, For, PrimExpr, PrimFunc, Range, Stmt, Var, op

__all__ = ["analyzer_within", "iterator_ranges", "stays_within"]


def analyzer_within(function: PrimFunc, enclosing: Iterable[Stmt]) -> Analyzer:
    """Know what holds inside some statements, and keep the blocks' iterators as they are."""
    analyzer = Analyzer()
    analyzer.enter(function)
    for outer in enclosing:
        if isinstance(outer, BlockRealize):
            analyzer.assume(outer.predicate)
            for iterator, value in zip(outer.block.iter_vars, outer.iter_values, strict=True):
                if stays_within(analyzer, value, iterator.dom):
                    analyzer.bind(iterator.var, iterator.dom)
        elif not isinstance(outer, Block):
            analyzer.enter(outer)
    return analyzer


def iterator_ranges(function: PrimFunc, enclosing: Sequence[Stmt]) -> dict[Var, Range] | None:
    """Give ranges that hold the iterators of the `BlockRealize` that ends a chain, if any do."""
    *outside, realize = enclosing
    assert isinstance(realize, BlockRealize)
    analyzer = analyzer_within(function, outside)
    analyzer.assume(realize.predicate)
    loops = frozenset(outer.loop_var for outer in outside if isinstance(outer, For))
    ranges = {}
    for iterator, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
        ranges[iterator.var] = iterator.dom
        if not stays_within(analyzer, value, iterator.dom):
            low, high = (analyzer.limit(analyzer.polynomial(value), loops, end) for end in (-1, 1))
            if low is None or high is None:
                return None
            ranges[iterator.var] = range_of(low, high)
    return ranges


def stays_within(analyzer: Analyzer, value: PrimExpr, domain: Range) -> bool:
    return analyzer.can_prove(op.logical_and(domain.min <= value, value < domain.end))
