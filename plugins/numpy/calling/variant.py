"""One form of a function: the guards under which it is right, and how it is called."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....backends.calling.compiled.shortcut import BORROW, CALL, LAUNCH, RETURN, TAKE
from ....backends.calling.native_kernel import NativeKernel
from ....backends.calling.overlap import overlap
from ....backends.calling.results import REUSES_MEMORY, ResultPool
from ....backends.calling.shortcut import Step, make_shortcut
from ....backends.tensor import as_numpy
from ....ir import tir
from ....ir.error import BoundsError, KernelAssertionError
from ..layouts import is_array, layout_of
from ..program.builder import WRONG_GUESS
from ..program.checks import EARLY
from ..program.emission import GUARDS
from ..program.formulas import source_of
from ..sources import Applied, Known, Result, Source
from .steps import Steps
from .tracing import Trace

__all__ = ["Compiled", "InPython", "Match", "Site", "Variant", "size_formulas", "split"]

_MOST_SHAPES = 32
"""For which a variant keeps the memory of results, and a shortcut."""


class Match(NamedTuple):
    registers: Sequence[Any]
    parameters: list[Any]
    shapes: tuple[tuple[int, ...], ...]
    """Of the results."""


class Site(NamedTuple):
    """What serves the calls whose arrays have certain shapes."""

    shortcut: Callable[..., Any] | None = None
    attempt: Callable[..., Any] | None = None
    """The same, but it gives NotImplemented for a call of another kind."""


class _Array(NamedTuple):
    register: int
    dtype: Any
    rank: int
    layout: str
    is_written: bool


def split(values: Sequence[Any], keywords: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Give a call's positional arguments, and the others by name."""
    count = len(values) - len(keywords)
    return list(values[:count]), dict(zip(keywords, values[count:], strict=True))


class Variant:
    """It serves the calls that are like one that has been traced."""

    def __init__(self, trace: Trace) -> None:
        inputs, self.steps = trace.inputs, Steps(trace.arguments)
        self.count, self.positions = len(trace.arguments), trace.evaluator.visited
        for source, value in inputs.guards.items():
            self.steps.expect(source, value)
        self.written = [] if trace.failure else trace.written
        self.arrays: list[_Array] = []
        for place, (source, buffer, layout, _) in enumerate(inputs.arrays):
            kind = buffer.dtype.numpy, buffer.ndim, layout
            self.arrays.append(_Array(self.steps.load(source), *kind, place in self.written))
        self.scalars = [self.steps.load(source) for source, _ in inputs.scalars]
        everything = "".join(f"r{k}, " for k in range(self.steps.count))
        self._read = self.steps.function(0, self.count, f"({everything})")
        test, shapes = size_formulas(trace)
        names = ", ".join(f"p{k}" for k in range(len(self.arrays) + len(self.scalars)))
        listed = "".join(f"{each}, " for each in shapes)
        self._shapes = eval(f"lambda {names}: ({listed}) if {test} else None")
        self._sites: dict[Any, Site] = {}

    def run(self, match: Match, keywords: Sequence[str]) -> Any:
        raise NotImplementedError

    def site(self, match: Match, keywords: Sequence[str], fallback: Callable[..., Any]) -> Site:
        raise NotImplementedError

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


def size_formulas(trace: Trace) -> tuple[str, list[str]]:
    """Give the test of the sizes and the results' shapes, as source. The parameters are `p0`..."""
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
    return " and ".join(tests) or "True", [f"({each})" for each in shapes]


def _keep(entries: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(entries) >= _MOST_SHAPES:
        entries.clear()
    entries[key] = value
    return value


class InPython(Variant):
    """A variant that is not one kernel. It would be right for any call, if slower."""

    def __init__(self, trace: Trace, call: Callable[..., Any], steps: Source | None = None) -> None:
        """`steps` do what `call` does, for a shortcut, with fewer frames of Python."""
        super().__init__(trace)
        self.call, self._result, self._arguments = call, steps, trace.arguments
        self._sources = [each.source for each in trace.inputs.arrays]
        # A shortcut does not test integers, and other ones may not raise.
        self._raises = bool(trace.failure and trace.failure.__cause__ and self.scalars)

    def run(self, match: Match, keywords: Sequence[str]) -> Any:
        arguments, named = split(match.registers[: self.count], keywords)
        return self.call(*arguments, **named)

    def site(self, match: Match, keywords: Sequence[str], fallback: Callable[..., Any]) -> Site:
        if self._raises:
            return Site()
        arrays = match.parameters[: len(self.arrays)]
        site = self._sites.get(key := tuple(each.shape for each in arrays))
        if site is None:  # Shapes that never come again are not worth a shortcut.
            _keep(self._sites, key, Site())
        if site is None or site.shortcut:
            return site or Site()
        steps = self.steps.copy()
        for source, array in zip(self._sources, arrays, strict=True):
            steps.expect(Applied(type, [source]), np.ndarray)
            for name in ("dtype", "shape"):
                steps.expect(Applied(getattr, [source, Known(name)]), getattr(array, name))

        def by_name(*values: Any) -> Any:
            return self.run(Match(values, [], ()), keywords)

        source = self._result or Applied(by_name if keywords else self.call, self._arguments)
        result = steps.load(source, CALL)
        steps.code.append(Step(RETURN, 0, [result]))
        form = steps.code, steps.constants, self.count - len(keywords), keywords
        # It has no `attempt`, since the function itself may give NotImplemented.
        site = Site(make_shortcut(*form, None, fallback))
        _keep(self._sites, key, site)
        return site


class Compiled(Variant):
    def __init__(
        self,
        trace: Trace,
        module: Any,
        in_python: Callable[..., Any],
        without_guesses: Callable[..., Any],
        *,
        is_strict: bool,
    ) -> None:
        """Both functions make a call again, if the kernel cannot give Python's answer."""
        super().__init__(trace)
        self.without_guesses = without_guesses
        self.module, self.kernel = module, getattr(module, "entry_func", module)
        self.is_native = isinstance(self.kernel, NativeKernel) and not self.kernel.emitted.externs
        self.failures, self.raised = trace.builder.failures, trace.outputs.raised
        self.results = trace.outputs.results
        self._uses_te = trace.builder.uses_te
        self.in_python, self._is_strict = in_python, is_strict
        self._can_repeat = not (self.written or self._uses_te)
        # Attributes are set after the kernel, so only Python can set those before an error.
        self._repeats_errors = self._can_repeat and trace.evaluator.heap.has_assigned
        self._may_seem_to_decline = any(
            (e.value if isinstance(e, Known) else trace.inputs.examples.get(e)) is NotImplemented
            for e in _escaping(trace.result, set())
        )
        self._pools: dict[Any, list[ResultPool]] = {}
        # After the registers of a match come the pools, the launcher, the results and the report.
        steps = self.steps
        self._of_site = [steps.new_register() for _ in range(len(self.results) + 1)]
        escaping = set(_escaping(trace.result, set()))
        self._are_cells = [
            REUSES_MEMORY and not each.buffer.ndim and each.source not in escaping
            for each in self.results
        ]
        for pool, result, is_cell in zip(
            self._of_site, self.results, self._are_cells, strict=False
        ):
            register = steps.registers[result.source] = steps.new_register()
            steps.code.append(Step(BORROW if is_cell else TAKE, register, [pool]))
        operands = [self._of_site[-1], *(each.register for each in self.arrays), *self.scalars]
        operands += (steps.registers[each.source] for each in self.results)
        steps.code.append(Step(LAUNCH, steps.new_register(), operands))
        self._launched = steps.copy()
        self._finish = _builder_of(steps, trace.result)

    def _pools_for(self, match: Match) -> list[ResultPool]:
        if (pools := self._pools.get(match.shapes)) is None:
            pairs = zip(match.shapes, self.results, strict=True)
            pools = [ResultPool(shape, e.buffer.dtype.numpy, e.order) for shape, e in pairs]
            _keep(self._pools, match.shapes, pools)
        return pools

    def site(self, match: Match, keywords: Sequence[str], fallback: Callable[..., Any]) -> Site:
        if not self.is_native:
            return Site()
        if (site := self._sites.get(match.shapes)) is None:
            holders = (
                (np.empty((), pool.dtype),) if is_cell else pool
                for pool, is_cell in zip(self._pools_for(match), self._are_cells, strict=True)
            )
            own = zip(self._of_site, [*holders, self.kernel.launcher()], strict=True)
            constants = self.steps.constants | dict(own)
            form = self.steps.code, constants, self.count - len(keywords), keywords, self.reported
            attempt = None if self._may_seem_to_decline else make_shortcut(*form, None)
            site = Site(make_shortcut(*form, fallback), attempt)
            _keep(self._sites, match.shapes, site)
        return site

    def new_results(self, match: Match) -> list[Any]:
        return [pool.take() for pool in self._pools_for(match)]

    def registers(self, match: Match, results: Sequence[Any], report: Any = None) -> list[Any]:
        """Give the registers as they are after the launch."""
        return [*match.registers, *[None] * len(self._of_site), *results, report]

    def run(
        self, match: Match, keywords: Sequence[str] = (), launch: Callable[..., Any] = operator.call
    ) -> Any:
        """`launch` calls the kernel. Making the result may then take a call that is handed back."""
        results, kernel = self.new_results(match), self.kernel
        if self.is_native and not kernel.has_launcher:
            kernel = kernel.call_without_launcher
        try:
            launch(kernel, *match.parameters, *results)
        except (KernelAssertionError, BoundsError) as error:
            failure = error
        else:
            return self._finish(*self.registers(match, results))
        return self._failed(failure, self.registers(match, results))

    def reported(self, *registers: Any) -> Any:
        """Finish a call whose kernel has failed. Give NotImplemented if that has done nothing."""
        try:
            self.kernel.reported(registers[-1])
        except (KernelAssertionError, BoundsError) as error:
            failure = error
        return NotImplemented if failure.message == GUARDS else self._failed(failure, registers)

    def _as_written(self, error: BoundsError) -> BoundsError:
        """A negative index is checked after the extent has been added to it."""
        found = re.fullmatch(r"index (-\d+)( is out of bounds .* extent is (\d+))", error.message)
        if self._uses_te or not found:
            return error
        return BoundsError(f"index {int(found[1]) - int(found[3])}{found[2]}", error.span)

    def _failed(self, error: KernelAssertionError | BoundsError, registers: Sequence[Any]) -> Any:
        shown = error.span.render if error.span else str
        message, arguments = error.message.removeprefix(EARLY), registers[: self.count]
        failure, is_early = self.failures.get(message), message != error.message
        if failure is WRONG_GUESS:
            return self.without_guesses(*arguments)
        is_ours = failure is not None and failure.is_ours
        is_repeated = self._can_repeat if is_ours else self._repeats_errors
        if (is_repeated or (is_early and not self._uses_te)) and not (is_ours and self._is_strict):
            return self.in_python(*arguments)
        if isinstance(error, BoundsError):
            raise self._as_written(error) from None
        if message in self.raised:
            build = _builder_of(self._launched.copy(), self.raised[message])
            exception = build(*registers)
            exception = exception() if isinstance(exception, type) else exception
            exception.add_note(shown("raised in compiled code"))
            raise exception
        if failure is None:
            raise error
        raise failure.error(shown(failure.message))


def _is_empty_tuple(source: Source) -> bool:
    return isinstance(source, Known) and type(source.value) is tuple and not source.value


def _escaping(source: Source, seen: set[Source]) -> Iterator[Source]:
    """Yield the sources that an object is built from, except the cells that only hold a number."""
    if source not in seen:
        seen.add(source)
        yield source
        if isinstance(source, Applied):
            cell, *rest = source.operands or [source]
            is_number = source.function in (bool, int, float) or (
                source.function is operator.getitem and _is_empty_tuple(rest[0])
            )
            for each in rest if is_number and isinstance(cell, Result) else source.operands:
                yield from _escaping(each, seen)


def _builder_of(steps: Steps, source: Source) -> Callable[..., Any]:
    """Add the steps that make an object and return it. Give them as a function of the registers."""
    start, given = len(steps.code), steps.count
    result = steps.load(source, CALL)
    function = steps.function(start, given, f"r{result}")
    steps.code.append(Step(RETURN, 0, [result]))
    return function
