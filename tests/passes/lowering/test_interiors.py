"""Interiors have no masks or clamps, and splitting changes no result at any size."""

import itertools

import numpy as np
import pytest

import tirjit
from tirjit import te, tir, topi
from tirjit.ir.tir.nests import EDGES
from tirjit.ir.traversal import find
from tirjit.script import tir as T

CPUS = ["haswell", "icelake-server", "neoverse-n1"]
N = te.var("n", "int64")
SIZES = [1, 2, 7, 8, 9, 10, 17, 31, 32, 33, 34, 41, 66, 100]


def target(cpu):
    return tirjit.target.Target(f"llvm -mcpu={cpu}")


def clamp(j, n):
    return te.min(te.max(j, 0), n - 1)


def guarded(read, j, n):
    return te.if_then_else(te.all(j >= 0, j < n), read(j), tir.const(0, read(j).dtype))


ROWS = {  # The length of the result, one element, and the whole row by NumPy.
    "tail": (lambda n: n, lambda a, j, n: a(j) + a(j), lambda a: a + a),
    "constant": (
        lambda n: n + 5,
        lambda a, j, n: guarded(a, j - 3, n),
        lambda a: np.pad(a, (3, 2)),
    ),
    "wide": (
        lambda n: n + 90,
        lambda a, j, n: guarded(a, j - 70, n),
        lambda a: np.pad(a, (70, 20)),
    ),
    "edge": (
        lambda n: n + 3,
        lambda a, j, n: a(clamp(j - 1, n)),
        lambda a: np.pad(a, (1, 2), "edge"),
    ),
    "wrap": (lambda n: n + 5, lambda a, j, n: a((j - 2) % n), lambda a: np.pad(a, (2, 3), "wrap")),
    "periodic": (
        lambda n: n,
        lambda a, j, n: a((j + 1) % n) + a((j + n - 1) % n),
        lambda a: np.roll(a, 1) + np.roll(a, -1),
    ),
    "boundary": (
        lambda n: n,
        lambda a, j, n: te.if_then_else(te.any(j == 0, j == n - 1), a(j), a(j - 1) + a(j + 1)),
        lambda a: np.concatenate([a[:1], a[:-2] + a[2:], a[1:][-1:]]),
    ),
    "concat": (
        lambda n: 3 * n,
        lambda a, j, n: te.if_then_else(
            j < n, a(j), te.if_then_else(j < 2 * n, a(j - n) + a(j - n), a(3 * n - 1 - j))
        ),
        lambda a: np.concatenate([a, a + a, a[::-1]]),
    ),
    "doubled": (
        lambda n: 2 * n,
        lambda a, j, n: a(clamp((j - 1) // 2, n)) + a(clamp((j + 1) // 2, n)),
        lambda a: np.pad(a.repeat(2), 1, "edge")[:-2] + np.pad(a.repeat(2), 1, "edge")[2:],
    ),
    "repeated": (lambda n: 4 * n, lambda a, j, n: a(j // 4), lambda a: a.repeat(4)),
    "strided": (
        lambda n: n // 2 + 2,
        lambda a, j, n: guarded(a, 2 * j - 1, n),
        lambda a: np.pad(a, (1, 4))[::2][: len(a) // 2 + 2],
    ),
}


def in_strips(kind, n, dtype="float32", parallel=False):
    length, element, _ = ROWS[kind]
    a = te.placeholder((n,), dtype, "A")
    zero = tir.const(0, dtype)
    b = te.compute((length(n),), lambda j: te.if_then_else(n > 0, element(a, j, n), zero), "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    strips, lanes = sch.split(sch.get_loops("B")[0], [None, 32])
    sch.vectorize(lanes)
    if parallel:
        sch.parallel(strips)
    return sch.mod


def check(kernel, kind, n, dtype="float32"):
    a = np.random.default_rng(n).integers(1, 100, n).astype(dtype)
    expected = ROWS[kind][2](a)
    fenced = np.full(len(expected) + 64, 111, dtype)
    kernel(a, fenced[32:-32])
    np.testing.assert_array_equal(fenced, np.pad(expected, 32, constant_values=111))


def lowered(module, cpu):
    with target(cpu):
        (function,) = tirjit.lower(module).functions.values()
    return function


def is_plain(loop):
    stores = list(find(loop, tir.BufferStore))
    accesses = [*stores, *(load for store in stores for load in find(store, tir.BufferLoad))]
    return all(e.predicate is None and isinstance(e.indices[0], tir.Ramp) for e in accesses)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_open_sizes(kind, dtype):
    kernel = tirjit.build(in_strips(kind, te.var("n", "int64"), dtype))
    for n in [*SIZES, 1000]:
        check(kernel, kind, n, dtype)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("cpu", CPUS)
def test_each_cpu_s_split_keeps_results(kind, cpu):
    for n, parallel in [(41, False), (66, False), (100, True)]:
        function = lowered(in_strips(kind, n, parallel=parallel), cpu)
        check(tirjit.build(function, target="interpreter"), kind, n)
    for parallel in (False, True):
        function = lowered(in_strips(kind, te.var("n", "int64"), parallel=parallel), cpu)
        for n in SIZES:
            check(tirjit.build(function, target="interpreter"), kind, n)


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize("n", [1001, te.var("n", "int64")], ids=["fixed", "open"])
def test_interiors_are_plain_and_edges_have_one_copy(kind, n):
    function = lowered(in_strips(kind, n, parallel=True), "haswell")
    assert is_plain(next(find(function, tir.For)))
    assert sum(EDGES in each.annotations for each in find(function, tir.For)) <= 1
    assert len(list(find(function, tir.BufferStore))) <= (4 if kind in ("concat", "wide") else 2)


def in_rows(kind, n, cpu):
    length, element, _ = ROWS[kind]
    a = te.placeholder((2, n), "float32", "A")
    b = te.compute(
        (2, length(n)),
        lambda i, j: te.if_then_else(n > 0, element(lambda k: a[i, k], j, n), 0.0),
        "B",
    )
    with target(cpu):
        return lowered(tirjit.auto_schedule(te.create_prim_func([a, b])).mod, cpu)


@pytest.mark.parametrize(("kind", "cpu"), list(zip(ROWS, itertools.cycle(CPUS))))
def test_rows_of_any_length_in_segments(kind, cpu):
    def run(function, n):
        a = np.random.default_rng(n).integers(1, 100, (2, n)).astype("float32")
        expected = np.stack([ROWS[kind][2](row) for row in a])
        tirjit.build(function, target="interpreter")(a, out := np.zeros_like(expected))
        np.testing.assert_array_equal(out, expected)

    general = in_rows(kind, N, cpu)
    for n in (1, 2, 3, 4, 5, 8, 9, 10, 16, 19):
        run(general, n)
    for n in (3, 7, 27):
        run(fixed := in_rows(kind, n, cpu), n)
    if cpu != "icelake-server" and kind != "strided":
        assert all(each.predicate is None for each in find(fixed, tir.BufferStore))


def test_a_tail_stays_masked_where_masks_are_free():
    function = lowered(in_strips("tail", 1001), "icelake-server")
    (store,) = find(function, tir.BufferStore)
    assert store.predicate is not None


@pytest.mark.parametrize("cpu", CPUS)
def test_an_update_runs_once_for_each_element(cpu):
    @T.prim_func
    def update(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        for j in T.vectorized(n):
            A[j] = A[j] + T.if_then_else(j < 3 or j >= n - 2, 1.0, 2.0)

    kernel = tirjit.build(lowered(update, cpu), target="interpreter")
    for n in [0, *SIZES]:
        a = np.zeros(n, "float32")
        kernel(a)
        assert a.tolist() == [1 if j < 3 or j >= n - 2 else 2 for j in range(n)]


def test_strips_that_depend_on_each_other_or_on_their_number_stay():
    @T.prim_func
    def carried(A: T.Buffer((132,), "float32")):
        for s in range(4):
            for j in T.vectorized(32):
                if s * 32 + j < 100:
                    A[s * 32 + j + 32] = A[s * 32 + j] + 1.0

    @T.prim_func
    def numbered(A: T.Buffer((100,), "float32")):
        for s in range(4):
            for j in T.vectorized(32):
                if s * 32 + j < 100:
                    A[s * 32 + j] = T.Cast("float32", s)

    for function in (carried, numbered):
        (store,) = find(lowered(function, "haswell"), tir.BufferStore)
        assert store.predicate is not None


@pytest.mark.parametrize(("stride", "reducer"), list(itertools.product([1, 2], ["sum", "max"])))
@pytest.mark.parametrize("cpu", CPUS)
def test_windows(stride, reducer, cpu):
    m, n = te.var("m", "int64"), te.var("n", "int64")
    a = te.placeholder((2, m + 2, n * stride + 2), "float32", "A")
    y, x = te.reduce_axis((0, 3), "y"), te.reduce_axis((0, 3), "x")
    b = te.compute(
        (2, m, n), lambda c, i, j: getattr(te, reducer)(a[c, i + y, j * stride + x], [y, x]), "B"
    )
    with target(cpu):
        module = tirjit.auto_schedule(te.create_prim_func([b, a])).mod
    kernel = tirjit.build(lowered(module, cpu), target="interpreter")
    for rows, columns in [(1, 1), (5, 9), (2, 35), (4, 16)]:
        shape = 2, rows + 2, columns * stride + 2
        given = np.random.default_rng(0).integers(-9, 9, shape).astype("float32")
        out = np.empty((2, rows, columns), "float32")
        kernel(out, given)
        windows = np.lib.stride_tricks.sliding_window_view(given, (3, 3), (1, 2))
        expected = getattr(windows, reducer)((-1, -2))[:, :, : columns * stride : stride]
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_a_transpose_of_open_sizes(dtype):
    m, n = te.var("m", "int64"), te.var("n", "int64")
    a = te.placeholder((m, n), dtype, "A")
    kernel = tirjit.compile(te.create_prim_func([a, te.compute((n, m), lambda i, j: a[j, i])]))
    for shape in itertools.product([0, 1, 2, 3, 4, 5, 9, 17, 64, 66, 131], repeat=2):
        given = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
        out = np.empty(shape[::-1], dtype)
        kernel(given, out)
        np.testing.assert_array_equal(out, given.T)


@pytest.mark.parametrize("cpu", CPUS)
def test_each_cpu_s_squares_keep_results(cpu):
    a, b = te.placeholder((2, N, 19), "float32", "A"), te.placeholder((N,), "float32", "B")
    c = te.compute((2, 19, N), lambda k, i, j: a[k, j, i] * 2 + b[j])
    with target(cpu):
        function = lowered(tirjit.auto_schedule(te.create_prim_func([a, b, c])).mod, cpu)
    assert "transposed" not in function.script() and "Shuffle" in function.script()
    for n in (1, 3, 5, 11, 17, 67):
        x = np.arange(38 * n, dtype="float32").reshape(2, n, 19)
        y, out = -np.arange(n, dtype="float32"), np.zeros((2, 19, n), "float32")
        tirjit.build(function, target="interpreter")(x, y, out)
        np.testing.assert_array_equal(out, x.transpose(0, 2, 1) * 2 + y)


@pytest.mark.parametrize(("pitch", "is_update"), [(7, False), (13, True)])
def test_a_transpose_keeps_its_order_where_that_matters(pitch, is_update):
    @T.prim_func
    def transpose(A: T.Buffer((13, 11), "float32"), B: T.Buffer((143,), "float32")):
        for i in range(11):
            for j in T.vectorized(13):
                B[i * pitch + j] = A[j, i] + (B[i * pitch + j] if is_update else 0.0)

    a = np.arange(143, dtype="float32").reshape(13, 11)
    results = np.ones((2, 143), "float32")
    for kind, out in zip(("llvm", "interpreter"), results, strict=True):
        tirjit.build(transpose, target=kind)(a, out)
    np.testing.assert_array_equal(*results)


def test_short_rows_are_joined_as_one_long_row():
    batch, m, k = 3, te.var("m", "int64"), te.var("k", "int64")
    a, b = te.placeholder((batch, m, N), "float32"), te.placeholder((batch, k, N), "float32")
    function = te.create_prim_func([a, b, topi.concatenate([a, b], 1)])
    stores = find(tirjit.lower(tirjit.auto_schedule(function).mod)["main"], tir.BufferStore)
    assert sum(isinstance(e.value, tir.BufferLoad) and is_plain(e) for e in stores) >= 2
    kernel = tirjit.compile(function)
    for first, second, n in itertools.product([0, 1, 5, 700], [0, 1, 9], [0, 1, 3, 7, 40]):
        parts = [np.random.default_rng(n).random((batch, e, n), "float32") for e in (first, second)]
        kernel(*parts, out := np.empty((batch, first + second, n), "float32"))
        np.testing.assert_array_equal(out, np.concatenate(parts, 1))


def test_a_batch_that_becomes_the_last_axis_has_a_variant_for_one():
    a = te.placeholder((N, 21, te.var("m", "int64")), "float32")
    kernel = tirjit.compile(te.create_prim_func([a, topi.transpose(a, (2, 1, 0))]))
    assert "if n == 1:" in kernel.get_source() and "gather" not in kernel.get_source()
    for shape in itertools.product([0, 1, 2, 9], [21], [0, 1, 6, 70]):
        given = np.random.default_rng(0).random(shape, "float32")
        kernel(given, out := np.empty(shape[::-1], "float32"))
        np.testing.assert_array_equal(out, given.T)


def test_rows_of_half_floats_are_chosen_and_copied():
    m, n = te.var("m", "int64"), te.var("n", "int64")
    a, b = (te.placeholder((m, n), "float16", name) for name in "AB")
    kernel = tirjit.compile(te.create_prim_func([a, b, topi.concatenate([a, b], 0)]))
    for shape in [(1, 1), (3, 45), (2, 64)]:
        given = np.random.default_rng(0).normal(size=(2, *shape)).astype("float16")
        out = np.empty((2 * shape[0], shape[1]), "float16")
        kernel(*given, out)
        np.testing.assert_array_equal(out, np.concatenate(given))


def test_a_sum_over_fused_open_axes_is_vectorized():
    a = te.placeholder((8, te.var("m", "int64"), te.var("n", "int64")), "float32", "A")
    module = tirjit.auto_schedule(te.create_prim_func([a, topi.sum(a, (1, 2))])).mod
    (function,) = tirjit.lower(module).functions.values()
    loads = [e for store in find(function, tir.BufferStore) for e in find(store, tir.BufferLoad)]
    assert all(each.dtype.lanes > 1 for each in loads if each.buffer.name == "A")
    kernel = tirjit.build(module)
    for shape in [(0, 3), (3, 0), (1, 1), (5, 9), (70, 70)]:
        out = np.empty(8, "float32")
        kernel(np.ones((8, *shape), "float32"), out)
        assert (out == np.prod(shape)).all()


def test_a_task_divides_by_open_sizes_only_when_it_starts():
    shape = [te.var(name, "int64") for name in "mn"]
    a = te.placeholder(shape, "float32", "A")
    b = te.compute((*shape[::-1], 3), lambda j, i, k: te.if_then_else(k < i, a[i, j], 0.0), "B")
    sch = tir.Schedule(te.create_prim_func([a, b]))
    sch.parallel(sch.fuse(*sch.get_loops("B")[:2]))
    (store,) = find(lowered(sch.mod, "haswell"), tir.BufferStore)
    assert not [e for kind in (tir.Div, tir.Mod, tir.FloorDiv) for e in find(store, kind)]
    given, out = np.arange(20, dtype="float32").reshape(4, 5), np.empty((5, 4, 3), "float32")
    tirjit.build(sch.mod)(given, out)
    np.testing.assert_array_equal(out, given.T[..., None] * np.tri(4, 3, -1))
