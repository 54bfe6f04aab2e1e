"""The values that pass from one iteration of a loop to the next.

The loop is evaluated with the values that it is entered with. Each that an iteration changes gets a
*carrier*, and the loop is evaluated again, until the carriers can hold whatever comes round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.tir import Buffer, PrimExpr, op
from ....ir.tir.intrinsics import select
from ..arrays.aliases import Group, Link, Slot, freeze, homes_of, is_frozen, synchronize
from ..arrays.elements import Dtype, element_of, part_dtype, parts_of
from ..arrays.maps import Order, copy_of, fill, is_same_view, order_of
from ..arrays.scalars import (
    INT,
    as_element,
    common_type,
    dtype_of,
    is_python,
    is_scalar,
    literals_of,
    range_of,
)
from ..arrays.values import Array, Indices, Scalar, Value, size_value
from ..arrays.views import is_dense
from ..program.builder import current
from ..program.checks import may_fail_midway
from ..program.statements import Body, For, If, Swap, are_equal, symbols_of, touched, walk
from .lengths import first_rows, is_plain
from .states import ANYTHING, Heap, State, differing, has_shape

__all__ = ["Carried", "Counter"]

_MODERATE = 1 << 61
_SMALL_STEP = 1 << 17
"""A counter that starts below `_MODERATE` would need days of such steps to overflow."""


class Counter(NamedTuple):
    """Of a `for`."""

    var: tir.Var
    extent: PrimExpr


class _Induction(NamedTuple):
    """An int that each iteration adds the same to. As a formula, it can be an affine index."""

    start: PrimExpr
    step: PrimExpr

    def after(self, iterations: PrimExpr) -> PrimExpr:
        return self.start + self.step * iterations


def _is_int(value: Any) -> bool:
    return is_python(value) and dtype_of(value) == INT


@dataclass(eq=False)
class _ScalarCarrier:
    dtype: Dtype
    is_python: bool
    literals: frozenset[int]
    is_natural: bool = True
    """It is never negative."""
    is_moderate: bool = True
    """This and `is_natural` are guesses about an int64, which each iteration must keep true."""
    cells: Sequence[Buffer] = ()
    induction: _Induction | None = None
    """A guess too. While it holds, nothing reads the cells."""

    def sample(self) -> Scalar:
        value = Scalar(None, self.dtype, self.is_python)
        value.literals = self.literals
        return value

    def admits(self, value: Any, slack: int) -> bool:
        """Widen to hold a value, and tell whether that was not needed."""
        before = self.dtype, self.is_python, self.is_natural, self.is_moderate
        self.dtype, self.is_python = common_type(self.sample(), value)
        if self.dtype == INT:
            element = as_element(value, INT)
            self.is_moderate &= max(map(abs, range_of(element))) <= _MODERATE + slack
            self.is_natural = self.is_natural and current().proves(element >= 0)
        return before == (self.dtype, self.is_python, self.is_natural, self.is_moderate)

    def confine(self, value: Scalar) -> None:
        if self.dtype == INT and (self.is_moderate or self.is_natural):
            low, high = (-_MODERATE, _MODERATE) if self.is_moderate else (None, None)
            current().limit(value.element, 0 if self.is_natural else low, high)

    def enter(self, value: Any) -> None:
        """The guesses must hold of the first value, by what is known outside the loop."""
        value = self.dtype.type(0).item() if value is ANYTHING else value
        self.admits(value, 0)
        parts = range(1 + (self.dtype.kind == "c"))
        self.cells = [current().declare((), part_dtype(self.dtype), "s") for _ in parts]
        self.write(value)

    def read(self) -> Scalar:
        value = self.sample()
        value.element = element_of([current().let(cell[()]) for cell in self.cells])
        self.confine(value)
        return value

    def write(self, value: Any) -> None:
        for cell, part in zip(self.cells, parts_of(as_element(value, self.dtype)), strict=True):
            current().assign(cell, part)


@dataclass(eq=False)
class _Length:
    """Of carried arrays that never outgrow their first length, and that always agree in it."""

    most: PrimExpr
    cell: Buffer = field(init=False)

    def read(self) -> PrimExpr:
        length = current().let(self.cell[()], "length")
        assert isinstance(length, tir.Var)
        current().limit(length, 0, self.most)
        return length


@dataclass(eq=False)
class _ArrayCarrier:
    extents: Indices
    dtype: Dtype
    order: Order
    homes: list[Array] = field(default_factory=list)
    is_frozen: bool = False
    is_dense: bool = True
    """Each array that it stands for lies in memory as the slot does."""
    length: _Length | None = None
    """With one, it holds only the slot's first rows. They are all of them while it has a home."""
    slot: Slot = field(init=False)

    def read(self) -> Array:
        return self.slot.array

    def admits_layout(self, array: Array) -> bool:
        before = self.is_dense
        self.is_dense = before and is_dense(array, self.order)
        return before == self.is_dense

    def admits_home(self, home: Array) -> bool:
        """Allow a home, and tell whether it was allowed already."""
        if not (is_known := any(is_same_view(home, each) for each in self.homes)):
            self.homes.append(home)
        return is_known


_Carrier = _ScalarCarrier | _ArrayCarrier


class Carried:
    def __init__(self, heap: Heap, entry: State, counter: Counter | None) -> None:
        self.heap, self.entry, self.pattern = heap, entry, entry
        """`pattern` is the state at the loop's head, with carriers for what changes."""
        self.counter = counter
        self.may_share = False
        self.heads: list[tuple[_ScalarCarrier, Scalar]] = []
        self._slots: dict[Slot, _ArrayCarrier] = {}

    def _pairs(self, state: State) -> dict[_Carrier, Any]:
        pairs: dict[_Carrier, Any] = {}

        def note(carrier: Any, value: Any) -> Any:
            if isinstance(carrier, _Carrier):
                pairs[carrier] = value
            return carrier

        self.heap.joined_states(self.pattern, state, note)
        return pairs

    def enter(self) -> None:
        """Make the carriers' memory, and fill it."""
        builder, pairs = current(), self._pairs(self.entry)
        self.group, self._slots, self.heads = Group(may_share=self.may_share), {}, []
        self.entered_at = builder.clock()
        for carrier, value in pairs.items():
            if isinstance(carrier, _ArrayCarrier):
                carrier.slot = self.group.new_slot(carrier.extents, carrier.dtype, carrier.order)
                self._slots[carrier.slot] = carrier
                if value is not ANYTHING:
                    carrier.admits_layout(value)
                carrier.slot.array.storage.has_own_layout = carrier.is_dense
                for home in carrier.homes:
                    self.group.link(carrier.slot, home)
                if carrier.is_frozen:
                    freeze(carrier.slot.array.storage, since=self.entered_at)
            else:
                carrier.enter(value)
        for length in dict.fromkeys(each.length for each in self._slots.values()):
            if length:
                length.cell = builder.cell(length.most, "length")
        given = ((e.slot, pairs[e]) for e in self._slots.values() if pairs[e] is not ANYTHING)
        self.group.enter(list(given))
        self.started_at = builder.clock()

    def read(self, *, is_last: bool = False) -> State:
        """Give the state at the loop's head. `is_last` means that a `for` has run to its end."""
        values: dict[_Carrier, Any] = {}
        lengths: dict[_Length, PrimExpr] = {}

        def value_of(leaf: Any) -> Any:
            if not isinstance(leaf, _Carrier):
                return leaf
            if isinstance(leaf, _ScalarCarrier) and leaf.induction and self.counter:
                done = current().greatest(self.counter.extent, 0) if is_last else self.counter.var
                return values.setdefault(leaf, size_value(leaf.induction.after(done)))
            if leaf not in values:
                values[leaf] = leaf.read()
                if isinstance(leaf, _ScalarCarrier):
                    self.heads.append((leaf, values[leaf]))
                elif leaf.length:
                    if leaf.length not in lengths:
                        lengths[leaf.length] = leaf.length.read()
                    values[leaf] = first_rows(values[leaf], lengths[leaf.length])
            return values[leaf]

        return self.heap.mapped(self.pattern, value_of)

    def admits(self, state: State, body: Body) -> bool:
        """Widen the pattern to hold an iteration's last state. Tell whether it did already."""
        seen: dict[_Carrier, Any] = {}
        changes = []
        lengths: list[tuple[_Length | None, PrimExpr, _Length]] = []
        inner = frozenset().union(*(each.writes for each in body))

        def widened(old: Any, new: Any) -> Any:
            if new is ANYTHING or (old is ANYTHING and not isinstance(new, Value)):
                changes.append(old is ANYTHING and new is not ANYTHING)
                return old if new is ANYTHING else new
            if isinstance(old, _ScalarCarrier) and is_scalar(new):
                is_admitted = old.admits(new, _SMALL_STEP)
                changes.append(not (self._advances(old, new) if old.induction else is_admitted))
                return old
            first = new if old is ANYTHING else old
            if is_scalar(first) and is_scalar(new):
                carrier = _ScalarCarrier(dtype_of(first), is_python(first), literals_of(first))
                carrier.admits(new, _SMALL_STEP)
                carrier.induction = self._induction(old, new, inner)
                changes.append(True)
                return carrier
            if not (isinstance(first, Array | _ArrayCarrier) and isinstance(new, Array)):
                raise differing(first.sample() if isinstance(first, _ScalarCarrier) else first, new)
            if isinstance(old, Array) and is_same_view(old, new):
                return old
            before = first.length if isinstance(first, _ArrayCarrier) else None
            is_alike = first.dtype == new.dtype and not before and has_shape(new, first.extents)
            length = None
            if not is_alike and self._fits(new, first):
                is_alike, length = True, _length_for(before, first.extents[0], new, lengths)
            if not is_alike or not inner.isdisjoint(symbols_of(*first.extents)):
                raise differing(first.read() if isinstance(first, _ArrayCarrier) else first, new)
            if isinstance(old, _ArrayCarrier) and old.length is length:
                if is_same_view(seen.setdefault(old, new), new):
                    return old
            changes.append(True)
            order = first.order if isinstance(first, _ArrayCarrier) else order_of(first)
            return _ArrayCarrier(first.extents, first.dtype, order, length=length)

        self.pattern = self.heap.joined_states(self.pattern, state, widened)
        self._inner = inner
        return not any(changes) and self._admits_aliases(self._pairs(state))

    def _fits(self, new: Array, first: Array | _ArrayCarrier) -> bool:
        """Tell whether this iteration has made an array that can be the first rows of another."""
        order = first.order if isinstance(first, _ArrayCarrier) else order_of(first)
        return (
            first.dtype == new.dtype
            and new.ndim == len(first.extents) > 0
            and order in (None, tuple(range(new.ndim)))
            and new.storage.created_at > self.started_at
            and is_plain(new)
            and has_shape(new, [new.extents[0], *first.extents[1:]])
            and current().proves(new.extents[0] <= first.extents[0])
        )

    def _induction(self, first: Any, second: Any, inner: frozenset[Any]) -> _Induction | None:
        """Guess a formula for a variable from its first two values."""
        if not (self.counter and _is_int(first) and _is_int(second)):
            return None
        start, following = (as_element(each, INT) for each in (first, second))
        induction = _Induction(start, current().simplified(following - start))
        ends = (*range_of(start), *range_of(induction.step * self.counter.extent))
        is_moderate = max(map(abs, ends)) < 2 * _MODERATE
        return induction if is_moderate and inner.isdisjoint(symbols_of(induction.step)) else None

    def _advances(self, carrier: _ScalarCarrier, value: Any) -> bool:
        """Tell whether an iteration keeps to an induction, and if not give that up."""
        assert carrier.induction and self.counter
        expected = carrier.induction.after(self.counter.var + 1)
        if not (
            _is_int(value) and are_equal([current().simplified(as_element(value, INT))], [expected])
        ):
            carrier.induction = None
        return carrier.induction is not None

    def _origins(self, array: Array, test: PrimExpr) -> Iterator[tuple[PrimExpr, Array]]:
        """Yield the arrays from before this iteration that one may be, each with when it is."""
        slot = array.storage.slot
        if array.storage.created_at < self.started_at:
            yield test, array
            return
        for link in homes_of(slot):
            home = link.home
            if not is_same_view(array, slot.array):  # A part of it, which no tag can describe.
                home = home.viewed([*home.extents, tir.const(1)], lambda *at: at[:-1])
            yield from self._origins(home, op.logical_and(test, link.holds))

    def _own(self, array: Array) -> _ArrayCarrier | None:
        """Give the carrier whose slot an array is, as a whole."""
        carrier = self._slots.get(array.storage.slot)
        return carrier if carrier and is_same_view(array, carrier.slot.array) else None

    def _can_be_home(self, array: Array, carrier: _ArrayCarrier) -> bool:
        at = array.locate([tir.Var("i", "int64") for _ in array.extents])
        is_outer = array.storage.created_at < self.entered_at and array.ndim == len(carrier.extents)
        return is_outer and self._inner.isdisjoint(symbols_of(*at, *array.extents))

    def _admits_aliases(self, pairs: dict[_Carrier, Any]) -> bool:
        """Find which arrays each slot may stand for next. Tell whether that was all known."""
        moves, settled, frozen = _arrays_among(pairs), [], set()
        for first, second in combinations(moves, 2):
            if Group.overlap(moves[first], moves[second]):
                frozen |= {first, second}
        homes = [link.home for link in current().links if link.slot.group is self.group]
        for carrier, value in moves.items():
            settled.append(carrier.admits_layout(value))
            if not value.is_writable or is_frozen(value.storage):
                frozen.add(carrier)
            for _, origin in self._origins(value, tir.const(True)):
                if own := self._own(origin):
                    settled += [carrier.admits_home(link.home) for link in homes_of(own.slot)]
                    if own.is_frozen:
                        frozen.add(carrier)
                elif self._can_be_home(origin, carrier):
                    settled.append(carrier.admits_home(origin))
                    if any(Group.overlap(origin, each) for each in homes):
                        settled.append(self.group.may_share)
                        self.may_share = True
                else:
                    freeze(origin.storage, since=self.started_at)
                    frozen.add(carrier)
        for carrier in frozen:
            settled.append(carrier.is_frozen)
            carrier.is_frozen = True
        return all(settled)

    def postpone_copies(self, loop: For) -> tuple[Body, list[tuple[Link, bool]]]:
        """Take out the copies to homes and slots that the loop never looks at, and list them."""

        def stripped(statements: Body) -> Body:
            kept = (each for each in statements if not (isinstance(each, If) and each.label))
            return [each.with_bodies(stripped) for each in kept]

        def outermost(statements: Body) -> Iterator[If]:
            for each in statements:
                if isinstance(each, If) and each.label:
                    yield each
                else:
                    yield from (found for inner in each.bodies for found in outermost(inner))

        copies, rest = list(outermost(loop.body)), stripped(loop.body)
        used = touched(rest).union(*(slot.array.storage.planes for slot in self._slots))
        links = {(id(each.label[0]), each.label[1]): each.label for each in copies}
        is_inner = any(
            link.slot.array.storage.created_at > self.started_at for link, _ in links.values()
        )
        if is_inner or any(not each.writes.isdisjoint(used) for each in walk(copies)):
            return loop.body, []
        labels = (each.label for each in walk(copies) if isinstance(each, If) and each.label)
        is_visible = any(goes_home and link.home.storage.is_input for link, goes_home in labels)
        if is_visible and may_fail_midway(loop):  # The caller must see the writes before an error.
            return loop.body, []
        postponed = [each for each in links.values() if each[0].slot not in self._slots]
        if len(postponed) < len(links):  # The slots may trade contents, so all count as changed.
            postponed += [(link, True) for slot in self._slots for link in homes_of(slot)]
        return rest, postponed

    def move(self, state: State, postponed: Sequence[tuple[Link, bool]]) -> None:
        """Pass the state after an iteration to the next."""
        builder, pairs = current(), self._pairs(state)
        for carrier, value in pairs.items():
            if isinstance(carrier, _ScalarCarrier) and value is not ANYTHING:
                if not any(carrier is own and value is head for own, head in self.heads):
                    carrier.write(value)
        moves = {k: value for k, value in _arrays_among(pairs).items() if self._own(value) is not k}
        tags = {carrier: builder.let(self._tag(carrier, value)) for carrier, value in moves.items()}
        swaps: dict[_ArrayCarrier, _ArrayCarrier] = {}
        for carrier, value in list(moves.items()):
            own = self._own(value)
            if own in moves and own not in swaps.values() and _have_one_layout(own, carrier):
                swaps[carrier] = own
            elif value.storage.slot in self._slots:
                moves[carrier] = copy_of(value)
        for link, goes_home in postponed:
            dropped = self._slots.get(link.slot)
            if dropped in moves and dropped not in swaps.values():
                synchronize(link, goes_home)
        _permute(swaps)
        rest = [pair for pair in moves.items() if pair[0] not in swaps]
        for place, (carrier, value) in enumerate(rest):
            is_last = all(later.storage is not value.storage for _, later in rest[place + 1 :])
            is_inner = value.storage.created_at > self.started_at
            if carrier.length:
                fill(first_rows(carrier.slot.array, value.extents[0]), value.at)
                builder.assign(carrier.length.cell, value.extents[0])
            else:
                fill(carrier.slot.array, value.at, is_move=is_last and is_inner)
        for carrier, tag in tags.items():
            builder.assign(carrier.slot.tag, tag)

    def _tag(self, carrier: _ArrayCarrier, value: Array) -> PrimExpr:
        tag: PrimExpr = tir.const(0, carrier.slot.tag.dtype)
        for test, origin in self._origins(value, tir.const(True)):
            if own := self._own(origin):
                tag = select(test, own.slot.tag[()], tag)
            elif self._can_be_home(origin, carrier):
                tag = select(test, self.group.link(carrier.slot, origin), tag)
        return tag


def _length_for(
    before: _Length | None,
    most: PrimExpr,
    new: Array,
    known: list[tuple[_Length | None, PrimExpr, _Length]],
) -> _Length:
    """Arrays share a length if they did before an iteration, and agree after it."""
    for earlier, extent, length in known:
        if earlier is before and are_equal([length.most, extent], [most, new.extents[0]]):
            return length
    is_taken = any(earlier is before for earlier, _, _ in known)
    length = _Length(most) if before is None or is_taken else before
    known.append((before, new.extents[0], length))
    return length


def _arrays_among(pairs: dict[_Carrier, Any]) -> dict[_ArrayCarrier, Array]:
    return {k: e for k, e in pairs.items() if isinstance(k, _ArrayCarrier) and e is not ANYTHING}


def _have_one_layout(first: _ArrayCarrier, second: _ArrayCarrier) -> bool:
    plain = tuple(range(len(first.extents)))
    return tuple(first.order or plain) == tuple(second.order or plain)


def _permute(sources: dict[_ArrayCarrier, _ArrayCarrier]) -> None:
    """Give each slot the contents of another, by swaps."""
    holders = {source: source for source in sources.values()}
    for target, source in sources.items():
        if (holder := holders.pop(source)) is not target:
            planes = (each.slot.array.storage.planes for each in (target, holder))
            current().body += map(Swap, *planes)
            holders = {key: holder if now is target else now for key, now in holders.items()}
