"""Operators whose sizes come from data, interpreted and compiled, against NumPy."""

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir
from tirjit.plugins import Measured, Operator, plugin_manager
from tirjit.relax import op
from tirjit.script import from_source

both = pytest.mark.parametrize("target", ["interpreter", "llvm"])


def tensor(dtype, *shape):
    sizes = [tir.Var("n", "int64") if size is None else size for size in shape]
    return relax.TensorStructInfo(sizes, dtype)


def ints(*values):
    return np.array(values, "int64")


def built(target, body, *types):
    """Give a function of arrays. Its module must survive printing."""
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{place}", each) for place, each in enumerate(types)]
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(body(*params))
        builder.emit_func_output(result)
    module = builder.get()
    tirjit.ir.assert_structural_equal(from_source(module.script()), module)
    assert relax.analysis.well_formed(relax.transform.LegalizeOps()(module))
    return relax.VirtualMachine(relax.build(module, target), tirjit.cpu())["main"]


def check(got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            check(*pair)
    else:
        np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@both
def test_nonzero_and_selection(target):
    def body(x, mask):
        return op.nonzero(x), op.boolean_mask(x, x > 0), op.boolean_mask(x, mask, 1)

    main = built(target, body, tensor("float32", None, None), tensor("bool", None))
    rng = np.random.default_rng(0)
    for shape in [(3, 4), (0, 2), (2, 0), (1, 1), (5, 37)]:
        for values in ([0, -0.0, 1, -2, np.nan], [0], [3]):
            x, mask = rng.choice(values, shape).astype("float32"), rng.random(shape[1]) < 0.5
            check(main(x, mask), [np.array(np.nonzero(x)), x[x > 0], x[:, mask]])
    with pytest.raises((ValueError, AssertionError), match="mask of shape"):
        main(x, mask[1:].copy())


@both
@pytest.mark.parametrize(("axis", "is_sorted"), [(None, True), (1, False)])
def test_unique(target, axis, is_sorted):
    dtype = "float32" if axis is None else "int32"
    main = built(
        target, lambda x: op.unique(x, is_sorted, True, True, True, axis), tensor(dtype, None, None)
    )
    rng = np.random.default_rng(0)
    for shape in [(2, 19), (3, 0), (1, 1), (3, 8)]:
        x = rng.choice([2, -1, np.nan if axis is None else 0], shape).astype(dtype)
        values, index, inverse, counts = np.unique(x, True, True, True, axis)
        order = np.arange(len(index)) if is_sorted else np.argsort(index)
        inverse = np.argsort(order)[inverse.ravel()]
        check(main(x), [values.take(order, axis), index[order], inverse, counts[order]])


@both
def test_slice_follows_python(target):
    main = built(
        target, op.dynamic_strided_slice, tensor("int32", None, 5), *[tensor("int64", 2)] * 3
    )
    rng, far = np.random.default_rng(0), [2**63 - 1, -(2**63)]
    for _ in range(25):
        x = rng.integers(0, 99, (rng.integers(0, 7), 5), "int32")
        begin, end = rng.choice([*range(-7, 8), *far], (2, 2))
        steps = rng.choice([1, 1, -1, -1, 2, -3, *far], 2)
        parts = map(slice, begin.tolist(), end.tolist(), steps.tolist())
        check(main(x, begin, end, steps), x[tuple(parts)])
    with pytest.raises(AssertionError, match="stride of the slice is 0"):
        main(x, begin, end, ints(1, 0))


@both
def test_reshape(target):
    main = built(target, op.reshape, tensor("int64", None, 4), tensor("int64", 3))
    x = np.arange(24).reshape(6, 4)
    for given, shape in [((2, 3, 4), (2, 3, 4)), ((-1, 1, 8), (3, 1, 8)), ((0, -1, 2), (6, 2, 2))]:
        check(main(x, ints(*given)), x.reshape(shape))
    check(main(x[:0], ints(-1, 2, 3)), x[:0].reshape(0, 2, 3))
    for given, message in [
        ((5, 5, 1), "does not fit"),
        ((5, -1, 1), "does not fit"),
        ((-1, -1, 2), "more than one"),
        ((-2, -3, 4), "negative"),
        ((2**61 + 3, 8, 1), "too many"),
    ]:
        with pytest.raises(AssertionError, match=message):
            main(x, ints(*given))


def test_a_reshaped_tensor_keeps_its_values_and_its_own_memory():
    def body(x, shape, row):
        doubled = x + x
        view = op.reshape(doubled, shape)
        return op.reshape(x, shape), view, op.strided_set(doubled, row, [0], [0], [1])

    main = built("llvm", body, tensor("int64", None), tensor("int64", 2), tensor("int64", 1))
    got = main(x := np.arange(6), ints(2, -1), ints(9))
    check(got, [x.reshape(2, 3), 2 * x.reshape(2, 3), ints(9, 2, 4, 6, 8, 10)])
    assert not np.shares_memory(np.asarray(got[0]), x)


def test_a_tensor_that_is_always_empty():
    def body(x, mask, begin, repeats):
        parts = op.dynamic_strided_slice(x, begin, begin), op.tile(x, repeats)
        return op.boolean_mask(x, mask), op.unique(x), *parts

    types = tensor("int64", 0), tensor("bool", 0), tensor("int64", 1), tensor("int64", 1)
    check(built("llvm", body, *types)(ints(), ints() > 0, ints(0), ints(2)), [ints()] * 4)


@both
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_arange(target, dtype):
    main = built(target, op.arange, *[tensor(dtype)] * 3)
    special = (2**62, -(2**62) - 1, -(2**62)) if dtype == "int64" else (0.5, 2, 0.25)
    for bounds in [(0, 5, 1), (7, -3, -4), (3, 3, 1), (4, 1, 2), special]:
        want = np.array(range(*bounds) if dtype == "int64" else np.arange(*bounds), dtype)
        check(main(*(np.array(each, dtype) for each in bounds)), want)
    for bounds, message in [((0, 5, 0), "step"), ((-(2**62), 2**62, 1), "too many")]:
        with pytest.raises(AssertionError, match=message):
            main(*(np.array(each, dtype) for each in bounds))


@both
def test_tile_and_pad(target):
    def body(x, repeats, widths):
        return op.tile(x, repeats), op.nn.pad(x, widths), op.nn.pad(x, widths, "reflect")

    main = built(target, body, tensor("int64", None, 3), tensor("int64", 2), tensor("int32", 4))
    x = np.arange(1, 7).reshape(2, 3)
    for repeats, widths in [((2, 3), (1, 0, 2, 5)), ((0, 1), (0, 0, 0, 0))]:
        padded = [np.pad(x, np.reshape(widths, (2, 2)), mode) for mode in ("constant", "reflect")]
        check(main(x, ints(*repeats), np.int32(widths)), [np.tile(x, repeats), *padded])
    check(main(x, ints(1, 1), np.int32([0, -1, -1, 1]))[1], np.array([[2, 3, 0]]))
    with pytest.raises(AssertionError, match="negative"):
        main(x, ints(1, -1), np.int32([0] * 4))
    with pytest.raises(AssertionError, match="crop more"):
        main(x, ints(1, 1), np.int32([-2, -1, 0, 0]))


@both
def test_what_follows_broadcasts_as_it_runs(target):
    def body(x):
        high, low = op.boolean_mask(x, x > 0), op.boolean_mask(x, x < 0)
        total = high
        for _ in range(12):
            total = total + low
        return total, op.sum(op.concat([high, low]))

    main = built(target, body, tensor("int64", None))
    for x in (ints(1, -2, 3, -4), ints(1, 2, -3), ints(5, -1, -2), ints(5), ints(0)):
        check(main(x), [x[x > 0] + 12 * x[x < 0], np.array(x.sum())])
    with pytest.raises((ValueError, AssertionError), match="do not broadcast"):
        main(ints(1, 2, -1, -2, -3))


@both
def test_a_plugin_measures_its_own_result(target):
    def head(x: te.Tensor):
        count = te.compute((1,), lambda i: x[0])
        return Measured(count, lambda sizes: te.compute(sizes, lambda i: x[i + 1]))

    class Acme:
        @tirjit.hookimpl
        def tirjit_operators(self):
            return [Operator("relax.acme.head", head)]

    with plugin_manager().registered(Acme(), "acme"):
        main = built(target, lambda x: -op.acme.head(op.acme.head(x)), tensor("int64", None))
        check(main(ints(3, 2, 7, 8, 9)), ints(-7, -8))
        with pytest.raises(ValueError, match="negative"):
            main(ints(-1, 2))
