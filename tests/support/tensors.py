"""Run `te` functions and operators on arrays."""

from operator import attrgetter

import numpy as np

from support.running import assert_close, results
from tirjit import relax, te, tir
from tirjit.arith import Analyzer
from tirjit.ir import services
from tirjit.ir.relax.tensors import kernel_of

__all__ = ["assert_equal_arrays", "floats", "integers", "run_operator", "run_te"]


def floats(*shape, dtype="float32", low=-2, high=2):
    return np.random.default_rng([*shape, 1]).uniform(low, high, shape).astype(dtype)


def integers(*shape, dtype="int32", low=-9, high=9):
    return np.random.default_rng([*shape, 2]).integers(low, high, shape).astype(dtype)


class _Inputs:
    """Replaces the arrays among some arguments. `symbolic` is "shared" or "distinct"."""

    def __init__(self, make, symbolic):
        self.make, self.symbolic = make, symbolic
        self.arrays, self.made, self.values, self.shared = [], [], {}, {}

    def size(self, number):
        if not self.symbolic or (self.symbolic == "shared" and number == 1):
            return number
        var = tir.Var(f"n{len(self.values)}", "int64")
        var = self.shared.setdefault(number, var) if self.symbolic == "shared" else var
        self.values[var] = number
        return var

    def convert(self, value):
        if isinstance(value, list):
            return list(map(self.convert, value))
        if not isinstance(value, np.ndarray):
            return value
        self.arrays.append(value)
        self.made.append(self.make(list(map(self.size, value.shape)), value.dtype.name))
        return self.made[-1]

    def evaluate(self, size):
        return int(Analyzer().simplify(tir.stmt_functor.substitute(size, self.values)))

    def run(self, function, types, target):
        shapes = [[self.evaluate(size) for size in each.shape] for each in types]
        outputs = [
            np.full(shape, 77).astype(each.dtype.numpy)
            for shape, each in zip(shapes, types, strict=True)
        ]
        return results(function, [*self.arrays, *outputs], target)[len(self.arrays) : -1]


def run_te(function, *arguments, symbolic=None, target="interpreter", **options):
    """Give the array, or the list of them, that a function of `te` tensors computes."""
    inputs = _Inputs(te.placeholder, symbolic)
    result = function(*inputs.convert(list(arguments)), **options)
    outputs = [result] if isinstance(result, te.Tensor) else list(result)
    arrays = inputs.run(te.create_prim_func([*inputs.made, *outputs]), outputs, target)
    return arrays[0] if isinstance(result, te.Tensor) else arrays


def run_operator(name, *arguments, symbolic=None, target="interpreter", **options):
    """Call `relax.op.<name>`, and run its kernel on outputs of the type that was inferred."""
    inputs = _Inputs(lambda *both: relax.Var("x", relax.TensorStructInfo(*both)), symbolic)
    call = attrgetter(name)(relax.op)(*inputs.convert(list(arguments)), **options)
    inferred = relax.BlockBuilder().normalize(call).struct_info
    operator = services.operators.get()[call.op.name]
    kernel = kernel_of(lambda *operands: operator.apply(operands, call.attrs), call.args, {})
    arrays = inputs.run(kernel.function, getattr(inferred, "fields", [inferred]), target)
    return arrays if isinstance(inferred, relax.TupleStructInfo) else arrays[0]


def assert_equal_arrays(actual, expected):
    """Compare shapes, dtypes and values, of an array or a list of them."""
    several = isinstance(expected, list | tuple)
    for got, wanted in zip(actual, expected, strict=True) if several else [(actual, expected)]:
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert_close(got, wanted)
