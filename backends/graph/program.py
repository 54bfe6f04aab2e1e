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
from functools import cache, partial
from sys import abiflags
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ...ir.error import LimitError, WorkspaceError
from ..calling.builtins import MethodDefinition, bound_method, fast_method, new_builtin
from ..calling.checks import negative_shape
from ..calling.compiled.layouts import DTYPE_CODES, field, layouts_are_known
from ..calling.messages import renamed
from ..calling.native_kernel import NativeKernel
from ..native import HEADER_SLOTS, link, link_runtime
from ..native.language.graphs import OPERATIONS
from . import compiled
from .compiled import layout

__all__ = ["Program", "Step", "current_log", "graph_runtime"]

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
    run_feed: MethodDefinition
    free_frame: Callable[[int], int]


@cache
def graph_runtime() -> _Runtime:
    names = (*OPERATIONS, "free_capsule", "free_frame", "run", "run_feed")
    found = link_runtime(compiled.__name__, names, process=_process)
    int64, py_object = ctypes.c_int64, ctypes.py_object
    pointer_in = ctypes.PYFUNCTYPE(int64, py_object, int64)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = pointer_in(np._core.multiarray._ARRAY_API, 0)  # type: ignore[attr-defined]
    for index, number in _NUMPY_API.items():
        _process[index] = int64.from_address(table + 8 * number).value
    _process[layout.FREE_CAPSULE], _process[layout.NONE] = found["free_capsule"], id(None)
    _process[layout.DICT_TYPE], _process[layout.LAYOUTS_ARE_KNOWN] = id(dict), layouts_are_known()
    _process[layout.COARSE_CLOCK], _process[layout.CLOCK] = _COARSE_CLOCK, time.CLOCK_MONOTONIC
    _process[layout.HUGE_PAGES] = getattr(mmap, "MADV_HUGEPAGE", 0)
    _find_main_thread()
    os.register_at_fork(after_in_child=_find_main_thread)
    return _Runtime(
        {f"tirjit.{name}": found[name] for name in OPERATIONS},
        fast_method("run", found["run"]),
        fast_method("run_feed", found["run_feed"]),
        ctypes.PYFUNCTYPE(int64, int64)(found["free_frame"]),
    )


def _find_main_thread() -> None:
    _process[layout.MAIN_THREAD] = threading.main_thread().ident or 0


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
        self._table = table = np.zeros(layout.PROGRAM_SIZE, np.int64)
        self.steps = [Step(*each) for each in steps]
        self.kernels, self._values = kernels, values
        addresses = link(source, entries, graph_runtime().imports)
        self._entries = [addresses[entry] for entry in entries]
        self._template = template = np.zeros(arena[1] + scratch, np.int64)
        template[layout.TEMPLATE] = template.ctypes.data
        template[layout.ARENA], template[layout.SCRATCH] = arena
        self._raise_failure = partial(_raise_failure, self.steps, kernels)
        table[: layout.IDLE_FRAMES] = template.nbytes, template.ctypes.data, id(self._raise_failure)
        self._run = bound_method(graph_runtime().run, table.ctypes.data)
        self._free_frame = graph_runtime().free_frame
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

    def __del__(self) -> None:
        for frame in filter(None, self._table[layout.IDLE_FRAMES :].tolist()):
            self._free_frame(frame)

    def run(self, entry: int, arguments: tuple[Any, ...]) -> Any:
        """Give the parts of an entry's result. Each running call has a frame to itself."""
        if (log := current_log.get()) is None:
            return self._run(self._entries[entry], arguments, 0)
        # Calls nested in a Python step count towards that step's time, and are not logged.
        token = current_log.set(None)
        try:
            return self._run(self._entries[entry], arguments, log.begin(self))
        finally:
            current_log.reset(token)

    def shortcut(self, entry: int, like: Mapping[str, NDArray[Any]]) -> Callable[..., Any] | None:
        """Give a builtin that runs an entry on a dictionary of arrays, with no Python in between.

        `like` has arrays that the entry takes, in order. The builtin gives None for arrays of
        other names, dtypes, shapes or layouts.
        """
        # With no GIL, another thread could free an array while the builtin reads it.
        if not _process[layout.LAYOUTS_ARE_KNOWN] or "t" in abiflags:
            return None
        table = [self._table.ctypes.data, self._entries[entry], len(like)]
        for name, array in like.items():
            table += id(name), field(array.dtype, DTYPE_CODES), array.ndim, *array.shape
        return new_builtin(graph_runtime().run_feed, np.array(table, np.int64), (self, *like))


def _raise_failure(steps: Sequence[Step], kernels: Mapping[str, Any], frame: bytes) -> NoReturn:
    registers = np.frombuffer(frame, np.int64)
    status, scratch = registers[layout.STATUS], registers[registers[layout.SCRATCH] :].tolist()
    if status == layout.KERNEL_FAILED:
        step = steps[registers[layout.FAILED_STEP]]
        failure = kernels[step.callee].emitted.failures[registers[layout.KERNEL_FAILURE] - 1]
        raise renamed(failure.error(scratch[:HEADER_SLOTS]), step.own_names)
    if status == layout.TOO_DEEP:
        raise LimitError(
            f"calls of Relax functions are nested more than {layout.MAX_DEPTH} deep\n"
            "Write the recursion as a loop."
        )
    rank, item_size, *rest = scratch
    if min(shape := tuple(rest[:rank]), default=0) < 0:
        raise negative_shape(shape)
    size = item_size * math.prod(shape)
    raise WorkspaceError(f"cannot allocate {size} bytes for a tensor of shape {shape}")
