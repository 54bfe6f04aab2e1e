"""The kinds of program with which people learn Relax, under TVM's name."""

import numpy as np
import pytest

import tirjit as tvm
from tirjit import IRModule, relax, te, topi
from tirjit.relax.expr_functor import PyExprMutator, mutator
from tirjit.relax.frontend import nn
from tirjit.script import ir as I, relax as R, tir as T

RNG = np.random.default_rng(0)
SHAPES = {"w0": (8, 12), "b0": (8,), "w1": (5, 8), "b1": (5,)}
WEIGHTS = {name: RNG.normal(size=shape).astype("float32") for name, shape in SHAPES.items()}
DATA = RNG.normal(size=(1, 12)).astype("float32")
ARRAYS = [tvm.nd.array(each) for each in WEIGHTS.values()]


def perceptron(x, activation=lambda x: np.maximum(x, 0)):
    return activation(x @ WEIGHTS["w0"].T + WEIGHTS["b0"]) @ WEIGHTS["w1"].T + WEIGHTS["b1"]


def check(module, *weights, entry="main", data=DATA, expected=None):
    machine = relax.VirtualMachine(relax.build(module, target="llvm"), tvm.cpu())
    result = machine[entry](tvm.nd.array(data, device=tvm.cpu()), *weights).numpy()
    expected = perceptron(data) if expected is None else expected
    tvm.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


def names(module):
    return sorted(each.name_hint for each in module.get_global_vars())


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(12, 8)
        self.relu1 = nn.ReLU()
        self.fc2 = nn.Linear(8, 5)

    def forward(self, x):
        return self.fc2(self.relu1(self.fc1(x)))


def exported(model=Perceptron, rows=1):
    return model().export_tvm(spec={"forward": {"x": nn.spec.Tensor((rows, 12), "float32")}})


def test_export_optimize_and_run(capsys):
    module, parameters = exported()
    module.show()
    assert "R.matmul" in capsys.readouterr().out
    assert [tuple(each.shape) for _, each in parameters] == list(SHAPES.values())
    check(relax.get_pipeline("zero")(module), *ARRAYS, entry="forward")


def test_looking_into_a_module_and_transforming_it():
    module, _ = exported()
    (name,) = module.get_global_vars()
    assert module[name] == module["forward"]
    legal = relax.transform.LegalizeOps()(module)
    assert {"matmul", "matmul1", "add", "add1", "relu", "transpose"} <= set(names(legal))
    steps = [
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
    ]
    fused = tvm.ir.transform.Sequential(steps)(legal)
    assert "fused_matmul_add_relu" in names(fused)
    stripped, weights = relax.frontend.detach_params(fused.with_attr("note", 1))
    assert weights == {}
    check(stripped, *ARRAYS, entry="forward")


def test_a_pipeline_with_patterns_of_ones_own():
    from tirjit.relax.dpl.pattern import is_op, wildcard

    layer = is_op("relax.add")(is_op("relax.matmul")(wildcard(), wildcard()), wildcard())

    @tvm.transform.module_pass(opt_level=0, name="Dispatch")
    class Dispatch:
        def transform_module(self, mod: IRModule, _ctx: tvm.transform.PassContext) -> IRModule:
            patterns = [("library.layer", layer.optional(is_op("relax.nn.relu")))]
            return relax.transform.FuseOpsByPattern(patterns, annotate_codegen=True)(mod)

    module = Dispatch()(exported()[0])
    assert "fused_relax_matmul_relax_add_relax_nn_relu_library" in names(module)
    with tvm.target.Target("llvm"):
        module = tvm.ir.transform.Sequential([relax.get_pipeline("zero")])(module)
    check(module, *ARRAYS, entry="forward")


@T.prim_func
def linear(x: T.handle, w: T.handle, b: T.handle, z: T.handle):
    m, n, k = T.int64(), T.int64(), T.int64()
    X = T.match_buffer(x, (m, k), "float32")
    W = T.match_buffer(w, (n, k), "float32")
    B = T.match_buffer(b, (n,), "float32")
    Z = T.match_buffer(z, (m, n), "float32")
    Y = T.alloc_buffer((m, n), "float32")
    for i, j, r in T.grid(m, n, k):
        with T.block("product"):
            vi, vj, vr = T.axis.remap("SSR", [i, j, r])
            with T.init():
                Y[vi, vj] = T.float32(0)
            Y[vi, vj] = Y[vi, vj] + X[vi, vr] * W[vj, vr]
    for i, j in T.grid(m, n):
        with T.block("bias"):
            vi, vj = T.axis.remap("SS", [i, j])
            Z[vi, vj] = Y[vi, vj] + B[vj]


@tvm.register_func("env.linear", override=True)
def library_linear(x: tvm.nd.NDArray, w: tvm.nd.NDArray, b: tvm.nd.NDArray, out: tvm.nd.NDArray):
    x, w, b, out = map(np.from_dlpack, (x, w, b, out))
    out[...] = x @ w.T + b


def test_layers_that_call_kernels_te_and_libraries():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1 = nn.Linear(12, 8)
            self.fc2 = nn.Linear(8, 5)

        def forward(self, x):
            rows = x.shape[0]
            out = nn.Tensor.placeholder((rows, 8), "float32")
            x = nn.extern("env.linear", [x, self.fc1.weight, self.fc1.bias], out=out)
            x = nn.tensor_expr_op(topi.nn.relu, "relu", [x])
            out = nn.Tensor.placeholder((rows, 5), "float32")
            return nn.tensor_ir_op(linear, "linear", [x, self.fc2.weight, self.fc2.bias], out=out)

    module, _ = exported(Mixed, "n")
    check(module, *ARRAYS, entry="forward", data=np.tile(DATA, (3, 1)))


def test_a_builder_with_kernels_te_and_libraries():
    builder, rows = relax.BlockBuilder(), T.int64()
    x = relax.Var("x", R.Tensor((rows, 12), "float32"))
    w0, b0, w1, b1 = (relax.Var(name, R.Tensor(s, "float32")) for name, s in SHAPES.items())
    with builder.function("forward", [x, w0, b0, w1, b1]):
        with builder.dataflow():
            held = relax.TensorStructInfo((rows, 8), "float32")
            first = builder.emit(relax.call_dps_packed("env.linear", [x, w0, b0], out_sinfo=held))
            active = builder.emit_te(topi.nn.relu, first)
            kernel = builder.add_func(linear, "linear")
            held = relax.TensorStructInfo((rows, 5), "float32")
            last = builder.emit(relax.call_tir(kernel, [active, w1, b1], out_sinfo=held))
            builder.emit_output(last)
        builder.emit_func_output(last)
    check(builder.get(), *ARRAYS, entry="forward")


def test_a_pass_that_changes_the_activation():
    @mutator
    class ToTanh(PyExprMutator):
        def __init__(self, mod):
            super().__init__(mod)

        def visit_call_(self, call: relax.Call) -> relax.Expr:
            if call.op.name == "relax.nn.relu":
                return relax.op.tanh(call.args[0])
            return super().visit_call_(call)

    @tvm.transform.module_pass(opt_level=0, name="ReluToTanh")
    class ReluToTanh:
        def transform_module(self, mod, _ctx):
            rewriter = ToTanh(mod)
            for name, function in mod.functions_items():
                if isinstance(function, relax.Function):
                    rewriter.builder_.update_func(name, rewriter.visit_expr(function))
            return rewriter.builder_.get()

    module = ReluToTanh()(exported(rows="n")[0])
    check(module, *ARRAYS, entry="forward", expected=perceptron(DATA, np.tanh))


@tvm.script.ir_module
class Kernels:
    @T.prim_func
    def relu0(x: T.handle, y: T.handle):
        n = T.int64()
        X = T.match_buffer(x, (1, n), "float32")
        Y = T.match_buffer(y, (1, n), "float32")
        for i, j in T.grid(1, n):
            with T.block("Y"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = T.max(X[vi, vj], T.float32(0))

    @R.function
    def main(
        x: R.Tensor((1, "m"), "float32"),
        w0: R.Tensor(("n", "m"), "float32"),
        b0: R.Tensor(("n",), "float32"),
        w1: R.Tensor(("k", "n"), "float32"),
        b1: R.Tensor(("k",), "float32"),
    ):
        m, n, k = T.int64(), T.int64(), T.int64()
        with R.dataflow():
            lv0 = R.call_dps_packed("env.linear", (x, w0, b0), R.Tensor((1, n), "float32"))
            lv1 = R.call_dps_packed("relu0", (lv0,), R.Tensor((1, n), "float32"))
            out = R.call_dps_packed("env.linear", (lv1, w1, b1), R.Tensor((1, k), "float32"))
            R.output(out)
        return out


def test_kernels_beside_a_library_with_weights_given_or_bound():
    check(Kernels, *ARRAYS)
    bound = relax.transform.BindParams("main", dict(zip(WEIGHTS, ARRAYS, strict=True)))(Kernels)
    assert len(bound["main"].params) == 1
    check(bound)


def test_one_kernel_is_scheduled_and_put_back():
    schedule = tvm.tir.Schedule(
        IRModule.from_expr(Kernels["relu0"].with_attr("global_symbol", "main"))
    )
    schedule.split(schedule.get_loops(schedule.get_block("Y"))[1], [None, 4])
    module = Kernels.clone()
    kernel = schedule.mod["main"].with_attr("global_symbol", "relu0")
    module.update_func(module.get_global_var("relu0"), kernel)
    machine = relax.VirtualMachine(relax.build(module, target="llvm"), tvm.cpu())
    timer = machine.module.time_evaluator("main", tvm.cpu(), number=2)
    assert timer(tvm.nd.array(DATA), *ARRAYS).mean > 0
    check(module, *ARRAYS)


def test_a_multiply_and_an_add_become_one_operator():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((1, 12), "float32"), y: R.Tensor((1, 12), "float32")):
            with R.dataflow():
                lv0 = relax.op.multiply(x, y)
                gv0 = relax.op.add(lv0, y)
                R.output(gv0)
            return gv0

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if call.op != tvm.ir.Op.get("relax.add"):
                return call
            value = self.lookup_binding(call.args[0])
            if not isinstance(value, relax.Call) or value.op != tvm.ir.Op.get("relax.multiply"):
                return call
            operands = [*value.args, call.args[1]]
            return relax.Call(tvm.ir.Op.get("relax.ewise_fma"), operands, None, None)

    function = relax.analysis.remove_all_unused(Rewriter().visit_expr(Module["main"]))
    (binding,) = function.body.blocks[0].bindings
    assert binding.value.op.name == "relax.ewise_fma"
    check(IRModule.from_expr(function), DATA, expected=DATA * DATA + DATA)


def built(layer):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorStructInfo((1, 12), "float32"))
    w0, b0, w1, b1 = (relax.const(each, "float32") for each in WEIGHTS.values())
    with builder.function("main"):
        with builder.dataflow():
            result = builder.emit_output(layer(builder, x, w0, b0, w1, b1))
        builder.emit_func_output(result, [x])
    return builder.get()


def with_operators(builder, x, w0, b0, w1, b1):
    first = builder.emit(relax.op.matmul(x, relax.op.permute_dims(w0)))
    active = builder.emit(relax.op.nn.relu(builder.emit(relax.op.add(first, b0))))
    last = builder.emit(relax.op.matmul(active, relax.op.permute_dims(w1)))
    return builder.emit(relax.op.add(last, b1))


@relax.expr_functor.mutator
class DenseAddFusor(relax.PyExprMutator):
    def __init__(self, mod: IRModule) -> None:
        super().__init__()
        self.mod_, self.counter = mod, 0

    def transform(self) -> IRModule:
        for name, function in self.mod_.functions.items():
            if not isinstance(function, relax.Function):
                continue
            if function.attrs is not None and "Primitive" in function.attrs.keys():  # noqa: SIM118
                continue
            function = relax.analysis.remove_all_unused(self.visit_expr(function))
            self.builder_.update_func(name, function)
        return self.builder_.get()

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        if call.op != tvm.ir.Op.get("relax.add"):
            return call
        value = self.lookup_binding(call.args[0])
        if not isinstance(value, relax.Call) or value.op != tvm.ir.Op.get("relax.matmul"):
            return call
        arguments = [*value.args, call.args[1]]
        x, w, b = (relax.Var(n, each.struct_info) for n, each in zip("xwb", arguments, strict=True))
        builder, name = relax.BlockBuilder(), f"fused_dense_add{self.counter}"
        self.counter += 1
        with builder.function(name, [x, w, b]):
            with builder.dataflow():
                result = builder.emit_output(relax.op.add(builder.emit(relax.op.matmul(x, w)), b))
            builder.emit_func_output(result)
        callee = self.builder_.add_func(builder.get()[name].with_attr("Primitive", 1), name)
        return relax.Call(callee, arguments, None, None)


@relax.expr_functor.mutator
class LowerToTensorIR(relax.PyExprMutator):
    def __init__(self, mod: IRModule, op_map) -> None:
        super().__init__()
        self.mod_ = mod
        self.op_map = {tvm.ir.Op.get(name): lower for name, lower in op_map.items()}

    def visit_call_(self, call):
        call = self.visit_expr_post_order(call)
        return self.op_map[call.op](self.builder_, call) if call.op in self.op_map else call

    def transform(self) -> IRModule:
        for name, function in self.mod_.functions.items():
            if isinstance(function, relax.Function):
                self.builder_.update_func(name, self.visit_expr(function))
        return self.builder_.get()


def test_fusing_and_lowering_by_hand():
    op_map = {
        "relax.matmul": lambda builder, call: builder.call_te(topi.nn.matmul, *call.args),
        "relax.add": lambda builder, call: builder.call_te(topi.add, *call.args),
        "relax.nn.relu": lambda builder, call: builder.call_te(topi.nn.relu, call.args[0]),
        "relax.permute_dims": lambda builder, call: builder.call_te(topi.transpose, call.args[0]),
    }

    @tvm.ir.transform.module_pass(opt_level=2, name="DenseAddFuse")
    class Fuse:
        def transform_module(self, mod, ctx):
            return DenseAddFusor(mod).transform()

    fused = Fuse()(built(with_operators))
    assert names(fused) == ["fused_dense_add0", "fused_dense_add1", "main"]
    final = relax.transform.FuseTIR()(LowerToTensorIR(fused, op_map).transform())
    assert isinstance(final["fused_dense_add0"], tvm.tir.PrimFunc)
    assert "cls.fused_dense_add1" in final.script()
    check(final)


def test_an_importer_that_emits_te():
    def te_matmul(A: te.Tensor, B: te.Tensor) -> te.Tensor:
        assert A.shape[1] == B.shape[1]
        k = te.reduce_axis((0, A.shape[1]), name="k")
        shape = (A.shape[0], B.shape[0])
        return te.compute(shape, lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="matmul")

    def te_relu(A: te.Tensor) -> te.Tensor:
        return te.compute(A.shape, lambda *i: te.max(A(*i), 0), name="relu")

    def layers(builder, x, w0, b0, w1, b1):
        first = builder.emit_te(topi.add, builder.emit_te(te_matmul, x, w0), b0)
        last = builder.emit_te(topi.nn.dense, builder.emit_te(te_relu, first), w1)
        return builder.emit_te(topi.add, last, b1)

    module = built(layers)
    assert names(module) == ["add", "add1", "dense", "main", "te_matmul", "te_relu"]
    check(module)


def test_function_and_block_passes():
    @relax.transform.function_pass(opt_level=1)
    class Mark:
        def __init__(self, value):
            self.value = value

        def transform_function(self, func, mod, ctx):
            return func.with_attr("mark", self.value)

    @relax.transform.dataflowblock_pass(opt_level=3, name="Empty")
    def emptied(block, mod, ctx):
        return relax.DataflowBlock([])

    marker = Mark(7)
    assert (marker.info.name, marker.info.opt_level, marker.value) == ("Mark", 1, 7)
    marked = tvm.transform.Sequential([marker, emptied])(Kernels)
    assert [marked[name].get_attr("mark") for name in ("main", "relu0")] == [7, None]
    assert "mark" not in Kernels["main"].attrs
    with pytest.raises(tvm.TVMError, match="dropped `out`"):
        emptied(Kernels)
