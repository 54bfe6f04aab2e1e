"""Running instructions on symbolic values.

A branch on a run-time value opens two paths. Each runs under its condition for as long as it is the
only way to reach the code, and they are merged where they meet. `and`, `or`, `break`, `continue`
and early returns are all just that.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ....ir import tir
from ....ir.error import TirjitError
from ....ir.span import Span
from ....ir.tir import op
from ....ir.tir.limits import measure
from ..arrays.values import Array, Scalar
from ..errors import Boundary, TooLong, Unsupported, UnsupportedSyntax
from ..program.builder import Failure
from . import calls
from .bytecode import FUNCTION, Constant, Instruction, Kind, Operand
from .flow import Flow, flow_of
from .generators import YIELDED, Consumer, Generator, RunAhead
from .growth import Growth
from .inputs import Inputs
from .lengths import Lengths
from .loops import run_loop
from .objects import UNBOUND, Function, Lazy, Maybe, bind
from .paths import ALWAYS, RETURNED, Exits, NeverReturns, Path
from .sequences import Cursor, note_advanced
from .states import Heap, State

__all__ = ["RESULT", "Evaluator", "Frame"]

RESULT = ".result"
_DEEPEST_CALL = 40
_MOST_STEPS = 300_000
_MOST_IDLE_STEPS = 5000
"""In a row that add nothing to the kernel, if Python may run them instead."""
_IS_NONE = Failure(TypeError, "a variable is None where a value is needed")


@dataclass(eq=False)
class Frame:
    function: Function
    flow: Flow
    registers: dict[str, Any]
    consumer: Consumer | None = None
    """Of a generator's items."""


class Evaluator:
    def __init__(self, inputs: Inputs, on_raise: Callable[[Any], None]) -> None:
        self.inputs, self.builder, self._on_raise = inputs, inputs.builder, on_raise
        self.heap = Heap(lambda key: inputs.value(inputs.read(getattr, *key)))
        self.frames: list[Frame] = []
        self.unrolled: dict[Any, Exception] = {}
        """The loops that could not stay rolled, and why."""
        self.stops: set[int] = set()
        """The positions of the outermost function at which Python takes over."""
        self.anchors: list[int] = []
        """Its positions that were reached outside all loops and branches. Any can be a stop."""
        self.visited: set[int] = set()
        self.has_size_branches = False
        """What has failed might not, if it were specialized to this call's sizes."""
        self.has_loops = False
        """One of the user's has become a loop of the kernel."""
        self.growths: list[Growth] = []
        """One for each rolled loop that is open, outermost first."""
        self.run_ahead: list[RunAhead] = []
        """The generators that have been run for the next loop."""
        self._depth = self._steps = self._last_busy_step = self._statements = 0
        self.builder.call = lambda function, /, *a, **k: calls.call(self, function, a, k)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_conditional(self) -> bool:
        """Whether the present place is in a loop, or under a run-time condition."""
        return self._depth > 0

    def run(self, frame: Frame, start: int = 0) -> int | None:
        """Run a frame, and give where it has ended. None means that it always raises."""
        self.frames.append(frame)
        try:
            ends = {RETURNED, *(self.stops if len(self.frames) == 1 else ())}
            exits = self._region(start, lambda position: position not in ends)
        finally:
            self.frames.pop()
        if len(exits) > 1:
            raise Boundary("only Python can go on from here")
        for target, path in exits.items():
            self._resume(path)
            return target
        return None

    def called(
        self, function: Function, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """Follow a call."""
        if len(self.frames) > _DEEPEST_CALL:
            failure = Unsupported("a recursion of unknown or great depth cannot be compiled")
            failure.is_final = True
            raise failure
        registers = bind(function.code, arguments, keywords, function.part) | {FUNCTION: function}
        frame = Frame(function, flow_of(function.code), registers)
        if function.code.co_flags & inspect.CO_GENERATOR:
            return Generator(self, frame)
        return self.result(frame, RESULT)

    def result(self, frame: Frame, register: str) -> Any:
        """Run a frame to its end, and give a register."""
        span = self.builder.span
        try:
            if self.run(frame) is None:
                raise NeverReturns
        except Unsupported as failure:
            failure.is_nested = True
            raise
        self.builder.span = span
        return frame.registers[register]

    def capture(self, target: int) -> State:
        frame = self.frame
        live = {RESULT} if target == RETURNED else frame.flow.live[target]
        own = {FUNCTION, YIELDED} & frame.registers.keys()
        outer = [value for each in self.frames[:-1] for value in each.registers.values()]
        return self.heap.capture(frame.registers, live | own, outer)

    def with_states(self, exits: Exits) -> Exits:
        return {k: Path(guard, state or self.capture(k)) for k, (guard, state) in exits.items()}

    def _resume(self, path: Path) -> None:
        self.builder.analyzer.assume(path.guard)
        if path.state is not None:
            self.heap.restore(path.state)

    def add(self, pending: Exits, target: int, path: Path) -> None:
        if (other := pending.get(target)) is not None:
            assert other.state is not None and path.state is not None
            guards = other.guard, path.guard
            path = Path(op.logical_or(*guards), self.heap.merged(other.state, path.state, guards))
        pending[target] = path

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def follow(
        self, pending: Exits, target: int, alone: Callable[[], Exits], guarded: Callable[[], Exits]
    ) -> Exits:
        """Run the path to a target, and give all that are open afterwards."""
        path = pending.pop(target)
        if not pending:
            self._resume(path)
            return alone()
        lengths = Lengths(self.heap, path.state)
        with self._nested(), self.builder.when(path.guard):
            self._resume(path)
            exits = lengths.export(self.with_states(guarded()))
        lengths.confine()
        for each, (guard, state) in exits.items():
            whole = path.guard if len(exits) == 1 else op.logical_and(path.guard, guard)
            self.add(pending, each, Path(whole, state))
        if len(pending) == 1:
            ((key, only),) = pending.items()
            return {key: Path(ALWAYS.guard, only.state) if exits else only}
        if len(pending) == 2:  # Each is taken when the other is not, so one guard serves for both.
            short, long = sorted(pending, key=lambda key: measure(pending[key].guard).nodes)
            guard = pending[short].guard
            if not (isinstance(guard, tir.Not) and guard.a is pending[long].guard):
                pending[long] = Path(op.logical_not(guard), pending[long].state)
        return pending

    def _region(self, start: int, is_inside: Callable[[int], bool]) -> Exits:
        return self._within(self._advance(start), is_inside)

    def _within(self, pending: Exits, is_inside: Callable[[int], bool]) -> Exits:
        flow = self.frame.flow
        while targets := list(filter(is_inside, pending)):
            target = min(targets, key=lambda each: flow.rank[flow.block_of[each]])

            def is_dominated(each: int, block: int = target) -> bool:
                return is_inside(each) and block in flow.dominators[flow.block_of[each]]

            alone = partial(self._advance, target)
            guarded = partial(self._region, target, is_dominated)
            pending = self.follow(pending, target, alone, guarded)
        return pending

    def iteration(self, header: int) -> Exits:
        """Run a loop's body once. The way back is an exit to the header."""
        body = self.frame.flow.loops[header]
        return self._within(self._block(header), lambda each: each in body and each != header)

    def _advance(self, position: int) -> Exits:
        if position not in self.frame.flow.loops:
            return self._block(position)
        self._arrive(position)
        generators, self.run_ahead, start = self.run_ahead, [], len(self.builder.body)
        with self._nested():
            try:
                exits = run_loop(self, position)
                for each in generators:
                    each.check(self.builder.body[start:])
                return exits
            except Unsupported as failure:
                failure.span = failure.span or self.builder.span
                raise

    def _arrive(self, position: int) -> None:
        frame = self.frame
        if not frame.function.is_trusted:
            self.builder.span = frame.flow.span(position, frame.function.scope)
        if len(self.frames) == 1:
            self.visited.add(position)
            self.anchors += [] if self._depth else [position]

    def _block(self, position: int) -> Exits:
        instructions, is_outermost = self.frame.flow.instructions, len(self.frames) == 1
        while True:
            self._arrive(position)
            span = self.builder.span
            try:
                self._count_step()
                if (exits := self._execute(instructions[position])) is not None:
                    return exits
            except NeverReturns:
                return {}
            except Exception as error:
                located = self._located(error, span)
                raise located from located.__cause__
            if (position := position + 1) in self.stops and is_outermost and not self._depth:
                return {position: ALWAYS}

    def _count_step(self) -> None:
        self._steps += 1
        if self._statements != len(self.builder.body) or self.builder.uses_te:
            self._statements, self._last_busy_step = len(self.builder.body), self._steps
        is_idle = self._steps - self._last_busy_step > _MOST_IDLE_STEPS
        if self._steps > _MOST_STEPS or (is_idle and self.inputs.plan.may_hand_back):
            failure = TooLong("the function takes too many steps to evaluate")
            failure.is_final = len({each.flow for each in self.frames}) < len(self.frames)
            raise failure

    def _located(self, error: Exception, span: Span | None) -> Exception:
        """Python's own error is left for NumPy to raise. One from `te` has no other way out."""
        if isinstance(error, TirjitError):
            error.span = error.span if hasattr(error, "is_located") else span
            error.is_located = True  # type: ignore[attr-defined]
            return error
        if not isinstance(error, Unsupported):
            cause, error = error, Unsupported(f"{type(error).__name__}: {error}")
            error.__cause__, error.is_conditional = cause, self.is_conditional
        error.span = error.span or span
        return error

    def operand(self, operand: Operand) -> Any:
        if isinstance(operand, Constant):
            return operand.value
        value = self.frame.registers.get(operand, UNBOUND)
        return self.bound(value.read() if isinstance(value, Lazy) else value, operand)

    def bound(self, value: Any, name: str) -> Any:
        message = f"cannot access the variable '{name}' where it is not associated with a value"
        if value is UNBOUND:
            raise UnboundLocalError(message)
        if isinstance(value, Maybe) and value.absent is UNBOUND:
            return self.present(value, Failure(UnboundLocalError, message))
        if isinstance(value, Maybe) and self.builder.proves(value.condition):
            return value.value
        return value

    def present(self, value: Maybe, failure: Failure = _IS_NONE) -> Any:
        self.builder.check(value.condition, failure)
        return value.value

    def cursor(self, step: Instruction) -> Cursor:
        if not isinstance(cursor := self.operand(step.operands[0]), Cursor):
            raise Boundary("Python is running this loop")
        note_advanced(cursor)
        return cursor

    def _execute(self, step: Instruction) -> Exits | None:
        registers = self.frame.registers
        if step.kind is Kind.MOVE:
            read = self._passed if step.results[0].startswith(".s") else self.operand
            self._assign(step.results, [*map(read, step.operands)])
            return None
        if step.kind is Kind.NEXT:
            return self._next(step)
        operands = [self.operand(each) for each in step.operands]
        match step.kind:
            case Kind.CALL:
                count = len(operands) - len(step.keywords)
                keywords = dict(zip(step.keywords, operands[count:], strict=True))
                registers[step.results[0]] = calls.call(
                    self, operands[0], operands[1:count], keywords
                )
            case Kind.UNPACK:
                self._assign(step.results, operands[0])
            case Kind.YIELD:
                return self._yield(operands[0], step.targets[0])
            case Kind.JUMP:
                return {step.targets[0]: ALWAYS}
            case Kind.BRANCH:
                return self._branch(calls.call(self, bool, operands, {}), *step.targets)
            case Kind.RETURN:
                registers[RESULT] = operands[0]
                return {RETURNED: ALWAYS}
            case Kind.RAISE:
                self._on_raise(operands[0])
                return {}
            case Kind.UNSUPPORTED:
                raise (UnsupportedSyntax if len(self.frames) == 1 else Unsupported)(operands[0])
        return None

    def _passed(self, operand: Operand) -> Any:
        """Give a value for the next block's stack, without looking at one of Python's."""
        value = self.frame.registers.get(operand) if isinstance(operand, str) else None
        return value if isinstance(value, Lazy) else self.operand(operand)

    def _yield(self, item: Any, following: int) -> Exits:
        registers, consumer = self.frame.registers, self.frame.consumer
        assert consumer is not None
        result = registers[YIELDED] = self.builder.call(consumer.step, registers[YIELDED], item)
        registers[RESULT] = None
        is_final = consumer.until is not None and self.builder.call(consumer.until, result)
        return self._branch(self.builder.call(bool, is_final), RETURNED, following)

    def _assign(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.frame.registers[name] = value
            if isinstance(value, Array) and value.label is None and not name.startswith("."):
                value.label = name

    def _branch(self, truth: Any, then: int, otherwise: int) -> Exits:
        builder = self.builder
        if isinstance(truth, Scalar) and then != otherwise:
            test, opposite = truth.element, op.logical_not(truth.element)
            is_of_sizes = builder.example(test) is not None
            if builder.proves(test) or builder.proves(opposite):
                truth = builder.proves(test)
            elif is_of_sizes and self.inputs.plan.decides_branches:
                truth = builder.decide(test)
            else:
                self.has_size_branches |= is_of_sizes
                return self.with_states({then: Path(test, None), otherwise: Path(opposite, None)})
        return {then if isinstance(truth, Scalar) or truth else otherwise: ALWAYS}

    def _next(self, step: Instruction) -> Exits:
        cursor, registers = self.cursor(step), self.frame.registers
        if not cursor.is_rolled:
            if self.builder.constant(cursor.place) >= self.builder.constant(cursor.items.length()):
                return {step.targets[1]: ALWAYS}
            advanced = Cursor(cursor.iterable, cursor.items, cursor.place + 1)
            registers[str(step.operands[0])] = advanced
        registers[step.results[0]] = cursor.items.item(cursor.place)
        return {step.targets[0]: ALWAYS}
