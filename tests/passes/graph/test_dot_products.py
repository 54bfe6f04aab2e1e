"""UseDotProducts."""

import itertools

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir
from tirjit.ir.interpreter import run, run_graph
from tirjit.ir.traversal import find
from tirjit.passes.graph import LegalizeOps, MarkConstantParams
from tirjit.passes.graph.dot_products import UseDotProducts
from tirjit.script import tir as T

CPUS = ("cascadelake", "haswell", "x86-64", "neoverse-n1")
SIGNS = list(itertools.product(("uint8", "int8"), repeat=2))


def drawn(dtype, *shape, limits=None):
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = np.random.default_rng(shape).integers(2 * low - high, 2 * high - low, shape)
    return values.clip(low, high).astype(dtype)  # Most are extremes.


def rewritten(module, cpu):
    with tirjit.target.Target(f"llvm -mcpu={cpu}"):
        result = UseDotProducts()(module)
    assert relax.analysis.well_formed(result)
    return result


def intrinsics(module):
    kernels = module.functions.values()
    names = {call.intrinsic for each in kernels for call in find(each, tir.Call)}
    return {name for name in names if name.startswith("dot")}


def wide(value):
    return value.astype("int32")


def product(left, right, depth):
    """Give a kernel with a zero point for each row and for each column."""
    a, b = te.placeholder((3, depth), left, "A"), te.placeholder((depth, 4), right, "B")
    y, z = te.placeholder((3,), left, "Y"), te.placeholder((4,), right, "Z")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute(
        (3, 4), lambda i, j: te.sum((wide(a[i, k]) - wide(y[i])) * (wide(b[k, j]) - wide(z[j])), k)
    )
    return tirjit.IRModule({"main": te.create_prim_func([a, b, y, z, c])})


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("left", "right"), [*SIGNS, ("int16", "uint8"), ("uint16", "int16")])
def test_zero_points_and_any_depth(left, right, cpu):
    module = rewritten(product(left, right, te.var("n")), cpu)
    assert bool(intrinsics(module)) != (cpu == "neoverse-n1" and "16" in left)
    for depth in (0, 1, 5, 8):
        a, b, y, z = drawn(left, 3, depth), drawn(right, depth, 4), drawn(left, 3), drawn(right, 4)
        run(module["main"], a, b, y, z, c := np.ones((3, 4), "int32"))
        assert (c == (wide(a) - y[:, None]) @ (wide(b) - z)).all()


def layer(call, dtype, shape, weights):
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo(shape, dtype))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(call(x, relax.const(weights), out_dtype="int32")))
    return builder.get()


def result_of(module, x):
    return run_graph(module["main"], x, module=module)


def legalized(module):
    return MarkConstantParams()(LegalizeOps()(module))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_constant_weights_become_words(left, right, cpu):
    x, weights = drawn(left, 1, 29), drawn(right, 29, 9)
    module = rewritten(legalized(layer(relax.op.matmul, left, x.shape, weights)), cpu)
    assert {str(each.data.dtype) for each in find(module["main"], relax.Constant)} == {"int32"}
    assert (result_of(module, x) == wide(x) @ weights).all()


@pytest.mark.parametrize(
    ("dtype", "limits", "intrinsic"),
    [
        ("int8", (-64, 64), "dot_u8s8_saturated"),
        ("uint8", (64, 192), "dot_u8s8_saturated"),
        ("int8", (-65, 0), "dot_s16s16"),
        ("int8", (0, 65), "dot_s16s16"),
    ],
)
def test_it_saturates_only_where_the_weights_show_that_it_cannot(dtype, limits, intrinsic):
    x, weights = np.full((1, 32), 255, "uint8"), drawn(dtype, 32, 8, limits=limits)
    module = rewritten(legalized(layer(relax.op.matmul, "uint8", x.shape, weights)), "haswell")
    assert intrinsics(module) == {intrinsic}
    assert (result_of(module, x) == wide(x) @ weights).all()


@pytest.mark.parametrize("cpu", ["cascadelake", "haswell"])
def test_open_rows_in_machine_code(cpu):
    weights = drawn("int8", 67, 37, limits=(-64, 64))
    module = layer(relax.op.matmul, "int8", (tir.Var("n", "int64"), 67), weights)
    machine = relax.VirtualMachine(tirjit.compile(module, f"llvm -mcpu={cpu}"), tirjit.cpu())
    for x in (drawn("int8", rows, 67) for rows in (1, 23)):
        assert (np.from_dlpack(machine["main"](x)) == wide(x) @ weights).all()


def test_a_grouped_convolution():
    x, weights = drawn("int8", 1, 14, 3, 4), drawn("uint8", 6, 7, 3, 3)

    def convolved(*operands, out_dtype):
        return relax.op.nn.conv2d(*operands, groups=2, out_dtype=out_dtype)

    module = legalized(layer(convolved, "int8", x.shape, weights))
    assert intrinsics(changed := rewritten(module, "cascadelake")) == {"dot_u8s8"}
    assert (result_of(changed, x) == result_of(module, x)).all()


def test_plain_loops_that_read_one_operand_twice_and_add_to_their_result():
    @T.prim_func
    def gram(A: T.Buffer((20, 35), "int8"), C: T.Buffer((20, 20), "int32")):
        for i, j, k in T.grid(20, 20, 35):
            C[i, j] += T.int32(A[i, k]) * T.int32(A[j, k])

    built, a, c = tirjit.compile(gram, "llvm -mcpu=haswell"), drawn("int8", 20, 35), np.eye(20)
    built(a, total := wide(c))
    assert "dot_s16s16" in built.get_source()
    assert (total == c + wide(a) @ a.T).all()


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_stage_that_widens_is_dropped_unless_its_source_changes(is_overwritten):
    @T.prim_func
    def kernel(
        A: T.Buffer((3, 8), "int8"), B: T.Buffer((3, 8), "int8"), C: T.Buffer((3, 3), "int32")
    ):
        W = T.alloc_buffer((3, 8), "int32")
        for i, k in T.grid(3, 8):
            with T.block("W"):
                vi, vk = T.axis.remap("SS", [i, k])
                W[vi, vk] = T.int32(A[vi, vk]) - 3
        for i, k in T.grid(3, 8):
            with T.block("change"):
                vi, vk = T.axis.remap("SS", [i, k])
                if is_overwritten:
                    A[vi, vk] = T.int8(1)
                else:
                    B[vi, vk] = T.int8(1)
        for i, j, k in T.grid(3, 3, 8):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 7
                C[vi, vj] += W[vi, vk] * T.int32(B[vj, vk])

    module = rewritten(tirjit.IRModule({"main": kernel}), "cascadelake")
    assert ("W[" in module.script()) == is_overwritten != bool(intrinsics(module))
    run(
        module["main"], drawn("int8", 3, 8), b := drawn("int8", 3, 8), c := np.eye(3, dtype="int32")
    )
    assert (c == 7 + (wide(drawn("int8", 3, 8)) - 3) @ b.T).all()


@pytest.mark.parametrize(
    "term",
    [
        lambda a, b, i, j, k: wide(a[i, k] * b[k, j]),
        lambda a, b, i, j, k: wide(a[i, 7 - k]) * wide(b[k, j]),
        lambda a, b, i, j, k: wide(a[k, k]) * wide(b[k, j]),
        lambda a, b, i, j, k: (wide(a[i, k]) - wide(a[0, k])) * wide(b[k, j]),
        lambda a, b, i, j, k: a[i, k].astype("int64") * b[k, j].astype("int64"),
    ],
)
def test_what_it_leaves_alone(term):
    a, b = (te.placeholder((8, 8), "int8", name) for name in "AB")
    k = te.reduce_axis((0, 8), "k")
    c = te.compute((8, 8), lambda i, j: te.sum(term(a, b, i, j, k), k))
    module = tirjit.IRModule({"main": te.create_prim_func([a, b, c])})
    assert not intrinsics(rewritten(module, "cascadelake"))


def test_a_stage_that_widens_only_some_elements():
    @T.prim_func
    def kernel(
        A: T.Buffer((3, 8), "int8"), W: T.Buffer((3, 8), "int32"), C: T.Buffer((3, 3), "int32")
    ):
        for i, k in T.grid(3, 8):
            with T.block("W"):
                vi, vk = T.axis.remap("SS", [i, k])
                T.where(k < 5)
                W[vi, vk] = T.int32(A[vi, vk])
        for i, j, k in T.grid(3, 3, 8):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] += W[vi, vk] * T.int32(A[vj, vk])

    module = rewritten(tirjit.IRModule({"main": kernel}), "cascadelake")
    a, w, c = drawn("int8", 3, 8), np.ones((3, 8), "int32"), np.eye(3, dtype="int32")
    run(module["main"], a, w, c)
    assert (c == w @ a.T).all()
