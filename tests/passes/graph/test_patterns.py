"""Dataflow patterns: matching, rewriting and fusing."""

import numpy as np
import pytest

import tirjit as tvm
from support.graphs import assert_same_graph, random_graph
from tirjit import relax
from tirjit.relax import dpl, op, transform
from tirjit.relax.dpl import is_const, is_op, is_tuple, is_var, wildcard
from tirjit.script import ir as I, relax as R

WEIGHT = relax.const(np.arange(12, dtype="float32").reshape(4, 3) / 10 - 0.5)
LAYER = dpl.make_fused_bias_activation_pattern("relax.matmul", True, "relax.nn.relu")
ANY, SIZE = wildcard(), tvm.tir.Var("size", "int64")


@I.ir_module
class Layer:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), bias: R.Tensor((3,), "float32")):
        with R.dataflow():
            product = R.matmul(x, WEIGHT)
            alias = product
            shifted = R.add(bias, alias)
            active = R.nn.relu(shifted)
            square = R.multiply(active, active)
            joined = R.concat((square, active), axis=0)
            halves = R.split(joined, [1], axis=1)
            right = halves[1]
            R.output(right)
        return right


VALUES = relax.analysis.get_var2val(Layer["main"])
NAMED = {var.name_hint: var for var in VALUES}


@pytest.mark.parametrize(
    ("pattern", "matching"),
    [
        (LAYER, "active"),
        (is_op("relax.matmul")(is_var("x"), is_const()), "product alias"),
        (is_op("relax.matmul")(is_const(), wildcard()), ""),
        (is_op("relax.matmul")(wildcard()), ""),
        (ANY * ANY, "square"),
        (ANY + ANY, ""),
        ((is_op("relax.add") | is_op("relax.multiply"))(wildcard(), wildcard()), "shifted square"),
        (wildcard()(wildcard(), wildcard()) & ~(wildcard() * wildcard()), "product alias shifted"),
        (wildcard() + wildcard().has_shape([3]).has_dtype("float32"), "shifted"),
        (wildcard() + dpl.has_dtype("int32"), ""),
        (dpl.has_shape([SIZE, 2]), "right"),
        (dpl.has_shape([SIZE, SIZE]), ""),
        (dpl.has_attr({"axis": 0}), "joined"),
        (dpl.has_attr({"indices_or_sections": [1]})[1], "right"),
        (dpl.is_tuple_get_item(wildcard(), 0), ""),
        (is_var("bias").has_struct_info(R.Tensor(ndim=1)) + wildcard(), "shifted"),
        (wildcard()(is_tuple([ANY * ANY, ANY])), "joined"),
        (wildcard()(is_tuple([ANY, ANY * ANY])), ""),
        (wildcard()(is_tuple([ANY, ANY * ANY], unordered=True)), "joined"),
    ],
)
def test_what_a_pattern_matches(pattern, matching):
    assert [name for name, var in NAMED.items() if pattern.match(var, VALUES)] == matching.split()


def test_parts_are_extracted():
    x, weight = wildcard(), is_const()
    product = is_op("relax.matmul")(x, weight)
    found = (product + wildcard()).extract_matched_expr(NAMED["shifted"], VALUES)
    assert found[x] is Layer["main"].params[0]
    assert found[weight] is WEIGHT
    assert found[product] is VALUES[NAMED["product"]]
    assert product.extract_matched_expr(NAMED["product"]) is None


def test_kernel_calls_match_by_name():
    values = relax.analysis.get_var2val(transform.LegalizeOps()(Layer)["main"])
    pattern = dpl.is_call_tir("relu", [dpl.is_call_tir("add")])
    assert [var.name for var in values if pattern.match(var, values)] == ["active"]


def test_mistakes_are_named():
    with pytest.raises(KeyError, match=r"relax\.ad"):
        is_op("relax.ad")
    with pytest.raises(TypeError, match="expected a pattern"):
        is_op("relax.exp")(WEIGHT)
    with pytest.raises(TypeError, match="not None"):
        dpl.rewrite_call(LAYER, lambda *_: None, Layer["main"])


def test_rewriting_reuses_the_values_that_it_matched():
    inner = is_op("relax.nn.relu")(wildcard())
    two = relax.const(2.0)
    function = dpl.rewrite_call(
        inner * inner, lambda _, at: op.power(at[inner], two), Layer["main"]
    )
    assert (function.script().count("relu("), function.script().count("power(")) == (1, 1)
    assert_same_graph(Layer, tvm.IRModule({"main": function}))
    assert dpl.rewrite_call(inner, lambda value, _: value, Layer["main"]) is Layer["main"]


def composites(module):
    functions = module.functions.items()
    return {name.name_hint: each for name, each in functions if each.get_attr("Composite")}


@pytest.mark.parametrize(("bind_constants", "parameters"), [(True, 2), (False, 3)])
def test_a_match_becomes_a_function_that_runs(bind_constants, parameters):
    patterns = [("acme.layer", LAYER), ("acme.product", is_op("relax.matmul")(ANY, wildcard()))]
    fused = transform.FuseOpsByPattern(patterns, bind_constants)(Layer)
    ((name, function),) = composites(fused).items()
    assert name == "fused_relax_matmul_relax_add_relax_nn_relu"
    assert dict(function.attrs) == {"Primitive": 1, "Composite": "acme.layer"}
    assert len(function.params) == parameters
    assert_same_graph(Layer, fused, target="llvm")
    tvm.ir.assert_structural_equal(tvm.script.from_source(fused.script()), fused)


def test_a_function_for_an_outside_compiler_still_runs():
    fused = transform.FuseOpsByPattern([("acme.layer", LAYER)], annotate_codegen=True)(Layer)
    wrapper = fused["fused_relax_matmul_relax_add_relax_nn_relu_acme"]
    assert wrapper.attrs["Codegen"] == "acme"
    assert wrapper.body.bindings[0].value.attrs["Composite"] == "acme.layer"
    assert_same_graph(Layer, fused, target="llvm")


@pytest.mark.parametrize("columns", [3, 5])
def test_a_check_decides(columns):
    weight = is_const()

    def check(context):
        assert context.value_to_bound_var[context.matched_expr] is NAMED["product"]
        assert context.var_usages[NAMED["product"]] == [NAMED["alias"]]
        return context.annotated_expr["weight"].data.shape[1] == columns

    pattern = transform.FusionPattern(
        "product", is_op("relax.matmul")(ANY, weight), {"weight": weight}, check, lambda _: {"k": 1}
    )
    found = composites(transform.FuseOpsByPattern([pattern])(Layer))
    assert [each.attrs["k"] for each in found.values()] == [1] * (columns == 3)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_results(seed):
    def any_call(first):
        return wildcard()(first, varg_default_wildcard=True)

    before = random_graph(seed, dataflow=True)
    patterns = [("three", any_call(any_call(any_call(ANY)))), ("two", any_call(any_call(ANY)))]
    fused = transform.FuseOpsByPattern(patterns, seed % 2, annotate_codegen=seed % 3 == 0)(before)
    assert len(fused.functions) > 1
    assert_same_graph(before, fused, target="llvm" if seed == 1 else "interpreter")
