"""Each kernel of a program, as the profiler times it, against the machine's roofs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..backends.graph.profiler import profile
from ..backends.graph.report import ArrayType, Report, Row
from ..backends.module import Module
from ..backends.tensor import NDArray, array
from ..ir.dtype import DataType
from ..ir.module import IRModule
from ..plugins.driver.parameters import Parameters
from .roofline import memory_levels, peak_rate
from .work import float_operations

__all__ = ["KernelSpeed", "kernel_speeds"]

_SECONDS, _LEAST_RUNS, _MOST_RUNS = 0.5, 2, 200


@dataclass
class KernelSpeed:
    name: str
    arguments: str
    source_names: list[str]
    calls: int
    seconds: float
    """Of one call."""
    share: float
    """The part of the program's time that all its calls take."""
    operations: int | None
    bytes: int
    level: str
    """The nearest level of memory that holds all its arguments."""
    limit: str
    """Which takes longer at the machine's best: `arithmetic` or `bandwidth`."""
    share_of_roof: float


def kernel_speeds(
    unscheduled: IRModule, lowered: IRModule, built: Module, entry: str, arguments: Sequence[Any]
) -> tuple[list[KernelSpeed], Report]:
    """Give each kernel for each set of shapes, the costliest first, and the whole profile."""

    def fresh() -> list[Any]:
        return list(map(_copy, arguments))  # The function may write to them.

    first = profile(entry, built[entry], fresh, warmup=0)
    runs = min(max(int(_SECONDS / first.seconds), _LEAST_RUNS), _MOST_RUNS)
    report = profile(entry, built[entry], fresh, warmup=0, repeat=runs)
    speeds = [
        _speed(row, report.share(row), unscheduled if row.name in unscheduled else lowered)
        for row in report.by_kernel()
        if row.is_kernel and row.name in lowered
    ]
    return sorted(speeds, key=lambda speed: -speed.share), report


def _speed(row: Row, share: float, module: IRModule) -> KernelSpeed:
    parameters = Parameters(module, row.name)
    sizes = parameters.sizes_in(row.arguments)
    known = {name: size for name, size in sizes.items() if size is not None}
    counts = float_operations(parameters.function, known)
    size = sum(
        math.prod(1 if n is None else n for n in each.shape) * DataType(each.dtype).itemsize
        for each in row.arguments
        if isinstance(each, ArrayType)
    )
    level = next(each for each in memory_levels() if size <= (each.capacity_bytes or size))
    computing = sum(
        count / peak_rate("float64" if dtype == "float64" else "float32")
        for dtype, count in (counts or {}).items()
    )
    moving, seconds = size / level.bytes_per_second, max(row.seconds / row.count, 1e-9)
    return KernelSpeed(
        name=row.name,
        arguments=row.shapes,
        source_names=list(row.source_names),
        calls=row.count,
        seconds=seconds,
        share=share,
        operations=None if counts is None else counts.total(),
        bytes=size,
        level=level.name,
        limit="arithmetic" if computing > moving else "bandwidth",
        share_of_roof=max(computing, moving) / seconds,
    )


def _copy(argument: Any) -> Any:
    if isinstance(argument, np.ndarray) and not argument.flags.c_contiguous:
        if min(argument.strides) > 0:  # A kernel may have been made for these strides.
            low, high = byte_bounds(argument)
            memory = np.empty(high - low, np.uint8)
            copy = np.ndarray(argument.shape, argument.dtype, memory, 0, argument.strides)
            copy[...] = argument
            return copy
    return np.asarray(array(argument)) if isinstance(argument, np.ndarray | NDArray) else argument
