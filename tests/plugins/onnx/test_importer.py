"""Graphs, branches, functions, stored tensors, and models that are refused."""

import itertools
import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.onnx_cases import answers, run_module
from support.onnx_models import agrees, floats, parsed, single
from support.onnx_samples import FAMILIES, sample
from tirjit import tir
from tirjit.error import InvalidValueError, MissingNameError, TirjitError
from tirjit.plugins import ConverterSpec
from tirjit.plugins.onnx.importer import NeedsValue
from tirjit.relax.frontend.onnx import from_onnx

X = floats(2, 3)
ADD = "g (float[2, 3] x) => (y) { y = Add(x, w) }"


def test_outputs_may_repeat_or_be_inputs_or_constants():
    model = parsed("g (float[2, 3] x) => (y, x, w, y) { y = Neg(x) }", w=floats(4))
    agrees(model, {}, [-X, X, floats(4), -X], run_module(from_onnx(model), [X], "llvm"))


def test_an_initializer_is_an_inputs_default():
    model = parsed("g (float[2, 3] x, float[3] w) => (y) { y = Add(x, w) }", w=floats(3))
    agrees(model, {"x": X}, [X + floats(3)])
    agrees(model, {"x": X, "w": X[0]}, [X + X[0]])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_made_dense(indices):
    model, values = parsed(ADD), numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    agrees(model, {"x": X}, [X + np.float32([[0, 7, 0], [0, 0, 8]])])


def test_branches_nest_and_see_outer_names():
    model = parsed(
        """g (float[n, 3] x, bool p, bool[1] q) => (y) {
            e = Exp(x)
            r, s = If(p) <
                then_branch = a () => (t, e) {
                    h = Add(e, w)
                    k = If(q) <
                        then_branch = b () => (u) { u = Mul(h, x) },
                        else_branch = c () => (x) {}>
                    t = Sub(k, h)
                },
                else_branch = d () => (v, x) { v = Neg(e) }>
            m = Mul(r, s)
            y = Add(m, e)
        }""",
        w=floats(3),
    )
    module, e = from_onnx(model), np.exp(X)
    h = e + floats(3)
    for p, q, product in (
        (True, True, (h * X - h) * e),
        (True, False, (X - h) * e),
        (False, True, -e * X),
    ):
        agrees(
            model, {}, [product + e], run_module(module, [X, np.array(p), np.array([q])], "llvm")
        )


def branching(condition, chosen, after="Relu(r)"):
    return parsed(
        f"""g (float[n, 3] x, bool p) => (y) {{
            s = Shape<end=1>(x)  single = Equal(s, one)
            r = If({condition}) <
                then_branch = a () => (t) {{ t = {chosen} }},
                else_branch = b () => (u) {{ u = Neg(x) }}>
            y = {after}
        }}""",
        one=np.array([1]),
        zero=np.array([0]),
    )


def test_branches_may_differ_in_a_size():
    model = branching("p", "Concat<axis=0>(x, x)")
    module = from_onnx(model)
    for p in map(np.array, (True, False)):
        agrees(model, {"x": X, "p": p}, actual=run_module(module, [X, p], "llvm"))


def test_a_size_that_a_condition_decides_needs_no_special_form():
    model = branching("p", "Concat<axis=0>(x, x)", "Slice(r, zero, one)")
    for p in map(np.array, (True, False)):
        agrees(model, {"x": X, "p": p}, actual=run_module(from_onnx(model), [X, p]))


def test_a_condition_that_decides_a_rank_is_asked_for():
    model = branching("p", "Unsqueeze(x, zero)")
    with pytest.raises(NeedsValue, match="`p`"):
        from_onnx(model)
    agrees(model, {"x": X, "p": np.array(True)})


def test_a_condition_on_sizes_is_settled_on_import():
    model = branching("single", "Squeeze(x, zero)")
    assert "if " not in from_onnx(model).script()
    for x in (X, X[:1]):
        agrees(model, {"x": x, "p": np.array(True)})


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = parsed(
        """g (float[2, 3] x) => (y) { a = my.Outer<slope=0.5>(x) y = my.Inner(a, top) }
        <domain: "my", opset_import: ["": 18, "my": 1]>
        Outer <slope> (x) => (y) { y = my.Inner<leak: float = @slope>(x) }
        <domain: "my", opset_import: ["": 18]>
        Inner <leak: float = 0.25> (x, top) => (y) {
            a = LeakyRelu<alpha: float = @leak>(x)  y = Clip(a, "", top)
        }""",
        top=np.array(0.5, "float32"),
    )
    agrees(model, {"x": X}, [np.minimum(np.where(X < 0, X / 8, X), 0.5)])


def test_a_function_that_calls_itself_is_refused():
    model = parsed(
        'g (float[2] x) => (y) { y = my.F(x) } <domain: "my", opset_import: ["my": 1]> '
        "F (x) => (y) { y = my.F(x) }"
    )
    with pytest.raises(InvalidValueError, match="nested more than"):
        from_onnx(model)


def test_one_error_lists_every_missing_operator():
    model = parsed(
        """g (float[2] x, bool p) => (y) {
            a = my.First(x)  b = StringNormalizer(a)  c = my.F(b)
            y = If(p) <then_branch = t () => (u) { u = my.Second(c) }, else_branch = e () => (x) {}>
        }
        <domain: "my", opset_import: ["my": 1]> F (x) => (y) { y = my.Third(x) }"""
    )
    with pytest.raises(MissingNameError, match="StringNormalizer, my.First, my.Second, my.Third\n"):
        from_onnx(model)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Relu<alpha=1.0>(x)", "no attribute `alpha`"),
        ("Softmax<axis=1.0>(x)", "`axis` must be INT"),
        ("Softmax<axis=2>(x)", "out of range"),
        ("Add(x)", "cannot take 1 input"),
        ('Add(x, "")', "`B` is left out"),
        ("Add(x, ghost)", "defines `ghost`"),
        ("Cast<to=8>(x)", "string is not supported"),
        ("DepthToSpace<blocksize=2>(x)", "do not fit"),
    ],
)
def test_a_malformed_node_is_named(node, message):
    with pytest.raises(TirjitError, match=f"node `y`.*{message}"):
        from_onnx(parsed(f"g (float[2, 3] x) => (y) {{ y = {node} }}"))


def test_a_plugin_must_read_every_attribute(contribute):
    twice = ConverterSpec("Twice", lambda node: node[0] + node[0], domain="my")
    contribute(twice, hook="tirjit_onnx_converters")
    agrees(parsed("g (float[2, 3] x) => (y) { y = my.Twice(x) }"), {"x": X}, [2 * X])
    with pytest.raises(InvalidValueError, match="attribute `times` is not supported"):
        from_onnx(parsed("g (float[2, 3] x) => (y) { y = my.Twice<times=3>(x) }"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_nodes_may_come_in_any_order(order):
    nodes = [
        "half = Cast<to=10>(x)",
        "twice = Add(half, half)",
        """chosen = If(yes) <
            then_branch = a () => (r) { r = Neg(inner) inner = Neg(twice) },
            else_branch = b () => (y) { y = Neg(half) }
        >""",
        "y = Cast<to=1>(chosen)",
    ]
    text = f"g (float[4] x) => (y) {{ {' '.join(nodes[place] for place in order)} }}"
    x = np.arange(4, dtype="float32")
    agrees(parsed(text, yes=np.array(True)), {"x": x}, [2 * x])


def test_a_cycle_is_refused():
    with pytest.raises(InvalidValueError, match=r"`a` cannot be computed.*cycle"):
        from_onnx(parsed("g (float[4] x) => (y) { a = Add(x, y) y = Neg(a) }"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_shape_dict_takes_variables(dtype):
    model, side = parsed("g (float[a, b] x) => (y) { y = Neg(x) }"), tir.Var("n", dtype)
    module = from_onnx(model, {"x": [side, tir.Var("n", dtype)]})
    np.testing.assert_array_equal(run_module(module, [X])[0], -X)
    square = from_onnx(model, {"x": [side, side]})
    np.testing.assert_array_equal(run_module(square, [X @ X.T])[0], -(X @ X.T))
    with pytest.raises(TirjitError):
        run_module(square, [X])


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(InvalidValueError, match="opset 999"):
        from_onnx(single("Relu", 999, X)[0])


def test_damaged_models_raise_only_our_errors():
    draw, outcomes = random.Random(0), Counter()
    for family in FAMILIES:
        whole = sample(family, 0)[0].SerializeToString()
        for _ in range(40):
            damaged = bytearray(whole)
            damaged[draw.randrange(len(whole))] = draw.choice([0, 1, 2, 3, 7, 127, 255])
            try:
                outcomes[type(from_onnx(bytes(damaged)))] += 1
            except TirjitError as error:
                outcomes[type(error)] += 1
    assert len(outcomes) > 3


def with_external_data(folder, location, **entries):
    """Save a model in `folder/model`. Its weight's bytes are both in there and beside it."""
    (folder / "model").mkdir()
    for path in ("outside.bin", "model/inside.bin"):
        (folder / path).write_bytes(b"skip" + X.tobytes())
    (folder / "model/link.bin").symlink_to(folder / "outside.bin")
    (folder / "model/up").symlink_to(folder)
    model = parsed(ADD)
    weight = model.graph.initializer.add(name="w", dims=X.shape, data_type=onnx.TensorProto.FLOAT)
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": location, "offset": "4", **entries}.items():
        weight.external_data.add(key=key, value=value)
    (path := folder / "model/my model.onnx").write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_the_models_folder(tmp_path):
    path = with_external_data(tmp_path, "inside.bin")
    np.testing.assert_array_equal(answers(path, {"x": X})[0], 2 * X)
    for model in (path.read_bytes(), onnx.load(path, load_external_data=False)):
        with pytest.raises(InvalidValueError, match="has no folder"):
            from_onnx(model)


@pytest.mark.parametrize(
    "location", ["../outside.bin", "{}/outside.bin", "link.bin", "up/outside.bin"]
)
def test_external_data_stays_in_the_models_folder(tmp_path, location):
    with pytest.raises(InvalidValueError, match="outside the model's folder"):
        from_onnx(with_external_data(tmp_path, location.format(tmp_path)))


@pytest.mark.parametrize(
    "entries",
    [{"offset": "5"}, {"offset": "-1"}, {"offset": "x"}, {"length": "8"}, {"location": "."}],
)
def test_external_data_must_be_whole(tmp_path, entries):
    with pytest.raises(InvalidValueError, match="cannot be read"):
        from_onnx(with_external_data(tmp_path, **{"location": "inside.bin", **entries}))
