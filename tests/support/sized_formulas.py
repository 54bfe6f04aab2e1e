"""Programs whose values are shared, chained or wide, at any size.

Each takes the size, and whether the arrays' extents are open. It gives a function that compiles
and runs the program, and the results that NumPy has for it.
"""

from types import SimpleNamespace

import numpy as np

import tirjit
from tirjit import relax, te, tir, topi

SHAPE = (37, 50)
_TE = SimpleNamespace(minimum=te.min, maximum=te.max, where=te.if_then_else)


def _data(shape=SHAPE):
    return np.random.default_rng(0).random(shape)


def _kernel(function, arrays, expected, is_open):
    """Build a function of tensors that have their first extent in common."""
    sizes = [te.var(name, "int64") for name in "nm"]

    def run():
        inputs = [
            te.placeholder(sizes[: each.ndim] if is_open else each.shape, str(each.dtype))
            for each in arrays
        ]
        kernel = tirjit.compile(te.create_prim_func([*inputs, function(*inputs)]))
        result = np.empty_like(expected)
        kernel(*arrays, result)
        return [result]

    return run, [expected]


def _logistic(x, steps):
    for _ in range(steps):
        x = 3.2 * x * (1 - x)
    return x


def _mandelbrot(a, b, steps):
    x, y = a, b
    for _ in range(steps):
        x, y = x * x - y * y + a * 0.125, 2 * x * y + b * 0.125
    return x + y


def _newton(a, steps, where):
    x = a + 1
    for _ in range(steps):
        error = x * x - a
        x = where(error > 1e-9, x - error / (2 * x), x)
    return x


def _each(function):
    return lambda *tensors: te.compute(
        tensors[0].shape, lambda *index: function(*(tensor[index] for tensor in tensors))
    )


def formula_of_tensors(steps, is_open):
    x = _data()
    return _kernel(lambda x: _logistic(x, steps), [x], _logistic(x, steps), is_open)


def formula_of_elements(steps, is_open):
    x = _data()
    return _kernel(_each(lambda x: _logistic(x, steps)), [x], _logistic(x, steps), is_open)


def mandelbrot_of_tensors(steps, is_open):
    a, b = _data((2, *SHAPE)) / 2
    expected = _mandelbrot(a, b, steps)
    return _kernel(lambda a, b: _mandelbrot(a, b, steps), [a, b], expected, is_open)


def mandelbrot_of_elements(steps, is_open):
    a, b = _data((2, *SHAPE)) / 2
    expected = _mandelbrot(a, b, steps)
    return _kernel(_each(lambda a, b: _mandelbrot(a, b, steps)), [a, b], expected, is_open)


def newton_of_elements(steps, is_open):
    a = _data()
    function = _each(lambda a: _newton(a, steps, te.if_then_else))
    return _kernel(function, [a], _newton(a, steps, np.where), is_open)


def hash_of_indices(steps, is_open):
    def mixed(x):
        for _ in range(steps):
            x = (x * x + x // 3 + 1) % 1009
        return x

    def function(x):
        return te.compute(x.shape, lambda i: x[i] + mixed(i.astype("int64")))

    x = np.arange(50)
    return _kernel(function, [x], x + mixed(x), is_open)


def stencil(steps, is_open):
    def step(x):
        last = x.shape[0] - 1
        return te.compute(
            x.shape, lambda i: (x[te.max(i - 1, 0)] + x[i] + x[te.min(i + 1, last)]) / 3
        )

    def function(x):
        for _ in range(steps):
            x = step(x)
        return x

    x = expected = _data(100)
    for _ in range(steps):
        padded = np.pad(expected, 1, "edge")
        expected = (padded[:-2] + expected + padded[2:]) / 3
    return _kernel(function, [x], expected, is_open)


def _bucket(value, edges):
    result = te.const(len(edges), "int32")
    for place in reversed(range(len(edges))):
        result = te.if_then_else(value < edges[place], place, result)
    return result


def conditions_on_data(count, is_open):
    x, edges = _data(100), np.linspace(0, 1, count).tolist()
    expected = np.searchsorted(edges, x, "right").astype("int32")
    return _kernel(_each(lambda x: _bucket(x, edges)), [x], expected, is_open)


def conditions_on_indices(count, is_open):
    x, edges = np.arange(3 * count + 5, dtype="int32"), list(range(1, 3 * count, 3))
    expected = x + np.searchsorted(edges, x, "right").astype("int32")

    def function(x):
        return te.compute(x.shape, lambda i: x[i] + _bucket(i, edges))

    return _kernel(function, [x], expected, is_open)


def formula_in_relax(steps, is_open):
    x = _data()

    def run():
        shape = (tir.Var("n", "int64"), SHAPE[1]) if is_open else SHAPE
        builder = relax.BlockBuilder()
        value = relax.Var("x", relax.TensorStructInfo(shape, "float64"))
        rate, one = relax.const(3.2, "float64"), relax.const(1, "float64")
        with builder.function("main", [value]):
            with builder.dataflow():
                for _ in range(steps):
                    value = builder.emit(rate * value * (one - value))
                value = builder.emit_output(value)
            builder.emit_func_output(value)
        machine = relax.VirtualMachine(tirjit.compile(builder.get()), tirjit.cpu())
        return [machine["main"](x).numpy()]

    return run, [_logistic(x, steps)]


def _model(body, arrays, expected, is_open):
    """Run a graph from x0, x1, ... to y0, y1, ..."""

    def run():
        import onnx.parser

        import tirjit.onnx

        inputs = ", ".join(
            f"double[{'n' if is_open else len(each)}, {each.shape[1]}] x{place}"
            for place, each in enumerate(arrays)
        )
        head = f"({inputs}) => ({_listed('double[] y', len(expected))})"
        text = f'<ir_version: 10, opset_import: ["": 21]> g {head} {{ {body} }}'
        session = tirjit.onnx.InferenceSession(onnx.parser.parse_model(text).SerializeToString())
        return session.run(None, {f"x{place}": each for place, each in enumerate(arrays)})

    return run, expected


def _listed(prefix, count):
    return ", ".join(f"{prefix}{place}" for place in range(count))


def formula_in_onnx(steps, is_open):
    lines = ["rate = Constant<value = double {3.2}>()", "one = Constant<value = double {1}>()"]
    for k in range(steps):
        lines += [
            f"a{k} = Mul(rate, x{k})",
            f"b{k} = Sub(one, x{k})",
            f"x{k + 1} = Mul(a{k}, b{k})",
        ]
    x = _data()
    return _model(
        "\n".join([*lines, f"y0 = Identity(x{steps})"]), [x], [_logistic(x, steps)], is_open
    )


def wide_sum(count, is_open):
    arrays = list(_data((count, 5, 16)))
    return _model(f"y0 = Sum({_listed('x', count)})", arrays, [sum(arrays)], is_open)


def wide_concat(count, is_open):
    arrays = list(_data((count, 5, 16)))
    body = f"y0 = Concat<axis = 1>({_listed('x', count)})"
    return _model(body, arrays, [np.concatenate(arrays, 1)], is_open)


def wide_concat_of_rows(count, is_open):
    arrays = list(_data((count, 5, 16)))
    body = f"y0 = Concat<axis = 0>({_listed('x', count)})"
    return _model(body, arrays, [np.concatenate(arrays)], is_open)


def wide_split(count, is_open):
    x = _data((5, 16 * count))
    body = f"{_listed('y', count)} = Split<axis = 1, num_outputs = {count}>(x0)"
    return _model(body, [x], np.split(x, count, 1), is_open)


def wide_stack(count, is_open):
    arrays = list(_data((count, 5, 16)))
    return _kernel(lambda *xs: topi.stack(xs, 0), arrays, np.stack(arrays), is_open)


def _elementwise(formula, x, is_open):
    """Build a formula that takes an element and `te`, or an array and NumPy."""
    return _kernel(_each(lambda x: formula(x, _TE)), [x], formula(x, np), is_open)


def horner(degree, is_open):
    def formula(x, _):
        total = x
        for power in range(degree):
            total = total * x + 1 / (power + 1)
        return total

    return _elementwise(formula, _data(), is_open)


def nested_clips(count, is_open):
    def formula(x, names):
        for step in range(count):
            x = names.minimum(names.maximum(x * 1.01 - 0.001, x - step), x + 0.002)
        return x

    return _elementwise(formula, _data(), is_open)


def collatz(steps, is_open):
    def formula(x, names):
        for _ in range(steps):
            x = names.where(x % 2 < 1, x // 2, 3 * x + 1)
        return x

    return _elementwise(formula, np.arange(1, 100), is_open)


def _of_indices(formula, is_open):
    x = np.arange(50)

    def function(x):
        return te.compute(x.shape, lambda i: x[formula(i.astype("int64"), _TE) % 50])

    return _kernel(function, [x], x[formula(x, np) % 50], is_open)


def clamped_indices(count, is_open):
    def formula(i, names):
        for step in range(count):
            i = names.minimum(names.maximum(i + step % 5 - 2, step % 3), 45 + step % 4)
        return i

    return _of_indices(formula, is_open)


def shuffled_indices(count, is_open):
    def formula(i, names):
        for step in range(count):
            i = names.where(i < 7 + step % 30, i % 5 * 10 + i // 5, i - 1)
        return i

    return _of_indices(formula, is_open)


def generator_of_indices(steps, is_open):
    """Its arithmetic wraps, and its coefficients would have thousands of digits."""

    def mixed(x):
        for _ in range(steps):
            x = x * 6364136223846793005 + 1442695040888963407
        return x // 1000 % 1009

    def function(x):
        return te.compute(x.shape, lambda i: x[i] + mixed(i.astype("int64")))

    x = np.arange(50)
    return _kernel(function, [x], x + mixed(x), is_open)


def chased_indices(steps, is_open):
    def chased(table, x):
        for _ in range(steps):
            x = (table[x] + x) % 50
        return x

    def function(table):
        return te.compute(table.shape, lambda i: chased(table, table[i]))

    table = np.random.default_rng(0).integers(0, 50, 50, "int32")
    return _kernel(function, [table], chased(table, table), is_open)


def _script(lines, x, expected, is_open):
    def run():
        head = f"""
@T.prim_func
def main(a: T.handle, b: T.handle):
    n = {"T.int64()" if is_open else f"T.meta_var({len(x)})"}
    A, B = T.match_buffer(a, (n,), "{x.dtype}"), T.match_buffer(b, (n,), "{x.dtype}")
    for j in range(n):
        with T.block("B"):
            i = T.axis.spatial(n, j)"""
        kernel = tirjit.script.from_source("\n            ".join([head, *lines]))
        result = np.empty_like(x)
        tirjit.compile(tirjit.script.from_source(kernel.script()))(x, result)
        return [result]

    return run, [expected]


def formula_in_script(steps, is_open):
    lines = ["x = A[i]", *["x = 3.2 * x * (1 - x)"] * steps, "B[i] = x"]
    return _script(lines, x := _data(100), _logistic(x, steps), is_open)


def formula_in_meta_variables(steps, is_open):
    lines = ["x = T.meta_var(A[i])", *["x = T.meta_var(3.2 * x * (1 - x))"] * steps, "B[i] = x"]
    return _script(lines, x := _data(100), _logistic(x, steps), is_open)


def indices_in_script(steps, is_open):
    lines = ["k = T.int64(i)", *["k = (k * k + k // 3 + 1) % 50"] * steps, "B[i] = A[k]"]
    k = np.arange(50)
    for _ in range(steps):
        k = (k * k + k // 3 + 1) % 50
    return _script(lines, x := _data(50), x[k], is_open)


def reshapes_in_onnx(steps, is_open):
    x = expected = _data((6, 60))
    lines = []
    for k in range(steps):
        inner = [(4, 15), (6, 10), (12, 5)][k % 3]
        lines += [
            f"s{k} = Constant<value_ints = [0, {inner[0]}, {inner[1]}]>()",
            f"a{k} = Reshape(x{k}, s{k})",
            f"b{k} = Transpose<perm = [0, 2, 1]>(a{k})",
            f"x{k + 1} = Flatten(b{k})",
        ]
        expected = expected.reshape(6, *inner).transpose(0, 2, 1).reshape(6, 60)
    return _model("\n".join([*lines, f"y0 = Identity(x{steps})"]), [x], [expected], is_open)


def pads_and_slices(steps, is_open):
    def function(x):
        for k in range(steps):
            rows, columns = x.shape
            x = topi.nn.pad(x, [k % 2, 1], [1 - k % 2, 1])
            x = topi.strided_slice(x, [0, k % 3], [rows, columns + k % 3])
        return x

    x = expected = _data()
    for k in range(steps):
        padded = np.pad(expected, [(k % 2, 1 - k % 2), (1, 1)])
        expected = padded[: SHAPE[0], k % 3 :][:, : SHAPE[1]]
    return _kernel(function, [x], expected, is_open)


def selections_of_tensors(count, is_open):
    def chosen(x, where):
        result = x
        for step in range(count):
            result = where(x > step / count, result + x, result)
        return result

    return _kernel(lambda x: chosen(x, topi.where), [x := _data()], chosen(x, np.where), is_open)
