"""Single nodes. `support.onnx_cases` and `support.onnx_samples` run many more."""

import numpy as np
import pytest

from support.onnx_cases import answers
from support.onnx_models import agrees, floats, parsed, reference, single
from support.onnx_samples import FAMILIES, sample, verdict
from tirjit.error import TirjitError
from tirjit.onnx import InferenceSession

X, IMAGE, EMPTY = floats(3, 4), floats(1, 2, 4, 5), floats(2, 0, 3)
BYTES, HALF = (IMAGE * 30 + 120).astype("uint8"), np.array(0.5, "float32")
POINT, PLACES = np.array(121, "uint8"), np.array([[1, 0, -1, 1]])
KERNEL = BYTES[:, :, :2, :2].reshape(2, 2, 1, 2)
STATISTICS = [abs(floats(2, 4)[:, k]) for k in range(4)]

NODES = [
    single("Clip", 7, X, min=-0.5),
    single("Clip", 13, X, None, HALF),
    single("Dropout", 13, X, outputs=2),
    single("Mod", 13, PLACES * 7, [[3], [-3]]),
    single("Pow", 15, PLACES * 3, np.array(3, "uint8")),
    single("BitCast", 26, X, to=6),
    single("Gemm", 29, IMAGE, floats(3, 4), floats(3), transA=1, transB=1, alpha=2.0, beta=0.5),
    single("Einsum", 12, X, X, equation="ij, kj"),
    single("Squeeze", 11, IMAGE, axes=[0]),
    single("Reshape", 14, EMPTY, [0, 7], allowzero=1),
    single("Reshape", 14, EMPTY, [-1, 3]),
    single("Concat", 13, EMPTY, floats(2, 1, 3), axis=1),
    single("ReduceMax", 18, EMPTY, [1]),
    single("ReduceLogSumExp", 18, EMPTY, [1]),
    single("MatMul", 13, floats(2, 0), floats(0, 3)),
    single("Range", 11, *np.float32([1, -1, -0.3])),
    single("Pad", 18, PLACES, [0, -5, 0, 2], np.array(9)),
    single("SpaceToDepth", 13, IMAGE[..., :4], blocksize=2),
    single("DepthToSpace", 13, floats(1, 8, 1, 2), blocksize=2, mode="CRD"),
    single("Trilu", 14, X, np.array(-1), upper=0),
    single("EyeLike", 9, X, k=1, dtype=7),
    single("GatherND", 13, X, PLACES[:, :3].T, batch_dims=1),
    single("ScatterElements", 18, X, PLACES, X[:1], axis=1, reduction="max"),
    single("ScatterND", 29, PLACES.T * 5, PLACES.T, PLACES.T - 4, reduction="mean"),
    single("TensorScatter", 24, IMAGE, IMAGE[:, :, :2] + 1, np.array([3]), mode="circular"),
    single("ReverseSequence", 10, X, np.array([1, 3, 2, 3])),
    single("Compress", 11, X, [True, False, True], axis=1),
    single("BatchNormalization", 15, IMAGE, *STATISTICS),
    single("BatchNormalization", 15, IMAGE, *STATISTICS, training_mode=1, outputs=3),
    single("GroupNormalization", 21, IMAGE, *STATISTICS[:2], num_groups=2),
    single("MeanVarianceNormalization", 13, IMAGE),
    single("SoftmaxCrossEntropyLoss", 13, X, np.array([0, 3, 1]), ignore_index=3, outputs=2),
    single("MaxPool", 22, IMAGE, kernel_shape=[2, 3], pads=[1, 0, 1, 2], strides=[2, 2], outputs=2),
    single(
        "MaxPool", 22, IMAGE[:, :1], kernel_shape=[2, 2], strides=[2, 2], storage_order=1, outputs=2
    ),
    single("LpPool", 22, IMAGE, kernel_shape=[2, 2], p=3),
    single("MaxUnpool", 22, floats(1, 1, 2), np.array([[[1, 2]]]), kernel_shape=[2], strides=[2]),
    single("DynamicQuantizeLinear", 11, X, outputs=3),
    single("ConvInteger", 10, BYTES, KERNEL, POINT, pads=[1, 0, 0, 1]),
    single("MatMulInteger", 10, BYTES[0, 0], BYTES[0, 1].T, POINT, BYTES[0, 0, :, 0]),
    single("QLinearConv", 10, BYTES, HALF, POINT, KERNEL, HALF, POINT, HALF * 37.3, POINT),
    single("Celu", 12, X, alpha=2.0),
    single("Celu", 12, X * 9, alpha=-2.0),
    single("Shrink", 9, X),
    single("Shrink", 9, np.arange(-5, 6, dtype="int32"), lambd=1.5, bias=1.5),
    single("Shrink", 9, np.arange(4, dtype="uint32"), lambd=1.5),
    single("Range", 11, *map(np.array, np.float32([0, 0.3, 0.1]))),
    single("Pow", 15, np.float32([-1, 1]), [2**24 + 1]),
    single("AffineGrid", 20, floats(1, 2, 3), [1, 1, 3, 4]),
    single("AffineGrid", 20, floats(2, 2, 3), [2, 1, 5, 2], align_corners=1),
    single("AffineGrid", 20, floats(1, 3, 4), [1, 2, 2, 1, 3]),
    # These go by ONNX's own functions.
    single("Mish", 18, X),
    single(
        "RotaryEmbedding",
        23,
        floats(1, 2, 3, 4),
        floats(1, 3, 2),
        floats(3, 2)[None],
        interleaved=1,
    ),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: node[0].graph.node[0].op_type)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_node_agrees_with_onnxs_evaluator(node):
    agrees(*node)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_seeded_attributes_agree_with_the_runtimes(family, seed):
    pytest.importorskip("onnxruntime")
    assert verdict(*sample(family, seed)) in ("right", "runtime", "reference")


def test_an_old_softmax_spans_the_later_axes():
    powers = np.exp(IMAGE)
    agrees(*single("Softmax", 11, IMAGE, axis=2), [powers / powers.sum((2, 3), keepdims=True)])


def test_a_log_probability_near_zero_is_kept():
    (result,) = answers(*single("LogSoftmax", 13, np.float32([[0, -20], [5, 5]])), "llvm")
    np.testing.assert_allclose(result, [[-np.exp(-20), -20], [-np.log(2)] * 2], rtol=1e-6)


def test_aligned_corners_meet_whatever_the_scale():
    options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    agrees(*single("Resize", 19, X, None, [1.0, 0.6], **options), [X[:, ::3]])


def test_only_a_dilated_average_counts_what_overhangs_the_padding():
    options = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    ones = np.ones((1, 1, 6), "float32")
    agrees(*single("AveragePool", 19, ones, **options), [ones[..., :3]])
    agrees(*single("AveragePool", 19, ones, dilations=[2], **options), [np.float32([[[1, 2 / 3]]])])


def test_division_of_large_integer_constants_is_exact():
    top, bottom = np.array([2**60 + 7, -(2**58) - 3, 23, -23]), np.array([3, 5, -4, 4])
    model = parsed("g (int64[4] x) => (y) { r = Div(a, b) y = Add(r, x) }", a=top, b=bottom)
    x = np.arange(4)
    agrees(
        model, {}, [(top - np.fmod(top, bottom)) // bottom + x], answers(model, {"x": x}, "llvm")
    )


@pytest.mark.parametrize(("start", "stop"), [(5, 1), (2, 6)])
def test_a_backward_slice_may_be_empty(start, stop):
    model, feed = single("Slice", 17, x := floats(3, 7), [start], [stop], [1], [-2])
    agrees(model, feed, [x[:, start:stop:-2]], answers(model, feed, "llvm"))


@pytest.mark.parametrize("exponent", [2.0**24 + 1, 2 + 1e-9, 1e-60, 1e300, 0.1])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_float64_exponent_is_not_rounded_to_another_kind_of_number(exponent):
    x = np.float32([-1, 0, 0.5, 1])
    model = parsed("g (float[4] x) => (y) { y = Pow(x, e) }", e=np.array(exponent))
    agrees(model, {"x": x}, [(x.astype("float64") ** exponent).astype("float32")])


def test_a_lone_pixel_with_aligned_corners_lies_at_the_first():
    identity = np.eye(2, 3, dtype="float32")[None]
    grid = np.float32([[[[-1, -1], [1, -1]]]])
    agrees(*single("AffineGrid", 20, identity, [1, 1, 1, 2], align_corners=1), [grid])


def test_an_empty_auto_pad_is_not_set():
    options = {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}
    expected = reference(*single("MaxPool", 22, IMAGE, **options))
    agrees(*single("MaxPool", 22, IMAGE, auto_pad="", **options), expected)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = SplitToSequence<axis=1>(x, three) y = SequenceAt(s, last)", X[:, 3:]),
        ("s = SplitToSequence<axis=1>(x, lengths) y = SequenceAt(s, last)", X[:, 1:]),
        ("s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, last)", X[2]),
        ("s = SplitToSequence(x) y = SequenceLength(s)", np.array(3)),
        ("s = SplitToSequence(x) t = SequenceErase(s) y = ConcatFromSequence<axis=0>(t)", X[:2]),
        (
            "n = Neg(x) s = SequenceConstruct(x, x) t = SequenceInsert(s, n, last)"
            " y = ConcatFromSequence<axis=-1, new_axis=1>(t)",
            np.stack([X, -X, X], -1),
        ),
        ("s = SequenceEmpty() t = SequenceInsert(s, x) y = SequenceAt(t, last)", X),
    ],
)
def test_sequences_within_a_model(nodes, expected):
    constants = {"three": np.array(3), "last": np.array(-1), "lengths": np.array([1, 3])}
    agrees(parsed(f"g (float[3, 4] x) => (y) {{ {nodes} }}", **constants), {"x": X}, [expected])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Identity(s)", "cannot be the result"),
        ("Neg(s)", "a sequence"),
        ("Softmax(s)", "a sequence"),
        ("SequenceAt(s, three)", "a sequence of 3 has no position 3"),
        ("SequenceAt(x, three)", "must be a sequence"),
    ],
)
def test_misused_sequences(node, message):
    text = f"g (float[3, 4] x) => (y) {{ s = SplitToSequence(x) y = {node} }}"
    with pytest.raises(TirjitError, match=message):
        answers(parsed(text, three=np.array(3)), {"x": X})


def test_a_default_attribute_is_a_float32():
    (result,) = answers(*single("LeakyRelu", 16, np.array([-1.0])))
    assert result.tolist() == [-float(np.float32(0.01))]


def test_an_empty_tensor_is_quantized_by_the_range_of_zero():
    expected = [EMPTY.astype("uint8"), np.float32(1), np.uint8(0)]
    agrees(*single("DynamicQuantizeLinear", 11, EMPTY, outputs=3), expected)


@pytest.mark.parametrize("stride", [1, 2, 7])
def test_same_padding_keeps_an_empty_image_empty(stride):
    model = parsed(
        f"""g (float[1, 2, n] x, float[3, 2, 6] w) => (float[1, 3, m] y) {{
        y = Conv<auto_pad = "SAME_LOWER", strides = [{stride}]>(x, w) }}"""
    )
    feed = {"x": floats(1, 2, 0), "w": floats(3, 2, 6)}
    assert InferenceSession(model).run(None, feed)[0].shape == (1, 3, 0)
