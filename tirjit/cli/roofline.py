"""How fast this machine can compute and move data, measured with kernels that tirjit compiles."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..backends.native.cpu import host_cpu
from ..bench.timing import best_seconds
from ..ir.arrays import aligned_empty
from ..ir.transform import PassContext
from ..plugins import build
from ..script import from_source, tir as T

__all__ = ["Level", "memory_levels", "peak_rate"]

# Independent chains of multiply-adds, enough to hide their latency and few enough for registers.
_ARITHMETIC = """
@T.prim_func
def arithmetic(X: T.Buffer((threads, chains, lanes), dtype), a: scalar, b: scalar):
    for thread in T.parallel(threads):
        with T.block("thread"):
            R = T.alloc_buffer((chains, lanes), dtype, scope="local")
            for chain in T.unroll(chains):
                for lane in T.vectorized(lanes):
                    R[chain, lane] = X[thread, chain, lane]
            for step in range(steps):
                for chain in T.unroll(chains):
                    for lane in T.vectorized(lanes):
                        R[chain, lane] = R[chain, lane] * a + b
            for chain in T.unroll(chains):
                for lane in T.vectorized(lanes):
                    X[thread, chain, lane] = R[chain, lane]
"""
# It updates Y in place. A separate output would add write-allocate traffic that is not counted.
_STREAM = """
@T.prim_func
def stream(x: T.handle, y: T.handle, sweeps: T.int64):
    T.func_attr({"tir.noalias": True})
    rows = T.int64()
    X = T.match_buffer(x, (threads, rows, lanes))
    Y = T.match_buffer(y, (threads, rows, lanes))
    for thread in T.parallel(threads):
        for sweep, row in T.grid(sweeps, rows):
            for lane in T.vectorized(lanes):
                Y[thread, row, lane] = Y[thread, row, lane] + X[thread, row, lane]
"""
_STEPS = 1 << 19
_STREAMED_BYTES = 256 << 20
_MOST_BYTES = 512 << 20


@dataclass(frozen=True)
class Level:
    """A level of the memory hierarchy."""

    name: str
    capacity_bytes: int | None
    bytes_per_second: float


def _seconds(kernel: Any, *arguments: Any) -> float:
    return best_seconds(partial(kernel, *arguments), turns=3, seconds=0.05)[0]


def _built(text: str, **names: Any) -> Any:
    with PassContext():  # Whatever the user asked of their own program does not apply.
        return build(from_source(text, {"threads": host_cpu().threads, **names}))


@cache
def peak_rate(dtype: str) -> float:
    """Give the floating-point operations a second of all threads, in float32 or float64."""
    cpu = host_cpu()
    chains, lanes = cpu.vector_registers * 3 // 4, cpu.vector_bytes // np.dtype(dtype).itemsize
    kernel = _built(
        _ARITHMETIC, chains=chains, lanes=lanes, steps=_STEPS, dtype=dtype, scalar=getattr(T, dtype)
    )
    values = np.ones((cpu.threads, chains, lanes), dtype)
    return 2 * values.size * _STEPS / _seconds(kernel, values, 0.5, 0.5)


@cache
def memory_levels() -> tuple[Level, ...]:
    """Give the bandwidth of all threads at each level, the nearest first."""
    cpu = host_cpu()
    lanes = cpu.vector_bytes  # Four vectors of float32.
    kernel = _built(_STREAM, lanes=lanes)

    def level(name: str, capacity: int | None, footprint: int) -> Level:
        shape = cpu.threads, max(footprint // (2 * cpu.threads * lanes * 4), 1), lanes
        x, y = (aligned_empty(shape, np.dtype("float32")) for _ in range(2))
        x[...], y[...] = 1, 0
        sweeps = max(_STREAMED_BYTES // footprint, 1)
        return Level(name, capacity, 3 * x.nbytes * sweeps / _seconds(kernel, x, y, sweeps))

    l1, l2 = cpu.l1_bytes * cpu.threads, cpu.l2_bytes * cpu.threads
    levels = [level("L1", l1, l1 // 2), level("L2", l2, l2 // 2)]
    if cpu.l3_bytes > 2 * l2:
        levels.append(level("L3", cpu.l3_bytes, min(3 * l2, (l2 + cpu.l3_bytes) // 2)))
    return (*levels, level("memory", None, min(4 * max(cpu.l3_bytes, l2), _MOST_BYTES)))
