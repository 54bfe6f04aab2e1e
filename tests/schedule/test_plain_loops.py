import pytest

import tirjit
from support.random_loops import RandomLoops
from support.running import assert_same_results
from tirjit import tir
from tirjit.ir.traversal import find
from tirjit.schedule.plain_loops import with_blocks
from tirjit.script import from_source

HEAD = """
@T.prim_func
def f(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, n), "float32")
    B = T.match_buffer(b, (n, n), "float32")
    C = T.match_buffer(c, (n, n), "float32")
"""
PRODUCTS = {
    "in the result": """
    for i, j in T.grid(n, n):
        C[i, j] = 0
        for k in range(n):
            C[i, j] += A[i, k] * B[k, j]
""",
    "in a scalar": """
    for i, j in T.grid(n, n):
        s = T.decl_buffer((1,), "float32")
        s[0] = 0
        for k in range(n):
            s[0] += A[i, k] * B[k, j]
        C[i, j] = T.max(s[0], 0)
""",
    "row by row": """
    for i in range(n):
        for j in range(n):
            C[i, j] = 0
        for k in range(n):
            x = A[i, k]
            for j in range(n):
                C[i, j] += x * B[k, j]
""",
    "in a time loop": """
    for t in range(2):
        for i, j in T.grid(n, n):
            s = T.decl_buffer((1,), "float32")
            s[0] = 0
            for k in range(n):
                s[0] += A[i, k] * B[k, j]
            C[i, j] = s[0]
        for i, j in T.grid(n, n):
            A[i, j] = C[i, j] / 16
""",
}


def kinds(program):
    return {loop.kind for loop in find(program, tir.For)}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_gets_a_register_tile_however_it_is_spelt(name):
    kernel = from_source(HEAD + PRODUCTS[name])
    (product,) = (each for each in find(with_blocks(kernel), tir.Block) if each.init is not None)
    assert [axis.iter_type for axis in product.iter_vars].count(tir.IterVar.CommReduce) == 1
    scheduled = tirjit.auto_schedule(kernel).mod["main"]
    assert {tir.ForKind.UNROLLED, tir.ForKind.VECTORIZED} <= kinds(scheduled)
    for size in (0, 19):
        assert_same_results(kernel, scheduled, {"n": size}, "llvm")


def test_compile_schedules_plain_loops_and_build_does_not():
    kernel = from_source(HEAD + PRODUCTS["in the result"])
    assert list(find(tirjit.lower(kernel, first=tirjit.plugins.Phase.GRAPH)["f"], tir.Ramp))
    assert not list(find(tirjit.lower(kernel)["f"], tir.Ramp))


def test_rows_that_are_recurrences_run_in_parallel():
    kernel = from_source(HEAD + """
    for i in range(n):
        for t in range(20):
            for j in range(1, n):
                A[i, j] = A[i, j - 1] / 2 + B[i, j]
""")  # fmt: skip
    scheduled = tirjit.auto_schedule(kernel).mod["main"]
    assert [loop.kind.name for loop in find(scheduled, tir.For)] == ["PARALLEL", "SERIAL", "SERIAL"]
    assert_same_results(kernel, scheduled, {"n": 9}, "llvm")


def test_a_scalar_grows_no_larger_than_a_result():
    kernel = from_source(HEAD + """
    for t, i in T.grid(1000000000, n):
        s = T.decl_buffer((1,), "float32")
        s[0] = 0
        for k in range(n):
            s[0] += A[i, k]
        C[i, 0] += s[0]
""")  # fmt: skip
    blocks = find(with_blocks(kernel), tir.Block)
    assert [each.ndim for block in blocks for each in block.alloc_buffers] == [1]


@pytest.mark.parametrize("seed", [*range(40), 240, 455, 840])
def test_random_loops_keep_their_answers(seed):
    drawn = RandomLoops(seed)
    kernel = from_source(drawn.source)
    assert_same_results(kernel, with_blocks(kernel), drawn.sizes)
    lowered = tirjit.lower(kernel, first=tirjit.plugins.Phase.GRAPH)
    assert_same_results(kernel, lowered, drawn.sizes)
    if seed % 10 == 0:
        assert_same_results(kernel, tirjit.auto_schedule(kernel).mod, drawn.sizes, "llvm")
