"""Seeded random Relax programs with loops, branches, updates and every way to share memory."""

import numpy as np

import tirjit as tvm
from support.graphs import call
from tirjit import relax, tir
from tirjit.ir.interpreter import graph
from tirjit.script import tir as T

ROWS = 5
ANY_MATRIX = relax.TensorStructInfo(None, "float32", ndim=2)


@T.prim_func(private=True)
def bump(a: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n, 4), "float32")
    for i in range(n):
        A[i, 1] = A[i, 1] + 1


@tvm.register_func("random_programs.same", override=True)
def _same(tensor):
    return tensor


@tvm.register_func("random_programs.halve", override=True)
def _halve(tensor):
    tensor.copyfrom(tensor.numpy() * 0.5)


def random_arguments(seed):
    rng = np.random.default_rng(seed)
    tensors = [rng.normal(size=(ROWS, 4)).astype("float32") for _ in range(2)]
    return [*tensors, int(rng.integers(4)), float(rng.integers(1, 4)) / 4]


def outcome(run, seed):
    """Give the results, then the arguments as they are afterwards."""
    arguments = random_arguments(seed)
    return [np.array(each) for each in (*run(*arguments), *arguments[:2])]


def interpreted(module):
    return lambda *arguments: graph.run_graph(module["main"], *arguments, module=module)


def with_views(monkeypatch):
    """Have the interpreter run `relax.reshape` as the executor does."""
    computed = graph._Graphs._computed

    def viewed(self, name, call, values, frame):
        if name == "relax.reshape":
            return values[0].reshape(values[1])
        return computed(self, name, call, values, frame)

    monkeypatch.setattr(graph._Graphs, "_computed", viewed)


def random_program(seed, steps=8, writes=False):
    """Give a module whose `main` takes `random_arguments`, and returns a tuple of matrices.

    With `writes`, it also has `call_tir_inplace` and a registered function that writes.
    """
    rng = np.random.default_rng(seed)
    while True:
        module = _Program(rng, writes).module(steps)
        # A random overwrite is often of a tensor that has another name.
        if not writes or relax.analysis.well_formed(module):
            return module


class _Program:
    """Each step gives a matrix of one shape."""

    def __init__(self, rng, writes):
        self.rng, self.writes, self.builder = rng, writes, relax.BlockBuilder()
        self.rows = tir.Var("n", "int64") if rng.random() < 0.3 else tir.const(ROWS, "int64")
        self.type = relax.TensorStructInfo((self.rows, 4), "float32")
        self.values = [relax.Var(name, self.type) for name in "xy"]
        self.turns = relax.Var("turns", relax.PrimStructInfo(value=tir.Var("count", "int64")))
        self.scale = relax.Var("scale", relax.PrimStructInfo("float32"))
        self.sizes, self.calls, self.depth = [self.turns.struct_info.value], [], 0
        names = [name for name in dir(self) if name.startswith("step_")]
        names += ["step_update"] * 5 + ["step_loop", "step_branch", "step_view"]
        names += ["overwrite", "overwrite", "write_outside"] * writes
        self.steps = [getattr(self, name) for name in names]

    def module(self, steps):
        with self.builder.function("same", [own := relax.Var("own", ANY_MATRIX)], private=True):
            self.same = self.builder.emit_func_output(own)
        params = [*self.values, self.turns, self.scale]
        with self.builder.function("main", params, pure=not self.writes):
            self.builder.emit_func_output(self.grown(steps, 1 + self.rng.integers(3)))
        return self.builder.finalize()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def operand(self):
        return self.values[-1] if self.rng.random() < 0.55 else self.pick(self.values[-5:])

    def grown(self, steps, results):
        for _ in range(steps):
            self.values.append(self.builder.emit(self.pick(self.steps)(self.operand())))
        return [self.values[-1], *(self.operand_before() for _ in range(results - 1))]

    def operand_before(self):
        return self.pick(self.values[-6:])

    def inner(self, results, sizes=(), values=()):
        outer = self.values, self.sizes, self.calls
        self.values, self.calls = [*self.values, *values], list(self.calls)
        self.sizes, self.depth = [*self.sizes, *sizes], self.depth + 1
        grown = self.grown(self.rng.integers(4), results)
        self.values, self.sizes, self.calls = outer
        self.depth -= 1
        return grown

    def row_number(self):
        return (self.pick(self.sizes) + int(self.rng.integers(ROWS))) % ROWS

    def row(self):
        at = self.row_number()
        picked = call("take", self.operand_before(), call("full", (1,), at, "int64"), axis=0)
        return call("cos", picked)

    def step_compute(self, x):
        name = self.pick(["add", "subtract", "maximum"])
        self.calls.append((name, x, self.operand_before()))
        return call("tanh", call(*self.calls[-1]))

    def step_repeat(self, x):
        known = [each for each in self.calls if set(each[1:]) <= set(self.values)]
        return call(*self.pick(known)) if known else call("negative", x)

    def step_scale(self, x):
        return call("multiply", x, call("full", (), self.scale, "float32"))

    def step_constant(self, x):
        if not isinstance(self.rows, tir.IntImm):
            return call("ones", (self.rows, 4), "float32")
        constant = relax.const(self.rng.normal(size=(ROWS, 4)).astype("float32"))
        return self.pick([constant, call("negative", constant)])

    def step_update(self, x):
        at, kind = self.row_number(), self.rng.integers(5)
        if kind == 0:
            return call("scatter_nd", x, call("full", (1, 1), at, "int64"), self.row(), "add")
        if kind == 1:
            return call("scatter_elements", x, call("full", (1, 4), at, "int64"), self.row())
        if kind == 2:
            return call("index_put", x, [call("full", (1,), at, "int64")], self.row())
        if kind == 3:
            return call("strided_set", x, self.operand_before(), [0], [-1], [-99], [-1])
        return call("slice_scatter", x, self.row(), at, at + 1, 1)

    def step_view(self, x):
        if self.rng.random() < 0.3:
            return call("permute_dims", call("permute_dims", x))
        flat = call("reshape", x, (self.rows * 4,))
        if self.rng.random() < 0.5:
            flat = call("strided_set", flat, relax.const([7.0]), [0], [2], [3])
        return call("reshape", flat, (self.rows, 4))

    def step_alias(self, x):
        kind = self.rng.integers(3)
        if kind == 0:
            return self.builder.emit(relax.Tuple([self.operand_before(), x]))[1]
        general = self.builder.match_cast(x, ANY_MATRIX) if kind == 1 else x
        return self.builder.match_cast(general, self.type)

    def step_function(self, x):
        kind = self.rng.integers(3)
        if kind == 0:
            return relax.op.call_pure_packed("random_programs.same", x, sinfo_args=self.type)
        if kind == 1:
            return self.builder.match_cast(relax.Call(self.same, [x]), self.type)
        closure = self.builder.emit(relax.Function([], x, self.type))
        self.values.append(self.builder.emit(self.step_update(x)))
        return relax.Call(closure, [])

    def step_branch(self, x):
        if self.depth > 1:
            return self.step_update(x)
        test, count = self.row_number() < 2, 1 + self.rng.integers(2)
        if self.rng.random() < 0.3:
            test = call("greater", call("max", x), relax.const(1.25))
        both = self.builder.emit_if(test, lambda: self.inner(count), lambda: self.inner(count))
        return self.unpacked(both)

    def step_loop(self, x):
        if self.depth > 1:
            return self.step_update(x)
        initial = [*(self.operand_before() for _ in range(self.rng.integers(3))), x]
        types = [self.pick([self.type, self.type, ANY_MATRIX]) for _ in initial]
        shift = self.rng.integers(len(initial))

        def body(turn, *carried):
            known = [self.builder.match_cast(each, self.type) for each in carried]
            values = self.inner(len(carried), [turn], known)[::-1]
            return values[shift:] + values[:shift]

        def condition(turn, *carried):
            return turn < 2

        limit = self.pick([self.turns, 3, None])
        test = condition if limit is None or self.rng.random() < 0.2 else None
        return self.unpacked(self.builder.emit_loop(limit, initial, body, test, types))

    def unpacked(self, results):
        *others, last = (self.builder.match_cast(each, self.type) for each in results)
        self.values += others
        return last

    def overwrite(self, x):
        if len(set(self.values)) > 1:
            self.values = [each for each in self.values if each is not x]
        kernel = self.builder.add_func(bump, "bump")
        return relax.op.call_tir_inplace(kernel, [x], 0, self.type)

    def write_outside(self, x):
        own = self.builder.emit(call("abs", x))  # A constant cannot be written to.
        self.values.append(own)
        before = self.builder.emit(self.pick([self.step_view, self.step_compute])(own))
        self.builder.emit(relax.op.call_packed("random_programs.halve", own))
        return before
