"""Running a function of which some parts are handed back: in turns, a kernel and then Python.

A *segment* is all that compiles from some position on. It stops before the call that does not, or
before the outermost loop or run-time branch round that call. Python takes that one step, and the
next segment starts after it. So Python runs such a loop, with kernels between the calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....ir import tir
from ..errors import Boundary, Unsupported
from ..program.statements import For, Store, While, walk
from ..python import primitives
from ..python.bytecode import FUNCTION, Kind
from ..python.evaluator import RESULT, Frame
from ..python.flow import Flow
from ..python.inputs import History, Plan
from ..python.objects import UNBOUND, Lazy
from ..python.paths import RETURNED
from ..sources import Applied, Known, Source
from .dispatch import Dispatcher, InPython, Options
from .host import Host
from .tracing import Trace, traced
from .variant import Compiled

__all__ = ["Partition"]

_MOST_VARIANTS = 8
_FEWEST_OPERATIONS = 2
"""On arrays, in a segment with no loop. One alone would fuse with nothing."""


class Partition:
    def __init__(self, flow: Flow, options: Options, wrap: Callable[[Any], Any]) -> None:
        """`wrap` gives what to call in the place of a function of which only parts compile."""
        self.flow, self.options, self.wrap = flow, options, wrap
        self.segments: dict[int, _Segment] = {}
        self.in_python: set[int] = set()
        """The positions from which no segment is worth starting."""
        self.wrapped: set[int] = set()
        self.handed_back: dict[Any, Unsupported] = {}
        """By their places in the source."""
        self._entries: frozenset[int] = frozenset()
        self._host: tuple[Any, Host] | None = None

    def run(self, registers: dict[str, Any]) -> Any:
        registers["__builtins__"], position = {"__import__": __import__}, 0
        while True:
            outcome = None
            if position not in self.in_python:
                if (segment := self.segments.get(position)) is None:
                    segment = self.segments.setdefault(position, _Segment(self, position))
                outcome = segment(registers)
            position, value = outcome or self._host_for(position).run(position, registers)
            if position == RETURNED:
                return value
            if value:
                registers.update(value)

    def _host_for(self, position: int) -> Host:
        entries = self._entries = (
            self._entries if position in self._entries else self._entries | {position}
        )
        key, known = (entries, len(self.in_python), len(self.wrapped)), self._host
        if known is None or known[0] != key:
            wrappers = dict.fromkeys(self.wrapped, self.wrap)
            known = self._host = key, Host(self.flow, set(self.in_python), set(entries), wrappers)
        return known[1]


class _Segment(Dispatcher):
    """It takes the registers, and gives the next position with the registers that have changed."""

    def __init__(self, partition: Partition, start: int) -> None:
        super().__init__(partition.options)
        self.partition, self.start, flow = partition, start, partition.flow
        self._headers = {h for h, body in flow.loops.items() if flow.block_of[start] in body} - {
            start
        }

    def in_python(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Compiled | InPython:
        partition, stop = self.partition, None
        while True:
            plan = Plan(is_segment=True, is_in_loop=bool(self._headers))
            trace = traced(
                partial(self._evaluate, stop),
                partition.flow.code.co_name.strip("<>"),
                values,
                history,
                plan,
            )
            if not trace.failure:
                break
            if not isinstance(trace.failure, Boundary):
                partition.handed_back.setdefault(trace.failure.span, trace.failure)
            anchors = [each for each in dict.fromkeys(trace.evaluator.anchors) if each != stop]
            if (stop := anchors[-1]) == self.start:
                is_call = partition.flow.instructions[stop].kind is Kind.CALL
                if is_call and trace.failure.is_nested and not trace.failure.is_final:
                    partition.wrapped.add(stop)
                break
        variants = self.variants.get((1,), ())
        if not trace.failure and _is_worth_a_kernel(trace) and len(variants) < _MOST_VARIANTS:
            return self.compiled(trace, keywords)
        if (
            not any(isinstance(each, Compiled) for each in variants)
            or len(variants) >= _MOST_VARIANTS
        ):
            passed = set() if trace.failure else trace.evaluator.visited - partition.segments.keys()
            partition.in_python |= {self.start} | passed
        return InPython(trace, self.in_python)

    def _evaluate(self, stop: int | None, trace: Trace) -> Source:
        inputs, evaluator, outputs, flow = (
            trace.inputs,
            trace.evaluator,
            trace.outputs,
            self.partition.flow,
        )
        (given,) = trace.arguments

        def read(name: str) -> Any:
            if name not in inputs.example(given):
                inputs.guarded(inputs.read(dict.__contains__, given, name))
                return UNBOUND
            return inputs.value(inputs.read(dict.__getitem__, given, name), name.strip("."))

        function = inputs.function(inputs.read(dict.__getitem__, given, FUNCTION))
        registers: dict[str, Any] = {
            name: Lazy(name, partial(read, name)) for name in flow.live[self.start]
        }
        registers[FUNCTION] = function
        evaluator.stops = self._headers | ({stop} if stop is not None else set())
        end = evaluator.run(Frame(function, flow, registers), self.start)
        if end is None:
            return Known(None)
        if end == RETURNED:
            value = outputs.source(registers[RESULT])
        else:
            changed = {
                name: registers.get(name, UNBOUND) for name in sorted(flow.live[end] - {FUNCTION})
            }
            kept = (
                name
                for name, e in changed.items()
                if e is UNBOUND or (isinstance(e, Lazy) and e.name == name)
            )
            value = outputs.source(
                {name: changed[name] for name in sorted(changed.keys() - set(kept))}
            )
        return outputs.after_assignments(Applied(primitives.make_tuple, [Known(end), value]))


def _is_worth_a_kernel(trace: Trace) -> bool:
    if trace.builder.uses_te or any(isinstance(each, For | While) for each in walk(trace.body)):
        return True
    stores = (
        each for each in walk(trace.builder.body) if isinstance(each, Store) and each.all_axes
    )
    plain = tir.BufferLoad | tir.IntImm | tir.FloatImm
    return (
        sum(bool(e.reduction) or not isinstance(e.value, plain) for e in stores)
        >= _FEWEST_OPERATIONS
    )
