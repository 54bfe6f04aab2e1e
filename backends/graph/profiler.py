"""Timing each call of a kernel, from the log that native code keeps while it is asked to."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.error import InvalidValueError
from ..calling.native_kernel import NativeKernel
from ..calling.signature import ArrayParameter
from ..calling.slots import from_slot
from ..tensor import NDArray
from .compiled import layout
from .executable import GraphFunction
from .program import Program, current_log
from .report import ArrayType, Report, Row

__all__ = ["profile"]

_LOG_ENTRIES = 1 << 16


def profile(
    name: str,
    function: Any,
    arguments: Callable[[], Sequence[Any]],
    warmup: int = 1,
    repeat: int = 1,
    around: Callable[..., Any] | None = None,
) -> Report:
    """Call a function `warmup + repeat` times, and keep each row's least time.

    `arguments` gives those for one run. If there is an `around`, it makes the calls.
    """
    for option, value, least in (("warmup", warmup, 0), ("repeat", repeat, 1)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InvalidValueError(
                f"`{option}` must be a whole number from {least} up, not {value!r}"
            )
    _require_native(name, function)
    call = partial(around, function) if around else function
    for _ in range(warmup):
        call(*arguments())
    rows: dict[Any, Row] = {}
    totals = []
    for run in range(repeat):
        log, given = _Log(), arguments()
        # Calls nested in a kernel's extern count towards the kernel's row.
        token = current_log.set(None if isinstance(function, NativeKernel) else log)
        try:
            start = time.perf_counter()
            call(*given)
            totals.append(time.perf_counter() - start - log.seconds_draining)
        finally:
            current_log.reset(token)
        log.drain()
        if not log.programs:
            arrays, is_kernel = tuple(map(_described, given)), isinstance(function, NativeKernel)
            log.rows[None] = Row(name, arrays, (), 1, totals[-1], is_kernel)
        # Runs that take different branches cannot be compared, so the first decides the rows.
        for key, row in log.rows.items():
            best = rows.get(key)
            if not run or (best and row.count == best.count and row.seconds < best.seconds):
                rows[key] = row
    return Report(name, tuple(rows.values()), min(totals))


def _require_native(name: str, function: Any) -> None:
    if isinstance(function, GraphFunction) and not (graph := function.executable.graph).native:
        raise InvalidValueError(
            f"`{name}` is interpreted, so it cannot be profiled\nBuild it with `target='llvm'`."
            if graph.is_interpreted
            else f"`{name}` is from a library of format 1, which cannot be profiled\n"
            "Build and export it again."
        )


class _Log:
    """Native code fills `entries` with records, and calls `drain` when it needs room."""

    def __init__(self) -> None:
        self.entries = np.zeros(_LOG_ENTRIES, np.int64)
        self._drain = self.drain  # Native code holds no reference.
        self.entries[: layout.LOG_HEADER] = layout.LOG_HEADER, _LOG_ENTRIES, id(self._drain)
        self.rows: dict[Any, Row] = {}
        self.programs: list[Program] = []
        self.seconds_draining = 0.0
        self._layouts: dict[NativeKernel, _Layout] = {}

    def begin(self, program: Program) -> int:
        if self.programs:
            self.drain()
        self.programs.append(program)
        return self.entries.ctypes.data

    def drain(self) -> None:
        start = time.perf_counter()
        entries, at = self.entries[layout.LOG_HEADER : self.entries[layout.LOG_END]].tolist(), 0
        self.entries[layout.LOG_END] = layout.LOG_HEADER
        while at < len(entries):
            number, nanoseconds, count = entries[at : at + layout.RECORD_HEADER]
            at += layout.RECORD_HEADER
            self._add(number, nanoseconds / 1e9, count, entries[at : (at := at + abs(count))])
        self.seconds_draining += time.perf_counter() - start

    def _add(self, number: int, seconds: float, count: int, inputs: list[int]) -> None:
        program = self.programs[-1]
        step = program.steps[number]
        kernel: Any = program.kernels.get(step.callee)
        if count == layout.PYTHON_ARGUMENTS:
            given = ctypes.cast(inputs[0], ctypes.py_object).value if inputs[0] else ()
            arguments = tuple(map(_described, given))
        else:
            if kernel not in self._layouts:
                self._layouts[kernel] = _Layout(kernel)
            arguments = self._layouts[kernel].arguments(inputs)
        key = program, number, *(each for each in arguments if isinstance(each, ArrayType))
        if (row := self.rows.get(key)) is None:
            name, is_kernel = step.callee or "(Python)", isinstance(kernel, NativeKernel)
            row = self.rows[key] = Row(name, arguments, step.source_names, 0, 0.0, is_kernel)
        row.add(arguments, 1, seconds)


def _described(argument: Any) -> Any:
    """Keep nothing that holds memory. A number stays, and any other object becomes None."""
    if isinstance(argument, np.ndarray | NDArray):
        return ArrayType(str(argument.dtype), tuple(argument.shape))
    if isinstance(argument, np.generic):
        argument = argument.item()
    return argument if isinstance(argument, int | float) else None


class _Layout:
    """Reads a kernel's arguments off its slots."""

    def __init__(self, kernel: Any) -> None:
        self._parameters = kernel.signature.parameters
        buffers = (getattr(each, "buffer", None) for each in self._parameters)
        used = {v for b in buffers if b for size in b.shape for v in tir.variables_in(size)}
        self._sizes = {v: slot for slot, v in enumerate(kernel.emitted.inputs) if v in used}
        self._scalars = [
            (slot, each.variable.dtype)
            for slot, each in enumerate(self._parameters)
            if not isinstance(each, ArrayParameter)
        ]
        self._arrays: dict[tuple[int, ...], list[Any]] = {}

    def arguments(self, slots: Sequence[int]) -> tuple[Any, ...]:
        if (sizes := tuple([slots[each] for each in self._sizes.values()])) not in self._arrays:
            self._arrays[sizes] = list(self._types(dict(zip(self._sizes, sizes, strict=True))))
        found = self._arrays[sizes].copy()
        for slot, dtype in self._scalars:
            found[slot] = from_slot(slots[slot], dtype)
        return tuple(found)

    def _types(self, sizes: Mapping[tir.Var, int]) -> Iterator[ArrayType | None]:
        """A size that the kernel has no use for is not passed to it, and stays None."""

        def extent(size: tir.PrimExpr) -> int | None:
            return tir.op.constant_of(simplify_index(tir.substitute(size, sizes)))

        for each in self._parameters:
            if buffer := getattr(each, "buffer", None):
                lanes = [buffer.dtype.lanes] * (buffer.dtype.lanes > 1)
                yield ArrayType(str(each.element), (*map(extent, buffer.shape), *lanes))
            else:
                yield None
