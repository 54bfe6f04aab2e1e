"""Random nodes that rearrange, pick, write or make elements."""

import math
from itertools import pairwise

import numpy as np
from onnx.numpy_helper import from_array

from support.random_onnx.graph import code_of, require

__all__ = ["FAMILIES"]

_RANKS = range(1, 6)


def reshape(g):
    x = g.operand("Reshape")
    shape, kept = x.shape, g.draw.randint(0, x.rank)
    rest, shape = math.prod(shape[kept:]), shape[:kept]
    for _ in range(g.draw.randint(0, 2)):
        shape.append(g.draw.choice([n for n in range(1, 81) if rest % n == 0]))
        rest //= shape[-1]
    shape.append(rest)
    keeps_zero = 0 in shape[kept:]
    require(g.opset >= 14 or not keeps_zero)
    if x.array.size:
        shape[:kept] = [0 if g.chance() else size for size in shape[:kept]]
        if g.chance():
            shape[g.draw.randrange(len(shape))] = -1
    g.add("Reshape", x, shape=shape, allowzero=int(keeps_zero) or None)


def unit_axes(g):
    name = g.draw.choice(["Flatten", "Squeeze", "Unsqueeze"])
    x = g.operand(name)
    if name == "Flatten":
        g.add(name, x, axis=g.axis(x.rank) if x.rank and g.chance(0.9) else x.rank)
    elif name == "Unsqueeze":
        rank = x.rank + g.draw.randint(1, 2)
        axes = g.draw.sample(range(rank), rank - x.rank)
        g.add(name, x, axes=[g.spelt(axis, rank) for axis in axes])
    else:
        axes = [g.spelt(k, x.rank) for k in range(x.rank) if x.shape[k] == 1 and g.chance(0.7)]
        g.add(name, x, axes=axes or None)


def transpose(g):
    x = g.operand("Transpose", range(2, 6))
    g.add("Transpose", x, perm=g.maybe(g.draw.sample(range(x.rank), x.rank), 0.9))


def repetition(g):
    x = g.operand("Expand")
    if g.chance():
        g.add("Tile", x, repeats=g.draw.choices([0, 1, 2, 3], [1, 20, 8, 4], k=x.rank))
    else:
        shape = [g.draw.randint(0, 20) if n == 1 else g.draw.choice([1, n]) for n in x.shape]
        g.add("Expand", x, shape=g.numbers(g.flag(), 1, 3) + shape)


def concat(g):
    x = g.operand("Concat", _RANKS)
    axis, parts = g.axis(x.rank), [x]
    for _ in range(g.draw.randint(0, 3)):
        shape = x.shape
        shape[axis] = g.draw.randint(0, 20)
        parts.append(x if g.chance(0.2) else g.new(x.dtype, shape))
    g.add("Concat", *g.draw.sample(parts, len(parts)), axis=axis)


def split(g):
    x = g.operand("Split", _RANKS)
    axis, count = g.axis(x.rank), g.draw.randint(1, 3)
    if g.chance(0.4):
        g.add("Split", x, axis=axis, num_outputs=count, outputs=count)
    else:
        ends = [0, *sorted(g.numbers(count - 1, 0, x.shape[axis])), x.shape[axis]]
        g.add("Split", x, axis=axis, split=[b - a for a, b in pairwise(ends)], outputs=count)


def pad(g):
    x = g.operand("Pad", _RANKS)
    mode = g.draw.choice(["constant", "constant", "reflect", "edge"] + ["wrap"] * (g.opset >= 19))
    axes = g.axes(x.rank) if g.opset >= 18 and g.chance(0.3) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    pads = [g.draw.choice([0, 0, 0, 1, 1, 2, 3, 7, -1 if g.chance(0.3) else 1]) for _ in sizes * 2]
    for size, before, after in zip(sizes, pads, pads[len(sizes) :], strict=False):
        left = size + min(before, 0) + min(after, 0)
        require(left >= {"constant": 0, "edge": 1}.get(mode, max(before, after, 0) + 1))
    fill = g.maybe(g.new(x.dtype, [], fed=0.3))
    g.add("Pad", x, pads=pads, mode=mode, axes=axes, constant_value=fill, value=g.maybe(1.5))


def crop(g):
    x = g.operand("CenterCropPad", _RANKS)
    axes = g.axes(x.rank)
    shape = [max(x.shape[axis] + g.draw.randint(-5, 5), 1) for axis in axes]
    g.add("CenterCropPad", x, shape=shape, axes=axes)


def slicing(g):
    x = g.operand("Slice", _RANKS)
    axes = g.axes(x.rank)[:2]
    steps = g.draw.choices([1, 1, 1, 2, 3, -1, -1, -2, 17] if g.opset >= 10 else [1], k=len(axes))
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = x.shape[axis]
        pair = sorted(g.numbers(2, -1, size + 1), reverse=(step < 0) != g.chance(0.1))
        pair = [each - size * g.chance(0.3) for each in pair]
        far = g.draw.choice([2**31 - 2, 2**62, 2**63 - 2]) * (1 if step > 0 else -1)
        starts.append(-far if g.chance(0.15) else pair[0])
        ends.append(far * g.draw.choice([1] * 9 + [-1]) if g.chance(0.3) else pair[1])
    g.add("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


def blocks(g):
    name, side = g.draw.choice(["DepthToSpace", "SpaceToDepth"]), g.draw.randint(1, 3)
    factors = [1, side**2, 1, 1] if name == "DepthToSpace" else [1, 1, side, side]

    def shape(rank):
        return [-(-size // n) * n for size, n in zip(g.shape(rank), factors, strict=True)]

    x = g.operand(name, [4], shape=shape)
    # ONNX Runtime does not check an empty tensor's sizes.
    is_whole = not any(size % n for size, n in zip(x.shape, factors, strict=True))
    g.add(name, x, blocksize=side if is_whole else 1, mode=g.maybe("CRD"))


def _indices(g, shape, size, dtypes=("int64", "int64", "int32")):
    require(size)
    return g.new(g.draw.choice(dtypes), shape, -size * (g.opset >= 11) * g.flag(), size - 1)


def gather(g):
    name = g.draw.choice(["Gather", "Gather", "GatherElements"])
    x = g.operand(name, _RANKS)
    axis = g.axis(x.rank)
    if name == "Gather":
        shape = g.draw.choice([[], [g.size()], g.numbers(2, 1, 6)])
    else:
        shape = [size if g.chance(0.7) else g.draw.randint(0, size) for size in x.shape]
        shape[axis] = g.draw.randint(1, 20)
    g.add(name, x, _indices(g, shape, x.shape[axis]), axis=axis)


def gather_slices(g):
    x = g.operand("GatherND", _RANKS)
    batch = g.draw.randrange(x.rank) * (g.opset >= 12) * g.flag()
    depth = g.draw.randint(1, x.rank - batch)
    shape = [*x.shape[:batch], *g.numbers(g.draw.randint(0, 2), 1, 9), depth]
    indices = _indices(g, shape, min(x.shape[batch : batch + depth]), ["int64"])
    g.add("GatherND", x, indices, batch_dims=batch)


def scatter(g):
    name = g.draw.choice(["ScatterElements", "ScatterND"] if g.opset >= 11 else ["Scatter"])
    x = g.operand(name, _RANKS)
    require(x.array.size)
    kinds = ["add", "mul"] * (g.opset >= 16) + ["max", "min"] * (g.opset >= 18)
    reduction = g.draw.choice([None, None, *(kinds if x.dtype != "bool" else [])])
    # Without a reduction, no place may be written twice.
    pick = g.draw.choices if reduction else g.draw.sample
    if name == "ScatterND":
        depth, axis = g.draw.randint(1, x.rank), None
        count = math.prod(x.shape[:depth])
        places = pick(range(count), k=g.draw.randint(1, min(count, 20)))
        indices = np.transpose(np.unravel_index(places, x.shape[:depth]))
        shape = [len(places), *x.shape[depth:]]
    else:
        axis, shape = g.axis(x.rank), [g.draw.randint(1, min(size, 3)) for size in x.shape]
        shape[axis] = g.draw.randint(1, min(x.shape[axis], 9))
        rows = [pick(range(x.shape[axis]), k=shape[axis]) for _ in range(math.prod(shape))]
        others = np.delete(shape, axis)
        indices = np.moveaxis(np.reshape(rows[: others.prod()], [*others, -1]), -1, axis)
        indices = indices - x.shape[axis] * (g.opset >= 11 and g.chance(0.3))
    g.add(
        name, x, g.literal(indices, fed=0.5), g.new(x.dtype, shape), axis=axis, reduction=reduction
    )


def cache_update(g):
    x = g.operand("TensorScatter", range(3, 5))
    require(x.array.size)
    shape, size = x.shape, x.shape[-2]
    shape[-2], wraps = g.draw.randint(1, size), g.chance()
    starts = g.new("int64", shape[:1], 0, size if wraps else size - shape[-2])
    mode = "circular" if wraps else None
    g.add("TensorScatter", x, g.new(x.dtype, shape), g.maybe(starts, 0.8), mode=mode)


def masking(g):
    name = g.draw.choice(["Trilu", "Trilu", "Compress", "ReverseSequence"])
    x = g.operand(name, range(2, 6))
    if name == "Trilu":
        g.add(name, x, k=g.maybe(g.draw.randint(-9, 9)), upper=g.flag())
    elif name == "Compress":
        axis = g.axis(x.rank)
        condition, given = g.new("bool", [x.shape[axis]], fed=0.1), g.maybe(axis, 0.8)
        # Flattened, an empty tensor would be shorter than the condition, which is not valid.
        g.add(name, x, condition, axis=given if all(x.shape) else axis)
    else:
        time = g.flag()
        require(x.shape[time])
        lengths = g.new("int64", [x.shape[1 - time]], 1, x.shape[time])
        g.add(name, x, lengths, time_axis=time, batch_axis=1 - time)


def one_hot(g):
    x = g.operand("OneHot", range(4), dtypes=["int32", "int64"], bounds=(-9 * (g.opset >= 11), 9))
    require(g.opset >= 11 or x.array.min(initial=0) >= 0)
    values = g.new(g.dtype(g.dtypes("OneHot", 2)), [2])
    g.add("OneHot", x, depth=g.draw.randint(1, 20), values=values, axis=g.axis(x.rank + 1))


def from_shape(g):
    """Make a tensor from another's shape, as exporters do."""
    x, kind = g.operand("Shape", _RANKS), g.draw.randrange(5)
    if kind == 0:
        g.add("EyeLike", x, k=g.draw.randint(-3, 3), dtype=g.maybe(code_of(g.dtype())))
    elif kind == 1:
        g.add(g.draw.choice(["Size", "Shape"]), x, start=g.maybe(g.axis(x.rank)), end=g.maybe(-1))
    elif kind == 2:
        fill = from_array(np.ones(1, g.dtype(["float32", "int64", "int32", "float64"])))
        g.add("ConstantOfShape", g.add("Shape", x), value=fill)
    elif kind == 3:
        g.add("Expand", g.partner(x, grows=False), g.add("Shape", x))
    else:
        size = g.add("Gather", g.add("Shape", x), g.literal(g.axis(x.rank)))
        ends, step = [g.literal(g.draw.randint(-2, 5)), size], g.draw.choice([1, 1, 2, 3, -1, -2])
        g.add("Range", *ends[:: 1 if step > 0 else -1], g.literal(step))


def sequence(g):
    require(not g.nodes)
    dtype = g.dtype(g.dtypes("Range"))
    unit = g.draw.choice([0.1, 0.25, 0.3, 1]) if "float" in dtype else 1
    start, count, step = g.draw.randint(-9, 9), g.size(), g.draw.choice([1, 2, 3, -1, -3])
    limit = start + count * step + g.flag()
    g.add("Range", *(g.literal(round(n * unit, 2), dtype) for n in (start, limit, step)))


FAMILIES = {
    **{reshape: 4, unit_axes: 2, transpose: 5, repetition: 2, concat: 4, split: 2, pad: 6},
    **{crop: 0.5, slicing: 5, blocks: 1, gather: 4, gather_slices: 1, scatter: 3, masking: 2},
    **{cache_update: 1, one_hot: 1, from_shape: 2, sequence: 0.5},
}
