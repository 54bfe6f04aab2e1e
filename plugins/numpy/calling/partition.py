"""Running a function of which some parts are handed back: in turns, a kernel and then Python.

A *segment* is all that compiles from some position on. It stops before the call that does not, or
before the outermost loop or run-time branch round that call. Python takes that one step, and the
next segment starts after it. So Python runs such a loop, with kernels between the calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from ....ir import tir
from ..errors import Boundary, TooLong, Unsupported
from ..program.statements import For, Store, While, walk
from ..python import primitives
from ..python.bytecode import FUNCTION, Kind
from ..python.evaluator import RESULT, Frame
from ..python.flow import Flow
from ..python.inputs import History, Plan
from ..python.objects import UNBOUND, Lazy, bind
from ..python.paths import RETURNED
from ..sources import Applied, Known, Source
from .dispatch import Dispatcher, Options
from .host import Host
from .tracing import Trace, traced
from .variant import Compiled, InPython, Match, Variant

__all__ = ["Partition", "is_worth_a_kernel"]

_MOST_VARIANTS = 8
_FEWEST_OPERATIONS = 2
"""On arrays, in a segment with no loop. One alone would fuse with nothing."""
_MOST_IDLE_RUNS = 256
"""Of a function in which no kernel has been found. After these, Python runs its own code."""
_MOST_SLOW_CALLS, _FEWEST_ELEMENTS = 256, 1 << 14
"""A call with no shortcut takes as long as NumPy does over that many elements."""


class Partition:
    def __init__(
        self, flow: Flow, options: Options, helper_for: Callable[[Any], Dispatcher | None]
    ) -> None:
        """`helper_for` gives the dispatcher for a function of which only parts may compile."""
        self.flow, self.options, self._helper_for = flow, options, helper_for
        self.segments: dict[int, _Segment] = {}
        self.has_kernels = False
        self._in_python: set[int] = set()
        """The positions from which no segment is worth starting."""
        self._wrapped: dict[int, int] = {}
        """The calls that go to helpers, with how often each has found no kernel."""
        self.barriers: set[int] = set()
        """The positions that no segment is to pass."""
        self.resizing: set[int] = set()
        """The headers of the loops in which a segment has seen sizes change."""
        self._hosts: dict[int, Host] = {}
        self._idle_runs = 0

    def call(self, function: FunctionType, /, *arguments: Any, **keywords: Any) -> Any:
        if self._idle_runs >= _MOST_IDLE_RUNS:
            return function(*arguments, **keywords)
        try:
            registers = bind(self.flow.code, arguments, keywords, partial(getattr, function))
        except TypeError:
            registers = None
        if registers is None:  # Python has the words for it.
            return function(*arguments, **keywords)
        registers[FUNCTION] = function
        result = self._run(registers)
        if not self.has_kernels:
            is_settled = len(self._in_python) == len(self.flow.instructions) and not self._wrapped
            self._idle_runs += _MOST_IDLE_RUNS if is_settled else 1
        return result

    def _run(self, registers: dict[str, Any]) -> Any:
        position = 0
        while True:
            outcome = None
            if position not in self._in_python:
                if (segment := self.segments.get(position)) is None:
                    segment = self.segments.setdefault(position, _Segment(self, position))
                outcome = segment(registers)
            if outcome is None:
                outcome = (self._hosts.get(position) or self._new_host(position)).run(registers)
            position, value = outcome
            if position == RETURNED:
                return value
            if value:
                registers.update(value)

    def _new_host(self, position: int) -> Host:
        hosts = self._hosts  # If another thread replaces them, this one is out of date too.
        wrappers = {each: partial(self._callee, each) for each in [*self._wrapped]}
        hosts[position] = Host(self.flow, position, set(self._in_python), wrappers)
        return hosts[position]

    def hand_back(self, positions: Iterable[int]) -> None:
        self._in_python.update(positions)
        self._hosts = {}

    def learn_from(self, trace: Trace) -> None:
        """Keep later traces out of a loop or a call whose evaluation has taken too long."""
        if isinstance(trace.failure, TooLong) and trace.evaluator.anchors:
            self.barriers.add(position := trace.evaluator.anchors[-1])
            self.wrap(position, trace.failure)
            self.hand_back([position])

    def wrap(self, position: int, failure: Unsupported) -> None:
        """Look for kernels in the function that is called at a position, if it may have any."""
        is_call = self.flow.instructions[position].kind is Kind.CALL
        if is_call and failure.is_nested and not failure.is_final:
            self._wrapped[position] = 0
            self._hosts = {}

    def _callee(self, position: int, callee: Any) -> Any:
        is_method = isinstance(callee, MethodType)
        function = callee.__func__ if is_method else callee
        helper = self._helper_for(function)
        if helper and helper.has_kernels:
            self.has_kernels = True
        elif (idle := self._wrapped.get(position, _MOST_IDLE_RUNS)) < _MOST_IDLE_RUNS:
            self._wrapped[position] = idle + 1
        else:
            self._wrapped.pop(position, None)
            self._hosts = {}
        if helper is None:
            return callee
        return (
            partial(helper, function, callee.__self__) if is_method else partial(helper, function)
        )


class _Segment(Dispatcher):
    """It takes the registers, and gives the next position with the registers that have changed.

    If it gives None, Python takes the step.
    """

    def __init__(self, partition: Partition, start: int) -> None:
        super().__init__(partition.options)
        self.partition, self.start, flow = partition, start, partition.flow
        around = (header for header, body in flow.loops.items() if flow.block_of[start] in body)
        self._headers = set(around) - {start}
        self._rest: Host | None = None
        self._slow_calls = 0
        self._has_loops = False

    def in_python(self, /, *arguments: Any, **keywords: Any) -> tuple[int, Any]:
        """Run all the rest of the function. Later segments would fail as this one has."""
        flow = self.partition.flow
        self._rest = self._rest or Host(flow, self.start, range(len(flow.instructions)), {})
        return self._rest.run(*arguments)

    def run(self, variant: Variant, match: Match, keywords: Sequence[str]) -> Any:
        is_small = sum(getattr(each, "size", 0) for each in match.parameters) < _FEWEST_ELEMENTS
        if is_small and not self._has_loops:
            self._slow_calls += 1
            if self._slow_calls == _MOST_SLOW_CALLS:
                self.partition.hand_back(variant.positions | {self.start})
        return super().run(variant, match, keywords)

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Variant:
        partition = self.partition
        if not partition.resizing.isdisjoint(self._headers):  # No size is likely to come again.
            history.changes = max(history.changes, 2)
        trace = self._longest(values, history)
        if trace.inputs.sizes:
            partition.resizing |= self._headers
        variants = self.variants.get((1,), ())
        has_room = len(variants) < _MOST_VARIANTS
        if not trace.failure and has_room and is_worth_a_kernel(trace):
            partition.has_kernels = True
            self._has_loops |= trace.builder.uses_te or trace.evaluator.has_loops
            return self.compiled(trace, keywords)
        if not has_room or not any(isinstance(each, Compiled) for each in variants):
            passed = set() if trace.failure else trace.evaluator.visited - partition.segments.keys()
            partition.hand_back({self.start} | passed)
        return InPython(trace, lambda registers: None)

    def _longest(self, values: Sequence[Any], history: History) -> Trace:
        """Trace up to the last stop that works. The trace has a failure if none does."""
        flow, stop, tried = self.partition.flow, None, set[int | None]()
        name = flow.code.co_name.strip("<>")
        while True:
            plan = Plan(may_hand_back=True, is_segment=True, is_in_loop=bool(self._headers))
            trace = traced(partial(self._evaluate, stop), name, values, history, plan)
            if not (failure := trace.failure):
                return trace
            if not isinstance(failure, Boundary):
                self.options.note(failure)
            self.partition.learn_from(trace)
            tried.add(stop)
            untried = [each for each in dict.fromkeys(trace.evaluator.anchors) if each not in tried]
            if (stop := untried[-1] if untried else self.start) == self.start:
                self.partition.wrap(stop, failure)
                return trace

    def _evaluate(self, stop: int | None, trace: Trace) -> Source:
        inputs, outputs, flow = trace.inputs, trace.outputs, self.partition.flow
        (given,) = trace.arguments

        def read(name: str) -> Any:
            if name not in inputs.example(given):
                inputs.guarded(inputs.read(dict.__contains__, given, name))
                return UNBOUND
            return inputs.value(inputs.read(dict.__getitem__, given, name), name.strip("."))

        function = inputs.function(inputs.read(dict.__getitem__, given, FUNCTION))
        registers: dict[str, Any] = {e: Lazy(e, partial(read, e)) for e in flow.live[self.start]}
        registers[FUNCTION] = function
        barriers = self.partition.barriers - {self.start}
        trace.evaluator.stops = self._headers | barriers | ({stop} if stop is not None else set())
        end = trace.evaluator.run(Frame(function, flow, registers), self.start)
        if end is None:
            return Known(None)
        if end == RETURNED:
            value = outputs.source(registers[RESULT])
        else:
            live = {name: registers.get(name, UNBOUND) for name in sorted(flow.live[end])}
            value = outputs.source({k: each for k, each in live.items() if _has_changed(k, each)})
        return outputs.after_assignments(Applied(primitives.make_tuple, [Known(end), value]))


def _has_changed(name: str, value: Any) -> bool:
    is_kept = name == FUNCTION or (isinstance(value, Lazy) and value.name == name)
    return not is_kept and value is not UNBOUND


def _needs_a_kernel(trace: Trace) -> bool:
    """Python cannot run `te` on arrays, and is slow at loops."""
    return trace.builder.uses_te or any(isinstance(each, For | While) for each in walk(trace.body))


def is_worth_a_kernel(trace: Trace) -> bool:
    stores = (e for e in walk(trace.builder.body) if isinstance(e, Store) and e.all_axes)
    plain = tir.BufferLoad | tir.IntImm | tir.FloatImm
    operations = sum(bool(each.reduction) or not isinstance(each.value, plain) for each in stores)
    return operations >= _FEWEST_OPERATIONS or _needs_a_kernel(trace)
