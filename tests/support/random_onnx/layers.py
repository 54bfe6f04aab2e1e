"""Random nodes that combine many elements: windows, products, reductions and norms."""

import math

import numpy as np

from support.random_onnx.graph import require
from support.random_onnx.judges import is_float

__all__ = ["FAMILIES"]

_RANKS = range(1, 6)
_REDUCTIONS = [
    *("Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum"),
    "LogSumExp",
]
_EQUATIONS = {
    1: ["i,i", "i,j->ij", "i->"],
    2: ["ij,jk->ik", "ij,kj->ki", "ij->ji", "ij,ij->i", "ij,j", "ij,jk,kl->il"],
    3: ["bij,bjk->bik", "bij,bkj->bik", "ijk->kj", "ijk,kl->lij"],
    4: ["bhid,bhjd->bhij", "bihd,hdk->bik"],
}


def _image(g, name, ranks=(3, 4, 4, 4, 5), **options):
    def shape(rank):
        channels = g.draw.choice([1, 2, 3, 4, 8, 16, 32, g.draw.randint(1, 80)])
        sizes = [*g.numbers(rank - 3, 1, 12), g.size()]
        if rank == 4 and g.chance(0.4):
            sizes[0] = sizes[1] = g.draw.randint(1, 80)
        if channels * math.prod(sizes) > 30_000:
            channels = g.draw.randint(1, 4)
        return [g.draw.choice([1] * 20 + [2, 2, 2, 2, 3, 3, 0]), channels, *sizes]

    return g.operand(name, ranks, shape=shape, **options)


def _window(g, name, x):
    rank = x.rank - 2
    kernel = g.draw.choices([1, 2, 3, 3, 3, 4, 5, 6, 7][: 5 if rank == 3 else 9], k=rank)
    kernel = kernel[:1] * rank if g.chance() else kernel
    options = {"kernel_shape": kernel, "strides": g.maybe(g.numbers(rank, 1, 3))}
    dilations, pads = [1] * rank, [0] * 2 * rank
    if g.chance(0.2):
        options["auto_pad"] = g.draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        if options["auto_pad"] != "VALID":
            # The standard's padding would be negative, and the judges differ on what that means.
            require(all(a <= b for a, b in zip(options["strides"] or [], kernel, strict=False)))
            return options
    else:
        if "dilations" in g.schema(name).attributes and g.chance(0.25):
            options["dilations"] = dilations = g.numbers(rank, 1, 3)
        is_centred = g.chance()
        pads = [taps // 2 if is_centred else g.draw.randrange(taps) for taps in kernel * 2]
        options["pads"] = pads
    for axis, size in enumerate(x.shape[2:] if name != "ConvTranspose" else []):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        # With fewer elements than the dilation, a window may see nothing but padding.
        require(size + pads[axis] + pads[axis + rank] >= span and size >= dilations[axis])
    return options


def _groups(g, x):
    """Give the number of groups, and of the input and output channels in each."""
    channels = x.shape[1]
    require(channels)
    divisors = [n for n in range(1, channels + 1) if channels % n == 0]
    groups = g.draw.choice([1, 1, 1, channels, g.draw.choice(divisors)])
    outputs = g.draw.choice([1, 2, 3, 8, 16, 32, g.draw.randint(1, 80)])
    return groups, channels // groups, outputs if groups == 1 else g.draw.choice([1, 1, 2, 5])


def convolution(g):
    x = _image(g, "Conv")
    options, (groups, inputs, outputs) = _window(g, "Conv", x), _groups(g, x)
    weight = g.new(x.dtype, [groups * outputs, inputs, *options["kernel_shape"]], -1, 1, fed=0.3)
    options["kernel_shape"] = g.maybe(options["kernel_shape"])
    bias = g.maybe(g.new(x.dtype, [groups * outputs], fed=0.3))
    g.add("Conv", x, weight, bias, group=groups, **options)


def transposed_convolution(g):
    x = _image(g, "ConvTranspose")
    options, (groups, inputs, outputs) = _window(g, "ConvTranspose", x), _groups(g, x)
    require(x.array.size)
    shape = [groups * inputs, outputs, *options["kernel_shape"]]
    if (strides := options["strides"]) and "auto_pad" not in options:
        options["output_padding"] = g.maybe([g.draw.randrange(step) for step in strides])
        if g.opset >= 11 and g.chance(0.15):
            sizes = zip(x.shape[2:], strides, strict=True)
            options |= {"pads": None, "output_shape": [size * step for size, step in sizes]}
    weight, bias = g.new(x.dtype, shape, -1, 1, fed=0.3), g.new(x.dtype, [groups * outputs])
    g.add("ConvTranspose", x, weight, g.maybe(bias), group=groups, **options)


def pool(g):
    name = g.draw.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    x = _image(g, name)
    require(all(x.shape[1:]))
    options = _window(g, name, x)
    options["ceil_mode"] = int("auto_pad" not in options and g.chance(0.3)) or None
    options |= {"count_include_pad": g.flag(), "p": g.draw.randint(1, 3)}
    outputs = 1 + (name == "MaxPool" and g.chance(0.2))
    g.add(name, x, outputs=outputs, storage_order=g.flag() if outputs > 1 else None, **options)


def global_pool(g):
    name = g.draw.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
    x = _image(g, name)
    require(all(x.shape[1:]))
    g.add(name, x, p=g.draw.randint(1, 3))


def resize(g):
    name = "Resize" if g.opset >= 10 else "Upsample"
    x = _image(g, name, (3, 4, 4, 4, 4, 5), dtypes=["float32", "float16", "float64", "uint8"])
    require(x.array.size)
    modes = ["linear", "linear"] + ["cubic"] * (g.opset >= 11)
    options = {"mode": g.draw.choice(["nearest"] + modes * is_float(x.dtype))}
    factors = [1.0, 1.5, 2.0, 2.0, 2.5, 3.0, 4.0] + [0.25, 0.5, 0.75] * (g.opset >= 10)
    scales = [1.0, 1.0, *g.draw.choices(factors, k=x.rank - 2)]
    sizes = [*x.shape[:2], *(g.draw.randint(1, 2 * size + 1) for size in x.shape[2:])]
    if g.opset < 11:
        g.add(name, x, scales=scales if g.opset < 9 else g.literal(scales, "float32"), **options)
        return
    transforms = ["half_pixel", "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["half_pixel_symmetric"] * (g.opset >= 19)
    options |= {
        "coordinate_transformation_mode": g.draw.choice(transforms),
        "nearest_mode": g.maybe(g.draw.choice(["round_prefer_ceil", "floor", "ceil"])),
        "exclude_outside": g.maybe(1) if options["mode"] == "cubic" else None,
        "cubic_coeff_a": g.maybe(-0.5),
        "antialias": g.maybe(1, 0.3) if options["mode"] != "nearest" else None,
    }
    if g.opset >= 18 and g.chance(0.3):
        options["axes"], scales, sizes = list(range(2, x.rank)), scales[2:], sizes[2:]
        options["keep_aspect_ratio_policy"] = g.maybe(g.draw.choice(["not_larger", "not_smaller"]))
    nothing = g.literal([], "float32", fed=0) if g.opset < 13 else None
    if options.get("keep_aspect_ratio_policy") or g.chance():
        g.add(name, x, nothing, nothing, sizes=sizes, **options)
    else:
        g.add(name, x, nothing, g.literal(scales, "float32"), **options)


def _factor(g, x, dtype, *bounds):
    """Give the right operand of a matrix product."""
    batch = [1 if g.chance(0.3) else size for size in x.shape[:-2]] * g.flag()
    shape = [x.shape[-1]] if g.chance(0.1) else [*batch, x.shape[-1], g.size()]
    return g.new(dtype, shape, *bounds, fed=0.4)


def matmul(g):
    x = g.operand("MatMul", _RANKS)
    if x.rank >= 2 and g.chance(0.2):
        g.add("MatMul", g.new(x.dtype, [g.size(), x.shape[-2]], -1, 1), x)
    else:
        g.add("MatMul", x, _factor(g, x, x.dtype, -1, 1))


def gemm(g):
    x, flips = g.operand("Gemm", [2]), [g.flag(), g.flag()]
    (rows, depth), columns = x.shape[:: 1 - 2 * flips[0]], g.size()
    weight = g.new(x.dtype, [depth, columns][:: 1 - 2 * flips[1]], -1, 1, fed=0.4)
    bias = g.new(x.dtype, g.draw.choice([[], [columns], [columns], [rows, 1], [rows, columns]]))
    factors = [0.5, 2.0, -1.0, 0.0] if is_float(x.dtype) else [2.0]
    options = {name: g.maybe(g.draw.choice(factors), 0.3) for name in ("alpha", "beta")}
    bias = bias if g.opset < 11 else g.maybe(bias, 0.7)
    g.add("Gemm", x, weight, bias, transA=flips[0], transB=flips[1], **options)


def einsum(g):
    x = g.operand("Einsum", list(_EQUATIONS))
    equation = g.draw.choice(_EQUATIONS[x.rank])
    first, *terms = equation.partition("->")[0].split(",")
    sizes = {label: g.draw.randint(1, 40) for label in "ijkl"}
    sizes |= zip(first, x.shape, strict=True)
    others = [g.new(x.dtype, [sizes[label] for label in term], -1, 1) for term in terms]
    g.add("Einsum", x, *others, equation=equation)


def integer_product(g):
    name = g.draw.choice(["MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv"])
    bytes_ = {"dtypes": ["int8", "uint8"], "bounds": (-128, 127)}
    dtype, options, bias = g.draw.choice(bytes_["dtypes"]), {}, None
    # Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which larger weights saturate.
    if "Conv" in name:
        x = _image(g, name, **bytes_)
        (groups, inputs, outputs), options = _groups(g, x), _window(g, name, x)
        shape = [groups * outputs, inputs, *options["kernel_shape"]]
        weight, options["group"] = g.new(dtype, shape, -63, 63, fed=0.3), groups
        bias = g.maybe(g.new("int32", shape[:1], -999, 999))
    else:
        x = g.operand(name, range(2, 5), **bytes_)
        weight = _factor(g, x, dtype, -63, 63)
    require(x.shape[-1])
    zeros = [g.new(each, [], -9, 60, fed=0.2) for each in (x.dtype, dtype)]
    # ONNX's evaluator adds the last one before it rounds, so an odd one would turn the ties.
    zeros.append(g.literal(2 * g.draw.randint(0, 30), x.dtype, fed=0.2))
    if name.endswith("Integer"):
        g.add(name, x, weight, g.maybe(zeros[0]), g.maybe(zeros[1]), **options)
    else:  # Powers of two, so that the order of the factors does not decide a rounding.
        a, b, c = (g.literal(2.0 ** g.draw.randint(-5, -3), "float32", fed=0.2) for _ in range(3))
        g.add(name, x, a, zeros[0], weight, b, zeros[1], c, zeros[2], bias, **options)


def reduction(g):
    kind = g.draw.choice(_REDUCTIONS)
    name, bounds = f"Reduce{kind}", {"Prod": (-1, 1), "LogSum": (1, 4)}.get(kind, ())
    x = g.operand(name, bounds=bounds)
    if not is_float(x.dtype) and kind not in ("Max", "Min"):
        # The judges go through floats, and so differ on overflow and next to whole numbers.
        peak = np.abs(x.array.astype("float64")).max(initial=0)
        require("Log" not in kind and peak <= (1 if kind == "Prod" else 100))
    require(x.array.size or kind != "Mean")
    axes = g.axes(x.rank, 0 if g.chance(0.2) or not x.rank else 1)
    g.add(name, x, axes=axes or None, keepdims=g.flag(), noop_with_empty_axes=g.maybe(1, 0.2))


def along_axis(g):
    name = g.draw.choice(["ArgMax", "ArgMin", "CumSum", "TopK", "Hardmax", "LpNormalization"])
    x = g.operand(name, _RANKS)
    axis = g.axis(x.rank)
    require(x.shape[axis] or name == "CumSum")
    if name == "TopK":
        count = g.draw.randint(1, min(x.shape[axis], g.draw.choice([5, 80])))
        g.add(name, x, k=count, K=[count], axis=axis, largest=g.flag(), outputs=2)
    else:
        flags = {key: g.flag() for key in ("keepdims", "select_last_index", "exclusive", "reverse")}
        g.add(name, x, axis=axis, p=g.draw.randint(1, 2), **flags)


def softmax(g):
    name = g.draw.choice(["Softmax", "Softmax", "LogSoftmax"])
    x = g.operand(name, _RANKS, bounds=g.draw.choice([(), (-100, 100)]))
    g.add(name, x, axis=g.axis(x.rank) if g.chance() else x.rank - 1)


def row_norm(g):
    name = g.draw.choice(["LayerNormalization", "LayerNormalization", "RMSNormalization"])
    x = g.operand(name, _RANKS)
    axis = g.axis(x.rank) if g.chance(0.3) else -1
    require(math.prod(x.shape[axis:]))
    scale, bias = (g.new(x.dtype, x.shape[axis:], fed=0.3) for _ in range(2))
    outputs = 3 if name[0] == "L" and g.chance(0.2) else 1
    g.add(name, x, scale, B=g.maybe(bias), axis=axis, epsilon=g.maybe(0.125), outputs=outputs)


def channel_norm(g):
    kind = g.draw.choice(["Batch", "Batch", "Instance", "Group", "MeanVariance", "LRN"])
    name = kind if kind == "LRN" else f"{kind}Normalization"
    x = _image(g, name)
    require(x.array.size)
    if kind == "LRN":
        g.add(name, x, size=g.draw.choice([1, 3, 5]), alpha=g.maybe(0.5), bias=g.maybe(2.0))
    elif kind == "MeanVariance":
        require(np.isfinite(x.array).all())
        require(x.array.astype("float64").std(tuple(range(2, x.rank))).min() > 0.5)
        g.add(name, x, axes=[0] * g.flag() + list(range(2, x.rank)))
    else:
        bounds = [(), (), (), (0.25, 4)][: 4 if kind == "Batch" else 2]
        vectors = [g.new(x.dtype, x.shape[1:2], *each, fed=0.2) for each in bounds]
        g.add(name, x, *vectors, epsilon=g.maybe(0.125), num_groups=_groups(g, x)[0])


def attention(g):
    def shape(rank):
        return [*g.numbers(1, 1, 2), g.draw.choice([1, 2, 4]), *g.numbers(2, 1, 80)]

    # In half precision the standard rounds after each step, which the judges here do not.
    q = g.operand("Attention", [4], dtypes=["float32", "float64"], shape=shape, bounds=(-1, 1))
    require(q.array.size)
    (batch, heads, queries, depth), keys = q.shape, g.draw.randint(1, 80)
    shared = g.draw.choice([n for n in (1, 2, heads) if heads % n == 0])
    k = g.new(q.dtype, [batch, shared, keys, depth], -1, 1, fed=0.9)
    v = g.new(q.dtype, [batch, shared, keys, g.draw.choice([depth, 5, 16])], fed=0.9)
    past = g.draw.choice([0, 0, g.draw.randint(1, 40)])
    cache = [g.new(q.dtype, [batch, shared, past, each.shape[3]], -1, 1) for each in (k, v) if past]
    mask = g.new(g.draw.choice([q.dtype, "bool"]), [batch, 1] * g.flag() + [queries, keys + past])
    options = {"scale": g.maybe(0.25), "softcap": g.maybe(2.0, 0.2), "is_causal": g.flag()}
    g.add("Attention", q, k, v, g.maybe(mask), *cache, outputs=1 + len(cache), **options)


def rotation(g):
    x = g.operand("RotaryEmbedding", [4])
    require(x.array.size and x.shape[3] % 2 == 0)
    (batch, _, length, depth), places = x.shape, None
    half = g.draw.choice([depth // 2, g.draw.randint(1, depth // 2)])
    shape = [batch, length, half]
    if g.chance():
        shape, places = [length + 3, half], g.new("int64", [batch, length], 0, length + 2)
    tables = [g.new(x.dtype, shape, -1, 1) for _ in range(2)]
    options = {"interleaved": g.flag(), "rotary_embedding_dim": 2 * half}
    g.add("RotaryEmbedding", x, *tables, places, **options)


def grid(g):
    require(not g.nodes)
    batch, image = g.draw.randint(1, 3), [*g.numbers(g.draw.randint(1, 2), 2, 9), g.size() + 2]
    theta = g.new(g.dtype(g.dtypes("AffineGrid")), [batch, len(image), len(image) + 1], fed=0.9)
    g.add("AffineGrid", theta, size=[batch, 3, *image], align_corners=g.flag())


def loss(g):
    name = g.draw.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    x = g.operand(name, range(2, 5))
    require(x.array.size)
    labels = g.new("int64", [x.shape[0], *x.shape[2:]], 0, x.shape[1] - 1)
    weights, kind = g.new(x.dtype, x.shape[1:2], 1, 2), g.draw.choice(["none", "sum", "mean"])
    ignored = g.maybe(1) if (labels.array != 1).any() else None
    g.add(name, x, labels, g.maybe(weights), reduction=kind, ignore_index=ignored)


FAMILIES = {
    **{convolution: 12, transposed_convolution: 3, pool: 9, global_pool: 1.5, resize: 5},
    **{matmul: 7, gemm: 3, einsum: 2, integer_product: 3, reduction: 9, along_axis: 5},
    **{softmax: 4, row_norm: 3, channel_norm: 4, attention: 3, rotation: 1, grid: 0.5, loss: 1},
}
