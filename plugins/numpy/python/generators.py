"""Generators. One is run to its end at once, and each `yield` does what its consumer would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import Unsupported
from ..program.builder import current
from ..program.statements import MAY_FAIL, Body, Check, While, touched, walk
from .objects import trusted
from .packed import Packed, is_packed
from .paths import NeverReturns
from .sequences import Items, Iterable, items_of, listed
from .states import State, contents_of

if TYPE_CHECKING:
    from .evaluator import Evaluator, Frame

__all__ = ["YIELDED", "Consumer", "Generator", "RunAhead", "extended", "fold"]

YIELDED = ".yielded"
"""The register of a consumer's running result."""


class Consumer(NamedTuple):
    step: Callable[[Any, Any], Any]
    """Gives the next result, from the last and an item."""
    until: Callable[[Any], Any] | None = None
    """Tells whether a result is final."""


def _fold(iterable: Any, result: Any, step: Any, until: Any) -> Any:
    for each in iterable:
        result = step(result, each)
        if until is not None and until(result):
            break
    return result


def fold(iterable: Any, start: Any, step: Any, until: Any = None) -> Any:
    """Do as `functools.reduce` does, with no list of the items."""
    if isinstance(iterable, Generator):
        return iterable.fold(start, Consumer(step, until))
    return current().call(trusted(_fold), iterable, start, step, until)


def _appended(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def extended(items: list[Any], more: Any) -> list[Any]:
    fold(more, items, trusted(_appended))
    return items


class RunAhead(NamedTuple):
    """What a generator has read. Python would have run it in turns with the loop over it."""

    symbols: frozenset[Any]
    objects: State

    def check(self, loop: Body) -> None:
        is_changed = any(not each.writes.isdisjoint(self.symbols) for each in loop)
        for value, before in self.objects.values():
            now = contents_of(value)
            is_changed |= now.keys() != before.keys()
            is_changed |= any(each is not before.get(name) for name, each in now.items())
        if is_changed:
            raise Unsupported("a generator shares something that changes with the loop over it")


class Generator(Iterable):
    def __init__(self, evaluator: Evaluator, frame: Frame) -> None:
        super().__init__(self._ahead, [*frame.registers.values()])
        self._evaluator, self._frame = evaluator, frame

    def fold(self, start: Any, consumer: Consumer) -> Any:
        self.use_up()
        return self._run(start, consumer)

    def objects(self) -> Sequence[Any]:
        self.use_up()
        return listed(self._all())

    def _run(self, start: Any, consumer: Consumer) -> Any:
        self._frame.registers[YIELDED], self._frame.consumer = start, consumer
        return self._evaluator.result(self._frame, YIELDED)

    def _all(self) -> Any:
        items = self._run([], Consumer(trusted(_appended)))
        return Packed(items) if is_packed(items) else items

    def _ahead(self) -> Items:
        """Make all the items for a consumer that may not want them all, if that is harmless."""
        evaluator, builder = self._evaluator, self._evaluator.builder
        objects, start = evaluator.heap.capture({}, (), self.held), len(builder.body)
        writes = builder.writes
        try:
            items = self._all()
        except NeverReturns:
            raise Unsupported("a generator without an end cannot be compiled") from None
        own = builder.body[start:]
        if builder.writes != writes or any(map(_may_not_end, walk(own))):
            raise Unsupported("a generator that may change arrays, fail or not end is used lazily")
        evaluator.run_ahead.append(RunAhead(touched(own), objects))
        return items_of(items)


def _may_not_end(statement: Any) -> bool:
    if isinstance(statement, Check):
        failure = current().failures.get(statement.message)
        return failure is None or not failure.is_ours
    return isinstance(statement, While) or (not statement.bodies and MAY_FAIL in statement.reads)
