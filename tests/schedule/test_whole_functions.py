"""Kernels that hold a whole function: stages beside plain loops, with checks and swaps."""

import textwrap
from itertools import pairwise

import numpy as np
import pytest

import tirjit
from support.random_functions import RandomFunction
from support.running import assert_same_results
from tirjit import te, tir
from tirjit.ir.base import structural_equal
from tirjit.ir.tir.function import CHECKS_AT_RUN_TIME, PLAIN_LOOPS
from tirjit.ir.tir.intrinsics import swap_buffers
from tirjit.ir.tir.nests import IS_WORTH_THREADS
from tirjit.ir.traversal import find
from tirjit.schedule.plain_loops import with_blocks
from tirjit.schedule.rules import parts
from tirjit.script import from_source

HEAD = """
@T.prim_func
def f(a: T.handle, b: T.handle, x_: T.handle, p_: T.handle, steps: T.int64):
    n = T.int64()
    A = T.match_buffer(a, (n, n), "float64")
    B = T.match_buffer(b, (n, n), "float64")
    x = T.match_buffer(x_, (n,), "float64")
    p = T.match_buffer(p_, (n,), "int64")
    with T.block("root"):
        assert n >= 2, "too small"
"""


def kernel_of(body):
    body = body.replace("checked(", 'T.call_intrin("int64", "tir.checked_index", ')
    kernel = from_source(HEAD + textwrap.indent(textwrap.dedent(body), " " * 8))
    return kernel.with_attr(PLAIN_LOOPS, True).with_attr(CHECKS_AT_RUN_TIME, True)


def scheduled(kernel):
    return tirjit.auto_schedule(kernel, target="llvm -num-cores=2").mod["main"]


def kinds(program):
    return [loop.kind.name for loop in find(program, tir.For)]


def arrays(n, indices=0):
    return np.ones((n, n)), np.ones((n, n)), np.ones(n), np.full(n, indices)


SWAPPED = """
with T.block("scope"):
    u = T.alloc_buffer(({size},), "float64")
    v = T.alloc_buffer(({size},), "float64")
    for i in range({size}):
        u[i] = x[i % n]
        v[i] = A[0, i % n]
    for t in range(steps):
        {inner}
        for i in range({size}):
            {second}[i] = u[i] * 0.5 + u[({size} - 1) - i] + v[i]
        T.evaluate(T.swap_buffers(u, {second}))
    for i in range(n):
        B[0, i] = u[i % {size}] - v[i % {size}]
"""
INNER = 'w = T.decl_buffer(({size},), "float64")'


@pytest.mark.parametrize(
    ("size", "inner", "second", "is_free"),
    [
        ("n", "", "v", True),
        ("T.int64(5)", "", "v", True),
        ("n", INNER, "w", True),
        ("T.int64(5)", INNER, "w", False),
        ("n", "", "x", False),
    ],
)
def test_swap_buffers(size, inner, second, is_free):
    kernel = kernel_of(SWAPPED.format(size=size, inner=inner.format(size=size), second=second))
    assert structural_equal(from_source(kernel.script()), kernel)
    done = scheduled(kernel)
    assert kinds(done).count("VECTORIZED") >= 3
    assert_same_results(kernel, done, {"n": 11, "steps": 3}, "llvm")
    assert ("for place in" not in tirjit.build(done).get_source()) == is_free


def test_swap_buffers_refuses_unlike_buffers():
    a, longer, other = (tir.decl_buffer(*e) for e in ((4, "int8"), (5, "int8"), (4, "uint8")))
    for b in (a, longer, other):
        with pytest.raises((TypeError, ValueError), match="swap"):
            swap_buffers(a, b)
    kernel = kernel_of("T.evaluate(T.swap_buffers(A, x))")
    for target in ("llvm", "interpreter"):
        with pytest.raises(AssertionError, match="differ in size"):
            tirjit.build(kernel, target)(*arrays(3), 0)


def test_blocks_are_found_beside_stages_which_are_fused_across_scopes():
    kernel = kernel_of("""
    with T.block("outer"):
        t = T.alloc_buffer((n,), "float64")
        for i in range(n):
            with T.block("first"):
                v = T.axis.spatial(n, i)
                t[v] = x[v] * 2.0
        c = T.Cast("float64", steps)
        with T.block("inner"):
            u = T.alloc_buffer((n,), "float64")
            for i in range(n):
                u[i] = t[i] + c
            for i in range(n):
                A[0, i] = u[i]
            left = T.decl_buffer((), "int64")
            left[()] = steps
            while left[()] > 0:
                left[()] -= 1
                if x[0] < 100.0:
                    for i, j in T.grid(n, n):
                        B[i, j] += A[i, j]
    """)
    done = scheduled(kernel)
    assert {each.buffer.name for each in find(done, tir.BufferStore)} == {"A", "B", "left"}
    assert kinds(done).count("VECTORIZED") == 1
    assert_same_results(kernel, done, {"n": 9, "steps": 2}, "llvm")
    plain = kernel.without_attr(PLAIN_LOOPS)
    assert with_blocks(plain) is plain


def test_an_extern_stays_as_it_is():
    x = te.placeholder((8,), name="x")

    def copy(inputs, outputs):
        i = tir.Var("i", "int32")
        return tir.For(i, 0, 8, tir.ForKind.SERIAL, tir.BufferStore(outputs[0], inputs[0][i], [i]))

    kernel = te.create_prim_func([x, te.extern((8,), [x], copy)]).with_attr(PLAIN_LOOPS, True)
    assert structural_equal(with_blocks(kernel), kernel)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n):\n    x[i + 1] = 0.0  # here",
        "for i in range(n):\n    j = checked(i + 1, n, 'x', 0)  # here\n    x[i] = 0.0",
        "for i in range(n):\n    j = checked(p[i], n, 'x', 0)  # here\n    x[i] = A[0, j]",
        "for i in range(n):\n  with T.Assert(p[i] < 0, 'no'):  # here\n    pass\n  x[i] = 0.0",
    ],
)
def test_a_check_raises_when_it_runs_and_shows_its_line(body):
    built = tirjit.compile(kernel_of(body))
    with pytest.raises((IndexError, AssertionError), match="# here"):
        built(*arrays(3, indices=3), 0)


@pytest.mark.parametrize(
    "body",
    [
        "k = T.Cast('int32', i) * 1073741824 * 4\n    B[0, i] = x[T.min(k, 1)]",
        "if T.Cast('int32', i) * 1073741824 < 0:\n        B[0, i] = x[i]",
    ],
)
def test_arithmetic_that_wraps_does_not_become_an_index(body):
    kernel = kernel_of(f"for i in range(n):\n    {body}")
    assert_same_results(kernel, with_blocks(kernel), {"n": 4, "steps": 0})


def lowered(kernel):
    return tirjit.lower(scheduled(kernel))["f"]


TOTALS = {
    "that share lets": """
    for i in range(n):
        flag = T.decl_buffer((), "int32")
        flag[()] = 0
        for j in range(n):
            if i != j:
                d = x[j] - x[i]
                flag[()] = T.max(flag[()], T.Cast("int32", d == 0.0))
                w = A[i, j] / T.sqrt(d * d + 1.0)
                B[i, 0] += w * d
                B[i, 1] -= w
        with T.Assert(flag[()] == 0, "two are equal"):
            pass
    """,
    "of a triangle": """
    energy = T.decl_buffer((), "float64")
    energy[()] = x[0]
    for i in range(n):
        for j in range(i):
            energy[()] -= A[i, j] * A[i, j]
        B[i, 0] = 1.0
    x[0] = energy[()]
    """,
    "of one nest": """
    low = T.decl_buffer((), "float64")
    total = T.decl_buffer((), "float64")
    low[()] = 9.0
    total[()] = 0.0
    for i, j in T.grid(n, n):
        low[()] = T.min(low[()], A[i, j])
        total[()] += A[i, j] * A[i, j]
    x[0] = low[()]
    x[1] = total[()]
    """,
    "of moving length, in place": """
    for i in range(n):
        for j in range(i):
            x[i] -= A[i, j] * x[j]
        x[i] = x[i] / 100.0
    """,
}


@pytest.mark.parametrize("name", TOTALS)
def test_totals_are_vectorized(name):
    kernel = kernel_of(TOTALS[name])
    done = lowered(kernel)
    loads = find(done, tir.BufferLoad)
    assert any(each.buffer.name == "A" and each.dtype.lanes > 1 for each in loads)
    assert ("PARALLEL" in kinds(done)) == (name in ("that share lets", "of a triangle"))
    assert_same_results(kernel, scheduled(kernel), {"n": 70, "steps": 0}, "llvm")


def test_a_long_sum_may_read_its_own_total():
    kernel = from_source("""
@T.prim_func
def f(x: T.Buffer((5000,), "float32")):
    for j in range(5000):
        x[4000] += x[j]
""")
    assert_same_results(kernel, tirjit.lower(with_blocks(kernel)))


def test_a_loop_with_scalars_and_a_while_is_parallel_if_it_is_long_enough():
    kernel = kernel_of("""
    for i, j in T.grid(n, n):
        z = T.decl_buffer((), "float64")
        z[()] = T.abs(A[i, j])
        while z[()] < 100.0:
            z[()] = z[()] * 2.0 + 1.0
        B[i, j] = z[()]
    """)
    assert "PARALLEL" in kinds(done := lowered(kernel))
    assert any(each.attr_key == IS_WORTH_THREADS for each in find(done, tir.AttrStmt))
    assert_same_results(kernel, done, {"n": 5, "steps": 0})


def test_a_recurrence_down_columns_goes_row_by_row_and_a_boundary_stays_plain():
    kernel = kernel_of("""
    for t in range(steps):
        for j, i in T.grid(n, n - 1):
            A[i + 1, j] = A[i, j] * 0.5 + B[i, j]
        for i in range(n):
            A[0, i] = A[n - 1, i]
    """)
    assert kinds(done := scheduled(kernel)).count("VECTORIZED") == 1
    assert kinds(done)[-1] == "SERIAL"
    assert_same_results(kernel, done, {"n": 5, "steps": 2})


def test_many_stages_under_an_assertion_are_scheduled_in_parts(monkeypatch):
    monkeypatch.setattr(parts, "_MOST_STAGES", 8)
    lines = ['c = T.Cast("float64", steps)', 'with T.block("all"):']
    lines += [f'    t{k} = T.alloc_buffer((n - 1,), "float64")' for k in range(9)]
    names = ["x", *(f"t{k}" for k in range(9)), "x"]
    for source, target in pairwise(names):
        lines += ["    for i in range(n - 1):", f"        {target}[i] = {source}[i] + c"]
    kernel, seen = kernel_of("\n".join(lines)), []
    done = parts.scheduled_in_parts(with_blocks(kernel), lambda e: seen.append(e) or scheduled(e))
    assert len(seen) > 1
    assert_same_results(kernel, tirjit.lower(done), {"n": 5, "steps": 2})


@pytest.mark.parametrize("seed", [*range(20), 1037, 1126])
def test_random_functions_keep_their_answers(seed):
    drawn = RandomFunction(seed)
    kernel = from_source(drawn.source)
    assert_same_results(kernel, tirjit.lower(kernel, first=tirjit.plugins.Phase.GRAPH), drawn.sizes)


def test_several_long_sums_start_from_their_inits_and_stay_accurate():
    kernel = from_source("""
@T.prim_func
def f(a: T.handle, s: T.Buffer((), "float32"), q: T.Buffer((), "float32")):
    n = T.int64()
    x = T.match_buffer(a, (n,), "float32")
    s[()] = 1.0
    q[()] = 2.0
    for i in range(n):
        s[()] += x[i]
        q[()] -= x[i] * x[i]
""")
    built = tirjit.compile(kernel.with_attr(PLAIN_LOOPS, True))
    for size in (0, 1, 33, 9000, 3_000_001):
        x, sums = np.full(size, 0.1, "float32"), [np.empty((), "float32") for _ in range(2)]
        built(x, *sums)
        np.testing.assert_allclose(sums, [1 + size * 0.1, 2 - size * 0.01], 2e-6)
