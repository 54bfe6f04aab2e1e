"""Faults that users of graph compilers have met, each checked against NumPy."""

import numpy as np
import pytest

import tirjit as tvm
from tirjit import relax
from tirjit.script import ir as I, relax as R, tir as T


def data(*shape, seed=0):
    """Small non-zero whole numbers as float32, so sums are exact in any order."""
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 9, shape) * rng.choice([-1, 1], shape)).astype("float32")


def same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_array_equal(got, want)


def run_main(mod, *arrays):
    vm = tvm.relax.VirtualMachine(tvm.relax.build(mod, "llvm"), tvm.cpu())
    return np.asarray(vm["main"](*arrays))


def fused(mod):
    passes = tvm.relax.transform
    for make in (passes.LegalizeOps, passes.AnnotateTIROpPattern, passes.FuseOps, passes.FuseTIR):
        mod = make()(mod)
    return mod


def test_constants_that_differ_in_one_cell_are_not_merged():
    first = data(40, 30)
    second = first.copy()
    second[23, 17] += 1
    one, other = tvm.relax.const(first), tvm.relax.const(second)
    assert tvm.ir.structural_equal(one, tvm.relax.const(first.copy()))
    assert not tvm.ir.structural_equal(one, other)

    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((40, 30), "float32")):
            with R.dataflow():
                p = R.multiply(x, one)
                q = R.multiply(x, other)
                out = R.subtract(p, q)
                R.output(out)
            return out

    x = data(40, 30, seed=1)
    for mod in (Module, tvm.relax.transform.EliminateCommonSubexpr()(Module)):
        same(run_main(mod, x), x * first - x * second)


def test_storage_seen_through_match_cast_is_not_reused_early():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((3, 3), "float32"), w: R.Tensor((3, 3), "float32")):
            with R.dataflow():
                early = R.matmul(x, w)
                alias = R.match_cast(early, R.Tensor((3, 3), "float32"))
                later = R.matmul(w, w)
                last = R.matmul(later, x)
                out = R.subtract(alias, last)
                R.output(out)
            return out

    x, w = data(3, 3), data(3, 3, seed=1)
    same(run_main(Module, x, w), x @ w - w @ w @ x)


def test_fused_take_reads_the_indices_it_was_given():
    @I.ir_module
    class Module:
        @R.function
        def main(table: R.Tensor(("n", 3), "float32"), rows: R.Tensor((4,), "int64")):
            with R.dataflow():
                squares = R.multiply(table, table)
                out = R.take(squares, rows, axis=0)
                R.output(out)
            return out

    mod, rows = fused(Module), np.array([4, 0, 2, 4], "int64")
    for n in (5, 9):
        table = data(n, 3)
        same(run_main(mod, table, rows), (table * table)[rows])


def test_ceil_mode_pooling_drops_a_window_that_starts_in_the_padding():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((1, 2, 5, 8), "float32")):
            with R.dataflow():
                out = R.nn.avg_pool2d(
                    x, pool_size=(3, 3), strides=(3, 3), padding=(1, 1), ceil_mode=True
                )
                R.output(out)
            return out

    x = data(1, 2, 5, 8)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=np.nan)
    want = np.nanmean(padded.reshape(1, 2, 2, 3, 3, 3), axis=(3, 5))
    got = run_main(Module, x)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-6)


@I.ir_module
class HalfPrecision:
    @T.prim_func(private=True)
    def add(
        A: T.Buffer((T.int64(2), T.int64(3)), "float16"),
        B: T.Buffer((T.int64(2), T.int64(3)), "float16"),
        C: T.Buffer((T.int64(2), T.int64(3)), "float16"),
    ):
        for i, j in T.grid(T.int64(2), T.int64(3)):
            with T.block("add"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = A[vi, vj] + B[vi, vj]

    @T.prim_func(private=True)
    def multiply(
        A: T.Buffer((T.int64(2), T.int64(3)), "float16"),
        B: T.Buffer((T.int64(2), T.int64(3)), "float16"),
        C: T.Buffer((T.int64(2), T.int64(3)), "float16"),
    ):
        for i, j in T.grid(T.int64(2), T.int64(3)):
            with T.block("multiply"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = A[vi, vj] * B[vi, vj]

    @R.function
    def main(x: R.Tensor((2, 3), "float16"), y: R.Tensor((2, 3), "float16")):
        cls = HalfPrecision
        with R.dataflow():
            total = R.call_tir(cls.add, (x, y), out_sinfo=R.Tensor((2, 3), "float16"))
            unused = R.multiply(x, y)
            R.output(total)
        return total


@relax.expr_functor.mutator
class Sweeper(relax.PyExprMutator):
    def __init__(self, mod, target, tells_base=True):
        super().__init__(mod if tells_base else None)
        self.mod, self.target = mod, target

    def transform(self):
        for name, func in self.mod.functions.items():
            if not isinstance(func, relax.Function):
                continue
            if "Primitive" in func.attrs.keys() and func.attrs["Primitive"] != 0:  # noqa: SIM118
                continue
            self.builder_.update_func(name, relax.analysis.remove_all_unused(self.visit_expr(func)))
        return self.builder_.finalize()


def test_a_mutator_keeps_the_kernel_that_main_calls():
    mod = Sweeper(HalfPrecision, tvm.target.Target.from_device(tvm.cpu(0))).transform()
    assert "cls.add" in mod.script()
    assert "R.multiply" not in mod.script()
    x, y = np.random.default_rng(0).normal(size=(2, 2, 3)).astype("float16")
    same(run_main(mod, x, y), x + y)


def test_a_mutator_without_its_module_names_the_lost_kernel():
    with pytest.raises(tvm.TVMError, match="`add`"):
        Sweeper(HalfPrecision, None, tells_base=False).transform()
