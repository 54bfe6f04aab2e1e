"""The graph builder, used as a front end uses it."""

from collections import namedtuple
from functools import partial

import numpy as np
import pytest

import tirjit
from support.running import assert_close
from support.tensors import floats
from tirjit import relax, te, tir
from tirjit.error import TirjitError
from tirjit.ir.frontend.tracing import trace
from tirjit.relax.frontend.builder import (
    GraphBuilder,
    NeedsShapes,
    NeedsValue,
    branch,
    build_module,
    loop,
    shape_of,
    within,
)

VECTOR = {"x": (["n"], "float32")}


def run(module, *arguments, name="main"):
    assert relax.analysis.well_formed(module)
    return relax.VirtualMachine(relax.build(module, "interpreter"), tirjit.cpu())[name](*arguments)


def operators(module):
    values = (binding.value for binding in module["main"].body.bindings)
    return [each.op.name for each in values if isinstance(each, relax.Call)]


def tensor(name, *shape):
    return relax.Var(name, relax.TensorStructInfo(shape, "float32"))


def test_shape_arithmetic_emits_nothing():
    def body(graph, x):
        count = graph.call("prod", graph.vector(shape_of(x)), None, False)
        half = graph.call("divide", count, graph.scalar(2))
        return graph.call("reshape", x, [graph.elements(half).elements.item(), 2])

    module, _ = build_module({"x": (["n", 4], "float32")}, body)
    assert operators(module) == ["relax.reshape"]
    assert_close(run(module, floats(3, 4)), floats(3, 4).reshape(6, 2))


def test_a_symbolic_tensor_can_be_a_result():
    module, _ = build_module(VECTOR, lambda graph, x: (x, graph.scalar(1 - shape_of(x)[0])))
    assert run(module, floats(5))[1].numpy() == -4


def test_an_assumption_is_in_the_limits_and_is_checked():
    def body(graph, x):
        assert graph.sizes.assume(shape_of(x)[0] >= 3)
        return graph.call("strided_slice", x, [0], [0], [3], [1], True)

    module, limits = build_module(VECTOR, body)
    assert within(limits, {"x": [3]}) and not within(limits, {"x": [2]})
    assert_close(run(module, floats(4)), floats(4)[:3])
    with pytest.raises(TirjitError, match="n >= 3"):
        run(module, floats(2))


@pytest.mark.parametrize("name", ["add", "atan2"])
def test_sizes_that_must_be_equal_become_one(name):
    inputs = {"x": (["n"], "float32"), "y": (["m"], "float32")}
    module, _ = build_module(inputs, lambda graph, x, y: graph.call(name, x, y))
    first, second = map(shape_of, module["main"].params)
    assert first[0] is second[0]


@pytest.mark.parametrize("assumes", [True, False])
def test_only_a_builder_that_assumes_nothing_broadcasts_a_symbolic_one(assumes):
    graph = GraphBuilder(assumes=assumes)
    params = [tensor(name, tir.Var(f"{name}_size", "int64")) for name in "xy"]
    with graph.function("main", params):
        graph.emit_func_output(graph.call("add", *params))
    assert_close(run(graph.finalize(), floats(3), floats(3)), 2 * floats(3))
    if assumes:
        with pytest.raises(TirjitError, match="y_size"):
            run(graph.finalize(), floats(3), floats(1))
    else:
        assert_close(run(graph.finalize(), floats(3), floats(1)), floats(3) + floats(1))


def test_a_function_does_not_inherit_the_assumptions_of_another():
    graph, n = GraphBuilder(), tir.Var("n", "int64")
    for name, condition in (("long", n >= 3), ("short", n < 3)):
        with graph.function(name, [x := tensor("x", n)]):
            assert graph.sizes.assume(condition)
            graph.emit_func_output(x)
    assert run(graph.finalize(), floats(2), name="short").shape == (2,)


def test_the_sides_of_a_branch_may_differ_in_size():
    def body(graph, x, doubles):
        y = graph.call("negative", x)
        (z,) = branch(graph, doubles, lambda: [graph.call("concat", [y, y], 0)], lambda: [y])
        return graph.call("add", z, z)

    module, _ = build_module({**VECTOR, "doubles": ([], "bool")}, body)
    for doubles in (False, True):
        assert_close(
            run(module, floats(3), np.array(doubles)), np.tile(-2 * floats(3), 1 + doubles)
        )


def test_a_loop_runs_for_a_count_from_data_and_stacks_further_results():
    def body(graph, x, count):
        def iteration(counter, carried):
            return [graph.call("add", carried[0], x), graph.scalar(counter)]

        return loop(graph, graph.elements(count).elements.item(), [x], iteration)

    module, _ = build_module({**VECTOR, "count": ([], "int64")}, body)
    total, counters = run(module, floats(2), np.array(3))
    assert_close(total, 4 * floats(2))
    assert counters.numpy().tolist() == [0, 1, 2]


def test_a_loop_runs_while_its_first_value_is_true():
    def body(graph, x):
        def iteration(counter, carried):
            doubled = graph.call("add", carried[1], carried[1])
            return [graph.call("less", doubled, relax.const(100.0)), doubled]

        return loop(graph, None, [relax.const(True), x], iteration, has_condition=True)[1]

    assert run(build_module({"x": ([], "float32")}, body).module, np.float32(3)).numpy() == 192


def test_kernels_and_python_functions_are_never_folded():
    counts = iter(range(10))

    @tirjit.register_func("test_builder.count", override=True)
    def count(out):
        np.asarray(out)[...] = next(counts)

    def body(graph):
        held = relax.TensorStructInfo([], "int64")
        counted = graph.bind(relax.call_dps_packed("test_builder.count", relax.Tuple(()), held))
        two = graph.bind(graph.call_te(lambda a: te.compute((), lambda: a() + 1), graph.scalar(1)))
        return graph.call("add", counted, graph.call("add", two, two))

    module, _ = build_module({}, body)
    assert [run(module).numpy() for _ in range(2)] == [4, 5]


def test_a_value_that_decides_an_axis_is_probed_and_then_specialized_on():
    def body(graph, x, axis):
        with graph.located("flip"):
            return graph.call("flip", x, graph.evaluate(graph.call("abs", axis)).item())

    inputs, x = {"x": ([2, 3], "float32"), "axis": ([], "int64")}, floats(2, 3)
    with pytest.raises(NeedsValue, match="computed for `flip`") as caught:
        build_module(inputs, body)
    value = run(caught.value.probe.module, x, np.array(-1)).numpy()
    module, _ = build_module(inputs, body, {caught.value.name: value})
    assert_close(run(module, x, np.array(1)), x[:, ::-1])
    with pytest.raises(TirjitError, match="differ from those it was compiled for"):
        run(module, x, np.array(0))


def test_a_size_from_data_is_checked_and_never_assumed():
    def body(graph, count, asks):
        size = graph.elements(count).elements.item()
        asks(graph.sizes, size >= 0)
        return graph.call("zeros", [size], "float32")

    inputs = {"count": ([], "int64")}
    with pytest.raises(TirjitError, match="nothing can be assumed"):
        build_module(inputs, partial(body, asks=lambda sizes, fact: sizes.assume(fact)))
    checked = partial(body, asks=lambda sizes, fact: sizes.require(fact, "it is negative"))
    module, _ = build_module(inputs, checked)
    assert run(module, np.array(2)).shape == (2,)
    with pytest.raises(TirjitError, match="it is negative"):
        run(module, np.array(-1))


def test_bad_shapes_are_named():
    with pytest.raises(NeedsShapes, match="depends on symbolic sizes"):
        build_module(VECTOR, lambda graph, x: graph.evaluate(graph.vector(shape_of(x))))
    with pytest.raises(TirjitError, match=r"`x` cannot have the shape \[-1\]"):
        build_module({"x": ([-1], "float32")}, lambda graph, x: x)


def test_tracing_names_each_leaf_and_keeps_the_containers():
    def function(a, *rest, key):
        return a, rest, key

    pair = namedtuple("Pair", "left right")
    got = trace(function, "f", [pair(1, [2]), 3], {"key": 4}, lambda leaf, name: name)
    assert got == (("a_0", ["a_1_0"]), ("rest",), "key") and isinstance(got[0], pair)
    seen = []
    trace(function, "f", [1, [2]], {"key": 3}, lambda leaf, name: seen.append(leaf))
    assert seen == [1, 2, 3]
    with pytest.raises(TirjitError, match="cannot call `f"):
        trace(function, "f", [], {}, lambda leaf, name: leaf)
