"""Which tensors a function may overwrite, since it alone has their memory and reads it no more.

Each tensor comes from one of some *origins*: the output of a kernel, a loop's carried variable or
its last value, or foreign memory, such as an argument. A tensor may be overwritten if all of its
origins are owned, and no variable that is read later may share memory with one.

A carried variable is owned if each iteration leaves in it memory that nothing else has. Its initial
value need not be: the loop can start from a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...ir import relax
from ...ir.expr import Op
from ...ir.relax import Call, Expr, Loop, SeqExpr, Var
from ...ir.relax.analysis import free_vars
from ...ir.relax.inference import is_vague
from ...ir.relax.writes import Writes, overwritten_arguments
from ...ir.traversal import walk

__all__ = ["Ownership"]


@dataclass(eq=False)
class _Origin:
    is_owned: bool = True
    sources: set[_Origin] = field(default_factory=set)
    """For a loop's last value, the memory from before the loop that it may be."""
    slot: _Slot | None = None
    """For a carried variable or its last value, its place in the loop."""


Origins: TypeAlias = frozenset[_Origin]
Held: TypeAlias = "Origins | tuple[Held, ...]"
"""The origins of a value, or those of each field of a tuple."""
Use: TypeAlias = tuple[Var, int | None]
"""A variable that is read, or one field of it."""


@dataclass(eq=False)
class _Slot:
    loop: Loop
    place: int
    carried: _Origin
    initial: Origins
    next: Origins = frozenset()
    is_shared: bool = False
    """Whether the initial value's memory is read in the loop or after it."""


def _flat(held: Held) -> Origins:
    return frozenset().union(*map(_flat, held)) if isinstance(held, tuple) else held


def _either(one: Held, other: Held) -> Held:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(map(_either, one, other))
    return _flat(one) | _flat(other)


def _memory(origins: Iterable[_Origin]) -> set[_Origin]:
    return {each for origin in origins for each in (origin, *origin.sources)}


class Ownership:
    """Decides for the updates of one function, and of those nested in it.

    `target_of(call)` gives the place of the argument that a `call_tir` could overwrite, or None.
    """

    def __init__(
        self, function: relax.Function, writes: Writes, target_of: Callable[[Call], int | None]
    ) -> None:
        self.in_place: set[Var] = set()
        """The variables of the updates that may overwrite their argument."""
        self.copied: dict[Loop, set[int]] = {}
        """The places of the initial values that must be copied for that."""
        self._writes, self._target_of = writes, target_of
        self._foreign: Origins = frozenset({_Origin(is_owned=False)})
        self._held: dict[Var, Held] = {}
        self._origins: list[_Origin] = []
        self._slots: dict[Loop, list[_Slot]] = {}
        self._escaped: set[_Origin] = set()
        self._targets: dict[Var, Origins] = {}
        self._sequence(function.body)
        self._disown()
        self._live_before(function.body, set())
        self._choose_updates()

    # Forwards: where each value comes from.

    def _new(self, **fields: Any) -> _Origin:
        self._origins.append(origin := _Origin(**fields))
        return origin

    def _held_by(self, leaf: Expr) -> Held:
        if isinstance(leaf, relax.Tuple):
            return tuple(map(self._held_by, leaf.fields))
        if isinstance(leaf.struct_info, relax.PrimStructInfo | relax.ShapeStructInfo):
            return frozenset()
        return self._held.get(leaf, self._foreign) if isinstance(leaf, Var) else self._foreign

    def _field(self, whole: Expr, index: int | None) -> Held:
        held = self._held_by(whole)
        return held[index] if isinstance(held, tuple) and index is not None else held

    def _escape(self, values: Iterable[Expr], *, is_written: bool) -> None:
        """Give up memory that an unknown callee may keep, or may write to."""
        for origin in _memory(_flat(tuple(map(self._held_by, values)))):
            # A write must reach the very tensor that a loop was given, which forbids a copy.
            # To keep only the loop's last value forbids nothing in the loop.
            if is_written or origin.slot is None or origin is origin.slot.carried:
                self._escaped.add(origin)
            origin.is_owned = False

    def _sequence(self, sequence: SeqExpr) -> Held:
        for binding in sequence.bindings:
            self._held[binding.var] = self._value(binding.value)
        return self._held_by(sequence.body)

    def _value(self, value: Expr) -> Held:
        match value:
            case relax.TupleGetItem():
                return self._field(value.tuple_value, value.index)
            case relax.If():
                return _either(*map(self._sequence, (value.true_branch, value.false_branch)))
            case Loop():
                return self._loop(value)
            case relax.Function():
                self._escape(free_vars(value), is_written=bool(self._writes.writable))
                self._sequence(value.body)
                return self._foreign
            case Call():
                return self._call(value)
        return self._held_by(value)

    def _call(self, call: Call) -> Held:
        name = call.op.name.removeprefix("relax.") if isinstance(call.op, Op) else None
        if name == "reshape":
            return self._held_by(call.args[0])
        if name == "call_tir":
            if isinstance(held := call.sinfo_args[0], relax.TupleStructInfo):
                return tuple(frozenset({self._new()}) for _ in held.fields)
            return frozenset({self._new()})
        if name == "call_tir_inplace":
            self._escape(overwritten_arguments(call), is_written=True)
        elif name in (None, "call_dps_packed", "call_pure_packed"):
            self._escape(call.args, is_written=self._writes.may_write(call))
        return self._foreign

    def _loop(self, loop: Loop) -> Held:
        first = len(self._origins)
        slots = self._slots[loop] = []
        for place, (var, start) in enumerate(zip(loop.carried, loop.initial, strict=True)):
            held = start.struct_info
            can_be_copied = isinstance(held, relax.TensorStructInfo) and not is_vague(held)
            carried = self._new(is_owned=can_be_copied)
            carried.slot = _Slot(loop, place, carried, _flat(self._held_by(start)))
            slots.append(carried.slot)
            self._held[var] = frozenset({carried})
        if loop.condition is not None:
            self._sequence(loop.condition)
        self._sequence(loop.body)
        inner = set(self._origins[first:])
        for slot, value in zip(slots, loop.next_values, strict=True):
            slot.next = _flat(self._held_by(value))
        for slot in slots:
            others = _memory(each for other in slots if other is not slot for each in other.next)
            if not slot.next <= inner or not others.isdisjoint(slot.next):
                slot.carried.is_owned = False
        lasts = (self._new(sources=_reaching(slot) - inner, slot=slot) for slot in slots)
        return tuple(frozenset({last}) for last in lasts)

    def _disown(self) -> None:
        """Follow escaped memory back through the loops that it came from, and then forwards."""
        pending = list(self._escaped)
        while pending:
            if (slot := pending.pop().slot) is not None:
                reached = _reaching(slot) - self._escaped
                self._escaped |= reached
                pending += reached
        for origin in self._escaped:
            origin.is_owned = False
        looping = [(origin, origin.slot) for origin in self._origins if origin.slot]
        while lost := [
            origin
            for origin, slot in looping
            if origin.is_owned and not (slot.carried.is_owned and _are_owned(slot.next))
        ]:
            for origin in lost:
                origin.is_owned = False

    # Backwards: what is read later.

    def _live_before(self, sequence: SeqExpr, after: set[Use]) -> set[Use]:
        live = after | set(_uses(sequence.body))
        for binding in reversed(sequence.bindings):
            var, value = binding.var, binding.value
            held = var.struct_info
            count = len(held.fields) if isinstance(held, relax.TupleStructInfo) else 0
            live.difference_update((var, index) for index in (None, *range(count)))
            if isinstance(value, relax.If):
                chosen = self._live_before(value.true_branch, live)
                live = chosen | self._live_before(value.false_branch, live)
                live.update(_uses(value.cond))
            elif isinstance(value, Loop):
                live = self._live_before_loop(value, live)
            elif isinstance(value, relax.Function):
                self._live_before(value.body, set())  # What it captures has escaped.
            else:
                if isinstance(value, Call) and (place := self._target_of(value)) is not None:
                    inputs: Any = value.args[1]
                    if self._is_last_use(inputs.fields, place, live):
                        self._targets[var] = _flat(self._held_by(inputs[place]))
                live.update(_uses(value))
        return live

    def _live_before_loop(self, loop: Loop, after: set[Use]) -> set[Use]:
        parts = [loop.body] if loop.condition is None else [loop.condition, loop.body]
        outer = {var for part in parts for var in free_vars(part)}.difference(loop.carried)
        live = after | {use for part in parts for use in _uses(part) if use[0] in outer}
        self._live_before(loop.body, live)
        if loop.condition is not None:
            self._live_before(loop.condition, live | {(var, None) for var in loop.carried})
        for slot in self._slots[loop]:
            slot.is_shared = not self._is_last_use(loop.initial, slot.place, live)
        return live.union(*map(_uses, loop.initial))

    def _is_last_use(self, operands: tuple[Expr, ...], place: int, live: set[Use]) -> bool:
        others = [self._held_by(each) for at, each in enumerate(operands) if at != place]
        read = _flat((*others, *(self._field(*use) for use in live)))
        return _memory(read).isdisjoint(_flat(self._held_by(operands[place])))

    # The decisions.

    def _choose_updates(self) -> None:
        """Choose the updates, and make the loops that they rely on start from owned memory."""
        chosen = {var: origins for var, origins in self._targets.items() if _are_owned(origins)}
        self.in_place = set(chosen)
        pending = [origin for origins in chosen.values() for origin in origins]
        done: set[_Slot] = set()
        while pending:
            if (slot := pending.pop().slot) is None or slot in done:
                continue
            done.add(slot)
            pending += slot.next
            if slot.is_shared or not _are_owned(slot.initial):
                self.copied.setdefault(slot.loop, set()).add(slot.place)
            else:
                pending += slot.initial


def _are_owned(origins: Origins) -> bool:
    return all(origin.is_owned for origin in origins)


def _reaching(slot: _Slot) -> set[_Origin]:
    """Find all the memory that a carried variable may be in some iteration."""
    found: set[_Origin] = set()
    pending = [slot.carried]
    while pending:
        if (origin := pending.pop()) not in found:
            found.add(origin)
            if (own := origin.slot) and own.loop is slot.loop:
                pending += _memory(own.initial | own.next)
    return found


def _uses(value: Expr) -> Iterator[Use]:
    def is_field(node: Any) -> bool:
        return isinstance(node, relax.TupleGetItem) and isinstance(node.tuple_value, Var)

    node: Any
    for node in walk(value, lambda node: not is_field(node)):
        if isinstance(node, Var):
            yield node, None
        elif is_field(node):
            yield node.tuple_value, node.index
