"""Drawn nodes of the `com.microsoft` operators, and a check against ONNX Runtime.

`python -m support.microsoft_samples SEEDS [--compiled] [WORD...]` runs many of them.
"""

import sys

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from support.onnx_cases import run_module
from tirjit.relax.frontend.onnx import from_onnx

__all__ = ["SAMPLES", "Draw", "Fed", "check", "model_of", "results"]

SAMPLES = {}


class Fed:
    """An input of the model, where a plain array is a constant. `names` are its first sizes'."""

    def __init__(self, array, *names):
        self.array, self.names = np.asarray(array), names


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def size(self, most=3, least=1):
        return int(self.random.integers(least, most + 1))

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def maybe(self, value):
        return self.pick(value, None)

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype("float32")

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.03, shape), "float32")

    def integers(self, low, high, *shape, dtype="int32"):
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def levels(self, dtype, *shape):
        return self.integers(0, 256, *shape, dtype="uint8").view(dtype)

    def weights(self, dtype, *shape):
        """Without VNNI, ONNX Runtime's sums saturate unless the weights have 7 bits."""
        return self.levels(dtype, *shape) >> 1

    def parameters(self, dtype):
        return self.scales(), self.levels(dtype)

    def tokens(self, *shape):
        return Fed(self.floats(*shape), "batch", "length")


def model_of(op_type, inputs, outputs="y", *, is_open=False, **attributes):
    """Give a model of one node, and its feed. `outputs` has a letter for each, or `_` for none."""
    names = [f"x{place}" * (each is not None) for place, each in enumerate(inputs)]
    given = {name: each for name, each in zip(names, inputs, strict=True) if name}
    fed = {name: each for name, each in given.items() if isinstance(each, Fed)}

    def declared(name, each):
        sizes = dict(enumerate(each.names if is_open else ()))
        shape = [sizes.get(axis) or size for axis, size in enumerate(each.array.shape)]
        code = helper.np_dtype_to_tensor_dtype(each.array.dtype)
        return helper.make_tensor_value_info(name, code, shape)

    domain = "" if op_type.startswith("Simplified") else "com.microsoft"
    wanted = [letter.strip("_") for letter in outputs]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, wanted, domain=domain, **attributes)],
        "single",
        [declared(*pair) for pair in fed.items()],
        [helper.make_empty_tensor_value_info(name) for name in wanted if name],
        [onnx.numpy_helper.from_array(a, name) for name, a in given.items() if name not in fed],
    )
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return model, {name: each.array for name, each in fed.items()}


def results(model, feed, target="interpreter"):
    return run_module(from_onnx(model), list(feed.values()), target)


def check(name, seed, target="interpreter"):
    """Compare a drawn node with ONNX Runtime. Odd seeds leave sizes open."""
    op_type, inputs, outputs, attributes = SAMPLES[name](Draw(seed))
    model, feed = model_of(op_type, inputs, outputs, is_open=seed % 2, **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    for got, wanted in zip(results(model, feed, target), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if got.dtype.itemsize == 1:  # A near tie may round either way.
            errors = abs(got.astype(int) - wanted)
            assert errors.max() <= 1, (got, wanted)
            assert errors.sum() <= 1 + got.size // 10, (got, wanted)
        else:
            tolerance = 1e-2 if got.dtype == "float16" else 1e-4
            np.testing.assert_allclose(got, wanted, tolerance, tolerance)


def sample(*op_types):
    def register(make):
        for op_type in op_types:
            SAMPLES[op_type] = lambda draw, op_type=op_type: (op_type, *make(draw, op_type))

    return register


@sample("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _(draw, op_type):
    shape = draw.size(), draw.size(), draw.size(6, 3)
    skip = draw.pick(draw.tokens(*shape), Fed(draw.floats(*shape[1:]), "length"))
    vectors = [draw.maybe(draw.floats(shape[2])) for _ in range(2 - ("Simplified" in op_type))]
    inputs = [draw.tokens(*shape), skip, draw.floats(shape[2]), *vectors]
    return inputs, draw.pick("y", "y__s"), {"epsilon": draw.pick(1e-5, 0.1)}


@sample("SimplifiedLayerNormalization")
def _(draw, op_type):
    axis = draw.pick(-1, 1)
    return [Fed(draw.floats(2, 3, 4), "batch"), draw.floats(*(2, 3, 4)[axis:])], "y", {"axis": axis}


@sample("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _(draw, op_type):
    batch, length, has_segments = draw.size(), draw.size(4), draw.pick(True, False)
    words, segments, places = (
        Fed(draw.integers(0, 4, batch, length), "batch", "length") for _ in range(3)
    )
    mask = np.arange(length) < draw.integers(1, length + 1, batch, 1)
    mask = draw.maybe(Fed(mask.astype("int32"), "batch", "length"))
    shapes = [(4, 5), (4, 5), (4, 5) if has_segments else None, (5,), (5,)]
    ids = [words, segments if has_segments else None]
    if op_type.startswith("Q"):
        tables = [shape and draw.levels("uint8", *shape) for shape in shapes]
        scales = [shape and draw.scales() for shape in shapes]
        zeros = [shape and draw.levels("uint8") for shape in shapes]
        return [*ids, *tables, mask, *scales, *zeros], "ym", {}
    tables = [shape and draw.floats(*shape) for shape in shapes]
    return [*ids, *tables, mask, draw.maybe(places)], draw.pick("ym", "yms"), {}


@sample("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def _(draw, op_type):
    bias = {"BiasGelu": [draw.floats(5)], "FastGelu": [draw.maybe(draw.floats(5))]}.get(op_type, [])
    attributes = {"alpha": draw.pick(None, 1.0, 0.5)} if op_type == "QuickGelu" else {}
    return [draw.tokens(2, 3, 5), *bias], "y", attributes


@sample("FusedConv")
def _(draw, op_type):
    name, values = draw.pick(
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid")),
        *(("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])),
    )
    skip = draw.maybe(Fed(draw.floats(1, 3, 4, 3), "batch"))
    inputs = [Fed(draw.floats(1, 2, 4, 4), "batch"), draw.floats(3, 2, 2, 2), draw.floats(3), skip]
    return inputs, "y", {"activation": name, "activation_params": values, "pads": [1, 0, 0, 0]}


@sample("FusedGemm")
def _(draw, op_type):
    name, *settings = draw.pick(
        *([name] for name in ("Relu", "Tanh", "Softplus", "Softsign")),
        *(["LeakyRelu", "alpha"], ["HardSigmoid", "alpha", "beta"], ["Selu", "alpha", "gamma"]),
    )
    attributes = {f"activation_{each}": draw.pick(0.3, 0.6) for each in settings}
    attributes |= {"activation": name, "transB": draw.pick(0, 1), "alpha": 0.5, "beta": 2.0}
    inputs = [Fed(draw.floats(2, 3), "batch"), draw.floats(3, 3), draw.maybe(draw.floats(3))]
    return inputs, "y", attributes


@sample("FusedMatMul")
def _(draw, op_type):
    inputs, attributes = [], {"alpha": draw.pick(1.0, 0.3)}
    for letter, matrix in (("A", [2, 4]), ("B", [4, 5])):
        swaps, moves = draw.pick(0, 1), draw.pick(0, 1)
        rows, columns = matrix[::-1] if swaps else matrix
        inputs.append(Fed(draw.floats(*([rows, 3, 2] if moves else [3, 2, rows]), columns)))
        attributes |= {f"trans{letter}": swaps, f"transBatch{letter}": moves}
    return inputs, "y", attributes


@sample("RotaryEmbedding")
def _(draw, op_type):
    batch, length, span = draw.size(), draw.size(), draw.pick(0, 4)
    split = Fed(draw.floats(batch, 2, length, 6), "batch", None, "length")
    each = Fed(draw.integers(0, 8, batch, length, dtype="int64"), "batch", "length")
    inputs = [
        draw.pick(draw.tokens(batch, length, 12), split),
        draw.pick(each, Fed(draw.integers(0, 4, 1, dtype="int64"))),
        *draw.floats(2, 8, (span or 6) // 2),
    ]
    attributes = {"rotary_embedding_dim": span, "num_heads": 2 if span else draw.pick(0, 2)}
    return inputs, "y", attributes | {"interleaved": draw.pick(0, 1)}


def padding(draw, batch, length, keys):
    """Draw a mask that keeps the first key. A row with none would lose its digits to the filler."""
    raw = draw.integers(0, 2, batch, length, keys) | (np.arange(keys) == 0)
    ends = Fed(draw.integers(1, keys + 1, batch), "batch")
    return draw.pick(
        None, ends, Fed(raw[:, 0], "batch", "keys"), Fed(raw, "batch", "length", "keys")
    )


def score_bias(draw, batch, heads, length, keys):
    bias = draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, keys)
    return draw.maybe(Fed(bias, "batch" if len(bias) > 1 else None, None, "length", "keys"))


def attention_settings(draw):
    filler = draw.pick(None, -3.0)
    return {"num_heads": 2, "scale": draw.maybe(0.3), "mask_filter_value": filler}


@sample("Attention", "QAttention")
def _(draw, op_type):
    batch, length, held = draw.size(2), draw.size(), draw.pick(0, 2)
    past = Fed(draw.floats(2, batch, 2, held, 2), None, "batch", None, "held") if held else None
    mask, outputs = padding(draw, batch, length, held + length), "yp" if held else "y"
    attributes = attention_settings(draw) | {"unidirectional": draw.pick(0, 1)}
    if op_type == "QAttention":
        dtype, columns = draw.pick("int8", "uint8"), draw.pick((), (12,))
        x = Fed(draw.levels("uint8", batch, length, 3), "batch", "length")
        inputs = [x, draw.weights(dtype, 3, 12), draw.floats(12), draw.scales()]
        zeros = draw.levels("uint8"), draw.weights(dtype, *columns)
        return (
            [*inputs, draw.scales(*columns), mask, *map(np.asarray, zeros), past],
            outputs,
            attributes,
        )
    widths = None if held else draw.maybe([4, 4, 6])
    width = sum(widths or [12])
    bias = None if held else score_bias(draw, batch, 2, length, length)
    inputs = [draw.tokens(batch, length, 3), draw.floats(3, width), draw.floats(width)]
    return [*inputs, mask, past, bias], outputs, attributes | {"qkv_hidden_sizes": widths}


@sample("MultiHeadAttention")
def _(draw, op_type):
    batch, length, kind = draw.size(2), draw.size(), draw.pick("self", "past", "cross", "cached")
    keys = length if kind == "self" else length + 2
    attributes, past = attention_settings(draw), []
    if kind == "cached":
        new = [Fed(each, "batch", None, "keys") for each in draw.floats(2, batch, 2, keys, 2)]
    elif kind == "cross":
        new = [Fed(each, "batch", "keys") for each in draw.floats(2, batch, keys, 4)]
    else:
        new = [draw.tokens(batch, length, 4) for _ in range(2)]
        attributes["unidirectional"] = draw.pick(0, 1)
    if kind == "past":
        past = [Fed(each, "batch", None, "held") for each in draw.floats(2, batch, 2, 2, 2)]
    masks = padding(draw, batch, length, keys), score_bias(draw, batch, 2, length, keys)
    inputs = [draw.tokens(batch, length, 4), *new, draw.maybe(draw.floats(12)), *masks, *past]
    return inputs, "ykv" if past else "y", attributes


@sample("GroupQueryAttention")
def _(draw, op_type):
    batch, length, before = draw.pick((2, 3, 0), (2, 1, 3), (1, 2, 2), (1, 1, 0))
    total, (heads, shared) = before + length, draw.pick((2, 1), (2, 2), (4, 2))
    rotates = draw.pick(0, 1)
    depth, held = 16 if rotates else 8, draw.pick(before, total + 1)
    operands = [draw.tokens(batch, length, count * depth) for count in (heads, shared, shared)]
    packed = [draw.tokens(batch, length, (heads + 2 * shared) * depth), None, None]
    past = [Fed(each, "batch", None, "held") for each in draw.floats(2, batch, shared, held, depth)]
    last = np.full(batch, total - 1, "int32") - np.arange(batch, dtype="int32") * (length == 1)
    inputs = [*draw.pick(operands, packed), *past, Fed(last, "batch"), Fed(np.int32(total))]
    places = Fed(draw.integers(0, 4, batch, length, dtype="int64"), "batch", "length")
    inputs += [*draw.floats(2, 8, 8), draw.maybe(places)] if rotates else [None] * 3
    attributes = {"num_heads": heads, "kv_num_heads": shared, "scale": draw.maybe(0.3)}
    attributes |= {"do_rotary": rotates, "rotary_interleaved": draw.pick(0, 1)}
    attributes["local_window_size"] = draw.pick(-1, 2)
    return [*inputs, score_bias(draw, batch, heads, length, total)], "ykv", attributes


@sample("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _(draw, op_type):
    dtype, columns, bias = draw.pick("int8", "uint8"), draw.pick((), (3,)), draw.floats(3)
    b, scale = draw.weights(dtype, 5, 3), draw.scales(*columns)
    rest = draw.maybe(np.asarray(draw.weights(dtype, *columns))), draw.maybe(bias)
    if op_type.startswith("Dynamic"):
        return [draw.tokens(2, 2, 5), b, scale, *rest], "y", {}
    a = Fed(draw.levels("uint8", 2, 2, 5), "batch", "length")
    return [a, b, Fed(draw.scales()), scale, draw.maybe(draw.levels("uint8")), *rest], "y", {}


@sample("QGemm")
def _(draw, op_type):
    columns, bias = draw.pick((), (3,)), draw.maybe(draw.integers(-999, 999, 3))
    a = Fed(draw.levels("uint8", 3, 3)), *draw.parameters("uint8")
    b = (
        draw.weights("int8", 3, 3),
        draw.scales(*columns),
        np.asarray(draw.weights("int8", *columns)),
    )
    y = draw.pick([], [np.asarray(np.float32(0.1)), draw.levels("uint8")])
    attributes = {
        "transA": draw.pick(0, 1),
        "transB": draw.pick(0, 1),
        "alpha": draw.pick(1.0, 0.5),
    }
    return [*a, *b, bias, *y], "y", attributes


def quantized(draw, dtype, *shape):
    return Fed(draw.levels(dtype, *shape), "batch"), *draw.parameters(dtype)


@sample("QLinearAdd", "QLinearMul", "QLinearWhere", "QLinearConcat")
def _(draw, op_type):
    dtype = draw.pick("int8", "uint8")
    operands, y = (
        [*quantized(draw, dtype, 2, 5), *quantized(draw, dtype, 2, 5)],
        draw.parameters(dtype),
    )
    if op_type == "QLinearConcat":
        return [*y, *operands], "y", {"axis": draw.pick(0, -1)}
    condition = [Fed(draw.floats(2, 5) > 0, "batch")] if op_type == "QLinearWhere" else []
    return [*condition, *operands, *y], "y", {}


@sample("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool")
def _(draw, op_type):
    dtype, attributes = draw.pick("int8", "uint8"), {"alpha": 0.2} if "Relu" in op_type else {}
    if op_type.endswith("Pool"):
        attributes["channels_last"] = draw.pick(0, 1)
    if op_type == "QLinearAveragePool":
        attributes |= {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "strides": [2, 1]}
        attributes |= {"count_include_pad": draw.pick(0, 1)}
    return [*quantized(draw, dtype, 1, 3, 4, 3), *draw.parameters(dtype)], "y", attributes


@sample("QLinearSoftmax")
def _(draw, op_type):
    dtype = draw.pick("int8", "uint8")
    y = np.asarray(np.float32(1 / 256)), np.asarray(np.iinfo(dtype).min, dtype)
    attributes = {"axis": draw.pick(1, -1), "opset": draw.pick(11, 13)}
    return [*quantized(draw, dtype, 2, 3, 4), *y], "y", attributes


@sample("QuantizeLinear", "DequantizeLinear")
def _(draw, op_type):
    dtype, shape = draw.pick("int8", "uint8"), draw.pick((), (3,))
    x = draw.floats(2, 3) if op_type == "QuantizeLinear" else draw.levels(dtype, 2, 3)
    return [Fed(x, "batch"), draw.scales(*shape), draw.levels(dtype, *shape)], "y", {"axis": 1}


@sample("MatMulNBits")
def _(draw, op_type):
    bits, block, dtype = (
        draw.pick(4, 4, 8, 2),
        draw.pick(16, 32, 64),
        draw.pick("float32", "float16"),
    )
    depth, columns = draw.pick(16, 32, 40), draw.pick(3, 3, 20)
    blocks = -(-depth // block)
    packed = draw.levels("uint8", columns, -(-blocks * bits // 8))
    plain = draw.floats(columns, blocks).astype(dtype) if bits == 4 else None
    # Rounding these to int8, as `accuracy_level` allows, loses nothing.
    x = np.where(np.arange(depth) % 16, draw.integers(-127, 128, 1, draw.size(2), depth), -127) / 64
    inputs = [
        Fed(x.astype(dtype), "batch", "length"),
        draw.levels("uint8", columns, blocks, block * bits // 8),
        draw.scales(columns, blocks).astype(dtype),
        draw.pick(None, packed, plain),
        None,
        draw.maybe(draw.floats(columns).astype(dtype)),
    ]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return inputs, "y", attributes | {"accuracy_level": draw.pick(0, 4)}


@sample("GatherBlockQuantized")
def _(draw, op_type):
    bits, length, lead = draw.pick(4, 8, 2), draw.pick(16, 40), draw.pick((5,), (5, 2))
    blocks = -(-length // 16)
    inputs = [
        draw.levels("uint8", *lead, length * bits // 8),
        Fed(draw.integers(-6, 6, 2, 2, dtype=draw.pick("int32", "int64")), "batch", "length"),
        draw.scales(*lead, blocks),
        draw.maybe(draw.levels("uint8", *lead, -(-blocks * bits // 8))),
    ]
    return inputs, "y", {"bits": bits, "block_size": 16, "quantize_axis": len(lead)}


if __name__ == "__main__":
    count, *words = (each for each in sys.argv[1:] if each != "--compiled")
    for name in (each for each in SAMPLES if any(word in each for word in words or [""])):
        for seed in range(int(count)):
            try:
                check(name, seed, "llvm" if "--compiled" in sys.argv else "interpreter")
            except Exception as error:
                print(name, seed, type(error).__name__, str(error)[:400])
