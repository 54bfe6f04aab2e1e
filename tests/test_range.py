"""No operator or rewrite overflows, or makes a NaN, where the program as written would not."""

import numpy as np
import pytest

import tirjit
import tirjit.onnx
from support.onnx_cases import answers
from support.onnx_models import parsed, reference, single
from tirjit import relax, topi
from tirjit.relax.frontend import nn


def full(shape, value, dtype="float16"):
    return np.full(shape, value, dtype)


def halves(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) * 3).astype("float16")


IMAGE, BIAS = full((1, 64, 1), 40), full(1, -6e4)
HALF_PRECISION = [
    ("Gemm", [full((1, 64), 40), full((64, 1), 40)], {"alpha": 0.01}),
    ("Gemm", [full((1, 64), 40), full((64, 1), 40), BIAS], {}),
    ("Conv", [IMAGE, IMAGE, BIAS], {}),
    ("ConvTranspose", [IMAGE, full((64, 1, 1), 40), BIAS], {}),
    ("Mean", [full(1, 6e4)] * 2, {}),
    ("Sum", [full(1, 6e4), full(1, 6e4), BIAS], {}),
    ("Selu", [halves(99)], {}),
    ("Softsign", [halves(99)], {}),
    ("Mish", [halves(99)], {}),
    ("LayerNormalization", [halves(5, 9), halves(5, 1), halves(9)], {}),
    ("SoftmaxCrossEntropyLoss", [np.float16([[6e4, -6e4], [0, 0]]), np.int64([1, 0])], {}),
    ("Attention", [full((1, 1, 2, 16), 200), full((1, 1, 3, 16), 200), halves(1, 1, 3, 4)], {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), HALF_PRECISION)
def test_a_half_precision_onnx_operator_rounds_once(op_type, inputs, attributes):
    wide = [each.astype("float32") if each.dtype == "float16" else each for each in inputs]
    (wanted,) = answers(*single(op_type, 23, *wide, **attributes))
    (got,) = answers(*single(op_type, 23, *inputs, **attributes))
    assert got.dtype == "float16" and np.isfinite(got).all()
    np.testing.assert_array_equal(got, wanted.astype("float16"))


def run(compute, *arrays):
    held = (relax.TensorStructInfo(each.shape, each.dtype.name) for each in arrays)
    params, builder = [relax.Var(f"x{n}", e) for n, e in enumerate(held)], relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(compute(*params)))
    return np.asarray(tirjit.compile(builder.get())["main"](*arrays))


def test_half_precision_layers_add_their_bias_before_rounding():
    row, wanted = full((1, 64), 40), np.float16(64 * 1600 - 6e4)
    assert run(relax.op.linear, row, row, BIAS).item() == wanted
    assert tirjit.jit(topi.nn.dense)(row, row, BIAS).item() == wanted
    assert run(relax.op.ewise_fma, full(1, 320), full(1, 320), BIAS).item() == wanted
    for layer, x in (
        (nn.Linear(64, 1, dtype="float16"), row),
        (nn.Conv1D(64, 1, 1, dtype="float16"), IMAGE),
    ):
        module, _ = layer.export_tvm({"forward": {"x": nn.spec.Tensor(x.shape, "float16")}})
        got = tirjit.compile(module, "interpreter")["forward"](x, x, BIAS)
        assert np.asarray(got).item() == wanted


def test_hardswish_of_a_large_number():
    x = np.float32([3e38])
    assert run(relax.op.nn.hardswish, x) == x


def test_a_half_precision_norm_with_a_bias_rounds_once():
    layer, x = nn.RMSNorm(4, -1, dtype="float16"), np.float16([[1, 0, 0, 0]])
    module, _ = layer.export_tvm({"forward": {"x": nn.spec.Tensor(x.shape, "float16")}})
    got = tirjit.compile(module, "interpreter")["forward"](x, full(4, 4e4), full(4, -6e4))
    assert np.asarray(got)[0, 0] == np.float16(4e4 / np.sqrt(0.25 + 1e-5) - 6e4)


ATTENTION = """g (float[1,2,n,4] q, float[1,2,4,m] k, float[1,2,m,4] v) => (float[] y) {
    small = Mul(q, first)  products = MatMul(small, k)  scores = Mul(products, last)
    weights = Softmax(scores)  y = MatMul(weights, v) }"""


def test_attention_with_no_keys_or_large_operands():
    model = parsed(ATTENTION, first=np.float32(1e-4), last=np.float32(1))
    session = tirjit.onnx.InferenceSession(model.SerializeToString())
    for keys, operand, value in ((0, 1, 1), (500, 0, 1e36), (5, 1e20, 2), (5, 0, np.inf)):
        shapes = {"q": (1, 2, 3, 4), "k": (1, 2, 4, keys), "v": (1, 2, keys, 4)}
        feed = {k: full(s, value if k == "v" else operand, "float32") for k, s in shapes.items()}
        np.testing.assert_allclose(session.run(None, feed)[0], value * (keys > 0), 1e-5)


def test_scales_whose_product_is_out_of_range_stay_apart():
    model = parsed(ATTENTION, first=np.float32(1e30), last=np.float32(1e30))
    feed = {"q": (1, 2, 3, 4), "k": (1, 2, 4, 5), "v": (1, 2, 5, 4)}
    feed = {name: full(shape, 1e-30, "float32") for name, shape in feed.items()}
    np.testing.assert_allclose(answers(model, feed, "llvm")[0], reference(model, feed)[0], 1e-5)


@pytest.mark.parametrize(
    ("pixels", "weights", "factors"),
    [
        ([3e38, 3e38], [1, -1], [8]),
        ([np.inf, 1], [1e-30, 1], [1e-20]),
        ([np.inf, 1], [1, 1], [1e-30, 1e-30]),
    ],
)
def test_factors_after_a_convolution(pixels, weights, factors):
    def scaled(x):
        result = relax.op.nn.conv1d(x, relax.const(np.float32(weights).reshape(1, 2, 1)))
        for factor in factors:
            result = result * relax.const(factor, "float32")
        return result

    got = run(scaled, np.float32(pixels).reshape(1, 2, 1))
    assert got.item() == (np.inf if np.isinf(pixels[0]) else 0)


def test_a_batch_norm_subtracts_a_huge_mean_first():
    def normal(x):
        statistics = (relax.const(np.float32([each])) for each in (2, 0, 1.5e38, 1))
        return relax.op.nn.batch_norm(x, *statistics, axis=1, training=False)[0]

    np.testing.assert_allclose(run(normal, np.float32([[2e38]])), 1e38, 1e-4)


def test_a_product_keeps_its_order():
    x = np.tile(np.float32([2.0**100, 2.0**-100]), 500)
    assert tirjit.jit(topi.prod)(x) == 1
