"""Converters for the operators of object detectors: `RoiAlign` and `NonMaxSuppression`."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ....ir import te, tir
from ....ir.dtype import INT64
from ....ir.error import InvalidValueError
from ....ir.frontend.sizes import Size
from ....ir.operators.selection import select_in_order, sort_key
from ....ir.operators.statements import loops, named, store, tasks, with_scratch
from ....ir.relax import const
from ....ir.te import Tensor
from ....ir.tir import Buffer, ForKind, PrimExpr, Stmt, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS, all_of, checked_index, select
from ..node import Node, converts
from .indexing import sliced
from .kernels import computed

__all__: list[str] = []

_MOST_SAMPLES = 1 << 15
"""Along one side of a bin. A region that asks for more is no region of an image."""


def _all_named(values: Sequence[PrimExpr], body: Callable[..., Stmt]) -> Stmt:
    if not values:
        return body()
    return named(values[0], lambda first: _all_named(values[1:], lambda *rest: body(first, *rest)))


def _require_shapes(node: Node, shapes: dict[int, list[Size]]) -> None:
    for place, shape in shapes.items():
        given = node.shape(place)
        if len(given) != len(shape) or not all(map(node.sizes.unify, given, shape)):
            raise InvalidValueError(f"its input {place} must have the shape {shape}, not {given}")
        node.inputs[place] = node.graph.with_shape(node[place], shape)


def _neighbours(x: PrimExpr, size: PrimExpr) -> list[PrimExpr]:
    """Give the pixels on both sides of a position, and the weight of the second."""
    last = op.cast(size - 1, x.dtype)
    inside = select(x > 0, op.minimum(x, last), op.cast(0, x.dtype))
    low = op.maximum(op.minimum(op.cast(inside, INT64), size - 1), 0)
    return [low, op.minimum(low + 1, size - 1), inside - op.cast(low, x.dtype)]


@converts("RoiAlign", since=10)
def _roi_align(node: Node) -> Any:
    (batch, channels, *image), (count, _) = node.shape(0), node.shape(1)
    _require_shapes(node, {0: [batch, channels, image[0], image[1]], 1: [count, 4], 2: [count]})
    modes = ("half_pixel", "output_half_pixel")[:: 1 if node.opset >= 16 else -1]
    is_shifted = node.require("coordinate_transformation_mode", *modes) == "half_pixel"
    is_mean, ratio = (
        node.require("mode", "avg", "max") == "avg",
        node.attribute("sampling_ratio", 0),
    )
    bins = [node.attribute(f"output_{side}", 1) for side in ("height", "width")]
    scale, dtype = node.attribute("spatial_scale", 1.0), node.dtype()
    if ratio < 0 or min(bins) < 1:
        raise InvalidValueError("its output must not be empty, nor `sampling_ratio` negative")
    for size in image:
        node.sizes.require(size >= 1, "its images must not be empty")
    zero, combine = op.cast(0, dtype), op.add if is_mean else op.maximum

    def roi_align(x: Tensor, regions: Tensor, owners: Tensor) -> Any:
        sides = [op.cast(size, INT64) for size in x.shape[1:3]]

        def each_channel(body: Callable[[PrimExpr], Stmt]) -> Stmt:
            return loops([x.shape[3]], body, "channel", ForKind.VECTORIZED)

        def extent(region: PrimExpr, axis: int) -> list[PrimExpr]:
            """Give where a region starts, the size of a bin, and the samples in one."""
            start, end = (regions(region, k - axis) * scale - 0.5 * is_shifted for k in (1, 3))
            size = (end - start if is_shifted else op.maximum(end - start, 1)) / bins[axis]
            return [start, size, op.cast(ratio, dtype) if ratio else MATH_FUNCTIONS["ceil"](size)]

        def pool(out: Buffer, cell: Sequence[PrimExpr], owner: PrimExpr, *box: PrimExpr) -> Stmt:
            axes = box[:3], box[3:]
            counts = [op.cast(op.maximum(axis[2], zero), INT64) for axis in axes]

            def update(value: Callable[[PrimExpr, PrimExpr], PrimExpr]) -> Stmt:
                return each_channel(lambda c: store(out, [*cell, c], value(out[(*cell, c)], c)))

            def blend(*near: PrimExpr) -> Stmt:
                rows, columns = (((a, 1 - part), (b, part)) for a, b, part in (near[:3], near[3:]))
                corners = list(itertools.product(rows, columns))

                def value(old: PrimExpr, c: PrimExpr) -> PrimExpr:
                    terms = (x(owner, i, j, c) * (u * v) for (i, u), (j, v) in corners)
                    return combine(old, reduce(combine, terms))

                return update(value)

            def sample(*steps: PrimExpr) -> Stmt:
                at = [
                    start + op.cast(k, dtype) * size + (op.cast(step, dtype) + 0.5) * size / samples
                    for (start, size, samples), k, step in zip(axes, cell[1:], steps, strict=True)
                ]
                pairs = list(zip(at, sides, strict=True))
                is_near = all_of(*(all_of(p >= -1, p <= op.cast(size, dtype)) for p, size in pairs))
                near = [each for pair in pairs for each in _neighbours(*pair)]
                outside = None if is_mean else update(lambda old, _: op.maximum(old, zero))
                return tir.IfThenElse(is_near, _all_named(near, blend), outside)

            total = counts[0] * counts[1]
            first = zero if is_mean else select(total > 0, tir.const(-float("inf"), dtype), zero)
            steps = [update(lambda *_: first), loops(counts, sample, "sample")]
            if is_mean:
                steps.append(update(lambda old, _: old / op.cast(op.maximum(total, 1), dtype)))
            is_sane = all_of(*(axis[2] <= _MOST_SAMPLES for axis in axes))
            message = tir.StringImm("a region of RoiAlign is NaN or far too large")
            return tir.AssertStmt(is_sane, message, tir.sequence(*steps))

        def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
            def task(region: PrimExpr) -> Stmt:
                owner = checked_index(owners(region), op.cast(x.shape[0], INT64), "images", 0)
                return _all_named(
                    [owner, *extent(region, 0), *extent(region, 1)],
                    lambda *box: loops(bins, lambda *at: pool(outputs[0], [region, *at], *box)),
                )

            return tasks([regions.shape[0]], task, "region")

        shape = (regions.shape[0], *bins, x.shape[3])
        return te.extern(shape, [x, regions, owners], body, "pooled", dtype)

    # With channels last, a sample's weights serve whole vectors.
    pixels = node.call("permute_dims", node[0], [0, 2, 3, 1])
    pooled = computed(node, roi_align, pixels, node[1], node.cast(2, INT64))
    return node.call("permute_dims", pooled, [0, 3, 1, 2])


def _corners(box: Sequence[PrimExpr], is_centred: bool) -> list[PrimExpr]:
    """Give the two lower bounds of a box, the two upper ones, and its area."""
    if is_centred:
        bounds = [box[k] + box[k + 2] * half for half in (-0.5, 0.5) for k in (0, 1)]
    else:
        bounds = [pick(box[k], box[k + 2]) for pick in (op.minimum, op.maximum) for k in (0, 1)]
    return [*bounds, (bounds[2] - bounds[0]) * (bounds[3] - bounds[1])]


def _overlaps(a: Sequence[PrimExpr], b: Sequence[PrimExpr], threshold: PrimExpr) -> PrimExpr:
    height, width = (op.minimum(a[k + 2], b[k + 2]) - op.maximum(a[k], b[k]) for k in (0, 1))
    shared = height * width
    return all_of(height > 0, width > 0, shared / (a[4] + b[4] - shared) > threshold)


@converts("NonMaxSuppression", since=10)
def _suppress(node: Node) -> Any:
    call, (batch, classes, count) = node.call, node.shape(1)
    _require_shapes(node, {0: [batch, count, 4], 1: [batch, classes, count]})
    is_centred = bool(node.require("center_point_box", 0, 1))
    settings = [
        const(0, dtype) if node[place] is None else node.as_scalar(place)
        for place, dtype in ((2, INT64), (3, node.dtype()), (4, node.dtype(1)))
    ]

    def suppress(boxes: Tensor, scores: Tensor, most: Tensor, iou: Tensor, least: Tensor) -> Any:
        """For each class, list the chosen boxes, and then -1 up to the number of all boxes."""
        size = op.cast(scores.shape[2], INT64)
        candidates = tir.decl_buffer((size,), INT64, "candidates")
        kept = tir.decl_buffer((5, size), boxes.dtype, "kept")
        found, chosen, rival = (
            tir.decl_buffer((1,), INT64, n) for n in ("found", "chosen", "rival")
        )

        def one_class(out: Buffer, n: PrimExpr, c: PrimExpr) -> Stmt:
            def gather(k: PrimExpr) -> Stmt:
                passes = tir.const(True) if node[4] is None else scores(n, c, k) > least()
                note = tir.sequence(
                    store(candidates, [found[0]], k), store(found, [0], found[0] + 1)
                )
                return tir.sequence(store(out, [n, c, k], -1), tir.IfThenElse(passes, note, None))

            def consider(index: PrimExpr, *box: PrimExpr) -> Stmt:
                is_clear = op.logical_not(
                    _overlaps(box, [kept[k, rival[0]] for k in range(5)], iou())
                )
                keep = tir.sequence(
                    *(store(kept, [k, chosen[0]], value) for k, value in enumerate(box)),
                    store(out, [n, c, chosen[0]], index),
                    store(chosen, [0], chosen[0] + 1),
                )
                return tir.sequence(
                    store(rival, [0], 0),
                    tir.While(
                        all_of(rival[0] < chosen[0], is_clear), store(rival, [0], rival[0] + 1)
                    ),
                    tir.IfThenElse(op.equal(rival[0], chosen[0]), keep, None),
                )

            def visit(_: PrimExpr, place: PrimExpr) -> Stmt:
                index = candidates[place]
                box = _corners([boxes(n, index, k) for k in range(4)], is_centred)
                return tir.IfThenElse(chosen[0] < most(), _all_named([index, *box], consider), None)

            def key(place: PrimExpr) -> PrimExpr:
                return sort_key(scores(n, c, candidates[place]), True)

            steps = tir.sequence(
                store(found, [0], 0),
                store(chosen, [0], 0),
                loops([size], gather, "box"),
                named(found[0], lambda total: select_in_order(key, total, total, visit)),
            )
            return with_scratch([candidates, kept, found, chosen, rival], steps)

        def body(_: list[Buffer], outputs: list[Buffer]) -> Stmt:
            return tasks(scores.shape[:2], lambda n, c: one_class(outputs[0], n, c), "suppress")

        return te.extern(scores.shape, [boxes, scores, most, iou, least], body, "chosen", INT64)

    chosen = computed(node, suppress, node[0], node[1], *settings)
    if node.graph.is_constant(settings[0]):  # The rest of each list need not be searched.
        most = max(node.graph.evaluate(settings[0]).item(), 0)
        chosen = sliced(node, chosen, 2, 0, most) if node.sizes.proves(most < count) else chosen
    is_chosen = call("greater_equal", chosen, const(0, INT64))
    places = call(
        "permute_dims", node.graph.call_dynamic([[3, None]], "nonzero", is_chosen), [1, 0]
    )
    indices = call("expand_dims", call("gather_nd", chosen, places, 0), [1])
    return call("concat", [sliced(node, places, 1, 0, 2), indices], 1)
