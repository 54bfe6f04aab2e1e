"""`te` and `topi` over NumPy, so that a program is its own reference. None of tirjit runs here."""

import math
import operator
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from . import intervals
from .intervals import Interval, alike, contracted, lifted, rearranged, select, wide

MAX_RANK = 5


def _counter(start, stop, place):
    """Count along one axis, which is `place` axes before the last."""
    return Interval("int64", np.arange(start, stop).reshape([-1] + [1] * place))


class Te:
    """An index is an array along an axis of its own, so a stage's function runs once.

    The axes of a stage come last, and those that it reduces lie before them.
    """

    def __init__(self):
        self._reduce_axes = 0
        vars(self).update(intervals.FUNCTIONS)
        self.sum = partial(self._reduce, intervals.total, operator.add, lambda dtype: 0)
        self.prod = partial(self._reduce, intervals.product, operator.mul, lambda dtype: 1)
        self.max, self.min = (
            partial(self._reduce, fold, combine, lambda t, side=side: intervals.bounds_of(t)[side])
            for fold, combine, side in [
                (intervals.greatest, intervals.maximum, 0),
                (intervals.least, intervals.minimum, 1),
            ]
        )

    if_then_else = staticmethod(select)

    def all(self, *conditions):
        return reduce(lambda a, b: select(a, lifted(b, "bool"), False), conditions, True)

    def any(self, *conditions):
        return reduce(lambda a, b: select(a, True, lifted(b, "bool")), conditions, False)

    def const(self, value, dtype):
        return lifted(value, dtype)

    def reduce_axis(self, bounds):
        self._reduce_axes += 1
        return _counter(*bounds, MAX_RANK + self._reduce_axes - 1)

    def compute(self, shape, function):
        indices = [_counter(0, size, len(shape) - 1 - axis) for axis, size in enumerate(shape)]
        value, self._reduce_axes = function(*indices), 0

        def filled(array):
            own = array.shape[max(array.ndim - len(shape), 0) :]
            return np.broadcast_to(array.reshape(own), shape)

        return rearranged(filled, value)

    def _reduce(self, fold, combine, identity, term, other=None, axis=None, where=True, init=None):
        if axis is None:
            return combine(term, other)
        axes = axis if isinstance(axis, list) else [axis]
        term = select(where, term, identity(term.dtype))
        shape = np.broadcast_shapes(term.shape, *(each.shape for each in axes))
        places = tuple(-len(each.shape) for each in axes)
        terms = rearranged(lambda array: np.broadcast_to(array, shape), term)
        if init is not None:
            # It may join the others at any point, so it is one more term.
            def column(value, length):
                sizes = [*shape]
                sizes[places[0]] = length
                return rearranged(lambda array: np.broadcast_to(array, sizes), value)

            start = column(lifted(init, term.dtype), 1)
            terms = rearranged(lambda *parts: np.concatenate(parts, places[0]), start, terms)
        return fold(terms, axis=places, keepdims=True)


def _widened(function):
    """An operator computes half floats in float32, and rounds at its result."""

    def apply(x, *arguments, **options):
        arguments = (a.astype(wide(a.dtype)) if isinstance(a, Interval) else a for a in arguments)
        return function(x.astype(wide(x.dtype)), *arguments, **options).astype(x.dtype)

    return apply


def _with_slack(x):
    """Allow the few roundings by which formulas differ, as `a / b` does from `a * (1 / b)`."""
    return intervals.rounded(x.dtype, x.low, x.high, x.known, ulps=4)


def _over_axes(fold):
    return lambda x, axis=None, keepdims=False: fold(x, axis=axis, keepdims=keepdims)


class _Extreme(Interval):
    """The greatest or least of a tensor's elements, none of which lies beyond it.

    That holds however they were rounded, if an expression has one value wherever it is computed.
    """

    def __init__(self, fold, x, axis=None, keepdims=False):
        folded = fold(x, axis=axis, keepdims=keepdims)
        super().__init__(x.dtype, *folded.ends, known=folded.known)
        self._fold, self._of = fold, x if keepdims else None

    def _bounds(self, other, fold, compare):
        if other is not self._of or fold is not self._fold:
            return compare(self, other)
        is_number = np.broadcast_to(self.low == self.low, other.shape)
        return Interval("bool", is_number, known=self.known)

    def __ge__(self, other):
        return self._bounds(other, intervals.greatest, Interval.__ge__)

    def __le__(self, other):
        return self._bounds(other, intervals.least, Interval.__le__)


def _mean(x, axis, keepdims):
    summed = intervals.total(x, axis=axis, keepdims=keepdims)
    return _with_slack(summed / (math.prod(x.shape) // max(math.prod(summed.shape), 1)))


def _variance(x, axis, keepdims):
    distance = intervals.absolute(x - _mean(x, axis, True))
    return _mean(distance * distance, axis, keepdims)


def _place_of(function, extreme):
    def apply(x, axis, keepdims=False):
        x = rearranged(lambda array: array, x)
        best = extreme(x, axis=axis, keepdims=True)
        is_rival = (x.high >= best.low) & (x.low <= best.high)
        over = {"axis": axis, "keepdims": keepdims}
        is_clear = (is_rival.sum(**over) == 1) | (~is_rival | x.is_point).all(**over)
        return Interval("int32", function(x.low, **over), known=is_clear & x.known.all(**over))

    return apply


def _sort(x, axis):
    """The k-th least value lies between the k-th least of the lower and of the upper ends."""
    x = rearranged(lambda array: array, x)
    ends = (np.sort(end, axis) for end in x.ends)
    return Interval(x.dtype, *ends, known=x.known.all(axis, keepdims=True))


def _shifted_by_max(x, axis):
    shifted = x - intervals.greatest(x, axis=axis, keepdims=True)
    powers = intervals.FUNCTIONS["exp"](shifted)
    return shifted, powers, intervals.total(powers, axis=axis, keepdims=True)


def _softmax(x, axis):
    _, powers, summed = _shifted_by_max(x, axis)
    return _with_slack(powers / summed)


def _log_softmax(x, axis):
    shifted, _, summed = _shifted_by_max(x, axis)
    # Beside +inf the formula gives NaN, and its limit is -inf. Either will do.
    is_bounded = ~np.isposinf(x.high).any(axis, keepdims=True)
    return _with_slack(shifted - intervals.FUNCTIONS["log"](summed)).where_known(is_bounded)


def _layer_norm(x, gamma, beta, axis):
    scale = intervals.FUNCTIONS["rsqrt"](_variance(x, tuple(axis), True) + 1e-5)
    return _with_slack((x - _mean(x, tuple(axis), True)) * scale * gamma) + beta


def _einsum(subscripts, a, b):
    operands, result = subscripts.split("->")
    sizes = dict(zip(operands.replace(",", ""), a.shape + b.shape, strict=True))
    count = math.prod(size for label, size in sizes.items() if label not in result)
    function = partial(np.einsum, subscripts)
    return _widened(lambda a, b: contracted(function, a, b, count))(a, b)


def _padded(x, before, after, value):
    def pad(array, filling):
        return np.pad(array, [*zip(before, after, strict=True)], constant_values=filling)

    return rearranged(pad, x, lifted(value, x.dtype))


def _windows(image, taps, strides, dilation):
    """Give an NCHW array two more axes, for the places in a window."""
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilation, strict=True)]
    steps = (slice(None, None, step) for step in (*strides, *dilation))
    return sliding_window_view(image, spans, (2, 3))[(..., *steps)]


def _framed(x, padding, value):
    return _padded(x, [0, 0, *padding[:2]], [0, 0, *padding[2:]], value)


def _transpose(x, axes):
    return rearranged(lambda array: array.transpose(axes), x)


def _in_layout(layout, function, x):
    result = function(_transpose(x, [layout.index(axis) for axis in "NCHW"]))
    return _transpose(result, ["NCHW".index(axis) for axis in layout])


def _conv2d(x, weight, strides, padding, dilation, layout, groups):
    weight = _transpose(weight, (3, 2, 0, 1)) if layout == "NHWC" else weight
    outputs, inputs, *taps = weight.shape

    def convolve(image, weight):
        windows = _windows(image, taps, strides, dilation)
        batch, _, height, width = windows.shape[:4]
        return np.einsum(
            "ngchwyx,gocyx->ngohw",
            windows.reshape(batch, groups, inputs, *windows.shape[2:]),
            weight.reshape(groups, outputs // groups, inputs, *taps),
            optimize=True,
        ).reshape(batch, outputs, height, width)

    count = inputs * math.prod(taps)
    return _in_layout(
        layout, lambda x: contracted(convolve, _framed(x, padding, 0), weight, count), x
    )


def _pool2d(x, taps, strides, dilation, padding, kind, layout, count_include_pad):
    def windows(x, filling):
        framed = _framed(x, padding, filling)
        return rearranged(lambda image: _windows(image, taps, strides, dilation), framed)

    def pool(x):
        if kind == "max":
            return intervals.greatest(windows(x, intervals.bounds_of(x.dtype)[0]), axis=(4, 5))
        counted = windows(Interval(x.dtype, np.ones((1, 1, *x.shape[2:]))), int(count_include_pad))
        summed, count = (intervals.total(each, axis=(4, 5)) for each in (windows(x, 0), counted))
        return _with_slack(summed / count)

    return _in_layout(layout, pool, x)


def _moving(function):
    return lambda x, *arguments: rearranged(lambda array: function(array, *arguments), x)


def _joining(function):
    return lambda parts, axis: rearranged(lambda *arrays: function(arrays, axis), *parts)


def _strided_slice(array, begin, end, strides):
    return array[tuple(map(slice, begin, end, strides))]


def _scatter_elements(x, indices, updates, axis, reduction):
    """For `reduction="max"`, whose result does not depend on the order of the updates."""
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices.low.astype(np.int64)

    def scattered(function, array, new):
        function.at(array := np.broadcast_to(array, x.shape).copy(), tuple(places), new)
        return array

    low, high = (
        scattered(np.maximum, x.low, updates.low),
        scattered(np.maximum, x.high, updates.high),
    )
    return Interval(x.dtype, low, high, scattered(np.logical_and, x.known, updates.known))


def _one_hot(indices, on, off, depth, axis, dtype):
    hot = np.moveaxis(indices.low[..., None] == np.arange(depth), -1, axis)
    return Interval(dtype, np.where(hot, on, off), known=indices.known.all())


def _triangle(function):
    return lambda x, k: select(Interval("bool", function(np.ones(x.shape[-2:]), k)), x, 0)


topi = SimpleNamespace(
    **intervals.FUNCTIONS,
    maximum=intervals.maximum,
    minimum=intervals.minimum,
    equal=intervals.equal,
    where=select,
    cast=Interval.astype,
    clip=lambda x, low, high: intervals.minimum(intervals.maximum(*alike(x, low)), high),
    sum=_widened(_over_axes(intervals.total)),
    prod=_widened(_over_axes(intervals.product)),
    max=partial(_Extreme, intervals.greatest),
    min=partial(_Extreme, intervals.least),
    any=_over_axes(intervals.greatest),
    all=_over_axes(intervals.least),
    mean=_widened(_mean),
    variance=_widened(_variance),
    argmax=_place_of(np.argmax, intervals.greatest),
    argmin=_place_of(np.argmin, intervals.least),
    cumsum=_widened(intervals.running_total),
    sort=_sort,
    matmul=_widened(lambda a, b: contracted(np.matmul, a, b, a.shape[-1])),
    einsum=_einsum,
    transpose=_transpose,
    reshape=_moving(np.reshape),
    flip=_moving(np.flip),
    tile=_moving(np.tile),
    repeat=_moving(np.repeat),
    broadcast_to=_moving(np.broadcast_to),
    strided_slice=_moving(_strided_slice),
    concatenate=_joining(np.concatenate),
    stack=_joining(np.stack),
    scatter_elements=_scatter_elements,
    one_hot=_one_hot,
    tril=_triangle(np.tril),
    triu=_triangle(np.triu),
    take=lambda x, indices, axis: _moving(np.take)(x, indices.low.astype(np.int64), axis),
    gather=lambda x, axis, indices: _moving(np.take_along_axis)(x, indices.low.astype(int), axis),
    nn=SimpleNamespace(
        relu=lambda x: intervals.maximum(x, 0),
        softmax=_widened(_softmax),
        log_softmax=_widened(_log_softmax),
        layer_norm=_widened(_layer_norm),
        dense=_widened(lambda a, b: contracted(lambda a, b: a @ b.T, a, b, a.shape[-1])),
        pad=_padded,
        conv2d=_widened(_conv2d),
        pool2d=_widened(_pool2d),
    ),
)
