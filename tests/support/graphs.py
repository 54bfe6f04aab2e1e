"""Seeded random Relax graphs, and running a module before and after a pass."""

import numpy as np

import tirjit as tvm
from tirjit import relax

SIZES = {"n": 5, "m": 3}


def call(name, *args, **kwargs):
    return tvm.ir.relax.call_operator(f"relax.{name}", *args, **kwargs)


def graph_of(compute, *shapes, dtype="float32"):
    params = [relax.Var("x", relax.TensorStructInfo(shape, dtype)) for shape in shapes]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(compute(*params))
        builder.emit_func_output(result)
    return builder.finalize()


def concrete(size):
    return size.value if isinstance(size, tvm.tir.IntImm) else SIZES.get(size.name, 2)


def random_inputs(module, seed=0):
    """Give arrays for the parameters of `main`."""
    rng = np.random.default_rng(seed)
    types = [param.struct_info for param in module["main"].params]
    shapes = [[concrete(size) for size in each.sizes] for each in types]
    return [rng.normal(size=s).astype(str(t.dtype)) for s, t in zip(shapes, types, strict=True)]


def run_graph(module, arrays, target="interpreter"):
    """Give the arrays that `main` returns, in a flat list."""

    def flat(value):
        if isinstance(value, tuple | list):
            return [array for field in value for array in flat(field)]
        return [np.asarray(value)]

    return flat(relax.VirtualMachine(relax.build(module, target), tvm.cpu())["main"](*arrays))


def assert_same_graph(before, after, arrays=None, target="interpreter"):
    """Check that `after` is well formed, and gives on `target` what `before` does as written."""
    assert relax.analysis.well_formed(after)
    arrays = random_inputs(before) if arrays is None else arrays
    for got, want in zip(run_graph(after, arrays, target), run_graph(before, arrays), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def random_graph(seed, steps=12, symbolic=None, dataflow=None):
    """Give a module whose `main` takes float32 matrices and returns a tuple of some.

    It has constants, aliases, repeated and dead bindings, tuples, casts of shape and diamonds.
    """
    rng = np.random.default_rng(seed)
    symbolic = rng.random() < 0.5 if symbolic is None else symbolic
    dataflow = rng.random() < 0.75 if dataflow is None else dataflow
    rows = tvm.tir.Var("n", "int64") if symbolic else 4
    shapes = {"x": (rows, 4), "y": (rows, 4), "w": (4, 4)}
    params = [relax.Var(name, relax.TensorStructInfo(s, "float32")) for name, s in shapes.items()]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        graph = _Graph(builder, rng, params)
        if dataflow:
            with builder.dataflow():
                result = builder.emit_output(graph.grown(steps))
        else:
            result = builder.emit(graph.grown(steps))
        builder.emit_func_output(result)
    return builder.finalize()


class _Graph:
    """Each step gives a matrix with four columns."""

    def __init__(self, builder, rng, params):
        self.builder, self.rng, self.values, self.weight = builder, rng, params[:2], params[2]
        self.calls = []
        self.steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        self.steps += [self.step_unary, self.step_binary, self.step_binary, self.step_matmul]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, *shape):
        return relax.const(self.rng.normal(size=shape).astype("float32"))

    def grown(self, steps):
        for _ in range(steps):
            operand = self.values[-1] if self.rng.random() < 0.6 else self.pick(self.values)
            self.calls.append(self.pick(self.steps)(operand))
            self.values.append(self.builder.emit(self.calls[-1]))
        extra = [self.pick(self.values) for _ in range(self.rng.integers(3))]
        return relax.Tuple([self.values[-1], *extra])

    def step_unary(self, x):
        return call(self.pick(["nn.relu", "tanh", "sigmoid", "negative", "abs"]), x)

    def step_binary(self, x):
        name = self.pick(["add", "subtract", "multiply", "maximum"])
        return call(name, x, self.pick(self.values))

    def step_constant(self, x):
        shape = self.pick([(), (), (4,), (1, 4)])
        operand = self.constant(*shape)
        if self.rng.random() < 0.4:
            operand = call("add", operand, self.constant(*shape))
        return call(self.pick(["add", "multiply"]), x, operand)

    def step_matmul(self, x):
        weight = self.pick([self.weight, self.constant(4, 4), call("permute_dims", self.weight)])
        return call("matmul", x, weight)

    def step_attention(self, x):
        scores = call("matmul", x, call("permute_dims", self.pick(self.values)))
        return call("matmul", call("nn.softmax", scores), self.pick(self.values))

    def step_reduction(self, x):
        axis = self.pick([0, 1, 1])
        reduced = call(self.pick(["sum", "max", "mean"]), x, axis=[axis], keepdims=True)
        return call("subtract", x, reduced)

    def step_softmax(self, x):
        return call("nn.softmax", x)

    def step_reshape(self, x):
        rows = x.struct_info.sizes[0]
        folded = call("reshape", x, self.pick([(rows * 2, 2), (rows * 4,), (rows, 2, 2)]))
        return call("reshape", call("tanh", folded), (rows, 4))

    def step_transpose(self, x):
        return call("permute_dims", call("sin", call("permute_dims", x)))

    def step_split(self, x):
        halves = self.builder.emit(call("split", x, 2, axis=1))
        return call("concat", [call("cos", halves[1]), halves[0]], axis=1)

    def step_tuple(self, x):
        return self.builder.emit(relax.Tuple([self.pick(self.values), x]))[1]

    def step_alias(self, x):
        return self.builder.match_cast(x, x.struct_info) if self.rng.random() < 0.5 else x

    def step_repeat(self, x):
        return self.pick(self.calls or [x])
