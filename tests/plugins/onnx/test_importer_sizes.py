"""Symbolic sizes: shape arithmetic folds away, and what was assumed for that is checked."""

import json

import numpy as np
import pytest

import tirjit
from support.onnx_cases import run_module
from support.onnx_models import agrees, floats, parsed
from tirjit import relax
from tirjit.error import InvalidValueError
from tirjit.ir.frontend.limits import within
from tirjit.ir.frontend.sizes import formatted
from tirjit.plugins.onnx.importer import NeedsShapes, NeedsValue, imported
from tirjit.relax.frontend.onnx import from_onnx

NUMBERS = {"zero": [0], "one": [1], "two": [2], "rest": [-1], "end": [2**63 - 1]}


def model_of(inputs, body, **weights):
    """`n` is the second size of `x`, as a vector."""
    lists = {name: np.array(values) for name, values in NUMBERS.items()}
    text = f"g ({inputs}) => (y) {{ s = Shape(x) n = Gather(s, one) {body} }}"
    return parsed(text, **lists, **weights)


def operators(module):
    calls = (binding.value for binding in module["main"].body.bindings)
    return [call.op.name.removeprefix("relax.") for call in calls if isinstance(call, relax.Call)]


def result_shape(module):
    return ", ".join(map(formatted, module["main"].ret_struct_info.sizes))


PLAIN = [
    ("t = Concat<axis=0>(zero, n, two, rest) y = Reshape(x, t)", "b, l, 2, 3", ["reshape"]),
    (
        "t = Concat<axis=0>(rest, two) u = Reshape(x, t) y = Reshape(u, s)",
        "b, l, 6",
        ["reshape"] * 2,
    ),
    ("t = Slice(table, zero, n, zero) y = Add(x, t)", "b, l, 6", ["strided_slice", "add"]),
    ("y = Slice(x, one, end, one)", "b, l - 1, 6", ["strided_slice"]),
    ("y = Slice(x, rest, end, one)", "b, 1, 6", ["strided_slice"]),
    ("e = Neg(end) y = Slice(x, rest, e, one, rest)", "b, l, 6", ["strided_slice"]),
    ("y = Tile(two, n)", "l", ["tile"]),
    ("m = Squeeze(n) z = Squeeze(zero) o = Squeeze(one) y = Range(z, m, o)", "l", ["arange"]),
    (
        "t = Concat<axis=0>(n, rest) k = Shape(t) o = ConstantOfShape<value=int64[1]{1}>(k) "
        "m = Mul(o, rest) e = Equal(t, m) w = Where(e, o, t) y = Expand(two, w)",
        "l, 1",
        ["broadcast_to"],
    ),
    (
        "c = Cast<to=6>(n) f = Cast<to=1>(c) d = Add(f, f) w = Floor(d) i = Cast<to=7>(w) "
        "h = Div(i, two) y = ConstantOfShape(h)",
        "l",
        ["full"],
    ),
]


@pytest.mark.parametrize(("body", "shape", "calls"), PLAIN)
def test_shape_arithmetic_leaves_plain_sizes_and_no_kernels(body, shape, calls):
    model = model_of("float[b, l, 6] x", body, table=floats(9, 6))
    module = from_onnx(model)
    assert (result_shape(module), operators(module)) == (shape, calls)
    for x in (floats(2, 3, 6), floats(1, 5, 6)):
        agrees(model, {"x": x}, actual=run_module(module, [x]))


@pytest.mark.parametrize(
    "body",
    ["y = Identity(s)", "y = Sub(two, s)", "k = Size(x) f = Cast<to=1>(k) y = Div(x, f)"],
)
def test_sizes_become_a_tensor_where_they_are_data(body):
    model, x = model_of("float[b, l] x", body), floats(2, 5)
    agrees(model, {"x": x}, actual=run_module(from_onnx(model), [x], "llvm"))


@pytest.mark.parametrize(
    ("body", "inside", "outside", "message"),
    [
        ("y = Slice(table, zero, n)", 9, 10, "l <= 9"),
        ("y = Slice(x, zero, two, one)", 2, 1, "l >= 2"),
        ("y = Min(n, hundred)", 100, 101, "l <= 100"),
        ("t = Concat<axis=0>(n, rest) y = Reshape(x, t)", 1, 0, "l >= 1"),
        ("t = Concat<axis=0>(two, rest) y = Reshape(x, t)", 4, 3, "l % 2 == 0"),
    ],
)
def test_what_is_assumed_is_recorded_and_checked(body, inside, outside, message):
    model = model_of("float[1, l] x", body, table=floats(9), hundred=np.array([100]))
    module, limits = imported(model, {}, {})
    limits, x = json.loads(json.dumps(limits)), floats(1, inside)
    assert within(limits, {"x": x.shape})
    agrees(model, {"x": x}, actual=run_module(module, [x]))
    assert not within(limits, {"x": (1, outside)})
    for target in ("interpreter", "llvm"):
        with pytest.raises(InvalidValueError, match=message):
            run_module(module, [floats(1, outside)], target)


def test_a_checked_module_prints_and_parses():
    module = from_onnx(model_of("float[1, l] x", "y = Slice(table, zero, n)", table=floats(9)))
    tirjit.ir.assert_structural_equal(tirjit.script.from_source(module.script()), module)


def test_sizes_that_broadcast_together_get_one_name():
    model = parsed(
        "g (float[?, p] a, float[?, n] b, float[?, total] mask) => (y) "
        "{ c = Concat<axis=1>(a, b) y = Add(c, mask) }"
    )
    module, limits = imported(model, {}, {})
    assert operators(module) == ["concat", "add"] and len(module["main"].body.blocks) == 1
    feed = {"a": floats(2, 1), "b": floats(2, 3), "mask": floats(2, 4)}
    shapes = {name: array.shape for name, array in feed.items()}
    assert within(limits, shapes)
    agrees(model, feed, actual=run_module(module, feed.values(), "llvm"))
    for shape in ((1, 4), (2, 1)):
        assert not within(limits, {**shapes, "mask": shape})
        with pytest.raises(InvalidValueError, match="mask"):
            run_module(module, [feed["a"], feed["b"], floats(*shape)])
        agrees(model, {**feed, "mask": floats(*shape)})


def test_limits_hold_equal_names_and_constant_sizes():
    limits = imported(parsed("g (float[n, n, 2] x) => (y) { y = Relu(x) }"), {}, {}).limits
    shapes = [(3, 3, 2), (0, 0, 2), (3, 4, 2), (3, 3, 3), (3, 3)]
    assert [within(limits, {"x": shape}) for shape in shapes] == [True, True, False, False, False]


def test_images_may_have_any_size():
    model = parsed(
        "g (float[n, 1, h, w] x) => (y) { c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, k) "
        'u = Resize(c, "", scales) y = Add(u, x) }',
        k=floats(1, 1, 3, 3),
        scales=np.array([1, 1, 2, 2], "float32"),
    )
    module, limits = imported(model, {}, {})
    assert result_shape(module) == "n, 1, h, w"
    assert [within(limits, {"x": (2, 1, 4, w)}) for w in (6, 5)] == [True, False]
    agrees(model, {"x": (x := floats(2, 1, 4, 6))}, actual=run_module(module, [x]))
    with pytest.raises(InvalidValueError):
        run_module(module, [floats(2, 1, 4, 5)])


def test_an_input_that_decides_an_axis_is_asked_for():
    model = parsed("g (float[6] x, int64[2] s) => (y) { y = Unsqueeze(x, s) }")
    with pytest.raises(NeedsValue) as caught:
        from_onnx(model)
    assert caught.value.name == "s"
    assert result_shape(imported(model, {}, {"s": np.array([-1, 0])}).module) == "1, 6, 1"


def test_sizes_that_cannot_stay_open_are_asked_for():
    body = "f = Cast<to=1>(n) r = Sqrt(f) k = Cast<to=7>(r) y = ConstantOfShape(k)"
    model = model_of("float[1, l] x", body)
    with pytest.raises(NeedsShapes, match="shape_dict"):
        from_onnx(model)
    assert result_shape(from_onnx(model, {"x": (1, 17)})) == "4"


@pytest.mark.parametrize("exponent", [np.array(2), np.array(0.5), np.array([3], "int32")])
def test_a_constant_exponent_keeps_float32(exponent):
    module = from_onnx(parsed("g (float[n] x) => (y) { y = Pow(x, e) }", e=exponent))
    assert operators(module) == ["power"]
