"""The native code of a module's Relax functions, linked to its kernels and ready to run."""

from __future__ import annotations

import ctypes
import inspect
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
from ..native import HEADER_SLOTS, link
from ..native.language.graphs import OPERATIONS
from . import native_runtime as native

__all__ = ["Program", "Step", "current_log"]

_MOST_IDLE_FRAMES = 64
_IMMORTAL = 1 << 62
_NUMPY_API = {native.ARRAY_TYPE: 2, native.NEW_ARRAY: 94, native.SET_BASE: 282}
"""The places of `PyArray_Type`, `PyArray_NewFromDescr` and `PyArray_SetBaseObject` in its table."""
_COARSE_CLOCK = getattr(time, "CLOCK_MONOTONIC_RAW_APPROX", 6)
"""macOS's, or else Linux's `CLOCK_MONOTONIC_COARSE`. It takes a few nanoseconds to read."""

_process = (ctypes.c_int64 * native.PROCESS_SIZE)()
current_log: ContextVar[Any] = ContextVar("log", default=None)
"""The profiler's, while it is on."""


class Step(NamedTuple):
    """A call of a kernel or of a Python function."""

    callee: str
    """Empty for the executor's own conversions and checks."""
    source_names: tuple[str, ...] = ()
    """The user's names for what it computes."""
    own_names: Mapping[str, str] = {}
    """If the program calls an equal kernel, that one's name for each name in `callee`."""


class _Runtime(NamedTuple):
    imports: dict[str, int]
    run: MethodDefinition
    destroy: Callable[[int], int]


@cache
def _runtime() -> _Runtime:
    names = (*OPERATIONS, *native.__all__)
    found = link(inspect.getsource(native), names, {"tirjit.process": ctypes.addressof(_process)})
    word, thing = ctypes.c_int64, ctypes.py_object
    pointer_in = ctypes.PYFUNCTYPE(word, thing, word)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = pointer_in(np._core.multiarray._ARRAY_API, 0)  # type: ignore[attr-defined]
    for place, number in _NUMPY_API.items():
        _process[place] = word.from_address(table + 8 * number).value
    _process[native.FREE_CAPSULE], _process[native.NONE] = found["free_capsule"], id(None)
    _process[native.COARSE_CLOCK], _process[native.CLOCK] = _COARSE_CLOCK, time.CLOCK_MONOTONIC
    _process[native.HUGE_PAGES] = getattr(mmap, "MADV_HUGEPAGE", 0)
    _find_main_thread()
    os.register_at_fork(after_in_child=_find_main_thread)
    return _Runtime(
        {f"tirjit.{name}": found[name] for name in OPERATIONS},
        fast_method("run", found["run"]),
        ctypes.PYFUNCTYPE(word, word)(found["destroy"]),
    )


def _find_main_thread() -> None:
    _process[native.MAIN_THREAD] = threading.main_thread().ident or 0


class _Frame:
    """The registers of one running call, with the memory that they keep for the next."""

    def __init__(self, template: NDArray[np.int64]) -> None:
        self._destroy = _runtime().destroy
        self.registers = template.copy()
        self.address = self.registers[native.ROOT] = self.registers.ctypes.data
        self.run = bound_method(_runtime().run, self.address)

    def __del__(self) -> None:
        self._destroy(self.address)


class Program:
    """`values` are the first contents of registers, by number.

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
        template[native.TEMPLATE] = template.ctypes.data
        template[native.ARENA], template[native.SCRATCH] = arena
        self._blocks = np.zeros((len(values), native.BLOCK_HEADER // 8), np.int64)
        self._blocks[:, [native.REFERENCES, native.EXPORTS]] = _IMMORTAL
        self._blocks[:, [native.IS_READ_ONLY, native.IS_PUBLISHED]] = 1
        first_block = self._blocks.ctypes.data
        for place, (register, value) in enumerate(values.items()):
            if isinstance(value, np.ndarray):
                self._blocks[place, native.OBJECT] = id(value)
                template[register + native.DATA] = value.ctypes.data
                template[register + native.BLOCK] = first_block + place * native.BLOCK_HEADER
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
        if len(self._idle) < _MOST_IDLE_FRAMES:
            self._idle.append(frame)
        return results

    def _run_logged(
        self, frame: _Frame, entry: int, arguments: tuple[Any, ...]
    ) -> list[Any] | None:
        """What a step in Python runs in its turn belongs to that step's time, and is not logged."""
        frame.registers[native.PROFILE] = current_log.get().begin(self)
        token = current_log.set(None)
        try:
            return frame.run(self._entries[entry], arguments)  # type: ignore[no-any-return]
        finally:
            current_log.reset(token)
            frame.registers[native.PROFILE] = 0

    def _failure(self, registers: NDArray[np.int64]) -> TirjitError:
        status, scratch = registers[native.STATUS], registers[registers[native.SCRATCH] :].tolist()
        if status == native.KERNEL_FAILED:
            step = self.steps[registers[native.FAILED_STEP]]
            failure = self.kernels[step.callee].emitted.failures[
                registers[native.KERNEL_FAILURE] - 1
            ]
            return renamed(failure.error(scratch[:HEADER_SLOTS]), step.own_names)
        if status == native.TOO_DEEP:
            return LimitError(
                f"calls of Relax functions are nested more than {native.MOST_DEPTH} deep\n"
                "Write the recursion as a loop."
            )
        rank, item_size, *rest = scratch
        if min(shape := tuple(rest[:rank]), default=0) < 0:
            return negative_shape(shape)
        size = item_size * math.prod(shape)
        return WorkspaceError(f"cannot allocate {size} bytes for a tensor of shape {shape}")
