"""Writing to arrays, among them those whose identity is known only at run time.

After `u = a if c else b`, or in a loop that rebinds `u`, the variable has a *slot*: memory of its
own, with a copy of the contents. The slot's tag says which other array, its *home*, it stands for
now. A write to either is copied to the other. Mostly nothing reads that copy, and it is dropped.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.dtype import INT32
from ....ir.tir import Buffer, PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS
from ..errors import Unsupported, Varies
from ..program.builder import Failure, current
from ..program.statements import Declare, Store
from .elements import Dtype, Element
from .maps import Order, as_array, broadcast_to, copy_of, empty, fill, is_same_view, store
from .scalars import as_element, dtype_of, is_python, is_scalar
from .values import Array, Indices, Scalar, Storage

__all__ = [
    "Group",
    "Link",
    "Slot",
    "assign",
    "freeze",
    "homes_of",
    "is_frozen",
    "stored_array",
    "stored_element",
    "synchronize",
    "was_written",
]

_AMBIGUOUS = "an array is changed in place, and which other arrays share its memory varies"
_LONGEST_CHAIN = 8
"""Of copies that follow one write. The number of such chains grows exponentially with this."""
_NOT_WHOLE = {
    "isnan": Failure(ValueError, "cannot convert float NaN to integer"),
    "isinf": Failure(OverflowError, "cannot convert float infinity to integer"),
}


@dataclass(eq=False)
class Slot:
    array: Array
    tag: Buffer
    """The number of its home in the group, or 0."""
    group: Group
    order: Order


class Link(NamedTuple):
    slot: Slot
    number: int
    home: Array

    @property
    def holds(self) -> PrimExpr:
        """Whether the slot stands for this home now."""
        return op.equal(self.slot.tag[()], self.number)

    def at_home(self, view: Array) -> Array:
        """Give the part of the home that a view of the slot stands for."""

        def indices(*at: PrimExpr) -> Indices:
            axes = range(self.home.ndim)
            located = dict(zip(self.slot.order or axes, view.locate(at), strict=True))
            return [located[axis] for axis in axes]

        return self.home.viewed(view.extents, indices)


@dataclass(eq=False)
class Group:
    """The slots of one loop or of one meeting of branches."""

    homes: list[Array] = field(default_factory=list)
    may_share: bool = False
    """Two of them may stand for one array at once."""

    def new_slot(self, extents: Indices, dtype: Dtype, order: Order) -> Slot:
        array, tag = empty(extents, dtype, order), tir.decl_buffer((), INT32, "home")
        current().prologue += Declare(tag), Store(tag, (), tir.const(0, INT32))
        slot = array.storage.slot = Slot(array, tag, self, order)
        return slot

    def link(self, slot: Slot, home: Array) -> int:
        """Allow a slot a home, and give the tag for that."""
        known = (place for place, each in enumerate(self.homes, 1) if is_same_view(each, home))
        if (number := next(known, None)) is None:
            self.homes.append(home)
            number = len(self.homes)
        if not any(each.slot is slot and each.number == number for each in current().links):
            current().links.append(Link(slot, number, home))
        slot.array.is_writable &= home.is_writable
        return number

    def enter(self, pairs: Sequence[tuple[Slot, Array]]) -> None:
        """Let each slot stand for an array."""
        sources = (source for _, source in pairs)
        self.may_share |= any(self.overlap(*pair) for pair in combinations(sources, 2))
        for slot, source in pairs:
            fill(slot.array, source.at)
            current().assign(slot.tag, self.link(slot, source))

    @staticmethod
    def overlap(first: Array, second: Array) -> bool:
        one, other = first.storage.slot, second.storage.slot
        if one and other and one is not other and one.group is other.group:
            return bool(one.group.may_share)
        return not {*_origins(first.storage)}.isdisjoint(_origins(second.storage))


def homes_of(slot: Slot | None) -> list[Link]:
    return [each for each in current().links if each.slot is slot]


def _origins(storage: Storage) -> Iterator[Storage]:
    yield storage
    for link in homes_of(storage.slot):
        yield from _origins(link.home.storage)


def freeze(*storages: Storage, since: int) -> None:
    """Forbid writes to arrays that may share memory in a way which no tag describes."""
    if any(each.written_at > since for each in storages):
        raise Varies(_AMBIGUOUS)
    current().frozen += storages


def is_frozen(storage: Storage) -> bool:
    return any(storage is each for each in current().frozen)


def was_written(storage: Storage, path: Sequence[Any] = (), view: Array | None = None) -> None:
    """Pass on a write, which has changed nothing outside `view`.

    `path` has the storages and groups that it came through.
    """
    builder = current()
    if is_frozen(storage):
        raise Varies(_AMBIGUOUS)
    if sum(isinstance(each, Storage) for each in path) > _LONGEST_CHAIN:
        raise Unsupported(_AMBIGUOUS)
    storage.written_at = builder.clock()
    builder.writes += 1
    if storage.slot and not storage.slot.group.may_share:
        path = (*path, storage.slot.group)
    for link in list(builder.links):
        if link.slot.array.storage is storage or link.home.storage is storage:
            synchronize(link, link.slot.array.storage is storage, (*path, storage), view)


def synchronize(
    link: Link, goes_home: bool, path: Sequence[Any] = (), view: Array | None = None
) -> None:
    """Copy a slot to its home or back, unless the write has come from there."""
    source, target = (link.slot.array, link.home) if goes_home else (link.home, link.slot.array)
    if goes_home and view is not None and view.dtype == source.dtype:
        source, target = view, link.at_home(view)
    group = target.storage.slot and target.storage.slot.group
    if any(each is target.storage or each is group for each in path):
        return
    if not path:
        path = [source.storage] if link.slot.group.may_share else [source.storage, link.slot.group]
    with current().when(link.holds, label=(link, goes_home)):
        fill(target, source.at)
        was_written(target.storage, path, target)


def assign(target: Array, value: Any) -> None:
    """Do `target[...] = value`."""
    if not target.is_writable:
        raise ValueError("assignment destination is read-only")
    if is_scalar(value):
        element = stored_element(value, target.dtype)
        if target.ndim:
            fill(target, lambda *at: element)
        else:
            store(target, (), element)
    else:
        source = value if isinstance(value, Array) else as_array(value, target.dtype)
        if is_same_view(source, target):  # As after `a[1:] += b`.
            return
        fill(target, stored_array(source, target.storage, target.extents).at)
    was_written(target.storage, view=target)


def stored_element(value: Any, dtype: Dtype) -> Element:
    """Convert a scalar for an assignment, which refuses more than a cast does."""
    kind = dtype_of(value).kind
    if kind == "c" and dtype.kind not in "cb":
        raise TypeError("a complex number cannot be stored in a real array")
    is_whole = dtype.kind == "i" or (dtype.kind == "u" and is_python(value))
    if kind == "f" and is_whole and (isinstance(value, Scalar) or not math.isfinite(value)):
        for test, failure in _NOT_WHOLE.items():
            is_fine = ~MATH_FUNCTIONS[test](as_element(value, dtype_of(value)))
            current().check(is_fine, failure, may_wait=True)
    return as_element(value, dtype)


def stored_array(source: Array, storage: Storage, extents: Indices) -> Array:
    """Give the right side of an assignment in the left's shape, and safe from its writes."""
    while source.ndim > len(extents):
        current().require(op.equal(source.extents[0], 1), ValueError, "too many dimensions")
        source = source.viewed(source.extents[1:], lambda *at: (0, *at))
    return broadcast_to(copy_of(source) if source.storage is storage else source, extents)
