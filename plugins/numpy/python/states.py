"""All that the evaluated code can change, at one moment, and joining that where paths meet."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import CellType
from typing import Any, TypeAlias

from ....ir.tir import PrimExpr, Var, op
from ....ir.tir.intrinsics import select
from ..arrays.aliases import Group, Slot
from ..arrays.elements import choose
from ..arrays.maps import is_same_view, order_of
from ..arrays.scalars import as_element, common_type, is_scalar, literals_of, scalar
from ..arrays.values import NUMBERS, Array, Indices, Scalar
from ..arrays.views import is_dense
from ..errors import Varies
from ..program.builder import current, index
from ..program.statements import are_equal
from .objects import UNBOUND, Lazy, Maybe, Method
from .packed import is_packed, pack_either

__all__ = ["ANYTHING", "Heap", "State", "contents_of", "differing", "has_shape"]

State: TypeAlias = dict[int, tuple[Any, dict[Any, Any]]]
"""By identity, each mutable object and a copy of its contents. A frame's registers are one."""
Leaves: TypeAlias = Callable[[Any, Any], Any]

ANYTHING: Any = type("Anything", (), {})()
"""The value of a `Maybe` on a path where it is absent."""


def contents_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, set):
        return dict.fromkeys(value)
    names = ["cell_contents"] if isinstance(value, CellType) else copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    found = dict(getattr(value, "__dict__", ()))
    for name in names:
        with suppress(AttributeError, ValueError):
            found[name] = object.__getattribute__(value, name)
    return found


def _refill(value: Any, contents: dict[Any, Any]) -> None:
    if isinstance(value, list):
        value[:] = contents.values()
    elif isinstance(value, dict | set):
        value.clear()
        value.update(contents)
    else:
        for name in contents_of(value).keys() - contents.keys():
            object.__delattr__(value, name)
        for name, each in contents.items():
            object.__setattr__(value, name, each)


def _described(value: Any) -> str:
    if isinstance(value, Array):
        return f"{value.dtype} with {value.ndim} dimension(s)"
    return (value.kind if isinstance(value, Scalar) else type(value)).__name__


def differing(first: Any, second: Any) -> Varies:
    one, other = _described(first), _described(second)
    later = "another shape" if one == other and isinstance(first, Array) else other
    return Varies(
        f"a variable's type, shape or length varies at run time (it holds {one}, and then {later})"
    )


def has_shape(array: Array, extents: Indices) -> bool:
    pairs = zip(array.extents, extents, strict=False)
    return array.ndim == len(extents) and all(current().expects(op.equal(*pair)) for pair in pairs)


def _absences(value: Any) -> list[Any]:
    """List what stands for no value, if a value is that or may be."""
    own = value.absent if isinstance(value, Maybe) else value
    return [own] if own is None or own is UNBOUND else []


def _as_maybe(value: Any, absent: Any) -> Maybe:
    if isinstance(value, Maybe):
        return value
    return Maybe(False, ANYTHING, absent) if value is absent else Maybe(True, value, absent)


def _are_one_constant(first: Any, second: Any) -> bool:
    """Compare texts, by which NaN equals itself and the two zeros differ."""
    is_plain = type(first) is type(second) and isinstance(first, (str, bytes, range, *NUMBERS))
    return is_plain and repr(first) == repr(second)


def _chosen(first: Any, second: Any, guards: tuple[PrimExpr, PrimExpr]) -> Any:
    """Give the scalar of whichever path has been taken."""
    builder, (dtype, is_python), elements = current(), common_type(first, second), []
    for value, guard in zip((first, second), guards, strict=True):
        with builder.scope(guard) as checks:
            elements.append(as_element(value, dtype))
        if checks:
            with builder.when(guard):
                builder.body += checks
    result = scalar(choose(guards[0], *elements), dtype, is_python)
    if isinstance(result, Scalar) and not is_python:
        result.literals = literals_of(first) | literals_of(second)
    return result


def _either_length(
    one: Array, other: Array, guards: Sequence[PrimExpr], known: list[tuple[Indices, PrimExpr]]
) -> PrimExpr:
    """Give the length of whichever array a path has left, if data decide it and nothing else."""
    builder, pair = current(), (*one.extents[:1], *other.extents[:1])
    is_of_data = len(pair) == 2 and any(builder.example(each) is None for each in pair)
    if not (is_of_data and has_shape(other, [pair[1], *one.extents[1:]])):
        raise differing(one, other)
    for earlier, length in known:
        if are_equal(earlier, pair):
            return length
    first, second = map(builder.most, pair)
    if first is None or second is None:
        raise differing(one, other)
    either = select(guards[0], pair[0], select(guards[1], pair[1], index(0)))
    if isinstance(length := builder.let(either, "length"), Var):
        builder.limit(length, 0, builder.simplified(op.maximum(first, second)))
    known.append((pair, length))
    return length


def _with_lists_alike(states: Sequence[State], guards: Sequence[PrimExpr]) -> list[State]:
    """Pack each list that has another length, or other rows, on one path than on the other."""
    first, second = map(dict, states)
    for key in [key for key in first if key in second and type(first[key][0]) is list]:
        versions = [[*state[key][1].values()] for state in (first, second)]
        one, other = (each[0] if is_packed(each) else None for each in versions)
        if one is not other or len(versions[0]) != len(versions[1]):
            pack_either(versions, guards)
            for state, items in zip((first, second), versions, strict=True):
                state[key] = state[key][0], contents_of(items)
    return [first, second]


class Heap:
    """The mutable objects that the evaluated code has made."""

    def __init__(self, original: Callable[[Any], Any]) -> None:
        self.instances: dict[int, Any] = {}
        self.assigned: dict[Any, Any] = {}
        """The attributes of outside objects that have been set, by the object's source and name."""
        self.has_assigned = False
        """Whether any has been, on any path."""
        self._original = original
        """Gives such an attribute as it was before."""
        self._sealed: dict[int, Any] = {}
        """Those that have been joined with another. Which of them a variable holds is not known."""

    def is_mutable(self, value: Any) -> bool:
        return type(value) in (list, dict, set, CellType) or id(value) in self.instances

    def before_change(self, value: Any) -> None:
        if id(value) in self._sealed:
            raise Varies(f"a {type(value).__name__} is changed, and which one it is varies")

    def capture(
        self, registers: dict[str, Any], live: Iterable[str], roots: Iterable[Any]
    ) -> State:
        own = {name: registers.get(name, UNBOUND) for name in sorted(live)}
        state: State = {id(registers): (registers, own)}
        pending = [self.assigned, *own.values(), *roots]
        while pending:
            if self.is_mutable(value := pending.pop()):
                if id(value) not in state:
                    state[id(value)] = value, (contents := contents_of(value))
                    pending += contents.values()
            elif isinstance(value, tuple):
                pending += value
            elif isinstance(value, Maybe | Method):
                pending.append(value.value if isinstance(value, Maybe) else value.owner)
            else:
                pending += getattr(value, "__dict__", {}).get("held", ())
        return {key: each for key, each in state.items() if key not in self._sealed}

    @staticmethod
    def restore(state: State) -> None:
        for value, contents in state.values():
            _refill(value, contents)

    def joined_states(self, first: State, second: State, leaves: Leaves) -> State:
        result, made = first | second, dict[Any, Any]()
        for key in (key for key in first if key in second):
            (value, one), (_, other) = first[key], second[key]
            if value is self.assigned:
                missing = {name: self._original(name) for name in one.keys() ^ other.keys()}
                one, other = missing | one, missing | other
            elif isinstance(value, CellType):
                one, other = ({"cell_contents": UNBOUND} | each for each in (one, other))
            elif list(one) != list(other):
                raise Varies(f"the length of a {type(value).__name__} varies at run time")
            result[key] = (
                value,
                {k: self._joined(e, other[k], leaves, made) for k, e in one.items()},
            )
        return result

    def _joined(self, first: Any, second: Any, leaves: Leaves, made: dict[Any, Any]) -> Any:
        """Join two values part by part. Variables that are aliases on both paths stay so."""
        if first is second and id(first) not in self._sealed:
            return first
        first, second = (e.read() if isinstance(e, Lazy) else e for e in (first, second))
        if (key := (id(first), id(second))) not in made or is_scalar(first) or is_scalar(second):
            made[key] = self._joined_anew(first, second, leaves, made), first, second
        return made[key][0]

    def _joined_anew(self, first: Any, second: Any, leaves: Leaves, made: dict[Any, Any]) -> Any:
        def join(one: Any, other: Any) -> Any:
            return self._joined(one, other, leaves, made)

        if first is second and id(first) not in self._sealed:
            return first
        pair, is_open = (first, second), first is ANYTHING or second is ANYTHING
        if not is_open and (absences := [*_absences(first), *_absences(second)]):
            if (absent := absences[0]) is not absences[-1]:
                raise differing(first, second)
            a, b = _as_maybe(first, absent), _as_maybe(second, absent)
            return Maybe(join(a.is_present, b.is_present), join(a.value, b.value), absent)
        like = second if first is ANYTHING else first
        is_alike = is_open or type(first) is type(second)
        if is_alike and isinstance(like, tuple):
            one, other = ([ANYTHING] * len(like) if each is ANYTHING else each for each in pair)
            if len(one) == len(other):
                return getattr(type(like), "_make", tuple)(map(join, one, other))
        elif is_alike and self.is_mutable(like) and not isinstance(like, CellType):
            blank = dict.fromkeys(contents_of(like), ANYTHING)
            left, right = (blank if each is ANYTHING else contents_of(each) for each in pair)
            if list(left) == list(right):
                self._sealed |= {id(each): each for each in pair if each is not ANYTHING}
                return self._sealed_like(like, {k: join(left[k], right[k]) for k in left})
        elif _are_one_constant(first, second):
            return first
        return leaves(first, second)

    def _sealed_like(self, like: Any, contents: dict[Any, Any]) -> Any:
        copy = object.__new__(type(like)) if id(like) in self.instances else type(like)()
        _refill(copy, contents)
        self._sealed[id(copy)] = copy
        if id(like) in self.instances:
            self.instances[id(copy)] = copy
        return copy

    def mapped(self, state: State, change: Callable[[Any], Any]) -> State:
        """Change each value that joining has treated as a whole."""

        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                items = [visit(each) for each in value]
                is_same = all(a is b for a, b in zip(items, value, strict=True))
                return value if is_same else getattr(type(value), "_make", tuple)(items)
            if isinstance(value, Maybe):
                return Maybe(visit(value.is_present), visit(value.value), value.absent)
            if id(value) in self._sealed:
                return self._sealed_like(
                    value, {k: visit(e) for k, e in contents_of(value).items()}
                )
            return change(value)

        return {
            key: (value, {name: visit(each) for name, each in contents.items()})
            for key, (value, contents) in state.items()
        }

    def merged(self, first: State, second: State, guards: tuple[PrimExpr, PrimExpr]) -> State:
        """Join the states of two paths, of which at most one has been taken."""
        builder, group = current(), Group()
        slots: dict[Slot, tuple[Array, Array]] = {}
        lengths: list[tuple[Indices, PrimExpr]] = []

        def leaves(one: Any, other: Any) -> Any:
            if one is ANYTHING or other is ANYTHING:
                return other if one is ANYTHING else one
            if is_scalar(one) and is_scalar(other):
                return _chosen(one, other, guards)
            if not (isinstance(one, Array) and isinstance(other, Array)):
                raise differing(one, other)
            if is_same_view(one, other):
                return one
            if one.dtype != other.dtype:
                raise differing(one, other)
            if not has_shape(other, extents := one.extents):
                extents = (_either_length(one, other, guards, lengths), *extents[1:])
            slot = group.new_slot(extents, one.dtype, order := order_of(one, other))
            slot.array.storage.has_own_layout = is_dense(one, order) and is_dense(other, order)
            slots[slot] = one, other
            return slot.array

        first, second = _with_lists_alike([first, second], guards)
        state = self.joined_states(first, second, leaves)
        for side, guard in enumerate(guards if slots else ()):
            with builder.when(guard):
                group.enter([(slot, arrays[side]) for slot, arrays in slots.items()])
        return state
