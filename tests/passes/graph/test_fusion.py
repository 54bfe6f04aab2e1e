"""AnnotateTIROpPattern, FuseOps, FuseTIR and the pipelines."""

import re

import numpy as np
import pytest

import tirjit as tvm
from support.graphs import assert_same_graph, call, graph_of, random_graph, random_inputs, run_graph
from tirjit import relax, te, tir, topi
from tirjit.ir.traversal import find
from tirjit.relax import transform
from tirjit.script import ir as I, relax as R, tir as T

N, M = tir.Var("n", "int64"), tir.Var("m", "int64")
op, nn = relax.op, relax.op.nn


def emit(value):
    return relax.BlockBuilder.current().emit(value)


def fused(module):
    for make in (transform.LegalizeOps, transform.FuseOps, transform.FuseTIR):
        module = make()(module)
    return module


def kernels(module):
    calls = find(module["main"], relax.Call)
    return [each.args[0].name_hint for each in calls if each.op == tvm.ir.Op.get("relax.call_tir")]


@pytest.mark.parametrize("seed", range(20))
def test_each_pass_keeps_the_results_of_a_random_graph(seed):
    module = random_graph(seed)
    grouped = transform.FuseOps()(transform.AnnotateTIROpPattern()(transform.LegalizeOps()(module)))
    merged = transform.FuseTIR()(grouped)
    assert_same_graph(module, grouped)
    assert_same_graph(module, merged)
    assert {name.name_hint for name in merged.functions} == {"main", *kernels(merged)}


@pytest.mark.parametrize("seed", [20, 21])
def test_compiled_random_graph(seed):
    module = random_graph(seed, steps=6)
    assert_same_graph(module, module, target="llvm")


@pytest.mark.parametrize(
    ("compute", "shapes", "pattern"),
    [
        (nn.relu, [(3, 4)], 0),
        (op.add, [(3, 4), (4,)], 0),
        (op.add, [(3, 1), (4,)], 1),
        (lambda x: op.broadcast_to(x, (3, 4)), [(4,)], 1),
        (op.permute_dims, [(3, 4)], 2),
        (lambda x: op.reshape(x, (12,)), [(3, 4)], 2),
        (lambda x: op.sum(x, axis=1), [(N, 4)], 3),
        (op.matmul, [(3, 4), (4, 5)], 4),
        (op.matmul, [(1, 4), (4, 5)], 4),
        (nn.softmax, [(3, 4)], 4),
        (lambda x: nn.max_pool2d(x, (2, 2)), [(1, 2, 4, 4)], 4),
        (lambda x: op.cumsum(x, 1), [(3, 4)], 8),
    ],
)
def test_op_pattern(compute, shapes, pattern):
    module = transform.AnnotateTIROpPattern()(transform.LegalizeOps()(graph_of(compute, *shapes)))
    assert module[kernels(module)[0]].attrs["op_pattern"] == pattern


def gelu_layer(x, w):
    y = emit(op.matmul(x, w))
    return y * emit(op.erf(y))


def spelt_norm(x):
    centred = emit(x - op.mean(x, [1], True))
    return op.divide(centred, op.sqrt(op.mean(centred * centred, [1], True)))


def used_later(x):
    y = emit(op.exp(x))
    return relax.Tuple([y, op.tanh(op.sin(y))])


def halves(x):
    parts = emit(op.split(op.exp(x), 2, 1))
    return op.add(parts[0], parts[1])


SQUARE = (4, 4)
GROUPS = {
    "fused_matmul_add_relu": (
        lambda x, w, b: nn.relu(op.linear(x, w, b)), (N, 4), (5, 4), (5,)
    ),
    "fused_matmul_relu matmul": (
        lambda x, w: op.matmul(nn.relu(op.matmul(x, w)), w), SQUARE, SQUARE
    ),
    "fused_conv2d_relu max_pool2d": (
        lambda x, w: nn.max_pool2d(nn.relu(nn.conv2d(x, w, padding=1)), (2, 2)),
        (1, 2, 4, 4),
        (2, 2, 3, 3),
    ),
    "fused_matmul_erf_multiply": (gelu_layer, SQUARE, SQUARE),
    "fused_matmul_add softmax": (lambda x: nn.softmax(op.add(op.matmul(x, x), x)), SQUARE),
    "softmax matmul": (lambda x: op.matmul(nn.softmax(x), x), SQUARE),
    "fused_matmul_softmax_matmul1": (
        lambda x: op.matmul(nn.softmax(op.matmul(x, op.permute_dims(x))), x), (N, 4)
    ),
    "fused_mean_subtract_multiply_mean_sqrt_divide": (spelt_norm, (N, M)),
    "matmul reshape relu": (lambda x: nn.relu(op.reshape(op.matmul(x, x), (2, 8))), SQUARE),
    "exp fused_sin_tanh": (used_later, SQUARE),
    "fused_exp_split_add": (halves, (N, 4)),
    "fused_exp_split": (lambda x: op.split(op.exp(x), 2, 1), (N, 4)),
    "exp cumsum sin": (lambda x: op.sin(op.cumsum(op.exp(x), 1)), SQUARE),
    "reshape fused_exp_sin": (lambda x: op.sin(op.exp(op.reshape(x, (N * M,)))), (N, M)),
    "fused_full_add": (lambda x: op.add(op.full((M, 1), relax.const(2.0)), x), (M, N)),
}  # fmt: skip


@pytest.mark.parametrize("names", GROUPS)
def test_groups(names):
    module = graph_of(*GROUPS[names])
    assert kernels(fused(module)) == names.split()
    assert_same_graph(module, fused(module))


def test_fused_functions_are_private_and_primitive_and_print():
    module = graph_of(*GROUPS["reshape fused_exp_sin"])
    grouped = transform.FuseOps()(transform.LegalizeOps()(module))
    assert dict(grouped["fused_exp_sin"].attrs) == {"Primitive": 1}
    for each in (grouped, transform.FuseTIR()(grouped)):
        tvm.ir.assert_structural_equal(tvm.script.from_source(each.script()), each)


def test_level_zero_fuses_nothing():
    module = transform.LegalizeOps()(graph_of(used_later, SQUARE))
    tvm.ir.assert_structural_equal(transform.FuseOps(0)(module), module)
    with tvm.transform.PassContext(opt_level=0):
        tvm.ir.assert_structural_equal(transform.FuseOps()(module), module)


@pytest.mark.parametrize("value", [0.1, -0.0, np.nan, -np.inf])
def test_scalar_constants_become_literals(value):
    module = graph_of(lambda x: op.tanh(x * value), SQUARE)
    assert len(fused(module)["fused_multiply_tanh"].params) == 2
    assert_same_graph(module, fused(module))


def test_a_long_chain_is_cut_into_equal_kernels():
    def chain(x):
        for _ in range(32 * 40):
            x = emit(op.sin(x))
        return x

    names = kernels(fused(graph_of(chain, SQUARE)))
    assert (len(names), len(set(names))) == (40, 1)


@pytest.mark.parametrize("target", ["interpreter", "llvm"])
def test_sizes_are_still_checked(target):
    module = graph_of(lambda x, w: nn.relu(op.matmul(x, w)), (2, N), (M, 3))
    assert kernels(fused(module)) == ["fused_matmul_relu"]
    arrays = [np.ones(shape, "float32") for shape in [(2, 4), (4, 3), (5, 3)]]
    assert_same_graph(module, fused(module), arrays[:2], target)
    with pytest.raises(tvm.TVMError, match="cannot be multiplied"):
        run_graph(fused(module), arrays[::2], target)


def test_a_gather_keeps_the_buffer_that_bounds_it():
    def compute(x):
        head = op.strided_slice(x, [0], [0], [2])
        return op.exp(op.take(head, op.astype(x, "int64"), 0))

    module = fused(graph_of(compute, (4,)))
    assert kernels(module) == ["strided_slice", "cast", "fused_take_exp"]


@pytest.mark.parametrize("change", ["parallel", "split", "tir.is_scheduled", "op_pattern"])
def test_scheduled_and_opaque_kernels_stay_alone(change):
    module = transform.LegalizeOps()(graph_of(lambda x: op.sin(op.exp(x)), SQUARE))
    sch = tir.Schedule(module["exp"])
    loop = sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])[0]
    if change == "parallel":
        sch.parallel(loop)
    elif change == "split":
        sch.split(loop, [2, 2])
    (kernel,) = sch.mod.functions.values()
    module["exp"] = kernel if change in ("parallel", "split") else kernel.with_attr(change, 8)
    assert kernels(fused(module)) == ["exp", "sin"]


def test_no_kernel_moves_past_an_effect():
    @tvm.register_func("test_fusion.clear", override=True)
    def clear(array):
        np.asarray(array)[...] = 0

    @I.ir_module
    class Module:
        @R.function(pure=False)
        def main(x: R.Tensor((4,), "float32")):
            own = R.cos(x)
            early = R.exp(R.tanh(own))
            R.call_packed("test_fusion.clear", own, sinfo_args=R.Tuple())
            late = R.sin(R.add(early, own))
            return late

    assert kernels(fused(Module)) == ["cos", "fused_tanh_exp", "fused_add_sin"]
    assert_same_graph(Module, fused(Module))


def test_hand_written_kernels_with_their_own_sizes():
    @I.ir_module
    class Module:
        @T.prim_func
        def double(a: T.handle, b: T.handle):
            n = T.int32()
            A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
            for i in range(n):
                with T.block("B"):
                    v = T.axis.spatial(n, i)
                    B[v] = A[v] * T.float32(2)

        @R.function
        def main(x: R.Tensor(ndim=1, dtype="float32")):
            m = T.int64()
            cls = Module
            sized = R.match_cast(x, R.Tensor((m,), "float32"))
            y = R.call_tir(cls.double, (sized,), R.Tensor((m,), "float32"))
            same = R.match_cast(y, R.Tensor((m,), "float32"))
            z = R.call_tir(cls.double, (same,), R.Tensor((m,), "float32"))
            checked = R.match_cast(z, R.Tensor((5,), "float32"))
            out = R.exp(checked)
            return out

    module = fused(Module)
    assert kernels(module) == ["fused_double_double", "exp"]
    assert "double" in module
    assert_same_graph(Module, module, [np.arange(5, dtype="float32")], "llvm")


def hand_made(body):
    """Give a module that calls a primitive function of a pair of vectors."""

    def pair(size):
        return relax.TupleStructInfo([relax.TensorStructInfo((size,), "float32")] * 2)

    builder, inner = relax.BlockBuilder(), relax.Var("pair", pair(M))
    with builder.function("part", [inner], {"Primitive": 1}):
        part = builder.emit_func_output(body(builder, emit(inner[0]), emit(inner[1])))
    x = relax.Var("x", pair(N).fields[0])
    with builder.function("main", [x]):
        builder.emit_func_output(relax.Call(part, [emit(relax.Tuple([x, x]))]))
    return builder.finalize()


def test_hand_made_function_with_tuples_constants_and_an_extern():
    def body(builder, x, y):
        table = relax.const([1.0, 2.0])
        scaled = builder.emit_te(lambda a, t: te.compute(a.shape, lambda i: a[i] * t[1]), x, table)
        return [scaled, builder.emit_te(topi.cumsum, builder.emit_te(topi.add, scaled, y))]

    module = hand_made(body)
    merged = transform.FuseTIR()(module)
    assert {name.name_hint for name in merged.functions} == {"main", "part"}
    assert kernels(merged) == ["part"]
    assert_same_graph(module, merged, target="llvm")


@pytest.mark.parametrize(
    "body",
    [
        lambda builder, x, y: [x, builder.emit_te(topi.exp, y)],
        lambda builder, x, y: [builder.emit_te(topi.exp, y)] * 2,
        lambda builder, x, y: call("add", x, y),
        lambda builder, x, y: builder.emit_te(topi.exp, y, primfunc_attrs={"tir.is_scheduled": 1}),
    ],
)
def test_a_function_that_cannot_be_one_kernel_stays(body):
    module = hand_made(body)
    tvm.ir.assert_structural_equal(transform.FuseTIR()(module), module)


@pytest.mark.parametrize("name", ["zero", "default"])
def test_pipelines(name):
    module = graph_of(*GROUPS["fused_matmul_add_relu"])
    result = relax.get_pipeline(name)(module)
    assert kernels(result) == ["fused_matmul_add_relu"]
    assert_same_graph(module, result, random_inputs(module), "llvm")


def test_registered_pipeline_runs_in_a_build():
    seen = []

    @relax.register_pipeline("test_fusion.noting")
    def noting():
        return tvm.transform.module_pass(lambda mod, _: seen.append(mod) or mod, opt_level=0)

    relax.build(graph_of(op.exp, SQUARE), "interpreter", pipeline="test_fusion.noting")
    assert len(seen) == 1
    with pytest.raises(ValueError, match="already"):
        relax.register_pipeline("zero")(noting)
    with pytest.raises(tvm.TVMError, match="no pipeline `one`"):
        relax.get_pipeline("one")


@pytest.mark.parametrize(("dtype", "value"), [("float16", 0.1), ("int8", 100), ("bool", True)])
def test_literals_keep_their_dtype(dtype, value):
    module = graph_of(lambda x: op.maximum(op.astype(x, dtype), relax.const(value, dtype)), SQUARE)
    assert kernels(fused(module)) == ["fused_cast_maximum"]
    assert_same_graph(module, fused(module))


def test_an_empty_reduction_with_an_epilogue():
    module = graph_of(lambda x: op.exp(op.sum(x, [1])), (3, N))
    (result,) = run_graph(module, [np.zeros((3, 0), "float32")], "llvm")
    np.testing.assert_array_equal(result, np.ones(3))


def test_branches_are_fused_apart():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n",), "float32"), flag: R.Tensor((), "bool")):
            shared = R.exp(x)
            if flag:
                y = R.sin(R.add(shared, x))
            else:
                y = R.cos(shared)
            return R.tanh(R.add(y, shared))

    assert kernels(fused(Module)) == ["exp", "fused_add_sin", "cos", "fused_add_tanh"]
    for flag in (True, False):
        assert_same_graph(Module, fused(Module), [np.ones(3, "float32"), np.array(flag)])


def test_a_lone_power_gets_its_constant_exponent_as_a_literal():
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorStructInfo([8], "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(relax.op.power(x, relax.const(-1.5)))
        builder.emit_func_output(result)
    module = builder.get()
    for step in (transform.LegalizeOps(), transform.FuseOps(), transform.FuseTIR()):
        module = step(module)
    assert re.search(r"T\.pow\(.*-1\.5", module.script())
