import numba
import numpy as np
import pytest

import tirjit
from support.running import assert_same_results
from tirjit import tir
from tirjit.ir.traversal import find
from tirjit.plugins import IntrinsicSpec, plugin_manager
from tirjit.script import tir as T
from tirjit.tir.schedule.testing import verify_trace_roundtrip

either_target = pytest.mark.parametrize("target", ["interpreter", "llvm"])


def matmul(size=8, dtype="float32"):
    @T.prim_func
    def main(
        A: T.Buffer((size, 8), dtype), B: T.Buffer((12, 8), dtype), C: T.Buffer((size, 12), dtype)
    ):
        for i, j, k in T.grid(size, 12, 8):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vj, vk]

    return main


@T.prim_func
def update(a: T.handle, b: T.handle, c: T.handle):
    X = T.match_buffer(a, (4, 4), "float32", offset_factor=4, scope="global.A_reg")
    Y = T.match_buffer(b, (4, 4), "float32", offset_factor=4, scope="global.B_reg")
    Z = T.match_buffer(c, (4, 4), "float32", offset_factor=4, scope="global.accumulator")
    with T.block("root"):
        T.reads(Z[0:4, 0:4], X[0:4, 0:4], Y[0:4, 0:4])
        T.writes(Z[0:4, 0:4])
        for i, j, k in T.grid(4, 4, 4):
            with T.block(""):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                Z[vi, vj] = Z[vi, vj] + X[vi, vk] * Y[vj, vk]


@T.prim_func
def by_extern(a: T.handle, b: T.handle, c: T.handle):
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    X = T.match_buffer(a, (4, 4), "float32", offset_factor=4, strides=[sa, 1])
    Y = T.match_buffer(b, (4, 4), "float32", offset_factor=4, strides=[sb, 1])
    Z = T.match_buffer(c, (4, 4), "float32", offset_factor=4, strides=[sc, 1])
    with T.block("root"):
        T.reads(Z[0:4, 0:4], X[0:4, 0:4], Y[0:4, 0:4])
        T.writes(Z[0:4, 0:4])
        T.evaluate(
            T.call_extern(
                "test.tmm4",
                Z.access_ptr("w"),
                X.access_ptr("r"),
                Y.access_ptr("r"),
                sa,
                sb,
                sc,
                dtype="int32",
            )
        )


@T.prim_func
def by_vectors(a: T.handle, b: T.handle, c: T.handle):
    X = T.match_buffer(a, (4, 4), "float32", offset_factor=1)
    Y = T.match_buffer(b, (4, 4), "float32", offset_factor=1)
    Z = T.match_buffer(c, (4, 4), "float32", offset_factor=1)
    packed = T.alloc_buffer((4, 4), "float32")
    for j, k in T.grid(4, 4):
        with T.block("pack"):
            vj, vk = T.axis.remap("SS", [j, k])
            packed[vk, vj] = Y[vj, vk]
    for i, k in T.grid(4, 4):
        Z[i, 0:4] = Z[i, 0:4] + T.Broadcast(X[i, k], 4) * packed[k, 0:4]


@T.prim_func
def by_dense_pointers(
    X: T.Buffer((4, 4), "float32"), Y: T.Buffer((4, 4), "float32"), Z: T.Buffer((4, 4), "float32")
):
    T.call_extern("int32", "test.tmm4", Z.data, X.data, Y.data, 4, 4, 4)


@tirjit.register_func("test.tmm4")
@numba.njit
def tmm4(z, x, y, sa, sb, sc):
    for i in range(4):
        for j in range(4):
            for k in range(4):
                z[i * sc + j] += x[i * sa + k] * y[j * sb + k]
    return 0


@numba.njit
def on_arrays(x, y, z):
    for i in range(z.shape[0]):
        for j in range(z.shape[1]):
            for k in range(x.shape[1]):
                z[i, j] += x[i, k] * y[j, k]


def in_python(x, y, z):
    z += x @ y.T


@T.prim_func
def dot(a: T.handle, b: T.handle, Z: T.Buffer((), "float32")):
    n = T.int32()
    X, Y = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
    for k in range(n):
        with T.block("dot"):
            vk = T.axis.reduce(n, k)
            with T.init():
                Z[()] = T.float32(0)
            Z[()] = Y[vk] * X[vk] + Z[()]


@T.prim_func
def scale(X: T.Buffer((4,), "int32"), Y: T.Buffer((4,), "int32"), factor: T.int32):
    for i in range(4):
        Y[i] = X[i] * factor


@T.prim_func
def zero(Z: T.Buffer((4, 4), "float32")):
    for i, j in T.grid(4, 4):
        Z[i, j] = T.float32(0)


IMPLEMENTATIONS = {
    "extern": by_extern,
    "vectors": by_vectors,
    "arrays": on_arrays,
    "python": in_python,
}
for key, implementation in {**IMPLEMENTATIONS, "dense": by_dense_pointers}.items():
    tir.TensorIntrin.register(f"test.{key}", update, implementation)
tir.TensorIntrin.register("test.dot", dot, lambda x, y, z: z.fill(x @ y))
tir.TensorIntrin.register("test.zero", zero, lambda z: z.fill(0))
tir.TensorIntrin.register("test.scale", scale, lambda x, y, factor: np.multiply(x, factor, out=y))


def tiled(function, factor=4):
    sch = tir.Schedule(function, debug_mask="all")
    outer, inner = zip(
        *(sch.split(loop, [None, factor]) for loop in sch.get_loops("C")), strict=True
    )
    sch.reorder(*outer, *inner)
    return sch, outer, inner


@either_target
@pytest.mark.parametrize("kind", IMPLEMENTATIONS)
def test_tiles_round_a_micro_kernel_can_be_reordered_and_parallel(kind, target):
    sch, (i, j, k), inner = tiled(function := matmul())
    sch.tensorize(inner[0], f"test.{kind}")
    sch.reorder(k, j, i)
    sch.parallel(j)
    assert len(sch.get("C_o").match_buffers) == 3
    assert_same_results(function, sch, target=target)


@pytest.mark.parametrize("kind", ["extern", "vectors", "arrays"])
def test_the_reduction_cannot_be_parallel(kind):
    sch, (_, _, k), inner = tiled(matmul())
    sch.tensorize(inner[0], f"test.{kind}")
    with pytest.raises(tir.ScheduleError, match="cannot run at once"):
        sch.parallel(k)


@either_target
@pytest.mark.parametrize("early", [None, "extern", "arrays"])
def test_cached_tiles(early, target):
    sch, (i, j, k), inner = tiled(function := matmul())
    block = sch.blockize(inner[0])
    if early:
        sch.tensorize(block, f"test.{early}")
    for index, scope in enumerate(["global.A_reg", "global.B_reg"]):
        sch.compute_at(sch.cache_read(block, index, scope), k)
    sch.reverse_compute_at(sch.cache_write(block, 0, "global.accumulator"), j)
    init = sch.decompose_reduction(block, k)
    sch.tensorize(init, "test.zero")
    if not early:
        sch.tensorize(block, "test.extern")
    sch.parallel(i)
    assert_same_results(function, sch, target=target)
    allocations = find(tirjit.lower(sch.mod)["main"], tir.Allocate)
    assert [each.extents[0].value for each in allocations] == [16, 16, 16]
    verify_trace_roundtrip(sch, function)
    tirjit.ir.assert_structural_equal(tirjit.script.from_source(sch.mod.script()), sch.mod)


@either_target
def test_a_dense_pointer_into_a_wider_buffer_is_an_error(target):
    sch, _, inner = tiled(function := matmul())
    sch.tensorize(inner[0], "test.dense")
    with pytest.raises(tirjit.TVMError, match="Give the window variable strides"):
        assert_same_results(function, sch, target=target)


@either_target
def test_a_description_with_a_size_and_an_init(target):
    sch = tir.Schedule(function := matmul())
    i, _, k = sch.get_loops("C")
    sch.tensorize(k, "test.dot")
    sch.parallel(i)
    assert_same_results(function, sch, target=target)


def test_an_init_is_not_repeated_for_each_part_of_a_reduction():
    sch = tir.Schedule(matmul())
    _, inner = sch.split(sch.get_loops("C")[2], [None, 4])
    with pytest.raises(tir.ScheduleError, match="in different iterations"):
        sch.tensorize(inner, "test.dot")


@pytest.mark.parametrize("shift", [1, 4])
def test_an_output_may_not_overlap_an_input(shift):
    @T.prim_func
    def shifted(A: T.Buffer((20,), "int32")):
        for i in range(16):
            with T.block("A"):
                vi = T.axis.spatial(16, i)
                A[vi + shift] = A[vi] * 3

    sch = tir.Schedule(shifted)
    outer, inner = sch.split(sch.get_loops("A")[0], [None, 4])
    if shift < 4:
        with pytest.raises(tir.ScheduleError, match="may overlap"):
            sch.tensorize(inner, "test.scale")
        return
    sch.tensorize(inner, "test.scale")
    assert_same_results(shifted, sch, target="llvm")
    with pytest.raises(tir.ScheduleError, match="cannot run at once"):
        sch.parallel(outer)


@pytest.mark.parametrize(
    ("function", "factor", "order", "name", "message"),
    [
        (matmul(), 2, (0, 1, 2), "extern", "`i_1` has extent 2, but its loop `i` has extent 4"),
        (matmul(dtype="int32"), 4, (0, 1, 2), "extern", "`C` is int32, but its `Z` is float32"),
        (matmul(7), 4, (0, 1, 2), "extern", "only it runs under the condition"),
        (matmul(), 4, (0, 2, 1), "extern", "does not move through `C`"),
        (matmul(), 4, (0, 1, 2), "zero", "loop `k_1` where the description has a store to `Z"),
        (matmul(), 4, (0, 1, 2), "extren", "Did you mean `test.extern`"),
    ],
)
def test_a_mismatch_is_explained_and_changes_nothing(function, factor, order, name, message):
    sch, _, inner = tiled(function, factor)
    sch.reorder(*(inner[place] for place in order))
    before = sch.mod
    with pytest.raises(tir.ScheduleError, match=message):
        sch.tensorize(inner[0], f"test.{name}")
    tirjit.ir.assert_structural_equal(sch.mod, before)
    assert len(sch.get_loops("C")) == 6


def test_registration():
    assert tirjit.s_tir.TensorIntrin.get("test.vectors").impl is by_vectors
    assert tir.function.TensorIntrin.get("test.none", allow_missing=True) is None
    with pytest.raises(ValueError, match="override=True"):
        tir.TensorIntrin.register("test.vectors", update, by_vectors)
    with pytest.raises(ValueError, match=r"takes `X: float32\[4, 4\]`, but .* `X: int32\[4\]`"):
        tir.TensorIntrin.register("test.wrong", update, scale)


def test_a_plugin_gives_an_intrinsic():
    class Plugin:
        @tirjit.hookimpl
        def tirjit_intrinsics(self):
            return [IntrinsicSpec("acme.tile", update, in_python)]

    sch, _, inner = tiled(function := matmul())
    with plugin_manager().registered(Plugin(), "acme"):
        sch.tensorize(inner[0], "acme.tile")
    assert "acme.tile" in sch.mod.script()
    assert_same_results(function, sch)
