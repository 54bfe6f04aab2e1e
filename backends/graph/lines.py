"""The lines of a native function, some of which are known only once its arena is planned."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..native.emit.text import Branch, Line, Loop
from ..native.emit.writer import Writer
from .host import tuple_text
from .slots import Slot, Statement

__all__ = ["Finalizer", "Operation", "Reservation"]

_LONGEST_RUN = 12
"""More operations in a row go in a table, which compiles ten times as fast."""
_MAX_OPERANDS = 24
"""Beyond 30, CPython passes arguments in a list."""


@dataclass
class Operation:
    """A call of the runtime."""

    name: str
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(['frame', *self.operands])})"


@dataclass
class Reservation:
    """An allocation, which is left out if its place in the arena is already large enough."""

    slot: Slot
    item_size: int
    extents: tuple[str, ...]
    constant_bytes: int | None


class Finalizer:
    def __init__(self, code: Writer) -> None:
        self._code = code
        self.tables: list[str] = []
        self.max_operands = 0
        self._largest: dict[int | None, int] = {}
        """For each place of the arena, the most constant bytes that a call always needs."""

    def function(self, lines: Sequence[Any]) -> list[Line]:
        self._largest = {}
        for line in lines:
            if isinstance(line, Reservation) and (place := line.slot.place) is not None:
                self._largest[place] = max(self._largest.get(place, 0), line.constant_bytes or 0)
        return [*self._suite(lines, set()), "return 0"]

    def _suite(self, lines: Sequence[Any], reserved: set[Any]) -> Iterator[Line]:
        planned = self._planned(lines, {*reserved})
        for is_operation, group in itertools.groupby(planned, lambda e: isinstance(e, Operation)):
            run = list(group)
            yield from self._operations(run) if is_operation else run

    def _operations(self, run: list[Operation]) -> Iterator[str]:
        most = max(len(each.operands) for each in run)
        self.max_operands = max(self.max_operands, most)
        for each in run:
            self._code.intrinsic(each.name)
        if len(run) <= _LONGEST_RUN and most <= _MAX_OPERANDS:
            yield from map(str, run)
            return
        table = self._code.names.fresh("operations")
        rows = "".join(f"    {tuple_text([each.name, *each.operands])},\n" for each in run)
        self.tables.append(f"{table} = (\n{rows})")
        yield f"{self._code.intrinsic('in_order')}(frame, {table})"

    def _planned(self, lines: Sequence[Any], reserved: set[Any]) -> Iterator[Any]:
        """Write the drops, and reserve a place of the arena only once for each size."""
        for line in lines:
            match line:
                case Statement(dropped=dropped):
                    if dropped:
                        yield Operation("drop", tuple(each.name for each in dropped))
                case Reservation(slot, item_size, extents, size):
                    if size is not None and size <= self._largest.get(slot.place, -1):
                        item_size, extents = self._largest[slot.place], ()
                    key = slot.place, item_size, *sorted(extents)
                    if slot.place is None or key not in reserved:
                        reserved.add(key)
                        yield Operation("reserve", (slot.name, str(item_size), *extents))
                case Branch(condition, body, otherwise):
                    suites = (list(self._suite(each, reserved)) for each in (body, otherwise))
                    yield Branch(condition, *suites)
                case Loop(header, body):
                    yield Loop(header, list(self._suite(body, reserved)))
                case _:
                    yield line
