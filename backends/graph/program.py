"""The native code of a module's Relax functions, linked to its kernels and ready to run."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ir.error import LimitError, TirjitError, WorkspaceError
from ..calling.builtins import MethodDefinition, bound_method, fast_method
from ..calling.checks import negative_shape
from ..calling.messages import renamed
from ..calling.native_kernel import NativeKernel
from ..native import HEADER_SLOTS, link, link_runtime
from ..native.language.graphs import OPERATIONS
from . import compiled
from .compiled import layout

__all__ = ["Program", "Step", "current_log"]

_MAX_IDLE_FRAMES = 64
_IMMORTAL = 1 << 62
_NUMPY_API = {layout.ARRAY_TYPE: 2, layout.NEW_ARRAY: 94, layout.SET_BASE: 282}
"""The indices of `PyArray_Type`, `PyArray_NewFromDescr` and `PyArray_SetBaseObject`."""
_COARSE_CLOCK = getattr(time, "CLOCK_MONOTONIC_RAW_APPROX", 6)
"""macOS's, or else Linux's `CLOCK_MONOTONIC_COARSE`. It takes a few nanoseconds to read."""

_process = (ctypes.c_int64 * layout.PROCESS_SIZE)()
current_log: ContextVar[Any] = ContextVar("log", default=None)
"""The profiler's log, while profiling is on."""


class Step(NamedTuple):
    """A call of a kernel or of a Python function."""

    callee: str
    """Empty for the executor's own conversions and checks."""
    source_names: tuple[str, ...] = ()
    """The user's names for what it computes."""
    own_names: Mapping[str, str] = {}
    """If `callee` stands in for an equal kernel, maps its names to that kernel's, for errors."""


class _Runtime(NamedTuple):
    imports: dict[str, int]
    run: MethodDefinition
    destroy: Callable[[int], int]


@cache
def _runtime() -> _Runtime:
    names = (*OPERATIONS, "destroy", "free_capsule", "run")
    found = link_runtime(compiled.__name__, names, process=_process)
    int64, py_object = ctypes.c_int64, ctypes.py_object
    pointer_in = ctypes.PYFUNCTYPE(int64, py_object, int64)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = pointer_in(np._core.multiarray._ARRAY_API, 0)  # type: ignore[attr-defined]
    for index, number in _NUMPY_API.items():
        _process[index] = int64.from_address(table + 8 * number).value
    _process[layout.FREE_CAPSULE], _process[layout.NONE] = found["free_capsule"], id(None)
    _process[layout.COARSE_CLOCK], _process[layout.CLOCK] = _COARSE_CLOCK, time.CLOCK_MONOTONIC
    _process[layout.HUGE_PAGES] = getattr(mmap, "MADV_HUGEPAGE", 0)
    _find_main_thread()
    os.register_at_fork(after_in_child=_find_main_thread)
    return _Runtime(
        {f"tirjit.{name}": found[name] for name in OPERATIONS},
        fast_method("run", found["run"]),
        ctypes.PYFUNCTYPE(int64, int64)(found["destroy"]),
    )


def _find_main_thread() -> None:
    _process[layout.MAIN_THREAD] = threading.main_thread().ident or 0


class _Frame:
    """The registers of one running call, with the memory that they keep for the next."""

    def __init__(self, template: NDArray[np.int64]) -> None:
        self._destroy = _runtime().destroy
        self.registers = template.copy()
        self.address = self.registers[layout.ROOT] = self.registers.ctypes.data
        self.run = bound_method(_runtime().run, self.address)

    def __del__(self) -> None:
        self._destroy(self.address)


class Program:
    """`values` are the initial contents of registers, by number.

    A frame ends with the registers from `arena[0]` to `arena[1]`, and then `scratch` more.
    """

    def __init__(
        self,
        source: str,
        entries: Sequence[str],
        kernels: Mapping[str, Any],
        values: Mapping[int, Any],
        steps: Sequence[tuple[Any, ...]],
        arena: tuple[int, int],
        scratch: int,
    ) -> None:
        self.steps = [Step(*each) for each in steps]
        self.kernels, self._values = kernels, values
        addresses = link(source, entries, _runtime().imports)
        self._entries = [addresses[entry] for entry in entries]
        self._idle: list[_Frame] = []
        self._template = template = np.zeros(arena[1] + scratch, np.int64)
        template[layout.TEMPLATE] = template.ctypes.data
        template[layout.ARENA], template[layout.SCRATCH] = arena
        self._blocks = np.zeros((len(values), layout.BLOCK_HEADER // 8), np.int64)
        self._blocks[:, [layout.REFERENCES, layout.EXPORTS]] = _IMMORTAL
        self._blocks[:, [layout.IS_READ_ONLY, layout.IS_PUBLISHED]] = 1
        first_block = self._blocks.ctypes.data
        for index, (register, value) in enumerate(values.items()):
            if isinstance(value, np.ndarray):
                self._blocks[index, layout.OBJECT] = id(value)
                template[register + layout.DATA] = value.ctypes.data
                template[register + layout.BLOCK] = first_block + index * layout.BLOCK_HEADER
            elif isinstance(value, NativeKernel):
                template[register] = value.address
            else:
                template[register] = value if isinstance(value, int) else id(value)

    def run(self, entry: int, arguments: tuple[Any, ...]) -> list[Any]:
        """Each running call has a frame to itself. A list's `pop` and `append` are atomic."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(self._template)
        results: list[Any] | None
        if current_log.get() is None:
            results = frame.run(self._entries[entry], arguments)
        else:
            results = self._run_logged(frame, entry, arguments)
        if results is None:
            raise self._failure(frame.registers)
        if len(self._idle) < _MAX_IDLE_FRAMES:
            self._idle.append(frame)
        return results

    def _run_logged(
        self, frame: _Frame, entry: int, arguments: tuple[Any, ...]
    ) -> list[Any] | None:
        """Calls nested in a Python step count towards that step's time, and are not logged."""
        frame.registers[layout.PROFILE] = current_log.get().begin(self)
        token = current_log.set(None)
        try:
            return frame.run(self._entries[entry], arguments)  # type: ignore[no-any-return]
        finally:
            current_log.reset(token)
            frame.registers[layout.PROFILE] = 0

    def _failure(self, registers: NDArray[np.int64]) -> TirjitError:
        status, scratch = registers[layout.STATUS], registers[registers[layout.SCRATCH] :].tolist()
        if status == layout.KERNEL_FAILED:
            step = self.steps[registers[layout.FAILED_STEP]]
            failure = self.kernels[step.callee].emitted.failures[
                registers[layout.KERNEL_FAILURE] - 1
            ]
            return renamed(failure.error(scratch[:HEADER_SLOTS]), step.own_names)
        if status == layout.TOO_DEEP:
            return LimitError(
                f"calls of Relax functions are nested more than {layout.MAX_DEPTH} deep\n"
                "Write the recursion as a loop."
            )
        rank, item_size, *rest = scratch
        if min(shape := tuple(rest[:rank]), default=0) < 0:
            return negative_shape(shape)
        size = item_size * math.prod(shape)
        return WorkspaceError(f"cannot allocate {size} bytes for a tensor of shape {shape}")
