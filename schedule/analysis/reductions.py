"""Recognizing updates whose instances may run in any order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import BufferLoad, BufferStore, Call, LetStmt, PrimExpr, Stmt, Var
from ...ir.traversal import walk

__all__ = ["Pick", "Reduction", "pick_of", "reduction_of", "reductions_in"]

_OPERATORS: dict[type[PrimExpr], str] = {
    tir.Add: "sum",
    tir.Mul: "product",
    tir.Min: "min",
    tir.Max: "max",
    tir.And: "and",
    tir.Or: "or",
}
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")

# What a selection is made of. Each depends only on how its operands are ordered.
_ORDER_FUNCTIONS: dict[type[PrimExpr], Callable[..., Any]] = {
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.And: operator.and_,
    tir.Or: operator.or_,
    tir.Not: operator.not_,
    tir.Min: lambda a, b: a if a < b or math.isnan(a) else b,
    tir.Max: lambda a, b: a if a > b or math.isnan(a) else b,
}
_MOST_SELECTED = 2  # The cases to try grow 64-fold with each result.


@dataclass(frozen=True, eq=False)
class Reduction:
    """An update of some cells, two instances of which give one result in either order."""

    stores: tuple[BufferStore, ...]
    """With the `let`s around them substituted."""
    operators: tuple[str, ...]
    """For each store, such as "sum" or "max". Empty for a selection, such as argmax."""

    def commutes_with(self, other: Reduction) -> bool:
        same_operator = len(self.operators) == 1 and self.operators == other.operators
        same_view = self.stores[0].buffer is other.stores[0].buffer
        return self is other or (same_operator and same_view)

    def accumulates(self, node: Node) -> bool:
        """Tell whether a load or a store is that of an accumulator, and not of an operand."""
        return isinstance(node, BufferLoad | BufferStore) and any(
            _same_cell(node, store) for store in self.stores
        )


@dataclass(frozen=True, eq=False)
class Pick:
    """An update that keeps all its totals or takes all its operands, as argmax does.

    Unlike a `Reduction` it may break ties by order. Winners of parts can be put against each other
    in any grouping, as long as the one that came earlier plays the part of the totals.
    """

    stores: tuple[BufferStore, ...]
    operands: tuple[PrimExpr, ...]
    takes: PrimExpr
    """When the operands win, in terms of them and of the loads of the totals."""
    ranks_nan: bool
    """Whether all this holds with NaN among the values too."""


def _stores_of(update: Stmt) -> tuple[BufferStore, ...] | None:
    values: dict[Var, PrimExpr] = {}
    body = update.body if isinstance(update, tir.Block) else update
    while isinstance(body, LetStmt):
        values[body.var] = tir.substitute(body.value, values)
        body = body.body
    stored: set[Var] = set()
    stores: tuple[BufferStore, ...] = ()
    for store in tir.statements_of(body):
        if not isinstance(store, BufferStore) or store.predicate is not None:
            return None
        # Each result must come from the old totals, which `let`s can keep.
        if tir.uses_any(store, stored):
            return None
        stored.add(store.buffer.data)
        stores += (tir.substitute(store, values),)
    if any(_loads(index, stores) for store in stores for index in store.indices):
        return None
    return stores


def reduction_of(update: Stmt) -> Reduction | None:
    """Verify a block's body, or a statement: stores, perhaps under `let`s that only feed them."""
    if (stores := _stores_of(update)) is None:
        return None
    operators = tuple(
        name
        for store in stores
        if not _loads(store.value, [other for other in stores if other is not store])
        and (name := _operator(store.value, store))
    )
    if len(operators) == len(stores):
        return Reduction(stores, operators)
    return Reduction(stores, ()) if _selections_commute(stores) else None


def reductions_in(root: Stmt) -> dict[Stmt, Reduction]:
    """Give the reduction that each `let` or store under a statement is part of."""
    found: dict[Stmt, Reduction] = {}
    for current in walk(root, lambda node: isinstance(node, Stmt) and node not in found):
        if isinstance(current, LetStmt | BufferStore | tir.SeqStmt) and current not in found:
            reduction = reduction_of(current) if _is_straight(current) else None
            if reduction is not None:
                parts = walk(current, lambda node: isinstance(node, Stmt))
                found.update((part, reduction) for part in parts if isinstance(part, Stmt))
    return found


def _is_straight(statement: Stmt) -> bool:
    while isinstance(statement, LetStmt):
        statement = statement.body
    return all(isinstance(each, BufferStore) for each in tir.statements_of(statement))


def _same_cell(access: BufferLoad | BufferStore, store: BufferStore) -> bool:
    return access.buffer is store.buffer and structural_equal(access.indices, store.indices)


def _is_load(value: Node, store: BufferStore) -> bool:
    return isinstance(value, BufferLoad) and value.predicate is None and _same_cell(value, store)


def _loads(value: PrimExpr, stores: Sequence[BufferStore]) -> bool:
    memories = {store.buffer.data for store in stores}
    return any(
        isinstance(load, BufferLoad)
        and load.buffer.data in memories
        and any(_same_cell(load, store) for store in stores)
        for load in walk(value)
    )


def _operator(value: PrimExpr, store: BufferStore) -> str | None:
    """Name the one operator that leads from a value down to its only use of the accumulator."""
    operands: Sequence[PrimExpr]
    match value:
        case tir.Sub(kept, removed):
            name, operands = "sum", (kept,)
            if _loads(removed, [store]):
                return None
        case Call(args=(left, right, addend)) if value.intrinsic == "fma":
            name, operands = "sum", (addend,)
            if _loads(left, [store]) or _loads(right, [store]):
                return None
        case Call() if value.intrinsic in _BITWISE:
            name, operands = str(value.intrinsic), value.args
        case tir.BinaryExpr(a, b) if type(value) in _OPERATORS:
            name, operands = _OPERATORS[type(value)], (a, b)
        case _:
            return None
    carriers = [operand for operand in operands if _loads(operand, [store])]
    if len(carriers) != 1:
        return None
    return name if _is_load(carriers[0], store) or _operator(carriers[0], store) == name else None


class _NotASelection(Exception):
    pass


_Evaluator = Callable[[Sequence[float], Sequence[float]], Any]


class _Selection:
    """An update that only compares each accumulator with one operand, and picks between them."""

    def __init__(self, stores: Sequence[BufferStore]) -> None:
        self._stores = stores
        self.operands: dict[int, PrimExpr] = {}
        self._results = [self._value(store.value, slot) for slot, store in enumerate(stores)]

    def apply(self, totals: Sequence[float], operands: Sequence[float]) -> list[float]:
        return [result(totals, operands) for result in self._results]

    def _value(self, value: PrimExpr, slot: int) -> _Evaluator:
        if _is_load(value, self._stores[slot]):
            return lambda totals, operands: totals[slot]
        if not _loads(value, self._stores):
            if not structural_equal(self.operands.setdefault(slot, value), value):
                raise _NotASelection
            return lambda totals, operands: operands[slot]
        if isinstance(value, tir.Min | tir.Max):
            return _applied(value, self._value(value.a, slot), self._value(value.b, slot))
        if not isinstance(value, tir.Select):
            raise _NotASelection
        test = self.test(value.condition)
        chosen, other = self._value(value.true_value, slot), self._value(value.false_value, slot)
        return lambda *state: chosen(*state) if test(*state) else other(*state)

    def test(self, test: PrimExpr) -> _Evaluator:
        match test:
            case tir.And(a, b) | tir.Or(a, b):
                return _applied(test, self.test(a), self.test(b))
            case tir.Not(a):
                return _applied(test, self.test(a))
            case tir.Comparison(a, b):
                slot = self._slot(test)
                return _applied(test, self._value(a, slot), self._value(b, slot))
            case Call(args=(a,)) if test.intrinsic == "isnan":
                value = self._value(a, self._slot(a))
                return lambda *state: math.isnan(value(*state))
        raise _NotASelection

    def _slot(self, value: PrimExpr) -> int:
        """Tell which result an expression is about, from its accumulator or else its operand."""
        for slot, store in enumerate(self._stores):
            if _loads(value, [store]):
                return slot
        operand = value.a if isinstance(value, tir.Comparison) else value
        for slot, store in enumerate(self._stores):
            choice = store.value
            if isinstance(choice, tir.Select) and any(
                structural_equal(operand, each) for each in (choice.true_value, choice.false_value)
            ):
                return slot
        raise _NotASelection


def _applied(node: PrimExpr, *operands: _Evaluator) -> _Evaluator:
    function = _ORDER_FUNCTIONS[type(node)]
    return lambda *state: function(*(operand(*state) for operand in operands))


def _selection_of(stores: Sequence[BufferStore]) -> _Selection | None:
    if (
        len(stores) > _MOST_SELECTED
        or not all(structural_equal(store.indices, stores[0].indices) for store in stores)
        or any(store.value.dtype.lanes > 1 for store in stores)
    ):
        return None
    try:
        return _Selection(stores)
    except _NotASelection:
        return None


def _samples(stores: Sequence[BufferStore], *, nan: bool = True) -> list[tuple[float, ...]]:
    """List enough values for three of them to be ordered in every way, ties and NaN too."""
    floats = (0, 1, 2, math.nan) if nan else (0, 1, 2)
    return list(product(*(floats if each.buffer.dtype.is_float else (0, 1, 2) for each in stores)))


def _selections_commute(stores: Sequence[BufferStore]) -> bool:
    if (selection := _selection_of(stores)) is None:
        return False
    step = selection.apply
    # Lists compare by identity first, so that the one NaN here equals itself.
    return all(
        step(step(totals, one), other) == step(step(totals, other), one)
        for totals, one, other in product(_samples(stores), repeat=3)
    )


def pick_of(update: Stmt) -> Pick | None:
    """Verify that a block's body, or a statement, picks a winner by a consistent ranking."""
    stores = _stores_of(update)
    selection = stores and _selection_of(stores)
    if not stores or not selection or len(selection.operands) < len(stores):
        return None
    operands = tuple(selection.operands[slot] for slot in range(len(stores)))
    for nan, store in product((True, False), stores):
        if isinstance(choice := store.value, tir.Select) and _loads(choice, stores):
            keeps = _is_load(choice.true_value, store)
            takes = tir.Not(choice.condition) if keeps else choice.condition
            if _is_ranking(selection, selection.test(takes), _samples(stores, nan=nan)):
                return Pick(stores, operands, takes, nan)
    return None


def _is_ranking(
    selection: _Selection, takes: _Evaluator, samples: Sequence[tuple[float, ...]]
) -> bool:
    taken = {pair: takes(*pair) for pair in product(samples, repeat=2)}
    if any(tuple(selection.apply(*pair)) != pair[wins] for pair, wins in taken.items()):
        return False

    def is_consistent(values: Sequence[tuple[float, ...]]) -> bool:
        def winner(*places: int) -> int:
            early, late = sorted(places)
            return late if taken[values[early], values[late]] else early

        return len({winner(winner(a, b), c) for a, b, c in permutations(range(3))}) == 1

    return all(map(is_consistent, product(samples, repeat=3)))
