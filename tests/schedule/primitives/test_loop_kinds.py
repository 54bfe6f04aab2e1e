"""`parallel` and `vectorize`, and the private buffers that do not stand in their way."""

import subprocess
import sys
import textwrap

import pytest

from support.running import assert_same_results
from tirjit import te, tir
from tirjit.ir.traversal import find
from tirjit.schedule import analysis
from tirjit.script import from_source


def kernel(body, signature="A: T.Buffer((40,)), B: T.Buffer((40,)), I: T.Buffer((40,), 'int32')"):
    indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return from_source(f"@T.prim_func\ndef main({signature}):\n{indented}")


def in_loop(body, before=""):
    """Put statements in `for i in range(8)`, in a block that claims to be spatial."""
    head = "for i in range(8):\n    with T.block('b'):\n        v = T.axis.spatial(8, i)\n"
    return kernel(f"{before}\n{head}" + textwrap.indent(textwrap.dedent(body).strip(), " " * 8))


def accepts(function, step):
    sch = tir.Schedule(function, debug_mask="all")
    try:
        getattr(sch, step)(sch.get_loops("b")[0])
    except tir.ScheduleError:
        return False
    return True


TEMPORARY = "t = T.alloc_buffer((4,))"
CASES = {
    # The body, what goes before the loop, and whether it may be parallel and vectorized.
    "copy": ("B[v] = A[v]", "", True, True),
    "reversed": ("B[7 - v] = A[v]", "", True, True),
    "recurrence": ("A[v + 1] = A[v]", "", False, False),
    "shift down": ("A[v] = A[v + 1]", "", False, True),
    "forward use": ("A[v + 1] = 1.0\nB[v] = A[v]", "", False, True),
    "backward use": ("B[v] = A[v]\nA[v + 1] = 1.0", "", False, False),
    "odd from even": ("A[v * 2 + 1] = A[v * 2 + 2]", "", True, True),
    "far apart": ("A[v + 8] = A[v]", "", True, True),
    "sum": ("B[0] = B[0] + A[v]", "", False, False),
    "halved": ("B[v // 2] = A[v]", "", False, False),
    "guarded": ("if v % 2 == 0:\n    B[v // 2] = A[v]", "", True, True),
    "lazy guard": ("A[v] = T.if_then_else(v == 0, A[0], 1.0)", "", True, True),
    "eager select": ("A[v] = T.Select(v == 0, A[0], 1.0)", "", False, False),
    "gather": ("B[v] = A[I[v]]", "", True, True),
    "scatter": ("B[I[v]] = A[v]", "", False, False),
    "fixed offset": ("B[I[0] + v] = A[v]", "", True, True),
    "moving offset": ("I[I[0] + v] = 1", "", False, False),
    "index is written": ("I[v + 1] = 0\nB[v] = A[I[v]]", "", False, True),
    "let": ("k = v * 2\nB[k] = B[k + 1]", "", True, True),
    "let wraps": ("k = v * 1073741824\nB[k // 1073741824 + 2] = 1.0", "", False, False),
    "vectors": ("B[T.Ramp(v * 4, 1, 4)] = A[T.Ramp(v, 1, 4)]", "", True, True),
    "vectors overlap": ("B[T.Ramp(v * 3, 1, 4)] = A[T.Ramp(v, 1, 4)]", "", False, False),
    "extent is read": ("for j in range(I[0]):\n    I[v] = j", "", False, False),
    "while": ("while I[v] < 3:\n    I[v] = I[v] + 1", "", True, True),
    "while on a neighbour": ("while I[v + 1] < I[v]:\n    I[v] = I[v] - 1", "", False, False),
    "return": ("if v == 3:\n    T.ret(0)\nB[v] = 1.0", "", False, False),
    "effect": ("T.call_extern('int32', 'tick')", "", False, False),
    "pointer": ("B[v] = T.call_pure_extern('float32', 'f', B.access_ptr('r'))", "", False, False),
    "window": ("w = T.match_buffer(B[v * 4 : v * 4 + 4], (4,))\nw[3] = w[0]", "", True, True),
    "windows overlap": ("w = T.match_buffer(B[v : v + 4], (4,))\nw[1] = w[0]", "", False, False),
    "view": ("V[v, 0] = B[v * 4 + 1]", "V = T.decl_buffer((10, 4), data=B.data)", True, True),
    "view aliases": ("V[v, 0] = B[v]", "V = T.decl_buffer((10, 4), data=B.data)", False, False),
    "sliding view": (
        "V[v, 1] = V[v, 0]",
        "V = T.decl_buffer((10, 4), data=B.data, strides=(1, 1))",
        False,
        False,
    ),
    "own buffer": (f"{TEMPORARY}\nt[0] = A[v]\nB[v] = t[0]", "", True, True),
    "private": ("t[0] = A[v]\nB[v] = t[0]", TEMPORARY, True, True),
    "carried": ("B[v] = t[0]\nt[0] = A[v]", TEMPORARY, False, False),
    "partly written": ("t[v % 2] = A[v]\nB[v] = t[0]", TEMPORARY, False, False),
    "used outside": ("t[0] = A[v]\nB[v] = t[0]", f"{TEMPORARY}\nt[1] = 0.0", False, False),
    "maybe written": ("if A[v] > 0.0:\n    t[0] = A[v]\nB[v] = t[0]", TEMPORARY, False, False),
    "under one test": ("if A[v] > 0.0:\n    t[0] = A[v]\n    B[v] = t[0]", TEMPORARY, True, True),
    "either branch": (
        "if A[v] > 0.0:\n    t[0] = A[v]\nelse:\n    t[0] = 0.0\nB[v] = t[0]",
        TEMPORARY,
        True,
        True,
    ),
    "while may not run": (
        "while I[v] < 3:\n    t[0] = A[v]\n    I[v] = I[v] + 1\nB[v] = t[0]",
        TEMPORARY,
        False,
        False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_legality_comes_from_the_accesses(name):
    body, before, *expected = CASES[name]
    function = in_loop(body, before)
    assert [accepts(function, "parallel"), accepts(function, "vectorize")] == expected


def test_a_refusal_names_both_accesses_and_an_example():
    sch = tir.Schedule(in_loop("A[v + 7] = A[v]"))
    with pytest.raises(tir.ScheduleError) as refusal:
        sch.parallel(sch.get_loops("b")[0])
    assert (
        "the write of `A[v + 7]` in block `b` at i = 0 and the read of `A[v]` in block `b` at i = 7"
    ) in str(refusal.value)


def test_a_refusal_says_when_it_is_only_unproven():
    sch = tir.Schedule(in_loop("B[I[v]] = A[v]"))
    with pytest.raises(tir.ScheduleError, match="could not prove"):
        sch.parallel(sch.get_loops("b")[0])


def test_bounds_checks_do_not_hide_an_index():
    function = kernel("for i in range(8):\n    B[i] = A[i]")
    (store,) = find(function, tir.BufferStore)
    checked = tir.Call("int32", "tir.checked_index", (store.indices[0], 40, "B", 0))
    loop = function.body.replace(body=store.replace(indices=(checked,)))
    assert not analysis.unsafe_loops(function.with_body(loop.replace(kind=tir.ForKind.PARALLEL)))


BLUR = """
    t = T.alloc_buffer((40,))
    for tile in range(5):
        for a in range({width}):
            with T.block("first"):
                v = T.axis.spatial(40, tile * 8 + a)
                T.where(tile * 8 + a < 39)
                t[v] = A[v] * 2.0
        for b in range(8):
            with T.block("b"):
                v = T.axis.spatial(37, tile * 8 + b)
                T.where(tile * 8 + b < 37)
                B[v] = t[v] + t[v + 2]
"""


@pytest.mark.parametrize(("width", "private"), [(10, True), (9, False)])
def test_overlapping_tiles_are_private_if_each_computes_all_it_needs(width, private):
    function = kernel(BLUR.format(width=width))
    (site,) = analysis.allocation_sites(function).values()
    assert site is (function.body.block.body if private else function.body.block)
    assert accepts(function, "parallel") == private


def test_an_accumulator_is_allocated_in_the_innermost_loop_that_it_is_private_to():
    function = kernel(
        """
        n, m = T.int32(), T.int32()
        A, B = T.match_buffer(a, (n, 4, m)), T.match_buffer(b, (n, 4))
        t = T.alloc_buffer((1,))
        for i, j in T.grid(n, 4):
            for k0, k1 in T.grid((m + 2) // 3, 3):
                with T.block("b"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    vk = T.axis.reduce(m, k0 * 3 + k1)
                    T.where(k0 * 3 + k1 < m)
                    with T.init():
                        t[0] = 0.0
                    t[0] = t[0] + A[vi, vj, vk]
            B[i, j] = t[0]
        """,
        "a: T.handle, b: T.handle",
    )
    (site,) = analysis.allocation_sites(function).values()
    assert site.loop_var.name == "j"
    assert accepts(function, "parallel")


SYMBOLIC = """
    l, m, n = T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (l, m, n))
    B = T.match_buffer(b, {shape})
    for i, j, k in T.grid(l, m, n):
        with T.block("b"):
            vi, vj, vk = T.axis.remap("SSS", [i, j, k])
            B[{index}] = B[{index}] + A[vi, vj, vk]
"""


@pytest.mark.parametrize("factors", [None, [None, 8], [4, None]])
@pytest.mark.parametrize(
    ("shape", "index", "safe"),
    [
        ("(l, m, n)", "vi, vj, vk", True),
        ("(l * m * n,)", "(vi * m + vj) * n + vk", True),
        ("(l * m * n,)", "(vi * n + vj) * n + vk", False),
        ("(l, m)", "vi, vj", False),
    ],
)
def test_fused_loops_of_symbolic_extent(shape, index, safe, factors):
    function = kernel(SYMBOLIC.format(shape=shape, index=index), "a: T.handle, b: T.handle")
    sch = tir.Schedule(function)
    fused = sch.fuse(*sch.get_loops("b"))
    if factors:
        sch.split(fused, factors)
    assert accepts(sch.mod, "parallel") == safe
    if safe:
        assert_same_results(function, sch, sizes={"l": 2, "m": 3, "n": 5})


@pytest.mark.parametrize("shape", [(93, "m", 2), ("l", "m", 2, 2), ("l", 5, "m", 2)])
def test_fused_lanes_whose_last_digit_divides_the_vector(shape):
    shape = [te.var(each, "int64") if isinstance(each, str) else each for each in shape]
    a = te.placeholder(shape)
    function = te.create_prim_func([a, te.compute(shape, lambda *cell: a[cell] + 1, name="b")])
    sch = tir.Schedule(function)
    sch.vectorize(sch.split(sch.fuse(*sch.get_loops("b")), [None, 32])[1])
    assert_same_results(function, sch, sizes={"m": 3})


def test_an_inner_loop_cannot_give_up_the_order_that_a_vectorized_loop_needs():
    function = kernel(
        """
        for i, j in T.grid(4, 4):
            with T.block("b"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi + 1, vj + 1] = A[vi, vj]
        """,
        "A: T.Buffer((5, 5))",
    )
    sch = tir.Schedule(function)
    i, j = sch.get_loops("b")
    sch.vectorize(i)
    with pytest.raises(tir.ScheduleError, match="`i` could no longer be vectorized"):
        sch.parallel(j)


def test_a_ragged_tiled_matmul_needs_no_isl():
    program = """
        import sys
        from tirjit import tir
        from tirjit.script import from_source

        sch = tir.Schedule(from_source('''
        @T.prim_func
        def main(A: T.Buffer((1001, 517)), B: T.Buffer((517, 999)), C: T.Buffer((1001, 999))):
            for i, j, k in T.grid(1001, 999, 517):
                with T.block("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[vi, vj] = 0.0
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        '''))
        i, j, k = sch.get_loops("C")
        (i0, i1), (j0, j1) = sch.split(i, [None, 6]), sch.split(j, [None, 64])
        sch.reorder(j0, i0, k, i1, j1)
        sch.vectorize(j1)
        sch.parallel(j0)
        sch.decompose_reduction("C", k)
        print("islpy" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)]) == b"False\n"


@pytest.mark.parametrize("height", ["h", "5"])
def test_a_fused_and_tiled_convolution(height):
    function = kernel(
        f"""
        {"h = T.int64()" if height == "h" else ""}
        A = T.match_buffer(a, (2, {height} + 1, {height} + 1))
        B = T.match_buffer(b, (3, {height}, {height}))
        for o, y, x, c, p, q in T.grid(3, {height}, {height}, 2, 2, 2):
            with T.block("b"):
                vo, vy, vx, vc, vp, vq = T.axis.remap("SSSRRR", [o, y, x, c, p, q])
                with T.init():
                    B[vo, vy, vx] = 0.0
                B[vo, vy, vx] = B[vo, vy, vx] + A[vc, vy + vp, vx + vq] * W[vo, vc, vp, vq]
        """,
        "b: T.handle, a: T.handle, W: T.Buffer((3, 2, 2, 2))",
    )
    sch = tir.Schedule(function)
    o, y, x, *reduced = sch.get_loops("b")
    o0, o1 = sch.split(o, [None, 2])
    tile, row, lanes = sch.split(sch.fuse(y, x), [None, 3, 4])
    k0, k1 = sch.split(sch.fuse(*reduced), [None, 3])
    sch.reorder(o0, tile, row, k0, k1, o1, lanes)
    sch.parallel(sch.fuse(o0, tile))
    sch.vectorize(lanes)
    sch.decompose_reduction("b", k0)
    assert_same_results(function, sch, sizes={"h": 5} if height == "h" else {})


@pytest.mark.parametrize("factors", [None, [None, 8], [4, None]])
@pytest.mark.parametrize(("shift", "covered"), [(0, True), (1, False)])
def test_a_producer_under_a_fused_symbolic_loop_covers_its_buffer(factors, shift, covered):
    text = SYMBOLIC.format(shape="(l, m, n)", index="vi, vj, vk")
    text += f"    for i, j, k in T.grid(l, m, n):\n        A[i, j, k] = B[i, j + {shift}, k]\n"
    sch = tir.Schedule(kernel(text, "a: T.handle, b: T.handle"))
    fused = sch.fuse(*sch.get_loops("b"))
    if factors:
        sch.split(fused, factors)
    function = sch.mod["main"]
    *_, write, read, _ = analysis.collect_accesses(function.body, [function])
    assert analysis.is_covered(read, [write], (), ordered=True) == covered


def test_a_use_elsewhere_ends_the_privacy_that_an_untouched_loop_relies_on():
    function = kernel(BLUR.format(width=10))
    root = function.body.block
    loop = root.body.replace(kind=tir.ForKind.PARALLEL)
    old = root.replace(body=loop)
    function = function.with_body(function.body.replace(block=old))
    (temporary,), output = root.alloc_buffers, list(function.buffer_map.values())[1]

    def with_copy(source):
        new = old.replace(body=tir.SeqStmt([loop, tir.BufferStore(output, source[0], [39])]))
        return analysis.broken_loop_kind(old, [function, function.body], new)

    assert with_copy(output) is None
    assert "`tile` could no longer be parallel" in with_copy(temporary)
