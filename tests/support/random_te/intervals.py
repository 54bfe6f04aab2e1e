"""Interval arithmetic on NumPy arrays: every value that a right kernel may give, and few others.

A float is an interval that holds the exact result and its roundings, so it allows a fused
multiply-add and a sum in any order. A result that needs no rounding stays a point, as an integer
does. Where rounding could decide a comparison, or cause an overflow, the element is unknown.
"""

import itertools
import math
from functools import reduce

import ml_dtypes
import numpy as np

FLOATS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
"""The bits of each significand."""


def is_float(dtype):
    return dtype in FLOATS


def wide(dtype):
    """Give the dtype in which operators compute."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _unit(dtype):
    """Bound the relative error of a rounding, together with that of our own float64 arithmetic."""
    return 2.0 ** -FLOATS[dtype] + 2.0**-51


def _limits(dtype):
    info = ml_dtypes.finfo(dtype)
    return float(info.smallest_subnormal), float(info.max)


class Interval:
    """An array of intervals. As a tensor, it is indexed by intervals of integers."""

    def __init__(self, dtype, low, high=None, known=True):
        storage = np.float64 if is_float(dtype) else dtype
        self.dtype, self.low = dtype, np.asarray(low).astype(storage, copy=False)
        self.high = self.low if high is None else np.asarray(high).astype(storage, copy=False)
        self.known = np.asarray(known)

    @property
    def shape(self):
        return np.broadcast_shapes(self.low.shape, self.high.shape, self.known.shape)

    @property
    def ends(self):
        return (self.low,) if self.high is self.low else (self.low, self.high)

    @property
    def is_point(self):
        return (self.low == self.high) | np.isnan(self.low)

    @property
    def magnitude(self):
        return reduce(np.maximum, map(np.abs, self.ends))

    def holds(self, array):
        """Tell for each element whether a right kernel could have given it."""
        if not is_float(self.dtype):
            bits = array.view(np.uint8) if self.dtype == "bool" else array
            return ~self.known | (bits == self.low)
        array = array.astype(np.float64)
        inside = (self.low <= array) & (array <= self.high)
        return ~self.known | inside | (np.isnan(self.low) & np.isnan(array))

    def __getitem__(self, indices):
        indices = [lifted(each, "int64") for each in np.index_exp[indices]]
        known = reduce(np.logical_and, (each.known for each in indices), True)
        places = []
        for index, size in zip(indices, self.shape, strict=True):
            # An index leaves the bounds only in a branch that is not taken.
            known = known & (index.low >= 0) & (index.low.astype(np.int64) < size)
            places.append(np.clip(index.low.astype(np.int64), 0, max(size - 1, 0)))
        if 0 in self.shape:
            return Interval(self.dtype, 0, known=known)
        return rearranged(lambda array: array[tuple(places)], self).where_known(known)

    def where_known(self, known):
        return Interval(self.dtype, *self.ends, known=self.known & known)

    def astype(self, dtype):
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self != 0
        if is_float(dtype):
            ends = [end.astype(np.float64) for end in self.ends]
            if is_float(self.dtype) and dtype in (wide(self.dtype), "float64"):
                return Interval(dtype, *ends, known=self.known)
            # An integer above 2**53 was rounded on its way to float64.
            is_exact = is_float(self.dtype) | (np.abs(ends[0]) < 2.0**53)
            return rounded(dtype, ends[0], ends[-1], self.known, may_be_exact=is_exact)
        if not is_float(self.dtype):
            return Interval(dtype, self.low, known=self.known)
        whole, least = np.trunc(self.low), 0 if dtype == "uint64" else -(2.0**63)
        known = self.known & (whole == np.trunc(self.high)) & (whole >= least) & (whole < 2.0**63)
        return Interval(dtype, np.where(known, whole, 0).astype(np.int64), known=known)

    def __neg__(self):
        return Interval(self.dtype, *(-end for end in self.ends[::-1]), known=self.known)

    def __invert__(self):
        return Interval(self.dtype, ~self.low, known=self.known)

    def __bool__(self):
        raise TypeError("an interval has no truth")


def lifted(value, dtype):
    """Give a Python number the dtype of what it meets."""
    if isinstance(value, Interval):
        return value
    if not is_float(dtype):
        return Interval(dtype, value)
    return rounded(dtype, np.float64(value), np.float64(value), True)


def alike(*operands):
    """Lift Python's numbers. Among themselves they are sizes."""
    (dtype,) = {each.dtype for each in operands if isinstance(each, Interval)} or {"int64"}
    return [lifted(each, dtype) for each in operands]


def rearranged(function, *operands):
    """Apply a function that only moves elements."""

    def moved(part):
        return function(*(np.broadcast_to(getattr(each, part), each.shape) for each in operands))

    is_point = all(each.high is each.low for each in operands)
    high = None if is_point else moved("high")
    return Interval(operands[0].dtype, moved("low"), high, moved("known"))


def rounded(dtype, low, high, known, *, ulps=0, may_be_exact=True):
    """Widen exact bounds by one rounding, and by an error of so many units in the last place."""
    fits = low.astype("float32" if dtype == "float64" else dtype).astype(np.float64) == low
    is_exact = fits & (low == high) & may_be_exact & (ulps == 0)
    if np.all(is_exact):
        return Interval(dtype, low, known=known)
    tiny, greatest = _limits(dtype)
    relative = _unit(dtype) + 2 * ulps * _unit(wide(dtype))
    is_special = ~np.isfinite(low) & ((low == high) | np.isnan(low) & np.isnan(high))
    stays = is_exact | is_special
    low, high = (
        np.where(stays, end, end + side * (np.abs(end) * relative + (ulps + 1) * tiny))
        for side, end in ((-1, low), (1, high))
    )
    return Interval(dtype, low, high, known & (stays | (low > -greatest) & (high < greatest)))


def _corners(function, operands):
    """Bound a function that is monotonic in each operand, by its values at the box's corners."""
    values = [function(*corner) for corner in itertools.product(*(x.ends for x in operands))]
    low, high = reduce(np.minimum, values), reduce(np.maximum, values)
    known = reduce(np.logical_and, (each.known for each in operands))
    if low.dtype == np.float64 and len(values) > 1:
        known = known & (np.isnan(low) == reduce(np.logical_and, map(np.isnan, values)))
    return low, high, known


def monotonic(function, *, ulps=0, rounds=True):
    def apply(*operands):
        operands = alike(*operands)
        dtype, (low, high, known) = operands[0].dtype, _corners(function, operands)
        if low.dtype == bool:
            return Interval("bool", low, known=known & (low == high))
        if not is_float(dtype) or not rounds:
            return Interval(dtype, low, high, known)
        if dtype == "float64":  # Our own overflow could be one that a fused operation avoids.
            is_finite = reduce(np.logical_and, (np.isfinite(each.low) for each in operands))
            known = known & ~(is_finite & (np.isinf(low) | np.isinf(high)))
        return rounded(dtype, low, high, known, ulps=ulps)

    return apply


def _spans_zero(x):
    return (x.low <= 0) & (x.high >= 0)


def divide(a, b):
    """The sign of a zero is not followed, so a division by one is unknown."""
    a, b = alike(a, b)
    return monotonic(np.divide)(a, b).where_known(~_spans_zero(b))


def _at_points(function):
    """For a function with jumps."""

    def apply(a, b):
        a, b = alike(a, b)
        value, known = function(a.low, b.low), a.known & b.known
        if not is_float(a.dtype):
            return Interval(a.dtype, value, known=known)
        is_modest = np.abs(a.low) < np.abs(b.low) * 2.0 ** (FLOATS[wide(a.dtype)] - 3)
        return rounded(a.dtype, value, value, known & a.is_point & b.is_point & is_modest)

    return apply


def equal(a, b):
    a, b = alike(a, b)
    is_apart = (a.high < b.low) | (b.high < a.low) | np.isnan(a.low) | np.isnan(b.low)
    known = a.known & b.known & (is_apart | a.is_point & b.is_point)
    return Interval("bool", a.low == b.low, known=known)


def absolute(x):
    if not is_float(x.dtype):
        return Interval(x.dtype, np.abs(x.low), known=x.known)
    least = np.where(_spans_zero(x), 0, reduce(np.minimum, map(np.abs, x.ends)))
    return Interval(x.dtype, least, x.magnitude, x.known)


def select(condition, a, b):
    condition, (a, b) = lifted(condition, "bool"), alike(a, b)
    return rearranged(lambda *pair: np.where(condition.low, *pair), a, b).where_known(
        condition.known
    )


def _wave(function):
    """For sine and cosine, whose slope is at most 1."""

    def apply(x):
        value, reach = function(x.low), np.where(x.is_point, 0, x.high - x.low)
        return rounded(x.dtype, value - reach, value + reach, x.known, ulps=4)

    return apply


maximum, minimum = monotonic(np.maximum, rounds=False), monotonic(np.minimum, rounds=False)
FUNCTIONS = {
    "abs": absolute,
    "sqrt": monotonic(np.sqrt),
    "rsqrt": lambda x: monotonic(lambda v: v**-0.5, ulps=4)(x).where_known(~_spans_zero(x)),
    "sigmoid": monotonic(lambda v: np.exp(np.minimum(v, 0)) / (1 + np.exp(-np.abs(v))), ulps=4),
    "erf": monotonic(np.vectorize(math.erf, otypes=[float]), ulps=4),
    "atan": monotonic(np.arctan, ulps=4),
    "sin": _wave(np.sin),
    "cos": _wave(np.cos),
    "isnan": lambda x: Interval("bool", np.isnan(x.low), known=x.known),
    **{name: monotonic(getattr(np, name), ulps=4) for name in ("exp", "log", "log1p", "tanh")},
    **{
        name: monotonic(getattr(np, name), rounds=False)
        for name in ("floor", "ceil", "trunc", "round")
    },
}

for _name, _function in {
    "add": monotonic(np.add),
    "sub": monotonic(np.subtract),
    "mul": monotonic(np.multiply),
    "truediv": divide,
    "floordiv": _at_points(np.floor_divide),
    "mod": _at_points(np.mod),
    "and": monotonic(np.bitwise_and),
    "or": monotonic(np.bitwise_or),
    "xor": monotonic(np.bitwise_xor),
    "lshift": monotonic(np.left_shift),
    "rshift": monotonic(np.right_shift),
}.items():
    setattr(Interval, f"__{_name}__", _function)
    setattr(Interval, f"__r{_name}__", lambda b, a, function=_function: function(a, b))
Interval.__lt__, Interval.__le__ = monotonic(np.less), monotonic(np.less_equal)
Interval.__gt__, Interval.__ge__ = monotonic(np.greater), monotonic(np.greater_equal)
Interval.__eq__, Interval.__ne__ = equal, lambda a, b: ~equal(a, b)


# Reductions. Each takes NumPy's `axis` and `keepdims`.


def _expanded(x):
    return rearranged(lambda array: array, x)


def _growth(dtype, roundings):
    return np.expm1(roundings * np.log1p(_unit(dtype)))


def _summed(dtype, low, high, known, *, count, magnitude, is_whole):
    """Bound a sum of `count` terms in any order. Small whole numbers add up exactly."""
    tiny, greatest = _limits(dtype)
    is_exact = is_whole & (magnitude <= 2.0 ** FLOATS[dtype])
    error = np.where(is_exact, 0, magnitude * _growth(dtype, count + 1) + count * tiny)
    return Interval(dtype, low - error, high + error, known & (magnitude + error < greatest))


def _is_whole(x):
    return (x.low == x.high) & (x.low == np.rint(x.low))


def total(x, **over):
    x = _expanded(x)
    known = x.known.all(**over)
    if not is_float(x.dtype):
        return Interval(x.dtype, x.low.sum(dtype=x.dtype, **over), known=known)
    return _summed(
        x.dtype,
        x.low.sum(**over),
        x.high.sum(**over),
        known,
        count=x.low.size // max(known.size, 1),
        magnitude=np.where(np.isfinite(x.low), x.magnitude, 0).sum(**over),
        is_whole=_is_whole(x).all(**over),
    )


def running_total(x, axis):
    x = _expanded(x)
    known = np.logical_and.accumulate(x.known, axis)
    if not is_float(x.dtype):
        return Interval(x.dtype, x.low.cumsum(axis, x.dtype), known=known)
    return _summed(
        x.dtype,
        x.low.cumsum(axis),
        x.high.cumsum(axis),
        known,
        count=x.shape[axis],
        magnitude=np.where(np.isfinite(x.low), x.magnitude, 0).cumsum(axis),
        is_whole=np.logical_and.accumulate(_is_whole(x), axis),
    )


def product(x, **over):
    x = _expanded(x)
    known = x.known.all(**over)
    if not is_float(x.dtype):
        return Interval(x.dtype, x.low.prod(dtype=x.dtype, **over), known=known)
    value, magnitude = x.low.prod(**over), x.magnitude
    bound = (np.abs(x.low) + (x.high - x.low)).prod(**over)
    error = bound * (1 + _growth(x.dtype, x.low.size // max(known.size, 1) + 1)) - np.abs(value)
    # In no order may a partial product leave the range of normal numbers.
    greatest = np.maximum(magnitude, 1).prod(**over)
    least = np.where(magnitude == 0, 1, np.minimum(magnitude, 1)).prod(**over)
    reach = 2.0 ** (ml_dtypes.finfo(x.dtype).maxexp - 4)
    error = np.where(_is_whole(x).all(**over) & (greatest <= 2.0 ** FLOATS[x.dtype]), 0, error)
    known = known & (greatest < reach) & (least > 1 / reach)
    return Interval(x.dtype, value - error, value + error, known)


def bounds_of(dtype):
    if is_float(dtype):
        return -math.inf, math.inf
    return (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extreme(function, side):
    def apply(x, **over):
        x, identity = _expanded(x), bounds_of(x.dtype)[side]
        ends = (function(end, initial=identity, **over) for end in x.ends)
        return Interval(x.dtype, *ends, known=x.known.all(**over))

    return apply


greatest, least = _extreme(np.max, 0), _extreme(np.min, 1)


def contracted(function, a, b, count):
    """Apply a function whose every result is a sum of `count` products of `a`'s and `b`'s elements.

    An infinity or a NaN makes the results that it reaches unknown.
    """
    pair = _expanded(a), _expanded(b)

    def is_reached_by(flags):
        if not any(map(np.any, flags)):
            return np.False_
        return np.isnan(function(*(np.where(each, np.nan, 0) for each in flags)))

    known = ~is_reached_by([~(x.known & np.isfinite(x.low)) for x in pair])
    if not is_float(a.dtype):
        return Interval(a.dtype, function(*(x.low.astype(np.uint64) for x in pair)), known=known)
    value = function(*(x.low for x in pair))
    magnitude = function(*(np.abs(x.low) + (x.high - x.low) for x in pair))
    spread = magnitude - function(*(np.abs(x.low) for x in pair))
    return _summed(
        a.dtype,
        value - spread,
        value + spread,
        known,
        count=count + 2,
        magnitude=magnitude,
        is_whole=~is_reached_by([~_is_whole(x) for x in pair]),
    )
