"""A plugin's operators take part in the graph passes through the traits that they declare."""

from collections.abc import Sequence

import numpy as np
import pytest

import tirjit
from support.graphs import assert_same_graph, graph_of, random_inputs, run_graph
from tirjit import relax, te, topi
from tirjit.ir.operators import builtin_operators
from tirjit.ir.traversal import find
from tirjit.plugins import Operator, Trait, axis_attributes, plugin_manager
from tirjit.relax import dpl, transform
from tirjit.transform import PassContext

op, nn = relax.op, relax.op.nn
IMAGE = (1, 8, 5, 6)


def mish(x: te.Tensor):
    return x * topi.tanh(topi.log1p(topi.exp(x)))


def hypot(a: te.Tensor, b: te.Tensor):
    return topi.sqrt(a * a + b * b)


def total(parts: Sequence[te.Tensor]):
    return topi.elemwise_sum(parts)


def unit(x: te.Tensor, dim: int = 1):
    return x / topi.sqrt(topi.sum(x * x, dim, keepdims=True) + 1.0)


def halved(x: te.Tensor):
    return topi.strided_slice(x, [0], [x.shape[1] // 2], axes=[1])


def as_row(x: te.Tensor):
    return topi.reshape(x, (1, -1))


(conv2d,) = (each for each in builtin_operators() if each.name == "relax.nn.conv2d")


class Acme:
    @tirjit.hookimpl
    def tirjit_operators(self):
        return [
            Operator("relax.acme.mish", mish, traits=Trait.ACTIVATION),
            Operator("relax.acme.undeclared", mish),
            Operator("relax.acme.alone", mish, traits=Trait.UNFUSED, kernel_name="by_itself"),
            Operator("relax.acme.hypot", hypot, traits=Trait.ELEMENTWISE | Trait.COMMUTATIVE),
            Operator("relax.acme.total", total, traits=Trait.ELEMENTWISE),
            Operator("relax.acme.unit", unit, layout=axis_attributes("dim")),
            Operator("relax.acme.halved", halved, traits=Trait.ELEMENTWISE),
            Operator("relax.acme.as_row", as_row, traits=Trait.RESHAPE),
            Operator("relax.acme.conv", conv2d.compute, conv2d.canonical, traits=Trait.CONVOLUTION),
        ]


@pytest.fixture(autouse=True)
def plugin():
    with plugin_manager().registered(Acme(), "acme"):
        yield


def weight(*shape, low=-1):
    return relax.const(np.random.default_rng(shape).uniform(low, 1, shape).astype("float32"))


def operators(module):
    return [each.op.name.rpartition(".")[2] for each in find(module["main"], relax.Call)]


def kernels(module):
    return [each.args[0].name_hint for each in find(module["main"], relax.Call)]


@pytest.fixture
def never_planar():
    with PassContext(disabled_pass=["relax.FlattenWindows"]):
        yield


def between_convolutions(middle):
    def network(x):
        features = relax.BlockBuilder.current().emit(nn.conv2d(x, weight(8, 8, 1, 1)))
        return nn.conv2d(middle(features), weight(8, 8, 2, 2))

    return graph_of(network, IMAGE)


@pytest.mark.parametrize(
    ("middle", "transposes"),
    [
        (lambda x: op.acme.mish(x), 2),
        (lambda x: op.acme.hypot(weight(8, 1, 1), x), 2),
        (lambda x: op.acme.total([x, weight(5, 6), x]), 2),
        (lambda x: op.acme.unit(x, 1), 2),
        (lambda x: op.acme.unit(x, -1), 2),
        (lambda x: op.acme.conv(x, weight(8, 8, 3, 3)), 2),
        (lambda x: x * op.std(x, 1, keepdims=True) + op.prod(x, [2], keepdims=True), 2),
        (lambda x: op.acme.undeclared(x), 4),
    ],
)
def test_channels_stay_last_through_declared_operators(middle, transposes, never_planar):
    module = between_convolutions(middle)
    placed = transform.PlaceChannelsLast()(module)
    assert operators(placed).count("permute_dims") == transposes
    assert relax.analysis.well_formed(placed)
    assert_same_graph(module, placed)


def test_a_false_trait_is_reported_where_the_sizes_show_it(never_planar):
    module = graph_of(lambda x: op.acme.halved(nn.conv2d(x, weight(8, 8, 1, 1))), IMAGE)
    with pytest.raises(ValueError, match=r"(?s)`relax.acme.halved` gives.*Correct the `traits`"):
        transform.PlaceChannelsLast()(module)


def test_a_batch_norm_folds_into_a_plugins_convolution():
    def network(x):
        statistics = [weight(8)] * 3 + [relax.const(np.full(8, 2, "float32"))]
        features = op.acme.conv(x, weight(8, 8, 2, 2))
        return nn.batch_norm(features, *statistics, 1, training=False)[0]

    module = graph_of(network, IMAGE)
    folded = transform.FoldBatchNorm()(module)
    assert operators(folded) == ["conv", "add"]
    assert_same_graph(module, folded)


def test_constants_fold_through_a_plugins_operators():
    module = graph_of(lambda x: x + op.acme.as_row(op.acme.mish(weight(2, 3))), (4, 6))
    folded = transform.FoldConstant()(module)
    assert operators(folded) == ["add"]
    assert_same_graph(module, folded)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("mish", ["fused_matmul_mish_exp"]), ("alone", ["matmul", "by_itself", "exp"])],
)
def test_fusion(name, expected):
    module = graph_of(lambda x: op.exp(getattr(op.acme, name)(x @ weight(6, 3))), (4, 6))
    fused = relax.get_pipeline("default")(module)
    assert kernels(fused) == expected
    assert_same_graph(module, fused)


def test_a_compiled_network_agrees_with_the_interpreter():
    module = between_convolutions(lambda x: op.acme.unit(op.acme.mish(x)))
    inputs = random_inputs(module)
    (actual,), (expected,) = (run_graph(module, inputs, each) for each in ("llvm", "interpreter"))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def matches(pattern, compute):
    found = []
    function = graph_of(compute, (4, 4))["main"]
    dpl.rewrite_call(pattern, lambda call, parts: found.append(call) or call, function)
    return bool(found)


def test_patterns_ask_for_traits():
    layer = dpl.has_trait(Trait.ACTIVATION)(dpl.is_op("relax.matmul")(varg_default_wildcard=True))
    assert matches(layer, lambda x: op.acme.mish(x @ x))
    assert matches(layer, lambda x: nn.relu(x @ x))
    assert not matches(layer, lambda x: op.exp(x @ x))
    constant_last = dpl.has_trait(Trait.ELEMENTWISE)(dpl.wildcard(), dpl.is_const())
    assert matches(constant_last, lambda x: op.acme.hypot(weight(4), x))
    assert not matches(constant_last, lambda x: weight(4) - x)


def test_patterns_test_numbers_uses_and_anything_else():
    inner = dpl.is_op("relax.exp")(dpl.wildcard()).used_once()
    doubled = inner * dpl.is_number(2)

    def shared(x):
        powers = relax.BlockBuilder.current().emit(op.exp(x))
        return powers * relax.const(2.0) + powers

    assert matches(doubled, lambda x: relax.const(2.0) * op.exp(x))
    assert not matches(doubled, lambda x: op.exp(x) * relax.const(3.0))
    assert not matches(doubled, shared)
    factor = dpl.is_number()
    shrinking = (inner * factor).where(lambda match: match.number(factor) < 1)
    assert matches(shrinking, lambda x: op.exp(x) * relax.const(0.5))
    assert not matches(shrinking, lambda x: op.exp(x) * relax.const(2.0))
    assert not matches(shrinking, lambda x: op.exp(x) * relax.const(-np.inf))
    with pytest.raises(ValueError, match="needs the whole function"):
        inner.match(op.exp(relax.const(1.0)))


@pytest.mark.parametrize("fields", [{"traits": "elementwise"}, {"layout": "NHWC"}])
def test_a_malformed_declaration_names_its_operator(fields):
    with pytest.raises(TypeError, match="of `relax.acme.mish`"):
        Operator("relax.acme.mish", mish, **fields)
