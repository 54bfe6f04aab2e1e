"""The sweep's operators that move data: transposes, joins, pads, gathers and resizing."""

import math
from typing import Any

import numpy as np

from .. import computations
from ..problem import Input, Problem, constant
from .draw import Draw

__all__ = ["FAMILIES"]


def transpose(draw: Draw) -> Problem:
    shape, heads = draw.shape(), [draw.batch(), draw.length(), draw.size(4, 12), draw.size(32, 64)]
    shape = draw.one(shape, shape, heads)
    order = draw.sample(range(len(shape)), len(shape))
    data = Input(shape, draw.dtype("float64", "uint8"), bounds=(0, 100))
    return computations.transpose(data, order)


def join_or_slice(draw: Draw) -> Problem:
    part = Input(shape := draw.shape(), draw.dtype("float16", "int64"))
    axis, count, step = draw.randrange(1, len(shape)), draw.one(2, 2, 3, 4), draw.one(1, 2)
    start = shape[axis] // 4
    index = (slice(None),) * axis + (slice(start, None, step),)
    bounds = zip("SEIT", (start, 2**62, axis, step), strict=True)
    return draw.one(
        Problem(
            f"concat along {axis}",
            [part] * count,
            f"Y = Concat<axis = {axis}>({', '.join('ABCD'[:count])})",
            lambda torch, *parts: torch.cat(parts, axis),
            lambda *parts: np.concatenate(parts, axis),
        ),
        Problem(
            f"slice along {axis} step {step}",
            [part],
            "".join(constant(*each) for each in bounds) + "Y = Slice(A, S, E, I, T)",
            lambda torch, x: x[index].clone(),
            lambda x: x[index].copy(),
        ),
    )


def pad(draw: Draw) -> Problem:
    modes: dict[Any, str] = {
        "constant": "constant",
        "reflect": "reflect",
        "edge": "replicate",
        "wrap": "circular",
    }
    mode, margin = draw.one(*modes), draw.one(1, 1, 2, 3)
    return Problem(
        f"pad {mode} {margin}",
        [Input(draw.image(), draw.dtype())],
        f'{constant("P", *[0, 0, margin, margin] * 2)} Y = Pad<mode = "{mode}">(A, P)',
        lambda torch, x: torch.nn.functional.pad(x, [margin] * 4, modes[mode]),
        lambda x: np.pad(x, [(0, 0), (0, 0), (margin, margin), (margin, margin)], mode),
    )


def gather(draw: Draw) -> Problem:
    table = Input([draw.size(100, 1000, 10_000), draw.size(16, 64, 384, 768)], draw.dtype())
    rows = Input([draw.batch(), draw.length()], "int64", bounds=(0, table.shape[0]))
    cells = Input([table.shape[0], draw.size(8, 64, 256)], "int64", bounds=(0, table.shape[1]))
    return draw.one(
        Problem(
            "gather rows",
            [table, rows],
            "Y = Gather(A, B)",
            lambda torch, x, index: torch.embedding(x, index),
            lambda x, index: x.take(index, 0),
            operations=math.prod(rows.shape) * table.shape[1] >= 1 << 12,
        ),
        Problem(
            "gather elements",
            [table, cells],
            "Y = GatherElements<axis = 1>(A, B)",
            lambda torch, x, index: x.gather(1, index),
            lambda x, index: np.take_along_axis(x, index, 1),
        ),
        Problem(
            "scatter add",
            [table, cells, Input(cells.shape, table.dtype)],
            'Y = ScatterElements<axis = 1, reduction = "add">(A, B, C)',
            lambda torch, x, index, values: x.scatter_add(1, index, values),
        ),
    )


def resize(draw: Draw) -> Problem:
    shape, factor = draw.image(), draw.one(2, 2, 4)
    mode, name = draw.one(("nearest", "nearest"), ("linear", "bilinear"), ("cubic", "bicubic"))
    return Problem(
        f"resize {mode} by {factor}",
        [Input(shape)],
        f"S = Constant<value_floats = [1.0, 1.0, {factor}.0, {factor}.0]>() "
        f'Y = Resize<mode = "{mode}">(A, , S)',
        lambda torch, x: torch.nn.functional.interpolate(x, scale_factor=factor, mode=name),
        operations=math.prod(shape) * factor**2 < 1 << 23,
    )


FAMILIES = (transpose, join_or_slice, pad, gather, resize)
