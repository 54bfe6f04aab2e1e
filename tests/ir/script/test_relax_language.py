"""What a script can write after `R.`, and the mistakes that it is told of."""

import textwrap
from types import SimpleNamespace
from typing import TypeVar

import numpy as np
import pytest

import tirjit
from tirjit import relax, te, tir
from tirjit.error import DiagnosticError
from tirjit.ir import assert_structural_equal
from tirjit.plugins import Operator, plugin_manager
from tirjit.script import from_source, ir as I, relax as R, tir as T

VECTOR = R.Tensor((4,), "float32")
HEADER = 'def main(x: R.Tensor((4,), "float32"), c: R.Tensor((), "bool")):\n'


def checked(program):
    assert_structural_equal(from_source(program.script()), program)
    return program


def main_with(body, **names):
    return from_source(f"@R.function\n{HEADER}{textwrap.indent(body, '    ')}", names)


def operators(function):
    calls = [each.value for each in function.body.bindings if isinstance(each.value, relax.Call)]
    return [call.op.name.removeprefix("relax.") for call in calls]


@pytest.mark.parametrize(
    "spelling",
    [
        "R.Tensor",
        'R.Tensor(dtype="int8")',
        "R.Tensor(ndim=2)",
        "R.Tensor((2, 3))",
        'R.Tensor((), dtype="bool")',
        'R.Tensor(("n", "n * 2 + 1", "T.min(n, 4)"), dtype="float16")',
        'R.Shape(["n", 3])',
        "R.Shape(ndim=2)",
        'R.Prim("float32")',
        'R.Prim(value="n")',
        "R.Prim(value=T.int32(3))",
        "R.Tuple",
        "R.Tuple(R.Object, R.Tuple(R.Tensor))",
        "R.Callable",
        'R.Callable((R.Tensor(("n",)),), R.Tensor(("n",)), True)',
    ],
)
def test_types_print_as_they_are_written(spelling):
    function = checked(from_source(f"@R.function\ndef f(x: {spelling}):\n    return x"))
    assert f"def f(x: {spelling})" in function.script()


def test_every_way_to_name_a_size_gives_one_variable():
    m, width, shared = TypeVar("m"), 3, R.Tensor(("n", "m"), "float32")
    n = 7

    @R.function
    def f(a: R.Tensor(("n * width",), "float32"), b: R.Tensor(("n", m), "float32"), c: shared):
        n, m = T.int64(), T.int64()
        return R.reshape(b + c, (n * m, width // 3))

    rows, columns = checked(f).params[1].struct_info.shape
    assert isinstance(rows, tir.Var) and n == 7
    assert f.params[2].struct_info == f.params[1].struct_info
    assert f.params[0].struct_info == R.Tensor((rows * 3,), "float32")
    assert f.ret_struct_info == R.Tensor((rows * columns, 1), "float32")


def test_a_shape_may_be_a_variable():
    @R.function
    def f(s: R.Shape(ndim=2), x: R.Tensor("s", "float32")):
        t = R.shape_of(x)
        return R.match_cast(x, R.Tensor(t, "float32"))

    assert checked(f).params[1].struct_info.shape is f.params[0]
    assert f.ret_struct_info == R.Tensor(dtype="float32", ndim=2)


def test_nested_calls_are_bound_in_the_order_of_evaluation():
    function = checked(main_with("return R.add(R.exp(x), -R.nn.relu(x) * 2)"))
    assert operators(function) == ["exp", "nn.relu", "negative", "multiply", "add"]


def test_only_the_last_binding_of_an_output_leaves_the_block():
    function = main_with("with R.dataflow():\n  x = x + x\n  x = x * x\n  R.output(x)\nreturn x")
    kinds = [type(each.var) for each in checked(function).body.bindings]
    assert kinds == [relax.DataflowVar, relax.Var]


def test_a_script_equals_what_the_builder_makes():
    x, c = relax.Var("x", VECTOR), relax.Var("c", R.Tensor((), "bool"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x, c]):
        parts = builder.emit(relax.op.split(x, 2))
        a, b = builder.emit(parts[0]), builder.emit(parts[1])
        builder.emit_func_output(relax.If(c, a + b, a))
    for ending in (
        "if c:\n  r = a + b\nelse:\n  r = a\nreturn r",
        "if c:\n  a = a + b\nreturn a",
        "if c:\n  return a + b\nelse:\n  return a",
    ):
        function = checked(main_with(f"a, b = R.split(x, 2)\n{ending}"))
        assert_structural_equal(function, builder.get()["main"])


def test_branches_of_different_types_give_what_they_share():
    body = """if c:
  r = R.match_cast(x, R.Tensor(("k",), "float32"))
elif c:
  r = R.concat((x, x))
else:
  r = x
return r"""
    assert checked(main_with(body)).ret_struct_info == R.Tensor(dtype="float32", ndim=1)


def test_functions_call_each_other_in_any_order():
    @I.ir_module
    class Module:
        @R.function
        def main(x: VECTOR, c: R.Tensor((), "bool")):
            return Module.even(x, c)

        @R.function(private=True)
        def even(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool")) -> R.Tensor(("n",)):
            cls = Module
            if c:
                x = cls.odd(x, c)
            return x

        @R.function(private=True)
        def odd(x: R.Tensor(("k",), "float32"), c: R.Tensor((), "bool")) -> R.Tensor(("k",)):
            return Module.even(x, c)

    assert checked(Module)["main"].ret_struct_info.shape[0] == 4
    assert "cls.even(x, c)" in Module.script()
    assert "global_symbol" not in Module["odd"].attrs
    checked(Module["main"])


def test_a_local_function_may_capture_and_recurse():
    body = """@R.function
def loop(y: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
  if c:
    y = loop(y + x)
  return y
return loop(x)"""
    function = checked(main_with(body))
    assert function.ret_struct_info == VECTOR
    assert relax.analysis.well_formed(tirjit.IRModule({"main": function}))


def test_calls_of_kernels_and_of_registered_functions():
    @I.ir_module
    class Module:
        @T.prim_func
        def fill(a: T.handle, b: T.handle, k: T.int64):
            T.evaluate(0)

        @R.function(pure=False)
        def main(x: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool")):
            R.func_attr({"num_input": 1})
            n = T.int64()
            a = R.call_tir(Module.fill, x, R.Tensor((n,), "float32"), tir_vars=[n])
            b, d = R.call_dps_packed("f", (x, a), out_sinfo=[VECTOR, VECTOR])
            e = R.call_packed("g", b, "text", 3, R.dtype("int8"), sinfo_args=R.Tensor)
            f: VECTOR = R.call_pure_packed("h", R.shape([n, 2]), R.tuple(), R.null_value())
            R.print(d, e, format="{} {}")
            R.assert_op(c, f, format="bad {}")
            if c:
                R.print(x)
            return f

    main = checked(Module)["main"]
    assert (main.is_pure, main.attrs["num_input"], main.ret_struct_info) == (False, 1, VECTOR)
    expected = 'a = R.call_tir(cls.fill, (x,), out_sinfo=R.Tensor((n,), dtype="float32"), tir_vars='
    assert expected in Module.script()


def test_macros_helpers_and_loops_emit_in_place():
    @R.macro
    def residual(y, scale=2):
        z = R.exp(y)
        return z * scale + y

    body = "for _ in range(2):\n  x = residual(x)\nreturn helper(x)"
    function = main_with(body, residual=residual, helper=lambda y: R.emit(R.abs(y)) - y)
    assert operators(checked(function)) == ["exp", "multiply", "add"] * 2 + ["abs", "subtract"]


def test_emit_te_adds_each_kernel_once():
    def twice(a):
        return te.compute(a.shape, lambda i: a[i] * 2)

    @I.ir_module
    class Module:
        @R.function
        def main(x: VECTOR):
            return R.emit_te(twice, R.emit_te(twice, x))

        @R.function
        def other(x: VECTOR, y: R.Tensor((5,), "float32")):
            return R.emit_te(twice, x), R.emit_te(twice, y)

    names = [name.name_hint for name in checked(Module).get_global_vars()]
    assert names == ["main", "other", "twice", "twice1"]


@pytest.mark.parametrize("name", ["relax.acme.scaled", "relax.lambda", "relax.emit", "other.op"])
def test_a_plugins_operator_prints_and_parses(name):
    def scaled(x: te.Tensor, factor: float = 2.0):
        return x * factor

    hook = tirjit.hookimpl(lambda: [Operator(name, scaled)])
    with plugin_manager().registered(SimpleNamespace(tirjit_operators=hook), "acme"):
        function = checked(main_with(f"return R.Call({name!r}, [x], {{'factor': 3.0}})"))
        assert ("R.acme.scaled(x, factor=3.0)" in function.script()) == ("acme" in name)


@pytest.mark.parametrize(
    ("body", "cause", "culprit"),
    [
        ("return R.exp(R.matmul(x, R.const(w)))", "relax.matmul", "R.matmul(x, R.const(w))"),
        ("return R.relu(x)", "R.nn.relu", "R.relu"),
        ('y: R.Tensor((5,), "float32") = x\nreturn y', "declared", 'R.Tensor((5,), "float32")'),
        ("with R.dataflow():\n  y = x + x\nreturn y", "R.output", "y"),
        ("if c:\n  y = x\nelse:\n  z = x\nreturn y", "both branches", "if c:"),
        ("if c:\n  x = x + x\n  y = x\nelse:\n  y = x\nreturn x", "only `y`", "x"),
        ("if x:\n  y = x\nelse:\n  y = x\nreturn y", "one boolean", "x"),
        ("return x if c else x + x", "cannot test", "c"),
        ("y = x == x\nreturn y", "R.equal", "x"),
        ("R.exp(x)\nreturn x", "not used", "R.exp(x)"),
        ("return R.split(x, 2)[2]", "2 field", "R.split(x, 2)[2]"),
        ("a, b, d = R.split(x, 2)\nreturn a", "3 name", "a, b, d"),
        ('return x.astype("int32") * 0.5', "cannot hold", 'x.astype("int32") * 0.5'),
        ("R.output(x)\nreturn x", "belongs inside", "R.output(x)"),
        ("y = x", "must end with", HEADER.strip()),
    ],
)
def test_mistakes_are_underlined(body, cause, culprit):
    with pytest.raises(DiagnosticError, match=cause) as caught:
        main_with(body, w=np.ones((3, 3), "float32"))
    span = caught.value.span
    assert span.text[span.column : span.end_column] == culprit
