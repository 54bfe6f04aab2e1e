"""Nodes with seeded attributes and opsets, against ONNX Runtime and ONNX's own evaluator.

From the `tests` folder: `python -m support.onnx_samples [count for each family] [family ...]`.
"""

import random
import sys
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np

from support.onnx_cases import answers, is_close
from support.onnx_models import floats, reference, single
from tirjit.error import TirjitError

__all__ = ["FAMILIES", "sample", "verdict"]


def _some(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


def _window(draw, *, dilates=True):
    rank = draw.choice([1, 1, 2])
    kernel = _some(draw, rank, 1, 3)
    options = {"kernel_shape": kernel, "strides": _some(draw, rank, 1, 3)}
    if draw.random() < 0.4:
        options["auto_pad"] = draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
    else:
        options["pads"] = [draw.randrange(taps) for taps in kernel * 2]
        options |= {"dilations": _some(draw, rank, 1, 2)} if dilates else {}
    return floats(1, 2, *_some(draw, rank, 5, 7)), options


def pool(draw):
    name, opset = draw.choice(["MaxPool", "AveragePool", "LpPool"]), draw.choice([8, 11, 19, 22])
    x, options = _window(draw, dilates=opset > 18)
    options |= {"ceil_mode": draw.randrange(2)} if opset > 18 else {}
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[name]
    options[own] = draw.randrange(2) + 2 * (name == "LpPool")
    return single(name, opset, x, outputs=1 + (name == "MaxPool"), **options)


def convolution(draw):
    (x, options), groups, opset = _window(draw), draw.randint(1, 2), draw.choice([7, 11, 22])
    kernel, strides = options["kernel_shape"], options["strides"]
    if draw.random() < 0.3:
        return single("Conv", opset, x, floats(2, 2 // groups, *kernel), group=groups, **options)
    options["output_padding"] = [draw.randrange(step) for step in strides]
    if draw.random() < 0.3:
        options.pop("pads", None)
        sizes = zip(x.shape[2:], strides, strict=True)
        options["output_shape"] = [size * step - draw.randrange(3) for size, step in sizes]
    weight, bias = floats(2, 1, *kernel), floats(groups)
    return single("ConvTranspose", opset, x, weight, bias, group=groups, **options)


def resize(draw):
    x, opset = floats(1, 2, *_some(draw, 2, 2, 6)), draw.choice([7, 9, 10, 11, 13, 19, 19])
    scales = [1.0, 1.0, *draw.choices([1.0, 1.5, 2.0, 2.5] + [0.5, 0.75] * 2 * (opset > 9), k=2)]
    mode = draw.choice(["nearest", "linear"] + ["cubic"] * (opset > 10))
    if opset == 7:
        return single("Upsample", opset, x, mode=mode, scales=scales)
    if opset < 11:
        return single("Upsample" if opset == 9 else "Resize", opset, x, scales, mode=mode)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["tf_crop_and_resize"] + ["half_pixel_symmetric"] * (opset > 18)
    options = {
        "mode": mode,
        "coordinate_transformation_mode": draw.choice(transforms),
        "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "exclude_outside": draw.randrange(2) * (mode == "cubic"),
        "cubic_coeff_a": draw.choice([-0.5, -0.75]),
    }
    roi, sizes = [0.0, 0.0, 0.25, 0.125, 1.0, 1.0, 0.75, 1.25], [1, 2, *_some(draw, 2, 2, 8)]
    if opset > 18:
        roi, scales, sizes = [0.25, 0.125, 0.75, 1.25], scales[2:], sizes[2:]
        options["axes"] = draw.choice([[2, 3], [3, 2], [1, 2]])
        options["antialias"] = draw.randrange(2) * (mode != "nearest")
    if opset < 13 or draw.random() < 0.5:
        return single("Resize", opset, x, roi, scales, **options)
    if opset > 18:
        options["keep_aspect_ratio_policy"] = draw.choice(["stretch", "not_larger", "not_smaller"])
    return single("Resize", opset, x, roi, None, sizes, **options)


def slicing(draw):
    x, axes = floats(*_some(draw, 3, 0, 5)), draw.sample(range(3), 2)
    starts, ends = (draw.choices([*range(-7, 7), 2**62, -(2**62)], k=2) for _ in range(2))
    if draw.random() < 0.3:
        return single("Slice", 9, x, starts=starts, ends=ends, axes=axes)
    return single("Slice", 13, x, starts, ends, axes, draw.choices([-3, -1, 1, 2], k=2))


def padding(draw):
    x, pads = floats(4, 5), _some(draw, 4, -1, 2)
    mode = draw.choice(["constant", "reflect", "edge", "wrap"])
    if mode != "wrap" and draw.random() < 0.4:
        return single("Pad", 7, x, pads=pads, mode=mode, value=1.5)
    return single("Pad", 19, x, pads, np.array(2.5, "float32"), [-1, 0], mode=mode)


def reduction(draw):
    kinds = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
    kind, opset = draw.choice(kinds), draw.choice([7, 11, 13, 18, 20])
    x = abs(floats(*_some(draw, 3, 1, 3)) * 3) + 1
    x = x.astype(draw.choice(["float32", "float64"] + ["int32"] * ("Log" not in kind)))
    axes, options = draw.sample(range(3), draw.randrange(3)), {"keepdims": draw.randrange(2)}
    if opset < (13 if kind == "Sum" else 18):
        return single(f"Reduce{kind}", opset, x, **options, **({"axes": axes} if axes else {}))
    options["noop_with_empty_axes"] = draw.randrange(2)
    return single(f"Reduce{kind}", opset, x, axes or None, **options)


def by_axis(draw):
    x, axis, opset = floats(2, 3, 4).round(), draw.randint(-3, 2), draw.choice([11, 12, 13, 21])
    flag, name = draw.randrange(2), draw.choice(["Softmax", "LogSoftmax", "Hardmax", "Flatten"])
    tail, bytes_ = x.shape[axis:], (x * 20).astype("int8")
    scales = abs(floats(x.shape[axis])) + 0.1
    blocks = abs(np.take(x, range(0, x.shape[axis], 2), axis)) + 0.5
    return draw.choice(
        [
            single(name, opset, x, axis=axis),
            single("ArgMax", 13, x, axis=axis, select_last_index=flag, keepdims=opset % 2),
            single("TopK", 11, x, [2], axis=axis, largest=flag, outputs=2),
            single("TopK", 7, x, k=1, axis=axis % 3, outputs=2),
            single("CumSum", 14, x, np.array(axis), reverse=flag, exclusive=opset % 2),
            single("Split", 11, x, axis=axis, split=[1, x.shape[axis] - 1], outputs=2),
            single("Split", 18, x, axis=axis, num_outputs=2, outputs=2),
            single("LpNormalization", opset, x, axis=axis, p=1 + flag),
            single("LayerNormalization", 17, x, floats(*tail[-1 - flag :]), axis=axis, outputs=3),
            single("RMSNormalization", 23, x, floats(*tail), axis=axis, epsilon=0.1),
            single("OneHot", 11, bytes_.astype("int64") // 20, [3], [2.0, 5.0], axis=axis),
            single("QuantizeLinear", 13, x, scales, scales.astype("int8"), axis=axis),
            single("DequantizeLinear", 21, bytes_, blocks, axis=axis, block_size=2),
        ]
    )


def attention(draw):
    queries, keys, past, shared = *_some(draw, 2, 1, 3), draw.randrange(3), draw.randint(1, 2)
    q, k, v = floats(2, 2, queries, 4), floats(2, shared, keys, 4), floats(2, shared, keys, 3)
    options = {"is_causal": draw.randrange(2), "softcap": draw.choice([0.0, 0.0, 2.0])}
    options |= {"scale": 0.3} if draw.random() < 0.5 else {}
    if draw.random() < 0.5:
        q, k, v = (each.swapaxes(1, 2).reshape(2, each.shape[2], -1) for each in (q, k, v))
        options |= {"q_num_heads": 2, "kv_num_heads": shared}
    bias = floats(*draw.choice([(), (2, 1)]), queries, keys + past)
    cache = [floats(2, shared, past, 4), floats(2, shared, past, 3)] if past else []
    mask, opset = draw.choice([None, bias, bias > 0]), draw.randint(23, 25)
    return single("Attention", opset, q, k, v, mask, *cache, outputs=1 + len(cache), **options)


FAMILIES = {
    each.__name__: each
    for each in (pool, convolution, resize, slicing, padding, reduction, by_axis, attention)
}


def sample(family, seed):
    return FAMILIES[family](random.Random(seed))


def _runtime(model, feed):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def verdict(model, feed):
    """Give "right", "wrong", "refused" or "unjudged", or the one judge that agrees with us."""
    judged = {}
    for name, judge in (("runtime", _runtime), ("reference", reference)):
        with suppress(Exception), warnings.catch_warnings():  # Each has its gaps.
            warnings.simplefilter("ignore")
            judged[name] = judge(model, feed)
    try:
        actual = answers(model, feed)
    except TirjitError:
        return "refused" if judged else "unjudged"
    agreeing = [
        name
        for name, expected in judged.items()
        if all(is_close(*pair, 1e-3, 1e-5) for pair in zip(actual, expected, strict=True))
    ]
    if len(agreeing) == len(judged):
        return "right" if judged else "unjudged"
    return agreeing[0] if agreeing else "wrong"


if __name__ == "__main__":
    from onnx.printer import to_text

    for family in sys.argv[2:] or FAMILIES:
        totals = Counter()
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 100):
            model, feed = sample(family, seed)
            totals[result := verdict(model, feed)] += 1
            if result in ("wrong", "refused", "reference"):
                print(result, seed, model.opset_import[0].version, *to_text(model.graph).split())
        print(family, dict(totals), flush=True)
