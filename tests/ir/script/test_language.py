"""What scripts mean: each is run, or compared with a plainer spelling."""

import numpy as np
import pytest

from tirjit import tir
from tirjit.ir import assert_structural_equal
from tirjit.ir.interpreter import run
from tirjit.ir.traversal import find, walk
from tirjit.script import from_source, ir as I, tir as T, tirx

HEADER = '@T.prim_func\ndef f(A: T.Buffer((8,), "int32"), n: T.int32):\n'


def parse(body):
    function = from_source(HEADER + "".join(f"    {line}\n" for line in body.splitlines()))
    assert_structural_equal(from_source(function.script()), function)
    return function


AS_IN_PYTHON = [
    "for i in range(1, 8, 3):\n  A[i] = -i",
    "for i in range(7, 0, -2):\n  A[i] += A[i - 1]",
    "for i in range(A[1], 8, n):\n  A[1] = 5\n  A[i] *= 3",
    "for i in range(7, n, -n):\n  A[i] = 0",
    "for i in range(n, n + 2):\n  A[i] //= 2",
    "for i in range(8):\n  if 1 < i <= n:\n    A[i] = 0\n  elif i in (5, 7):\n    A[i] = 1\n"
    "  elif not i or i == 6:\n    A[i] = 9\n  else:\n    pass",
    "for i in range(8):\n  A[i] = A[i + 1] if i < 7 and A[i + 1] % 2 else min(i, 3, n)",
    "A[0], A[7] = A[7], A[0]",
    "pair = (A[1], A[2])\nA[1] = 40\nA[0] = pair[0] + pair[1]",
    "x = A[2]\nA[2] = 0\nx = x * n\nx += 1\nA[0] = x",
    "x = 1\nfor i in range(8):\n  x = A[i] + 1\n  A[i] = x",
    "s = 0\nfor k in [1, 3, 5]:\n  s = s + A[k]\nA[0] = s",
    "A[0] = sum(A[k] * k for k in range(8) if k % 2) + abs(-n) + max([A[2], n])",
    "A[0] = 5 if any(A[k] == 3 for k in range(4)) else 6",
    "while A[0] < n:\n  A[0] += 2",
    "A[0:4] = A[4:8] * 2 + 1",
    "A[0:8:2] += A[1:8:2]",
    "twice = lambda v, by=2: v * by\nfirst, *rest = [n, 2, 3]\nA[0] = twice(first) + rest[1]",
    "'''A docstring.'''\nif 2 > 3:\n  A[0] = undefined\nelse:\n  x = 4\nA[1] = x",
    "A[0] = 2.9\nA[1] = (n << 2 | 1) ^ ~n & 7",
]


@pytest.mark.parametrize("body", AS_IN_PYTHON)
def test_statements_mean_what_they_do_in_python(body):
    got, want = np.arange(8, dtype="int32"), np.arange(8, dtype="int32")
    exec(body, {"A": want, "n": 3})
    run(parse(body), got, 3)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("x = n + 1\nA[0] = x", "with T.LetStmt(n + 1) as x:\n  A[0] = x"),
        ("x: T.int64 = n\nA[0] = x", "x = T.var('int64')\nwith T.let(x, n):\n  A[0] = x"),
        ("x = T.int32()\nA[0] = T.let(x, n, x)", "y = T.int32()\nA[0] = T.Let(y, where={y: n})"),
        ("assert n > 0, 'm'\nA[0] = 1", "with T.Assert(n > 0, 'm'):\n  A[0] = 1"),
        ("T.attr(0, 'k', 1)\nA[0] = 1", "with T.attr(0, 'k', 1):\n  A[0] = 1"),
        ("x = T.meta_var(n + 1)\nA[x] = x", "A[n + 1] = n + 1"),
        (
            "B = T.decl_buffer((2,), 'int8')\nB[0] = 1",
            "p = T.allocate([2], 'int8')\nB = T.Buffer((2,), 'int8', data=p)\nB[0] = 1",
        ),
        ("A[0:4] = 0", "A[T.Ramp(0, 1, 4)] = T.int32x4(0)"),
        ("A.vstore([0], A.vload([4], 'int32x4'))", "A[0:4] = A[4:]"),
        ("T.call_extern('g', n, dtype='int32')", "T.evaluate(T.call_extern('int32', 'g', n))"),
        ("A[0] = T.floordiv(n, 2, dtype='int32')", "A[0] = n // 2"),
        (
            "T.evaluate(A.access_ptr('r'))",
            "T.tvm_access_ptr(T.type_annotation('int32'), A.data, 0, 8, 1)",
        ),
        (
            "for i in T.thread_binding(8, 'x'):\n  A[i] = 0",
            "for i in T.thread_binding(0, 8, thread='x'):\n  A[i] = 0",
        ),
        (
            "k = 2\nB = T.alloc_buffer((k,))\nB[0] = 1",
            "B = T.sblock_alloc_buffer((2,))\nk = 2\nB[0] = 1",
        ),
        (
            "for i, k in T.grid(8, n):\n with T.block('b'):\n  v, r = T.axis.remap('SR', [i, k])\n"
            "  with T.init():\n   A[v] = 0\n  A[v] += r",
            "with T.sblock('root'):\n for i in T.serial(0, 8):\n  for k in range(n):\n"
            "   with T.sblock('b'):\n    v = T.axis.S(8, i)\n    r = T.axis.R((0, n), k)\n"
            "    T.reads()\n    T.writes([A[v : v + 1]])\n    with T.init():\n     A[v] = 0\n"
            "    A[v] = A[v] + r",
        ),
    ],
)
def test_spellings_agree(short, long):
    assert_structural_equal(parse(short), parse(long))


def test_every_node_has_a_span():
    for body in [*AS_IN_PYTHON, "for i in range(8):\n with T.block('b'):\n  A[i] = A[i] + 1"]:
        nodes = walk(parse(body))
        assert not [n for n in nodes if n.span is None and isinstance(n, tir.Stmt | tir.PrimExpr)]


def test_constant_tables():
    cells = np.zeros(8, "int32")
    body = "p = T.allocate_const([4, 5], 'int32', [2])\nB = T.Buffer(2, 'int32', p)\nA[0] = B[n]"
    run(parse(body), cells, 1)
    assert cells[0] == 5


def test_windows_define_their_variables():
    @tirx.prim_func(s_tir=True)
    def rows(a: T.handle):
        m, n = T.int64(), T.int64(is_size_var=True)
        A = T.match_buffer(a, (m, n))
        for i in range(m):
            with T.block("row"):
                v = T.axis.spatial(m, i)
                length, step = T.int64(), T.int64()
                Row = T.match_buffer(A[v, 0:n], (length,), strides=(step,), offset_factor=1)
                Row[length - 1] = Row.elem_offset + step

    cells = np.zeros((2, 3), "float32")
    run(rows, cells)
    np.testing.assert_array_equal(cells, [[0, 0, 1], [0, 0, 4]])
    assert_structural_equal(from_source(rows.script()), rows)


def test_sizes_in_strings_are_shared_with_the_body():
    @T.prim_func
    def named(A: T.Buffer(("n", "m"), "int8"), B: T.Buffer(("n * 2",), "int8")):
        n = T.int64()
        B[n] = A[0, A.shape[1] - 1]

    first, second = named.buffer_map.values()
    assert first.shape[0].dtype == "int64"
    assert second.shape[0].a is first.shape[0] is named.body.indices[0]


def test_macros_are_hygienic_unless_told_otherwise():
    scale = 2

    @T.macro
    def store(target, *values, at=0):
        x = sum(values) * scale
        target[at] = x

    @T.macro(hygienic=False)
    def scaled():
        return scale * 10

    @T.prim_func
    def kernel(A: T.Buffer(3, "int32"), scale: T.int32):
        x = 7
        store(A, 1, scale)
        store(A, scaled(), at=1)
        A[2] = x

    cells = np.zeros(3, "int32")
    run(kernel, cells, 5)
    assert cells.tolist() == [12, 100, 7]


def test_functions_of_a_module_call_each_other():
    @I.ir_module
    class Module:
        I.module_attrs({"version": 2})

        @T.prim_func
        def main(A: T.Buffer(2, "float32")):
            cls = Module
            A[1] = cls.half(5)
            Module.bump(A.data)

        @T.prim_func(private=True)
        def half(x: T.float32) -> T.float32:
            return x / 2

        @T.prim_func
        def bump(B: T.Buffer[2, T.float32]):
            B[0] += 1

    cells = np.zeros(2, "float32")
    run(Module["main"], cells, module=Module)
    assert cells.tolist() == [1, 2.5]
    assert (Module.attrs["version"], dict(Module["half"].attrs)) == (2, {})
    assert_structural_equal(from_source(Module.script()), Module)


def test_the_root_block_is_added_only_when_needed():
    assert not list(find(parse("A[0] = 1"), tir.Block))
    root = parse("with T.block('only'):\n  A[0] = 1").body.block
    assert (root.name_hint, root.writes) == ("only", ())
    assert parse("B = T.alloc_buffer(4)\nB[0] = 1").body.block.alloc_buffers[0].name == "B"


def test_dtypes_work_outside_scripts():
    assert (T.int64().dtype, T.int64(3).value, T.uint8x16(1).dtype) == ("int64", 3, "uint8x16")
    assert T.float16("-inf").value == -np.inf


@pytest.mark.parametrize("statement", ["return 0", "T.ret(0)", "T.evaluate(T.ret(0))"])
def test_results_take_the_declared_type(statement):
    function = from_source(f"@T.prim_func\ndef f() -> T.int64:\n    {statement}")
    assert_structural_equal(function.body, tir.Evaluate(T.ret(T.int64(0))))
