"""Timing each kernel of a program, on the arguments that the program gives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..backends.graph.emit import emit_graphs
from ..backends.graph.executable import Executable
from ..backends.module import Module
from ..backends.tensor import NDArray, aligned_empty
from ..bench.timing import best_seconds
from ..ir.module import IRModule
from ..ir.tir import PrimFunc
from .inputs import Parameters
from .roofline import memory_levels, peak_rate
from .work import float_operations

__all__ = ["KernelSpeed", "kernel_speeds"]


@dataclass
class KernelSpeed:
    name: str
    arguments: str
    calls: int
    seconds: float
    """Of one call."""
    operations: int | None
    bytes: int
    level: str
    """The nearest level of memory that holds all its arguments."""
    limit: str
    """Which takes longer at the machine's best: `arithmetic` or `bandwidth`."""
    share_of_roof: float


def kernel_speeds(
    unscheduled: IRModule, lowered: IRModule, built: Module, entry: str, arguments: Sequence[Any]
) -> list[KernelSpeed]:
    """Run a function once, and give each kernel for each set of shapes, the costliest first."""
    speeds: dict[tuple[str, str], KernelSpeed] = {}
    kernels = {
        name.name_hint: _Timed(
            name.name_hint, built, unscheduled if name in unscheduled else lowered, speeds
        )
        for name, function in lowered.functions.items()
        if isinstance(function, PrimFunc)
    }
    functions = kernels if entry in kernels else Executable(emit_graphs(lowered, kernels), kernels)
    functions[entry](*arguments)
    return sorted(speeds.values(), key=lambda speed: -speed.seconds * speed.calls)


@dataclass
class _Timed:
    """Stands in for a kernel, and times it when it is first called with arguments of new shapes."""

    name: str
    built: Module
    module: IRModule
    speeds: dict[tuple[str, str], KernelSpeed]

    def __call__(self, *arguments: Any) -> Any:
        kernel, key = self.built[self.name], (self.name, ", ".join(map(_described, arguments)))
        # Repeated calls must not change what the rest of the program sees.
        copies = None if key in self.speeds else list(map(_copy, arguments))
        result = kernel(*arguments)
        if copies is not None:
            (seconds,) = best_seconds(partial(kernel, *copies), turns=2, seconds=0.05)
            self.speeds[key] = self._speed(key[1], copies, seconds)
        self.speeds[key].calls += 1
        return result

    def call_renamed(self, own_names: Mapping[str, str], *arguments: Any) -> None:
        self(*arguments)

    def source(self, language: str) -> str:
        return str(self.built[self.name].source(language))

    def _speed(self, described: str, arguments: Sequence[Any], seconds: float) -> KernelSpeed:
        parameters = Parameters(self.module, self.name)
        sizes = parameters.sizes_in(dict(zip(parameters.names, arguments, strict=False)))
        counts = float_operations(parameters.function, sizes)
        size = sum(each.nbytes for each in arguments if isinstance(each, np.ndarray))
        level = next(each for each in memory_levels() if size <= (each.capacity_bytes or size))
        computing = sum(
            count / peak_rate("float64" if dtype == "float64" else "float32")
            for dtype, count in (counts or {}).items()
        )
        moving = size / level.bytes_per_second
        return KernelSpeed(
            name=self.name,
            arguments=described,
            calls=0,
            seconds=seconds,
            operations=None if counts is None else counts.total(),
            bytes=size,
            level=level.name,
            limit="arithmetic" if computing > moving else "bandwidth",
            share_of_roof=max(computing, moving) / seconds,
        )


def _described(argument: Any) -> str:
    if isinstance(argument, np.ndarray | NDArray):
        return f"{argument.dtype}[{'×'.join(map(str, argument.shape))}]"
    return f"{argument:g}" if isinstance(argument, float) else str(argument)


def _copy(argument: Any) -> Any:
    if not isinstance(argument, np.ndarray | NDArray):
        return argument
    array = np.asarray(argument)
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
