"""All that the evaluated code can change, at one moment, and joining that where paths meet."""

from __future__ import annotations

import copyreg
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CellType
from typing import Any, TypeAlias

from ....ir.tir import PrimExpr, op
from ..arrays.aliases import Group, Slot
from ..arrays.elements import choose
from ..arrays.maps import is_same_view, order_of
from ..arrays.scalars import as_element, common_type, is_scalar, literals_of, scalar
from ..arrays.values import Array, Indices, Scalar
from ..errors import Varies
from ..program.builder import current
from .objects import UNBOUND, Lazy, Maybe, Method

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


def differing(first: Any, second: Any) -> Varies:
    kinds = (
        f"{each.dtype} with {each.ndim} dimension(s)"
        if isinstance(each, Array)
        else getattr(each, "kind", type(each)).__name__
        for each in (first, second)
    )
    return Varies(
        "a variable's type, shape or length varies at run time "
        f"(it holds {next(kinds)}, and then {next(kinds)})"
    )


def has_shape(array: Array, extents: Indices) -> bool:
    pairs = zip(array.extents, extents, strict=False)
    return array.ndim == len(extents) and all(current().expects(op.equal(*pair)) for pair in pairs)


class Heap:
    """The mutable objects that the evaluated code has made."""

    def __init__(self, original: Callable[[Any], Any]) -> None:
        self.instances: dict[int, Any] = {}
        self.assigned: dict[Any, Any] = {}
        """The attributes of outside objects that have been set, by the object's source and name."""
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
        pair = first, second
        absences = {
            id(e): e
            for e in (getattr(e, "absent", e) if isinstance(e, Maybe) else e for e in pair)
            if e is None or e is UNBOUND
        }
        if absences and not any(each is ANYTHING for each in pair):
            if len(absences) > 1:
                raise differing(first, second)
            (absent,) = absences.values()
            flags, values = zip(
                *(
                    (e.is_present, e.value)
                    if isinstance(e, Maybe)
                    else (e is not absent, ANYTHING if e is absent else e)
                    for e in pair
                ),
                strict=True,
            )
            return Maybe(join(*flags), join(*values), absent)
        like = second if first is ANYTHING else first
        is_alike = type(first) is type(second) or any(each is ANYTHING for each in pair)
        if is_alike and isinstance(like, tuple):
            one, other = ([ANYTHING] * len(like) if each is ANYTHING else each for each in pair)
            if len(one) == len(other):
                return getattr(type(like), "_make", tuple)(map(join, one, other))
        elif is_alike and self.is_mutable(like) and not isinstance(like, CellType):
            keys = contents_of(like)
            left, right = (
                dict.fromkeys(keys, ANYTHING) if e is ANYTHING else contents_of(e) for e in pair
            )
            if list(left) == list(right):
                self._sealed |= {id(each): each for each in pair if each is not ANYTHING}
                return self._sealed_like(
                    like, {k: join(each, right[k]) for k, each in left.items()}
                )
        elif (
            type(first) is type(second)
            and isinstance(first, str | bytes | range)
            and first == second
        ):
            return first
        elif type(first) is type(second) and is_scalar(first) and not isinstance(first, Scalar):
            if repr(first) == repr(second):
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
        slots: list[tuple[Slot, Array, Array]] = []

        def leaves(one: Any, other: Any) -> Any:
            if one is ANYTHING or other is ANYTHING:
                return other if one is ANYTHING else one
            if is_scalar(one) and is_scalar(other):
                dtype, is_python = common_type(one, other)
                elements = []
                for value, guard in zip((one, other), guards, strict=True):
                    with builder.scope(guard) as checks:
                        elements.append(as_element(value, dtype))
                    if checks:
                        with builder.when(guard):
                            builder.body += checks
                result = scalar(choose(guards[0], *elements), dtype, is_python)
                if isinstance(result, Scalar) and not is_python:
                    result.literals = literals_of(one) | literals_of(other)
                return result
            if not (isinstance(one, Array) and isinstance(other, Array)):
                raise differing(one, other)
            if is_same_view(one, other):
                return one
            if one.dtype != other.dtype or not has_shape(other, one.extents):
                raise differing(one, other)
            slots.append((group.new_slot(one.extents, one.dtype, order_of(one, other)), one, other))
            return slots[-1][0].array

        state = self.joined_states(first, second, leaves)
        for side, guard in enumerate(guards if slots else (), 1):
            with builder.when(guard):
                group.enter([(each[0], each[side]) for each in slots])  # type: ignore[misc]
        return state
