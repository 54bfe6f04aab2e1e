"""Running the `tirjit` command in this process, and programs to give it."""

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import tirjit
from tirjit.cli import main
from tirjit.plugins import plugin_manager

__all__ = ["GRAPH", "IMPORTS", "MATMUL", "SCALE", "command", "with_passes", "write"]

IMPORTS = "import tirjit as tvm\nfrom tirjit.script import ir as I, relax as R, tir as T\n"

SCALE = """
@T.prim_func
def scale(a: T.handle, factor: T.float32, b: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,))
    B = T.match_buffer(b, (n,))
    for i in range(n):
        with T.block("B"):
            v = T.axis.spatial(n, i)
            B[v] = A[v] * factor
"""

MATMUL = """
@T.prim_func
def matmul(A: T.Buffer((6, 5)), B: T.Buffer((5, 7)), C: T.Buffer((6, 7))):
    for i, j, k in T.grid(6, 7, 5):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""

GRAPH = """
@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 3), "float32")):
        with R.dataflow():
            y = R.matmul(x, w)
            z = R.exp(x)
            R.output(y, z)
        return (y, z)
"""


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def command(*words):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
    return Outcome(code, out.getvalue(), err.getvalue())


def write(text, name="program.py"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def with_passes(*specs, name="acme"):
    plugin = SimpleNamespace(tirjit_passes=tirjit.hookimpl(lambda: specs))
    return plugin_manager().registered(plugin, name)
