"""One compiled form of a function: the guards under which it is right, and how it is called."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....backends.calling.compiled.shortcut import CALL, LAUNCH, RETURN, TAKE
from ....backends.calling.overlap import overlap
from ....backends.calling.results import ResultPool
from ....backends.calling.shortcut import Step, make_shortcut
from ....backends.tensor import as_numpy
from ....ir import tir
from ....ir.error import KernelAssertionError
from ..layouts import is_array, layout_of
from ..program.emission import GUARDS
from ..program.formulas import source_of
from .steps import Steps
from .tracing import Trace

__all__ = ["Compiled", "Guards", "Match"]

_MOST_SHAPES = 32
"""For which a variant keeps the memory of results, and a shortcut."""


class Match(NamedTuple):
    registers: Sequence[Any]
    parameters: list[Any]
    shapes: tuple[tuple[int, ...], ...]
    """Of the results."""


class _Array(NamedTuple):
    register: int
    dtype: Any
    rank: int
    layout: str
    is_written: bool


class Guards:
    """Whether a call is like one that has been traced."""

    def __init__(self, trace: Trace) -> None:
        inputs, self.steps = trace.inputs, Steps(trace.arguments)
        for source, value in inputs.guards.items():
            self.steps.expect(source, value)
        self.written = [] if trace.failure else trace.written
        self.arrays = [
            _Array(
                self.steps.load(e.source),
                e.buffer.dtype.numpy,
                e.buffer.ndim,
                e.layout,
                k in self.written,
            )
            for k, e in enumerate(inputs.arrays)
        ]
        self.scalars = [self.steps.load(source) for source, _ in inputs.scalars]
        everything = "".join(f"r{k}, " for k in range(self.steps.count))
        self._read = self.steps.function(0, len(trace.arguments), f"({everything})")
        self._shapes = _size_checker(trace)

    def match(self, values: Sequence[Any]) -> Match | None:
        try:
            if (registers := self._read(*values)) is None:
                return None
        except Exception:  # An attribute or an item has gone.
            return None
        arrays = []
        for register, dtype, rank, layout, is_written in self.arrays:
            if type(array := registers[register]) is not np.ndarray:
                if not is_array(array):
                    return None
                array = as_numpy(array, "an argument", written=is_written)
            if array.dtype != dtype and array.dtype != dtype.newbyteorder():
                return None
            if array.ndim != rank or layout_of(array) != layout:
                return None
            arrays.append(array)
        for place in self.written:
            if any(k != place and overlap(arrays[place], each) for k, each in enumerate(arrays)):
                return None
        parameters = [*arrays, *(registers[each] for each in self.scalars)]
        try:
            shapes = self._shapes(*parameters)
        except ZeroDivisionError:
            return None
        return None if shapes is None else Match(registers, parameters, shapes)


def _size_checker(trace: Trace) -> Callable[..., Any]:
    """Give a function from the parameters to the results' shapes, or to None if a guard fails."""
    inputs, tests = trace.inputs, []
    names = {var: f"p{k}" for k, (_, var) in enumerate(inputs.scalars, len(inputs.arrays))}
    for place, each in enumerate(inputs.arrays):
        sizes = [(size, f"p{place}.shape[{k}]") for k, size in enumerate(each.buffer.shape)]
        for axis, stride in enumerate(each.buffer.strides if each.layout == "strided" else ()):
            sizes.append((stride, f"p{place}.strides[{axis}] // p{place}.itemsize"))
        for size, actual in sizes:
            if isinstance(size, tir.Var) and size not in names:
                names[size] = actual
            else:
                tests.append(f"{actual} == {source_of(size, names)}")
    tests += (str(source_of(each, names)) for each in trace.builder.guards)
    results = () if trace.failure else trace.outputs.results
    shapes = ("".join(f"{source_of(size, names)}, " for size in e.buffer.shape) for e in results)
    parameters = ", ".join(f"p{k}" for k in range(len(inputs.arrays) + len(inputs.scalars)))
    value = "".join(f"({each}), " for each in shapes)
    checker: Callable[..., Any] = eval(
        f"lambda {parameters}: ({value}) if {' and '.join(tests) or 1} else None"
    )
    return checker


class _Site(NamedTuple):
    """What serves the calls whose results have certain shapes."""

    pools: list[ResultPool]
    shortcut: Callable[..., Any] | None
    attempt: Callable[..., Any] | None
    """The same, but it gives NotImplemented for a call of another kind."""


class Compiled(Guards):
    def __init__(self, trace: Trace, module: Any, in_python: Callable[..., Any] | None) -> None:
        """`in_python` makes a call again, if the kernel cannot give Python's answer."""
        super().__init__(trace)
        self.module, self.kernel = module, getattr(module, "entry_func", module)
        self.failures, self.raised = trace.builder.failures, trace.outputs.raised
        self.results, self.count = trace.outputs.results, len(trace.arguments)
        self.in_python = None if self.written or trace.builder.uses_te else in_python
        self._sites: dict[Any, _Site] = {}
        steps = self.steps
        self._pools = [steps.new_register() for _ in self.results]
        for pool, result in zip(self._pools, self.results, strict=True):
            steps.registers[result.source] = steps.new_register()
            steps.code.append(Step(TAKE, steps.registers[result.source], [pool]))
        operands = [steps.constant(getattr(self.kernel, "launch", None))]
        operands += (*(each.register for each in self.arrays), *self.scalars)
        operands += (steps.registers[each.source] for each in self.results)
        steps.code.append(Step(LAUNCH, steps.new_register(), operands))
        self._launched = steps.copy()
        self._finish = self._builder_of(steps, trace.result)
        self._can_be_quick = hasattr(self.kernel, "launch") and not self.kernel.emitted.externs

    def _builder_of(self, steps: Steps, source: Any) -> Callable[..., Any]:
        start, given = len(steps.code), steps.count
        result = steps.load(source, CALL)
        function = steps.function(start, given, f"r{result}")
        steps.code.append(Step(RETURN, 0, [result]))
        return function

    def site(self, shapes: Any, keywords: Sequence[str], fallback: Callable[..., Any]) -> _Site:
        if (site := self._sites.get(shapes)) is None:
            if len(self._sites) >= _MOST_SHAPES:
                self._sites = {}
            pairs = zip(shapes, self.results, strict=True)
            pools = [
                ResultPool(shape, each.buffer.dtype.numpy, each.order) for shape, each in pairs
            ]
            constants = self.steps.constants | dict(zip(self._pools, pools, strict=True))
            form = self.steps.code, constants, self.count - len(keywords), keywords, self._reported
            shortcuts = (
                make_shortcut(*form, e) if self._can_be_quick else None for e in (fallback, None)
            )
            site = self._sites[shapes] = _Site(pools, *shortcuts)
        return site

    def run(self, match: Match, site: _Site) -> Any:
        results = [pool.take() for pool in site.pools]
        # The registers of the pools, the launch and its report are not read.
        registers = [*match.registers, *site.pools, *results]
        registers += (
            self.steps.constants.get(k) for k in range(len(registers), self._launched.count)
        )
        try:
            self.kernel(*match.parameters, *results)
        except KernelAssertionError as error:
            return self._failed(error, registers)
        return self._finish(*registers)

    def _reported(self, *registers: Any) -> Any:
        try:
            self.kernel.reported(registers[-1])
        except KernelAssertionError as error:
            failure = error
        return NotImplemented if failure.message == GUARDS else self._failed(failure, registers)

    def _failed(self, error: KernelAssertionError, registers: Sequence[Any]) -> Any:
        shown = partial(error.span.render) if error.span else str
        if error.message in self.raised:
            exception = self._builder_of(self._launched.copy(), self.raised[error.message])(
                *registers
            )
            exception = exception() if isinstance(exception, type) else exception
            exception.add_note(shown("raised in compiled code"))
            raise exception from None
        if (failure := self.failures.get(error.message)) is None:
            raise error
        if failure.is_ours and self.in_python:
            return self.in_python(*registers[: self.count])
        raise failure.error(shown(failure.message)) from None
