"""Runs of nodes as real models have them. The passes rewrite these, and chance seldom makes one."""

import math

from support.random_onnx import layers
from support.random_onnx.graph import require

__all__ = ["FAMILIES"]

_FLOATS = ["float32", "float16", "float64"]


def _scalar(g, x, value):
    return g.literal(value, x.dtype, fed=0)


def convolution_block(g):
    layers.convolution(g)
    x = g.results[-1]
    along = [x.shape[1], *[1] * (x.rank - 2)]
    if g.chance(0.3):
        vectors = [g.new(x.dtype, along[:1], 0.25, 2, fed=0) for _ in range(4)]
        x = g.add("BatchNormalization", x, *vectors)
    elif g.chance():
        x = g.add(g.draw.choice(["Mul", "Add", "Sub"]), x, g.new(x.dtype, along, fed=0))
    g.add(g.draw.choice(["Relu", "Relu", "Sigmoid", "LeakyRelu"]), x)
    g.draw.choice([layers.pool, layers.convolution, layers.global_pool, layers.resize])(g)


def padded_window(g):
    x = g.operand("Pad", [3, 4], dtypes=_FLOATS)
    before, after = ([0, 0, *g.numbers(x.rank - 2, 0, 3)] for _ in range(2))
    g.add("Pad", x, pads=before + after, mode=g.draw.choice(["constant"] * 3 + ["edge"]))
    g.draw.choice([layers.pool, layers.convolution])(g)


def projections(g):
    """Products that share an operand."""
    x = g.operand("MatMul", [2, 3], dtypes=_FLOATS)
    for _ in range(g.draw.randint(2, 3)):
        y = g.add("MatMul", x, g.new(x.dtype, [x.shape[-1], g.size()], -1, 1, fed=0))
        if g.chance():
            g.add("Add", y, g.new(x.dtype, y.shape[-1:], fed=0))


def attention_by_hand(g):
    q = g.operand("MatMul", [3, 4], dtypes=_FLOATS, bounds=(-1, 1))
    *batch, _, depth = q.shape
    keys, last = g.draw.randint(1, 80), q.rank - 1
    k = g.new(q.dtype, [*batch, keys, depth], -1, 1, fed=0.9)
    k = g.add("Transpose", k, perm=[*range(last - 1), last, last - 1])
    name, factor = g.draw.choice([("Mul", 0.3), ("Div", 3.0)])
    scores = g.add(name, g.add("MatMul", q, k), _scalar(g, q, factor))
    if g.chance():
        scores = g.add("Add", scores, g.partner(scores, grows=False))
    values = g.new(q.dtype, [*batch, keys, g.draw.choice([depth, 5, 16])], fed=0.9)
    g.add("MatMul", g.add("Softmax", scores, axis=last), values)


def norm_by_hand(g):
    x = g.operand("ReduceMean", range(1, 5), dtypes=_FLOATS)
    require(x.array.size)
    axes = [x.rank - 1]
    squares = g.add("Pow", x, _scalar(g, x, 2)) if g.chance() else g.add("Mul", x, x)
    spread = g.add("Add", g.add("ReduceMean", squares, axes=axes), _scalar(g, x, 1e-3))
    g.add("Mul", g.add("Div", x, g.add("Sqrt", spread)), g.new(x.dtype, x.shape[-1:], fed=0))


def softmax_by_hand(g):
    x = g.operand("ReduceMax", range(1, 5), dtypes=_FLOATS)
    axes = [g.axis(x.rank)]
    powers = g.add("Exp", g.add("Sub", x, g.add("ReduceMax", x, axes=axes)))
    g.add("Div", powers, g.add("ReduceSum", powers, axes=axes))


def gate(g):
    x = g.operand("Erf", dtypes=_FLOATS)
    if g.chance():
        g.add("Mul", x, g.add("Sigmoid", x))
        return
    share = g.add("Erf", g.add("Div", x, _scalar(g, x, math.sqrt(2))))
    g.add("Mul", g.add("Mul", x, g.add("Add", share, _scalar(g, x, 1))), _scalar(g, x, 0.5))


FAMILIES = {
    **{convolution_block: 6, padded_window: 2, projections: 1.5, attention_by_hand: 2},
    **{norm_by_hand: 1, softmax_by_hand: 1, gate: 1},
}
