"""Take a matmul from TVMScript to machine code, check it, and time it beside NumPy."""

import argparse
from collections.abc import Callable

import numpy as np

from .. import nd, tir
from ..backends.native.cpu import host_cpu
from ..bench.timing import best_seconds
from ..error import InternalError
from ..plugins.driver.building import build
from ..script import from_source

__all__ = ["matmul", "run", "scheduled"]

_SIZE = 768
_MATMUL = """
@T.prim_func
def matmul(A: T.Buffer((M, K)), B: T.Buffer((K, N)), C: T.Buffer((M, N))):
    T.func_attr({"tir.noalias": True})
    for i, j, k in T.grid(M, N, K):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""


def matmul(rows: int, columns: int, depth: int) -> tir.PrimFunc:
    function: tir.PrimFunc = from_source(_MATMUL, {"M": rows, "N": columns, "K": depth})
    return function


def scheduled(function: tir.PrimFunc) -> tir.Schedule:
    """Keep a tile of C in registers, and a packed panel of B in each thread's cache."""
    cpu = host_cpu()
    lanes = cpu.vector_bytes // 4
    sch = tir.Schedule(function)
    block = sch.get_block("C")
    i, j, k = sch.get_loops(block)
    row_tile, row = sch.split(i, [None, 6])
    column_tile, column = sch.split(j, [None, lanes * (4 if cpu.vector_bytes == 64 else 2)])
    sch.reorder(column_tile, row_tile, k, row, column)
    write_back = sch.cache_write(block, 0, "local")
    sch.reverse_compute_at(write_back, row_tile)
    panel = sch.cache_read(block, 1, "local")
    sch.compute_at(panel, column_tile)
    for loop in (column, sch.get_loops(write_back)[-1], sch.get_loops(panel)[-1]):
        sch.vectorize(loop)
    sch.unroll(row)
    sch.parallel(column_tile)
    sch.decompose_reduction(block, k)
    return sch


def run(arguments: argparse.Namespace) -> int:
    # Imported here, for the sake of those who take only the matmul from this module.
    from rich.console import Console
    from rich.syntax import Syntax
    from rich.table import Table

    console = Console()

    def show(title: str, code: str) -> None:
        console.rule(title)
        console.print(Syntax(code.strip(), "python", background_color="default", word_wrap=True))

    function = matmul(_SIZE, _SIZE, _SIZE)
    show("The kernel", function.script())
    sch = scheduled(function)
    show("Its schedule", "\n".join(sch.trace.as_python()))
    naive, fast = build(function), build(sch.mod)
    show("The Python that Numba compiles", fast.get_source("python"))

    random = np.random.default_rng(0)
    a, b, c = (nd.array(random.standard_normal((_SIZE, _SIZE), np.float32)) for _ in range(3))
    left, right, result = np.asarray(a), np.asarray(b), np.asarray(c)
    expected = left.astype(np.float64) @ right
    contenders: dict[str, Callable[[], object]] = {
        "naive loops": lambda: naive(a, b, c),
        "scheduled": lambda: fast(a, b, c),
        "NumPy": lambda: np.matmul(left, right, out=result),
    }
    seconds = {}
    for name, call in contenders.items():
        result.fill(np.nan)
        (seconds[name],) = best_seconds(call, turns=1, seconds=1, settling=0.2)
        if not np.allclose(result, expected, rtol=1e-3, atol=1e-3):
            raise InternalError(f"the answer of {name} is wrong")

    console.rule(f"{_SIZE} x {_SIZE} x {_SIZE} in float32, on {host_cpu().threads} thread(s)")
    table = Table("kernel", box=None)
    for heading in ("ms", "GFLOP/s", "speed / NumPy's"):
        table.add_column(heading, justify="right")
    for name, taken in seconds.items():
        rate, ratio = 2 * _SIZE**3 / taken / 1e9, seconds["NumPy"] / taken
        table.add_row(name, f"{taken * 1e3:.2f}", f"{rate:.1f}", f"{ratio:.2f}")
    console.print(table)
    console.print("All three answers match a float64 product.")
    return 0
