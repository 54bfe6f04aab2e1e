import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirjit
from support.graphs_to_run import chain
from support.running import assert_same_results
from tirjit import relax
from tirjit.ir import services
from tirjit.script import ir as I, relax as R, tir as T

on_both_targets = pytest.mark.parametrize("target", ["llvm", "interpreter"])
WEIGHT = relax.const(np.arange(3, dtype="float32"))


def machine(module, target="llvm"):
    with tirjit.transform.PassContext(disabled_pass=["relax.FuseOps", "relax.FuseTIR"]):
        return relax.VirtualMachine(relax.build(module, target), tirjit.cpu())


def floats(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


@on_both_targets
def test_inputs_are_checked_by_name_and_take_any_layout(target):
    main, x = machine(chain(2, (2, 3)), target)["main"], floats(2, 3)
    for given in (np.asfortranarray(x), x.astype(">f4"), tirjit.nd.array(x)):
        np.testing.assert_array_equal(main(given).numpy(), 3 * x)
    for wrong, error in [(x.T, ValueError), (x[0], ValueError), (x.astype(int), TypeError)]:
        with pytest.raises(error, match="`x` of `main`"):
            main(wrong)
    with pytest.raises(TypeError, match=r"1 argument\(s\) \(x\), got 2"):
        main(x, x)


def test_a_chain_reuses_two_slots_and_one_kernel():
    vm, x = machine(chain(100, (256, 256))), np.ones((256, 256), "float32")
    tracemalloc.start()
    result = vm["main"](x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vm["main"](2 * x)
    assert (result.numpy() == 101).all()
    assert peak < 3.2 * x.nbytes
    assert vm.get_source().count("def kernel(") == 1


def test_threads_with_different_sizes_do_not_share_intermediates():
    main = machine(chain(6, (tirjit.tir.Var("n", "int64"),)))["main"]
    inputs = [floats(size * 997 % 5000) for size in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, list(pool.map(main, inputs)), strict=True):
            np.testing.assert_array_equal(result.numpy(), 7 * x)


@on_both_targets
def test_results_alias_nothing(target):
    @R.function
    def main(x: R.Tensor((3,), "float32")):
        y = R.add(x, WEIGHT)
        return (x, WEIGHT, y, R.reshape(y, (1, 3)), R.reshape(x, (3, 1)))

    x = floats(3)
    arrays = [x, WEIGHT.data, *map(np.asarray, machine(main, target)["main"](x))]
    np.testing.assert_array_equal(arrays[5], [2 * x])
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


@pytest.mark.parametrize("flag", [True, False])
def test_aliases_keep_their_storage(flag):
    @I.ir_module
    class Module:
        @R.function(private=True)
        def same(x: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
            return x

        @R.function
        def main(x: R.Tensor((4,), "float32"), flag: R.Prim("bool")):
            pair = (x + x, x * x)
            cast = R.match_cast(x - pair[1], R.Tensor((4,), "float32"))
            passed = Module.same(cast * x)
            view = R.reshape(passed + x, (2, 2))
            if flag:
                chosen = pair[0]
            else:
                chosen = pair[1] + x
            later = (x + x + x) * (x * x * x)
            return later + chosen + cast + passed + R.reshape(view, (4,))

    x = floats(4)
    cast = x - x * x
    expected = 3 * x**4 + (2 * x if flag else x * x + x) + cast + 2 * cast * x + x
    for target in ("llvm", "interpreter"):
        np.testing.assert_array_equal(machine(Module, target)["main"](x, flag).numpy(), expected)


@on_both_targets
def test_registered_functions_and_kernels_by_name(target):
    kept = []

    @tirjit.register_func("test.double", override=True)
    def double(x, out):
        kept.append(x)
        np.from_dlpack(out)[...] = 2 * np.from_dlpack(x)

    tirjit.register_func("test.same", lambda x: x, override=True)

    @I.ir_module
    class Module:
        @T.prim_func
        def negate(A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")):
            for i in range(3):
                B[i] = -A[i]

        @T.prim_func
        def spare(A: T.Buffer((1,), "float32")):
            A[0] = 5.0

        @R.function
        def main(x: R.Tensor((3,), "float32")):
            a = R.call_dps_packed("test.double", (x + x,), R.Tensor((3,), "float32"))
            b = R.call_pure_packed("test.same", a + x, sinfo_args=R.Tensor((3,), "float32"))
            c = R.call_dps_packed("negate", (x * x,), R.Tensor((3,), "float32"))
            return b + c

    vm, x = machine(Module, target), floats(3)
    np.testing.assert_array_equal(vm["main"](x).numpy(), 5 * x - x * x)
    vm["main"](x + 1)
    np.testing.assert_array_equal(kept[0].numpy(), 2 * x)
    assert "spare" not in vm.get_source()
    vm["spare"](out := floats(1))
    assert out == 5


@on_both_targets
def test_recursion_and_closures(target):
    @I.ir_module
    class Module:
        @R.function
        def count(i: R.Tensor((), "int32"), total: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
            if i > 0:
                result = Module.count(i - 1, total + i)
            else:
                result = total
            return result

        @R.function
        def main(x: R.Tensor((), "int32")):
            twice = x + x

            @R.function
            def shifted(y: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
                return y + twice

            return shifted(Module.count(x, x * x))

    n = 1200 if target == "llvm" else 20
    assert machine(Module, target)["main"](np.int32(n)).numpy() == n * (n + 1) // 2 + n * n + 2 * n


@on_both_targets
def test_match_cast_defines_and_checks_sizes(target):
    @R.function
    def main(x: R.Tensor(ndim=2, dtype="float32")):
        n = T.int64()
        square = R.match_cast(x + x, R.Tensor((n, n), "float32"))
        return (R.sum(square, axis=0), R.shape([n * 2 + 1]))

    run = machine(main, target)["main"]
    total, shape = run(floats(2, 2))
    assert (total.numpy().tolist(), shape) == ([4, 8], (5,))
    with pytest.raises(ValueError, match="square"):
        run(floats(2, 3))


def test_reshapes_are_views_but_a_transpose_is_not():
    @R.function
    def main(x: R.Tensor(("n", 6), "float32")):
        n = T.int64()
        return R.reshape(R.permute_dims(R.reshape(x + x, (n, 2, 3)), [0, 2, 1]), (n * 6,))

    assert_same_results(main, main, target="llvm")
    assert machine(main).get_source().count("run_kernel(frame") == 2


def test_a_reduction_over_nothing_gives_its_initial_value():
    @R.function
    def main(x: R.Tensor(("n", 3), "float32")):
        return R.sum(x, axis=0) + WEIGHT

    run = machine(main)["main"]
    assert run(floats(2, 3)).numpy().tolist() == [3, 6, 9]
    assert run(floats(0, 3)).numpy().tolist() == [0, 1, 2]


def test_equal_kernels_share_code_but_errors_have_their_own_names():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def first(A: T.Buffer((2,), "int64"), B: T.Buffer((2,), "int64")):
            for i in range(2):
                B[i] = A[A[i]]

        @T.prim_func(private=True)
        def second(table: T.Buffer((2,), "int64"), out: T.Buffer((2,), "int64")):
            for i in range(2):
                out[i] = table[table[i]]

        @R.function
        def main(x: R.Tensor((2,), "int64"), y: R.Tensor((2,), "int64")):
            a = R.call_tir(Module.first, (x,), R.Tensor((2,), "int64"))
            return (a, R.call_tir(Module.second, (y,), R.Tensor((2,), "int64")))

    vm = machine(Module)
    assert vm.get_source().count("def kernel(") == 1
    with pytest.raises(IndexError, match="`table`"):
        vm["main"](np.array([1, 0]), np.array([0, 7]))


def test_stateful_calls_saved_functions_and_bound_parameters():
    vm, x = machine(chain(1, (3,))), floats(3)
    vm.set_input("main", x=x)
    vm.invoke_stateful("main")
    vm.save_function("main", "saved", x)
    bound = relax.build(chain(1, (3,)), params={"x": x})
    for result in (vm.get_outputs("main"), vm["saved"](), bound()):
        np.testing.assert_array_equal(result.numpy(), 2 * x)
    assert len(vm.module.time_evaluator("saved", tirjit.cpu(), repeat=2)().results) == 2
    assert len(vm.time_evaluator("invoke_stateful", repeat=2)("main").results) == 2


def test_names_are_harmless_in_the_source():
    builder, held = relax.BlockBuilder(), relax.TensorStructInfo((2,), "float32")
    params = [relax.Var(name, held) for name in ("pool", "if", "a'\nraise é")]
    with builder.function("empty", params):
        builder.emit_func_output(builder.emit(params[0] + params[1], "len") + params[2])
    assert machine(builder.get())["empty"](*[floats(2)] * 3).numpy().tolist() == [0, 3]


def test_the_evaluator_runs_a_kernel_in_place():
    kernel = relax.transform.LegalizeOps()(chain(1, (3,)))["add"]
    services.compiler.get().evaluate(kernel, floats(3), floats(3), out := floats(3))
    assert out.tolist() == [0, 2, 4]


def test_a_mutator_class_is_a_pass():
    class Multiplying(relax.PyExprMutator):
        def visit_call_(self, call):
            return relax.op.multiply(*self.visit_expr_post_order(call).args)

    spec = tirjit.plugins.PassSpec("test.Multiplying", Multiplying, tirjit.plugins.Phase.GRAPH)
    assert machine(spec.create()(chain(2, (3,))))["main"](floats(3)).numpy().tolist() == [0, 1, 8]
