"""Evaluating a loop: as a loop of the kernel if that can be, and else iteration by iteration."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ....ir import tir
from ....ir.dtype import INT64
from ....ir.error import TirjitError
from ....ir.tir import PrimExpr, Var, op
from ....ir.tir.truth import is_describing
from ..arrays.aliases import synchronize
from ..errors import Varies
from ..program.builder import current, index
from ..program.statements import Body, For, If, Let, Stage, Statement, While, walk
from .bytecode import Kind
from .carried import Carried, Counter
from .growth import Growth
from .lengths import Lengths
from .paths import ALWAYS, Exits, Path
from .sequences import Cursor

if TYPE_CHECKING:
    from .evaluator import Evaluator

__all__ = ["run_loop"]

_MOST_ATTEMPTS = 24
_MOST_COPIES = 32
"""Of a body that had to be unrolled, unless it runs over Python's objects."""
_MOST_LISTED_COPIES = 256
_MOST_ITERATIONS = 10_000
"""That add nothing to the kernel."""
_FEW_ITERATIONS, _SHORT_BODY = 7, 300
"""A loop over coordinates or taps is unrolled, so that the loop round it is innermost."""


def run_loop(evaluator: Evaluator, header: int) -> Exits:
    loop = _Loop(evaluator, header)
    builder, cursor = evaluator.builder, loop.cursor
    if is_describing() or (cursor and (cursor.items.is_listed or builder.proves(loop.count <= 0))):
        return loop.unrolled(Varies("a loop runs over too many of Python's objects"))
    key = evaluator.frame.flow, header, op.constant_of(loop.count)
    entry, failure = evaluator.capture(header), evaluator.unrolled.get(key)
    if failure is None:
        roll_back = loop.checkpoint()
        try:
            growth = Growth(evaluator, entry, loop.count if cursor else None)
            return growth.run(loop.rolled, roll_back)
        except (Varies, TirjitError) as varies:  # `te` may need the counter to be constant.
            failure = evaluator.unrolled[key] = varies
            varies.span = varies.span or evaluator.frame.flow.span(header)
        roll_back()
        evaluator.heap.restore(entry)
    if cursor and not isinstance(loop.count, tir.IntImm):
        if not 0 <= (builder.example(loop.count) or -1) <= _MOST_COPIES:
            raise failure
    return loop.unrolled(failure)


class _Loop:
    def __init__(self, evaluator: Evaluator, header: int) -> None:
        self.evaluator, self.builder, self.header = evaluator, evaluator.builder, header
        self.step = evaluator.frame.flow.instructions[header]
        self.cursor: Cursor | None = None
        self.count: PrimExpr = Var("unknown", INT64)
        if self.step.kind is Kind.NEXT:
            self.cursor = evaluator.cursor(self.step)
            self.count = self.cursor.items.length()

    def checkpoint(self) -> Callable[[], None]:
        """Give a function that forgets the aliases which have been found since now."""
        builder = self.builder
        links, frozen = len(builder.links), len(builder.frozen)

        def roll_back() -> None:
            del builder.links[links:], builder.frozen[frozen:]

        return roll_back

    def unrolled(self, failure: Exception) -> Exits:
        evaluator, pending, copies = self.evaluator, {self.header: ALWAYS}, 0
        is_listed = self.builder.uses_te or (self.cursor and self.cursor.items.is_listed)
        for _ in range(_MOST_ITERATIONS):
            before, iteration = len(self.builder.body), partial(evaluator.iteration, self.header)
            pending = evaluator.follow(pending, self.header, iteration, iteration)
            if self.header not in pending:
                return pending
            copies += len(self.builder.body) > before
            if copies > (_MOST_LISTED_COPIES if is_listed else _MOST_COPIES):
                break
        raise failure

    def rolled(self) -> Exits:
        builder, evaluator, var = self.builder, self.evaluator, Var("i", INT64)
        counter = Counter(var, self.count) if self.cursor else None
        carried = Carried(evaluator.heap, evaluator.capture(self.header), counter)
        roll_back = self.checkpoint()
        for _ in range(_MOST_ATTEMPTS):
            with builder.scope() as statements:
                carried.enter()
                with builder.scope() as body:
                    exits = self._iteration(carried, var)
                    back = exits.pop(self.header, None)
                    lengths = Lengths(evaluator.heap, carried.entry)
                    exits = lengths.export(exits)
                    last = back.state if back else None
                    with builder.scope(back.guard if back else None) as moves:
                        is_settled = last is None or carried.admits(last, [For(var, var, body)])
                        if is_settled:
                            body[:], postponed = carried.postpone_copies(
                                For(var, self.count, [*body])
                            )
                            if last is not None:
                                carried.move(last, postponed)
                if is_settled:
                    done = self._emit(var, body, moves, back, has_exits=bool(exits))
                    for link, goes_home in postponed:
                        synchronize(link, goes_home)
            if is_settled:
                break
            roll_back()
        else:
            raise Varies("the types of a loop's variables do not settle")
        if self.cursor and not exits:  # Only carried arrays outlive the loop and its counter.
            outer = (
                e for e in builder.links if e.slot.array.storage.created_at < carried.started_at
            )
            builder.links[:] = list(outer)
        builder.body += statements
        for carrier, value in carried.heads:
            carrier.confine(value)
        lengths.confine()
        evaluator.has_loops = True
        if self.cursor:
            left = op.logical_not(done)
            exits = {k: Path(op.logical_and(left, e.guard), e.state) for k, e in exits.items()}
            evaluator.heap.restore(carried.read(is_last=True))
            target = self.step.targets[1]
            evaluator.add(exits, target, Path(done, evaluator.capture(target)))
        return exits

    def _iteration(self, carried: Carried, var: Var) -> Exits:
        """Evaluate the body once for all iterations."""
        evaluator, cursor, registers = self.evaluator, self.cursor, self.evaluator.frame.registers
        evaluator.heap.restore(carried.read())
        if not cursor:
            return evaluator.with_states(evaluator.iteration(self.header))
        self.builder.analyzer.bind(var, tir.Range(self.count))
        name = str(self.step.operands[0])
        registers[name] = Cursor(cursor.iterable, cursor.items, var, is_rolled=True)
        exits = evaluator.with_states(evaluator.iteration(self.header))
        if (back := exits.get(self.header)) and back.state:
            _, contents = back.state[id(registers)]
            contents[name] = cursor  # The loop itself counts, so the cursor needs no carrier.
        return exits

    def _emit(
        self, var: Var, body: Body, moves: Body, back: Path | None, *, has_exits: bool
    ) -> PrimExpr:
        """Add the loop, and give the test of whether a `for` ran to its end."""
        builder, count = self.builder, self.count
        if self.cursor and back and not has_exits:
            loop = For(var, count, [*body, *moves], span=builder.span)
            if _is_better_unrolled(loop):
                raise Varies("a short loop cannot be unrolled")
            builder.emit(loop)
            return tir.const(True)
        running = builder.cell(count > 0 if self.cursor else tir.const(True), "running")
        counter = builder.cell(index(0), "counter")
        with builder.scope() as start:
            builder.assign(running, False)
        with builder.scope() as advance:
            builder.assign(counter, var + 1)
            builder.assign(running, var + 1 < count)
        with builder.scope() as go_on:
            builder.assign(running, True)
        again = [*moves, *(advance if self.cursor else go_on)]
        inside: list[Statement] = [*body, *([If(back.guard, again)] if back else [])]
        if self.cursor:  # The test always holds. From it, lowering learns the counter's range.
            inside = [Let(var, counter[()]), If(op.logical_and(var >= 0, var < count), inside)]
        builder.emit(While(running, [*start, *inside], span=builder.span))
        return builder.let(counter[()] >= count) if self.cursor else tir.const(False)


def _is_better_unrolled(loop: For) -> bool:
    count, inside = op.constant_of(loop.extent), list(walk(loop.body))
    has_stages = current().uses_te and any(isinstance(each, Stage) for each in inside)
    if has_stages and count and count <= _MOST_LISTED_COPIES:
        return True
    if count is None or count > _FEW_ITERATIONS or any(isinstance(e, For | While) for e in inside):
        return False
    return count * len(inside) <= _SHORT_BODY and loop.var in loop.reads
