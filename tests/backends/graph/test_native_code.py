"""What crosses between a graph's native code and Python: values, errors, signals and memory."""

import gc
import signal
import sys
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tirjit
from support.graphs_to_run import chain, counted_loop
from tirjit import relax
from tirjit.error import LimitError, WorkspaceError
from tirjit.script import ir as I, relax as R, tir as T

on_both_targets = pytest.mark.parametrize("target", ["llvm", "interpreter"])
X = np.arange(6, dtype="float32").reshape(2, 3)


def unfused(module, target="llvm"):
    with tirjit.transform.PassContext(disabled_pass=["relax.FuseOps", "relax.FuseTIR"]):
        return relax.build(module, target)["main"]


def python_calls(function, *arguments):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_the_work_in_python_does_not_grow_with_the_kernels():
    short, long = (unfused(chain(length, (tirjit.tir.Var("n", "int64"), 3))) for length in (1, 40))
    np.testing.assert_array_equal(long(X).numpy(), 41 * short(X).numpy() / 2)
    assert python_calls(long, X) == python_calls(short, X)


@I.ir_module
class Counting:
    @T.prim_func(private=True)
    def count_and_pick(
        runs: T.Buffer((1,), "int64"), K: T.Buffer((1,), "int64"), B: T.Buffer((1,), "int64")
    ):
        runs[0] = runs[0] + 1
        B[0] = K[K[0]]

    @R.function
    def main(runs: R.Tensor((1,), "int64"), k: R.Tensor((1,), "int64")):
        one = R.Tensor((1,), "int64")
        both = R.call_tir_inplace(Counting.count_and_pick, (runs, k), [0, -1], [one, one])
        return (both[0], both[1] + k)


def test_a_failure_is_reported_without_running_the_kernel_again():
    main, runs = unfused(Counting), np.zeros(1, "int64")
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        main(runs, np.array([7]))
    assert runs == 1
    assert np.shares_memory(np.asarray(main(runs, np.array([0]))[0]), runs) and runs == 2


def test_memory_that_cannot_be_overwritten_is_copied():
    main, runs = unfused(Counting), np.zeros(1, "int64")
    assert [each.numpy() for each in main(runs, runs)] == [1, 1]  # The kernel reads index 0.
    runs.flags.writeable = False
    assert main(runs, np.array([0]))[0].numpy() == 2 and runs == 1


@on_both_targets
def test_an_overwritten_argument_changes_whatever_its_layout(target):
    runs = np.zeros(1, ">i8")
    unfused(Counting, target)(runs, np.array([0]))
    assert runs == 1


def test_autograd_learns_of_an_overwritten_argument():
    torch = pytest.importorskip("torch")
    runs = torch.zeros(1, dtype=torch.int64)
    unfused(Counting)(runs, np.array([0]))
    assert (runs.item(), runs._version) == (1, 1)


@on_both_targets
def test_a_kernel_that_disagrees_with_its_call_is_refused(target):
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def copy(a: T.handle, b: T.handle):
            n = T.int64()
            A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n * 2,))
            for i in range(n * 2):
                B[i] = A[i // 2]

        @R.function
        def main(x: R.Tensor(("n",), "float32"), size: R.Shape(["m"])):
            m = T.int64()
            return R.call_tir(Module.copy, (x,), R.Tensor((m,), "float32"))

    main = unfused(Module, target)
    assert main(X[0], [6]).numpy().tolist() == [0, 0, 1, 1, 2, 2]
    with pytest.raises(ValueError, match="`B`"):
        main(X[0], [5])


def test_sizes_that_cannot_be_allocated_are_errors():
    @R.function
    def main(size: R.Shape(["n", "m"])):
        n, m = T.int64(), T.int64()
        return R.sum(R.ones((n * m - 1,), "float32"))

    run = unfused(main)
    with pytest.raises(ValueError, match=r"would have the shape \(-1,\)"):
        run([0, 5])
    for sizes in ([2**32 + 1, 2**32], [2**25, 2**25]):  # The first product wraps to 2**32.
        with pytest.raises(WorkspaceError, match="cannot allocate"):
            run(sizes)
    with pytest.raises(ValueError, match="beyond int64"):
        run([2**70, 1])
    assert run([2, 3]).numpy() == 5


@on_both_targets
def test_values_of_every_kind_pass_through(target):
    @R.function
    def main(
        pair: R.Tuple(R.Tensor((2, 3), "bfloat16"), R.Prim("float32")),
        anything: R.Object,
        unranked: R.Tensor,
        shape: R.Shape,
        flag: R.Prim("bool"),
        small: R.Prim("uint8"),
    ):
        if flag:
            either = pair[0]
        else:
            either = R.shape_of(unranked)
        return (pair[1], anything, unranked, shape, either, small, R.str("text"), R.shape([]))

    halves, marker = X.astype(ml_dtypes.bfloat16), object()
    for flag in (True, False):
        real, same, array, shape, either, *rest = unfused(main, target)(
            (halves, 0.1), marker, X.T, (4, 5), flag, 255
        )
        assert (real, same, shape, rest) == (
            float(np.float32(0.1)),
            marker,
            (4, 5),
            [255, "text", ()],
        )
        np.testing.assert_array_equal(array.numpy(), X.T)
        np.testing.assert_array_equal(
            either.numpy() if flag else either, halves if flag else (3, 2)
        )


@on_both_targets
def test_a_closure_outlives_the_call_that_made_it(target):
    @R.function
    def main(x: R.Tensor(("n", 3), "float32")):
        n = T.int64()
        twice = x + x

        @R.function
        def shifted(y: R.Tensor((n, 3), "float32")) -> R.Tensor((n, 3), "float32"):
            return y + twice

        return shifted

    run = unfused(main, target)
    first, second = run(X), run(X[:1] + 5)
    np.testing.assert_array_equal(np.asarray(first(X)), 3 * X)
    np.testing.assert_array_equal(np.asarray(second(X[:1])), 3 * X[:1] + 10)
    with pytest.raises(ValueError, match="`y`"):
        first(X[:1])


def test_endless_recursion_is_an_error():
    @I.ir_module
    class Module:
        @R.function
        def main(n: R.Prim(value="k")) -> R.Prim("int64"):
            k = T.int64()
            if R.prim_value(k == 0):
                result = n
            else:
                result = Module.main(R.prim_value(k - 1))
            return result

    main = unfused(Module)
    with pytest.raises(LimitError, match="nested more than"):
        main(-1)
    assert main(15_000) == 0


def test_a_registered_function_may_raise_or_call_the_program():
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        y = x + x
        z = R.call_pure_packed("test.again", y, sinfo_args=R.Tensor((2, 3), "float32"))
        return y + z

    @tirjit.register_func("test.again", override=True)
    def again(y):
        if y.numpy().max() > 100:
            raise KeyError("too large")
        return y if y.numpy().max() > 10 else run(y)

    run = unfused(main)
    with pytest.raises(KeyError, match="too large"):
        run(X * 100)
    np.testing.assert_array_equal(run(X).numpy(), 10 * X)


def test_nothing_leaks_and_results_outlive_the_program():
    main, x = unfused(chain(3, (tirjit.tir.Var("n", "int64"), 3))), np.ones((1000, 3), "float32")
    wrong, kept = np.ones((1000, 4), "float32"), main(x)

    def calls():
        for _ in range(2000):
            main(x)
            with pytest.raises(ValueError):
                main(wrong)
        gc.collect()

    tracemalloc.start()
    calls()
    before = tracemalloc.get_traced_memory()[0]
    calls()
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert growth < 16 * 2000  # No object is that small.
    arguments = [weakref.ref(x), weakref.ref(wrong)]
    x = wrong = main = None
    gc.collect()
    assert [each() for each in arguments] == [None, None]
    assert (kept.numpy() == 4).all()


def test_a_loop_rotates_three_arrays_without_allocating():
    held = R.Tensor((100_000,), "int64")
    run, one = unfused(counted_loop([held] * 2, lambda a, b: (b, a + b))), np.ones(100_000, "int64")
    tracemalloc.start()
    results = run(30, one, one)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [set(each.numpy()) for each in results] == [{1346269}, {2178309}]
    assert peak < 3.1 * one.nbytes and (one == 1).all()
    assert not any(np.shares_memory(np.asarray(each), one) for each in run(0, one, one))


def test_a_loop_swaps_values_of_different_sizes():
    held = [R.Tensor(dtype="float32", ndim=1), R.Prim("float64")] * 2
    run = unfused(counted_loop(held, lambda a, x, b, y: (b, y, a, x)))
    a, x, b, y = run(3, X[0], 0.5, X.ravel(), 1.5)
    assert (a.numpy().tolist(), x, b.numpy().tolist(), y) == ([*range(6)], 1.5, [0, 1, 2], 0.5)


def test_a_signal_stops_a_running_program():
    main = unfused(counted_loop([R.Tensor((2, 3), "float32")], lambda x: (relax.op.negative(x),)))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            main(2**62, X)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_array_equal(main(3, X)[0].numpy(), -X)


def test_a_function_with_many_parameters():
    builder, held = relax.BlockBuilder(), relax.TensorStructInfo((2, 3), "float32")
    params = [relax.Var(f"x{place}", held) for place in range(70)]
    with builder.function("main", params):
        builder.emit_func_output((builder.emit(relax.op.concat(params)), *params))
    arrays = [X + place for place in range(70)]
    joined, *copies = unfused(builder.get())(*arrays)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(arrays))
    np.testing.assert_array_equal([each.numpy() for each in copies], arrays)
