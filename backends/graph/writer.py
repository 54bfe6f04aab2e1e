"""The native source of Relax functions as it is being written: its statements and its slots."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...ir import tir
from ...ir.dtype import INT64, DataType
from ...ir.error import LimitError
from ...ir.tir import PrimExpr
from ...ir.tir.op import constant_of
from ..native import HEADER_SLOTS
from ..native.emit.text import Text
from ..native.emit.writer import Function
from .compiled.layout import SLOT_SIZE
from .lines import Finalizer, Operation, Reservation
from .registers import Registers
from .slots import Slot, Statement, assign_arena, typical_bytes, with_sources
from .values import Tensor, Value, leaves

__all__ = ["FrameWriter"]

_DEEPEST_LOOP = 19
"""CPython allows 20 nested loops in a function."""


class FrameWriter(Registers):
    def __init__(self) -> None:
        super().__init__()
        self._finalizer = Finalizer(self.code)
        self._constants: dict[str, Slot] = {}
        self._places: dict[str, int] = {}
        self._clock = itertools.count()
        self._open: list[Statement] = []
        self._slots: list[Slot] = []

    def run(self, name: str, *operands: str | int) -> None:
        self.code.line(Operation(name, tuple(map(str, operands))))  # type: ignore[arg-type]

    def query(self, name: str) -> Text:
        """Give the source of an operation that has a result and no operands."""
        return Text(f"{self.code.intrinsic(name)}(frame)")

    def slot(self, hint: str, *, is_borrowed: bool = False) -> Slot:
        if is_borrowed:
            return Slot(self.register(hint, SLOT_SIZE))
        here, loops = self._open[-1], (each for each in self._open[:-1] if each.is_loop)
        self._slots.append(
            Slot(self.code.names.fresh(hint), len(self._open) - 1, here, here, next(loops, None))
        )
        return self._slots[-1]

    def constant_slot(self, source: str) -> Slot:
        name = self.preset("constant", source, SLOT_SIZE)
        return self._constants.setdefault(name, Slot(name))

    def is_new(self, slot: Slot) -> bool:
        """Tell whether a slot is an output of the statement that is being written."""
        return slot.typical_bytes is not None and slot.first is self._open[-1]

    def use(self, slot: Slot, *, escapes: bool = False) -> str:
        if not slot.is_borrowed:
            slot.last, slot.escapes = self._open[slot.depth], slot.escapes or escapes
        return slot.name

    def new_tensor(self, hint: str, shape: Sequence[PrimExpr], dtype: DataType) -> Tensor:
        slot, constants = self.slot(hint), list(map(constant_of, shape))
        slot.typical_bytes = typical_bytes(shape, dtype.itemsize)
        known = [each for each in constants if each is not None and each >= 0]
        size = math.prod(known, start=dtype.itemsize)
        is_constant = len(known) == len(shape) and INT64.holds(size)
        extents = tuple(map(self.size_register, shape))
        line = Reservation(slot, dtype.itemsize, extents, size if is_constant else None)
        self.code.line(line)  # type: ignore[arg-type]
        return Tensor(slot, tuple(shape), dtype)

    def extents(self, tensor: Tensor) -> list[str | int]:
        """Give the operands for a tensor's byte count: its item size and extents."""
        return [tensor.dtype.itemsize, *map(self.size_register, tensor.sizes)]

    @contextmanager
    def _elements(self, tensor: Tensor) -> Iterator[str]:
        """Give a pointer, in lines that are skipped after a failure: there may be no memory."""
        data, dtype = Text(f"frame[{self.use(tensor.slot)}]"), self._scalars.dtype(tensor.dtype)
        with self.when(Text(f"{self.query('is_running')} != 0")):
            yield self.code.invocation("pointer", data, dtype)

    def element(self, tensor: Tensor, position: int, hint: str) -> tir.Var:
        variable = self.variable(hint, tensor.dtype)
        with self._elements(tensor) as data:
            loaded = Text(f"{data}[{position}]", reads_memory=True)
            value = self._scalars.to_slot(loaded, tensor.dtype)
            self.code.line(f"frame[{self.size_register(variable)}] = {value}")
        return variable

    def store_integers(self, tensor: Tensor, sizes: Sequence[PrimExpr]) -> None:
        with self._elements(tensor) as data:
            for position, size in enumerate(sizes):
                self.code.line(f"{data}[{position}] = frame[{self.size_register(size)}]")

    @contextmanager
    def statement(self, *, is_loop: bool = False) -> Iterator[None]:
        self._open.append(statement := Statement(next(self._clock), is_loop=is_loop))
        if sum(each.is_loop for each in self._open) > _DEEPEST_LOOP:
            raise LimitError(
                f"loops are nested more than {_DEEPEST_LOOP} deep\n"
                "Move the inner ones to a function of the module."
            )
        yield
        self._open.pop().end = next(self._clock)
        self.code.line(statement)  # type: ignore[arg-type]

    @contextmanager
    def function(self, name: str, result: Value = (), *, has_arena: bool = False) -> Iterator[None]:
        self.code.function = function = Function(name)
        self.scope.maps.insert(0, {})
        yield
        del self.scope.maps[0]
        slots, self._slots = self._slots, []
        if has_arena:
            outputs = [each for each in slots if each.typical_bytes is not None]
            returned = with_sources(e.slot for e in leaves(result) if isinstance(e, Tensor))
            inner = [each for each in outputs if not each.escapes]
            assign_arena(inner, [each for each in outputs if each in returned])
        for slot in slots:
            if slot.place is not None:
                self._places[slot.name] = slot.place
                continue
            self._numbered(slot.name, SLOT_SIZE)
            # In a loop, an output's blocks are reused by the next iteration.
            last = slot.loop if slot.loop and slot.typical_bytes is not None else slot.last
            assert last is not None
            last.dropped.append(slot)
        function.lines = self._finalizer.function(function.lines)
        self.code.define(["frame"])

    @property
    def arena(self) -> tuple[int, int]:
        """Its first register, and the one after its last."""
        return self.size, self.size + SLOT_SIZE * len(set(self._places.values()))

    @property
    def scratch_size(self) -> int:
        return HEADER_SLOTS + self._finalizer.max_operands

    def text(self) -> str:
        numbers = self._numbers | {
            name: self.size + SLOT_SIZE * at for name, at in self._places.items()
        }
        definitions = "; ".join(f"{name}={number}" for name, number in numbers.items())
        rows = (row.rstrip(";").replace("=", " = ") for row in textwrap.wrap(definitions, 72))
        return self.code.module(
            "Relax functions, generated by tirjit. Each constant below is an index into `frame`.",
            "\n".join(rows),
            *self._finalizer.tables,
        )
