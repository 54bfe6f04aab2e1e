"""The native source of Relax functions as it is being written: registers, sizes and slots."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ...ir import relax, tir
from ...ir.arith import simplify_index
from ...ir.dtype import FLOAT64, INT64, DataType
from ...ir.error import LimitError
from ...ir.tir import PrimExpr
from ...ir.tir.op import constant_of
from ..native import HEADER_SLOTS
from ..native.emit.expressions import Binding, Expressions
from ..native.emit.text import Branch, Line, Loop, Text
from ..native.emit.writer import Function, Writer
from ..native.language import graphs
from .host import tuple_text
from .native_runtime import BLOCK, HEADER_SIZE, SLOT_SIZE
from .slots import Slot, Statement, assign_arena, typical_bytes
from .values import Boxed, Closure, Scalar, Shape, Tensor, Value, is_boxed, leaves

__all__ = ["FrameWriter"]

_SATURATING: dict[type, str] = {
    tir.Add: "size_add",
    tir.Sub: "size_subtract",
    tir.Mul: "size_multiply",
}
_LONGEST_RUN = 12
"""More operations in a row go in a table, which compiles ten times as fast."""
_MOST_OPERANDS = 24
"""Beyond 30, CPython passes arguments in a list."""
_DEEPEST_LOOP = 19
"""CPython allows 20 nested loops in a function."""


class _Scalars(Expressions):
    def _binary(self, expr: tir.BinaryExpr, exact: bool) -> Text:
        if exact and expr.dtype.is_integer and type(expr) in _SATURATING:
            return self.writer.call(_SATURATING[type(expr)], self.index(expr.a), self.index(expr.b))
        return super()._binary(expr, exact)


@dataclass
class _Operation:
    """A call of the runtime."""

    name: str
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(['frame', *self.operands])})"


@dataclass
class _Reservation:
    """A line that may turn out to be needless, once the arena is planned."""

    slot: Slot
    item_size: int
    extents: tuple[str, ...]
    constant_bytes: int | None


class FrameWriter:
    """A register has a name, which the source defines as its number."""

    def __init__(self) -> None:
        self.code = Writer()
        for name in ("frame", *graphs.__all__):
            self.code.names.fresh(name)
        self._scalars = _Scalars(self.code, tir.PrimFunc((), tir.Evaluate(tir.const(0))))
        self.scope: ChainMap[Any, Any] = ChainMap()
        """The value of each variable, and the register of each size and computed expression."""
        self._scalars.bindings = self.scope  # type: ignore[assignment]
        self.values: dict[int, str] = {}
        """The Python source of what registers hold at the start."""
        self.size = HEADER_SIZE
        self.longest_operation = 0
        self._variables: set[tir.Var] = set()
        self._numbers: dict[str, int] = {}
        self._presets: dict[str, str] = {}
        self._constants: dict[str, Slot] = {}
        self._tables: list[str] = []
        self._places: dict[str, int] = {}
        self._differences: dict[tuple[str, str], int | None] = {}
        self._clock = itertools.count()
        self._open: list[Statement] = []
        self._slots: list[Slot] = []

    # Registers

    def register(self, hint: str, count: int = 1) -> str:
        name = self.code.names.fresh(hint)
        self._numbers[name], self.size = self.size, self.size + count
        return name

    def preset(self, hint: str, source: str, count: int = 1) -> str:
        """Give the register that starts with the value of some Python source."""
        if source not in self._presets:
            self._presets[source] = name = self.register(hint, count)
            self.values[self._numbers[name]] = source
        return self._presets[source]

    def operation(self, name: str, *operands: str | int) -> _Operation:
        self.longest_operation = max(self.longest_operation, len(operands) + HEADER_SLOTS)
        return _Operation(self.code.word(name).source, tuple(map(str, operands)))

    def run(self, name: str, *operands: str | int) -> None:
        self.code.line(self.operation(name, *operands))  # type: ignore[arg-type]

    # Sizes and scalars

    def bind(self, variable: tir.Var, register: str) -> None:
        source = f"frame[{register}]"
        scope = self.scope.maps[-1 if variable in self._variables else 0]
        scope["register", variable] = register
        if variable.dtype.is_float:
            real = self.code.invocation("reinterpret", Text(source), self._scalars.dtype(FLOAT64))
            scope[variable] = Binding(real, FLOAT64)
        else:
            scope[variable] = Binding(source, INT64)

    def variable(self, hint: str, dtype: DataType = INT64) -> tir.Var:
        """Give a new variable, with a new register."""
        self._variables.add(variable := tir.Var(hint, dtype))
        self.bind(variable, self.register(hint))
        return variable

    def size_register(self, size: PrimExpr) -> str:
        """Give a register that holds index arithmetic, computed here unless it has been."""
        if isinstance(size, tir.IntImm):
            return self.preset(f"constant_{size.value}", str(INT64.wrap(size.value)))
        if isinstance(size, tir.Var):
            return str(self.scope["register", size])
        return self._computed(self._scalars.index(size))

    def scalar_register(self, value: PrimExpr) -> str:
        """Like `size_register`, for a value of its own dtype, held as in a kernel's slot."""
        if isinstance(value, tir.IntImm | tir.Var):
            return self.size_register(value)
        return self._computed(self._scalars.to_slot(self._scalars.value(value), value.dtype))

    def _computed(self, text: Text) -> str:
        if text.source not in self.scope:
            self.scope[text.source] = self.register("computed")
            self.code.line(f"frame[{self.scope[text.source]}] = {text}")
        return str(self.scope[text.source])

    def index(self, expr: PrimExpr) -> Text:
        return self._scalars.index(expr) if expr.dtype.is_integer else self._scalars.value(expr)

    def are_equal(self, one: PrimExpr, other: PrimExpr) -> bool:
        """Tell whether two sizes are proven equal."""
        if one is other or (isinstance(one, tir.IntImm) and isinstance(other, tir.IntImm)):
            return one is other or constant_of(one) == constant_of(other)
        key = self.index(one).source, self.index(other).source
        if key[0] != key[1] and key not in self._differences:
            is_index = one.dtype == other.dtype == INT64
            difference = constant_of(simplify_index(tir.Sub(one, other))) if is_index else None
            self._differences[key] = difference
        return key[0] == key[1] or self._differences[key] == 0

    def element(self, tensor: Tensor, position: int, hint: str) -> tir.Var:
        """Read one element. After a failure, a tensor may have no memory."""
        variable, code = self.variable(hint, tensor.dtype), self.code
        data = code.invocation(
            "pointer", Text(f"frame[{self.use(tensor.slot)}]"), self._dtype(tensor)
        )
        with self.when(Text(f"{self.operation('is_running')} != 0")):
            value = self._scalars.to_slot(
                Text(f"{data}[{position}]", reads_memory=True), tensor.dtype
            )
            code.line(f"frame[{self.size_register(variable)}] = {value}")
        return variable

    def store_integers(self, tensor: Tensor, sizes: Sequence[PrimExpr]) -> None:
        registers = list(map(self.size_register, sizes))
        data = self.code.invocation(
            "pointer", Text(f"frame[{tensor.slot.name}]"), self._dtype(tensor)
        )
        with self.when(Text(f"{self.operation('is_running')} != 0")):
            for position, register in enumerate(registers):
                self.code.line(f"{data}[{position}] = frame[{register}]")

    def _dtype(self, tensor: Tensor) -> Text:
        return self._scalars.dtype(tensor.dtype)

    # Slots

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
        line = _Reservation(slot, dtype.itemsize, extents, size if is_constant else None)
        self.code.line(line)  # type: ignore[arg-type]
        return Tensor(slot, tuple(shape), dtype)

    def extents(self, tensor: Tensor) -> list[str | int]:
        """Give the operands that tell a tensor's bytes."""
        return [tensor.dtype.itemsize, *map(self.size_register, tensor.sizes)]

    # Whole values

    def fresh(
        self, hint: str, held: Any, *, is_borrowed: bool = False, is_trusted: bool = False
    ) -> Value:
        """Give new registers for any value of a type. Sizes that are trusted need none."""
        if is_boxed(held):
            return Boxed(self.slot(hint, is_borrowed=is_borrowed))
        if isinstance(held, relax.TupleStructInfo):
            options = {"is_borrowed": is_borrowed, "is_trusted": is_trusted}
            return tuple(self.fresh(hint, each, **options) for each in held.fields)
        if isinstance(held, relax.PrimStructInfo):
            return Scalar(self.variable(hint, held.dtype))
        is_shape = isinstance(held, relax.ShapeStructInfo)
        sizes = held.values if is_shape else held.sizes
        if sizes is None or not is_trusted:
            sizes = tuple(self.variable(f"{hint}_size_{axis}") for axis in range(held.ndim))
        if is_shape:
            return Shape(sizes)
        return Tensor(self.slot(hint, is_borrowed=is_borrowed), sizes, held.dtype)

    def like(self, hint: str, value: Value) -> Value:
        """Give new registers for a parameter that takes the values of one variable."""

        def sizes(given: Iterable[PrimExpr]) -> tuple[PrimExpr, ...]:
            return tuple(s if isinstance(s, tir.IntImm) else self.variable(hint) for s in given)

        match value:
            case tuple():
                return tuple(self.like(hint, each) for each in value)
            case Closure():
                captured = {key: self.like(key.name, v) for key, v in value.captured.items()}
                return replace(value, captured=captured)
            case Tensor():
                return Tensor(self.slot(hint, is_borrowed=True), sizes(value.sizes), value.dtype)
            case Shape():
                return Shape(sizes(value.sizes))
            case Scalar():
                return Scalar(self.variable(hint, value.expr.dtype))
            case Boxed():
                return Boxed(self.slot(hint, is_borrowed=True))
        return value

    def has_register(self, size: PrimExpr) -> bool:
        """Tell whether a size of a value was given a register of its own by `fresh` or `like`."""
        return isinstance(size, tir.Var) and size in self._variables

    def _pairs(self, target: Value, source: Value) -> Iterator[tuple[Any, Any]]:
        """Pair each slot, and the name of each register, with its counterpart."""
        other: Any
        for leaf, other in zip(leaves(target), leaves(source), strict=True):
            if isinstance(leaf, Tensor | Boxed):
                yield leaf.slot, other.slot
            if isinstance(leaf, Scalar):
                yield self.scalar_register(leaf.expr), self.scalar_register(other.expr)
            if isinstance(leaf, Tensor | Shape):
                for into, size in zip(leaf.sizes, other.sizes, strict=True):
                    if self.has_register(into):
                        yield self.size_register(into), self.size_register(size)

    def assign(self, target: Value, source: Value) -> None:
        """Copy a value into another's registers, all at once."""
        pairs = [(into, given) for into, given in self._pairs(target, source) if into != given]
        changed, saved = {into for into, _ in pairs}, {}
        for given in dict.fromkeys(given for _, given in pairs if given in changed):
            saved[given] = self.slot("old") if isinstance(given, Slot) else self.register("old")
            self._copy(saved[given], given)
        for into, given in pairs:
            self._copy(into, saved.get(given, given))

    def _copy(self, into: Any, given: Any) -> None:
        if isinstance(into, Slot):
            into.sources.append(given)
            self.run("hold", self.use(into), self.use(given, escapes=True))
        else:
            self.code.line(f"frame[{into}] = frame[{given}]")

    def call(
        self, function: str, params: Value, arguments: Value, result: Value, returned: Value
    ) -> None:
        """Call a function in the child frame. It borrows the arguments, and gives up its result."""
        code, passed = self.code, list(self._pairs(params, arguments))
        entered = code.invocation("pointer", Text(str(self.operation("enter"))), code.word("int64"))
        callee = code.assign("callee", entered).source
        with self.when(Text(f"{code.invocation('address', Text(callee))} != 0")):
            for into, given in passed:
                self._move(callee, into, "frame", given)
                if isinstance(given, Slot):
                    self.use(given, escapes=True)
            code.line(f"{function}({callee})")
            for into, given in self._pairs(result, returned):
                self._move("frame", into, callee, given)
                if isinstance(given, Slot):
                    code.line(f"{callee}[{given.name} + {BLOCK}] = 0")
            self.run("leave")

    def _move(self, target: str, into: str | Slot, origin: str, source: str | Slot) -> None:
        if isinstance(into, Slot) and isinstance(source, Slot):
            into.sources.append(source)
            self.code.line(f"{target}[{into.name}] = {origin}[{source.name}]")
            into, source = f"{into.name} + {BLOCK}", f"{source.name} + {BLOCK}"
        self.code.line(f"{target}[{into}] = {origin}[{source}]")

    # Structure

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
    def suite(self) -> Iterator[list[Line]]:
        """Collect lines apart, and keep what they define to them."""
        self.scope.maps.insert(0, {})
        with self.code.suite() as lines:
            yield lines
        del self.scope.maps[0]

    @contextmanager
    def when(self, condition: Text) -> Iterator[None]:
        with self.suite() as body:
            yield
        self.code.line(Branch(condition, body))

    @contextmanager
    def function(self, name: str, *, has_arena: bool = False) -> Iterator[None]:
        self.code.function = function = Function(name)
        self.scope.maps.insert(0, {})
        yield
        del self.scope.maps[0]
        slots, self._slots = self._slots, []
        inner = [each for each in slots if each.typical_bytes is not None and not each.escapes]
        assign_arena(inner if has_arena else [])
        largest: dict[int | None, int] = {}
        for slot in slots:
            if slot.place is not None:
                self._places[slot.name] = slot.place
                continue
            self._numbers[slot.name], self.size = self.size, self.size + SLOT_SIZE
            # In a loop, an output's blocks serve the next turn.
            last = slot.loop if slot.loop and slot.typical_bytes is not None else slot.last
            assert last is not None
            last.dropped.append(slot)
        for line in function.lines:
            if isinstance(line, _Reservation):
                place = line.slot.place
                largest[place] = max(largest.get(place, 0), line.constant_bytes or 0)
        function.lines = [*self._finished(function.lines, largest, set()), "return 0"]
        self.code.define(["frame"])

    def _finished(
        self, lines: Sequence[Any], largest: dict[int | None, int], reserved: set[Any]
    ) -> Iterator[Line]:
        planned = self._planned(lines, largest, reserved)
        for is_operation, group in itertools.groupby(planned, lambda e: isinstance(e, _Operation)):
            run: list[Any] = list(group)
            if not is_operation:
                yield from run
            elif len(run) <= _LONGEST_RUN and all(len(e.operands) <= _MOST_OPERANDS for e in run):
                yield from map(str, run)
            else:
                table = self.code.names.fresh("operations")
                rows = "".join(f"    {tuple_text([e.name, *e.operands])},\n" for e in run)
                self._tables.append(f"{table} = (\n{rows})")
                yield f"{self.code.word('in_order')}(frame, {table})"

    def _planned(
        self, lines: Sequence[Any], largest: dict[int | None, int], reserved: set[Any]
    ) -> Iterator[Any]:
        """Write the drops, and reserve a place of the arena only once for each size."""
        for line in lines:
            match line:
                case Statement(dropped=dropped):
                    if dropped:
                        yield self.operation("drop", *(each.name for each in dropped))
                case _Reservation(slot, item_size, extents, size):
                    if (
                        slot.place is not None
                        and size is not None
                        and size <= largest.get(slot.place, -1)
                    ):
                        item_size, extents = largest[slot.place], ()
                    key = slot.place, item_size, *sorted(extents)
                    if slot.place is None or key not in reserved:
                        reserved.add(key)
                        yield self.operation("reserve", slot.name, item_size, *extents)
                case Branch(condition, body, otherwise):
                    suites = (
                        self._finished(each, largest, {*reserved}) for each in (body, otherwise)
                    )
                    yield Branch(condition, *map(list, suites))
                case Loop(header, body):
                    yield Loop(header, list(self._finished(body, largest, {*reserved})))
                case _:
                    yield line

    @property
    def arena(self) -> range:
        return range(
            self.size, self.size + SLOT_SIZE * (max(self._places.values(), default=-1) + 1)
        )

    def text(self) -> str:
        numbers = self._numbers | {
            name: self.size + SLOT_SIZE * at for name, at in self._places.items()
        }
        definitions = "; ".join(f"{name}={number}" for name, number in numbers.items())
        rows = (row.rstrip(";").replace("=", " = ") for row in textwrap.wrap(definitions, 72))
        return self.code.module(
            "Relax functions, as tirjit wrote them. Each name below is a register of their frames.",
            "\n".join(rows),
            *self._tables,
        )
