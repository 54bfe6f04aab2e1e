"""Sums of products."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import all_of
from ..arrays.axes import delivered, flattened, moved, require_shape, sample_of
from ..arrays.elements import Dtype, Element, constant, lazily
from ..arrays.maps import as_array, broadcast_extents, compute, empty, fill, is_same_view
from ..arrays.reductions import Term, contracted, reduced
from ..arrays.ufuncs import into
from ..arrays.values import Array, Scalar
from ..arrays.views import axes_of, axis_of
from ..errors import Unsupported
from ..program.builder import current, index
from .statistics import inexact, squared_size
from .table import implements

_USUAL_SIZE = 128
"""Stands for a size that nothing is known of, when an order of products is chosen."""
_STRIPS = 4
"""Of a symmetric product. They do 5/8 of the work, and each takes time to compile."""
_TILE = 24
"""A multiple of the usual sides of register tiles."""


def _require_aligned(first: PrimExpr, second: PrimExpr) -> None:
    current().require(
        op.equal(first, second), ValueError, "the shapes of a product are not aligned"
    )


def _conjugate(a: Array) -> Array:
    return as_array(np.conjugate(a)) if a.dtype.kind == "c" else a


def _product(left: Term, right: Term, output: Sequence[Hashable], out: Any = None) -> Any:
    dtype = np.result_type(left[0].dtype, right[0].dtype)
    return delivered(contracted([left, right], output, dtype), out)


def _is_large_gram(a: Array, b: Array) -> bool:
    """Tell whether a product is `x @ x.T`, and large enough to gain from its symmetry."""
    if not (a.ndim == b.ndim == 2 and a.dtype.kind == "f" and is_same_view(a, moved(b, 0, 1))):
        return False
    return current().expects(all_of(*(each >= 2 * _STRIPS * _TILE for each in a.extents)))


def _gram(x: Array) -> Array:
    """Give `x @ x.T`. Each strip of rows is computed from the diagonal on, and then mirrored."""
    size = x.shape[0]
    rows = size // (_STRIPS * _TILE) * _TILE
    result = empty([x.extents[0]] * 2, x.dtype)
    for start, stop in pairwise([*(rows * k for k in range(_STRIPS)), size]):
        strip = contracted([(x[start:stop], "ik"), (x[start:], "jk")], "ij", x.dtype)
        result[start:stop, start:] = strip
        result[stop:, start:stop] = strip[:, stop - start :].T
    return result


@implements("numpy.matmul", "numpy.linalg.matmul", "operator.matmul")
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand has no dimensions")
    _require_aligned(a.extents[-1], b.extents[-min(b.ndim, 2)])
    if _is_large_gram(a, b):
        return delivered(_gram(a), out)
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    output = [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns]
    return _product((a, left), (b, right), output, out)


def _paired(a: Array, b: Array, first: Sequence[int], second: Sequence[int]) -> Array:
    """Sum over pairs of axes. The others follow each other in the result."""
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for one, other in zip(first, second, strict=True):
        _require_aligned(a.extents[one], b.extents[other])
        right[other] = left[one]
    output = [label for label in (*left, *right) if (label in left) != (label in right)]
    return contracted([(a, left), (b, right)], output, np.result_type(a.dtype, b.dtype))


@implements("numpy.dot", "numpy.ndarray.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim == b.ndim == 2:
        return matmul(a, b, out)
    axes = ([-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else ([], [])
    return delivered(_paired(a, b, *axes), out)


@implements("numpy.inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = as_array(a), as_array(b)
    axes = [-1] if a.ndim and b.ndim else []
    return delivered(_paired(a, b, axes, axes))


@implements("numpy.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, tuple | list):
        axes = list(range(-operator.index(axes), 0)), list(range(axes))
    first, second = axes
    return _paired(a, b, axes_of(first, a.ndim), axes_of(second, b.ndim))


@implements("numpy.outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(flattened(a)[:, None], flattened(b), out=out)


@implements("numpy.vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return dot(_conjugate(flattened(a)), flattened(b))


@implements("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    a, b = (moved(each, axis_of(axis, each.ndim), -1) for each in map(as_array, (x1, x2)))
    _require_aligned(a.extents[-1], b.extents[-1])
    left, right = range(-a.ndim, 0), range(-b.ndim, 0)
    return _product((_conjugate(a), left), (b, right), range(-max(a.ndim, b.ndim), -1))


def _in_pairs(terms: Sequence[Term], output: Sequence[Hashable], dtype: Dtype) -> Array:
    """Contract two operands at a time: always those that take the fewest products."""
    sizes: dict[Hashable, int] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.extents, strict=True):
            sizes[label] = max(sizes.get(label, 1), current().example(extent) or _USUAL_SIZE)

    def work(places: Sequence[int]) -> int:
        return math.prod(sizes[label] for label in {e for k in places for e in terms[k][1]})

    while len(terms) > 2:
        pairs = list(combinations(range(len(terms)), 2))
        linked = [(i, j) for i, j in pairs if {*terms[i][1]} & {*terms[j][1]}]
        pair = min(linked or pairs, key=work)
        rest = [term for k, term in enumerate(terms) if k not in pair]
        needed = {*output, *(label for _, labels in rest for label in labels)}
        kept = [*dict.fromkeys(label for k in pair for label in terms[k][1] if label in needed)]
        terms = [(contracted([terms[k] for k in pair], kept, dtype), kept), *rest]
    return contracted(terms, output, dtype)


def _labels(subscripts: str, ndim: int) -> list[Hashable]:
    """Label the axes that an ellipsis stands for by their distances from its end."""
    before, dots, after = subscripts.partition("...")
    return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]


@implements("numpy.einsum")
def einsum(
    subscripts: str, *operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False
) -> Any:
    if not isinstance(subscripts, str):
        raise Unsupported("the subscripts of `einsum` must be a string here")
    arrays = [as_array(each) for each in operands]
    samples = (np.ones([2 - a.has_extent(k, 1) for k in range(a.ndim)], a.dtype) for a in arrays)
    example = np.einsum(subscripts, *samples, dtype=dtype, optimize=optimize)
    if optimize and not example.ndim:  # Short axes decide between a scalar and an array.
        extents = [e for a in arrays for e in a.extents if not op.is_constant(e, 1)]
        is_long = all_of(*(extent > 1 for extent in extents))
        current().require(is_long, ValueError, "an axis is too short", is_ours=True)
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(e for e in given if e.isalpha() and given.count(e) == 1))
    terms = [(a, _labels(each, a.ndim)) for a, each in zip(arrays, given.split(","), strict=True)]
    output = _labels(wanted, example.ndim)
    for a, labels in terms:
        for label, extent in zip(labels, a.extents, strict=True):
            _require_aligned(extent, a.extents[labels.index(label)])
    if optimize and len({each.dtype for each in arrays}) > 1 and example.dtype.kind in "iu":
        raise Unsupported("NumPy's partial products may wrap at another width")
    if len(terms) == 1 and {*labels} == {*output} and out is None and dtype is None:
        extents = [a.extents[labels.index(label)] for label in output]
        result = a.viewed(extents, lambda *at: [at[output.index(label)] for label in labels])
    else:
        result = _in_pairs(terms, output, example.dtype)
    return result if isinstance(example, np.ndarray) and out is None else delivered(result, out)


@implements("numpy.linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [as_array(each) for each in arrays]
    np.linalg.multi_dot([sample_of(each) for each in factors])
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    dtype = np.result_type(*(each.dtype for each in factors))
    if any(each.dtype != dtype and each.dtype.kind in "biu" for each in factors):
        raise Unsupported("NumPy's partial products may wrap at another width")
    for left, right in pairwise(factors):
        _require_aligned(left.extents[-1], right.extents[0])
    terms = [(a, [k, k + 1][k == 0 and a.ndim == 1 :][: a.ndim]) for k, a in enumerate(factors)]
    output = [0] * (factors[0].ndim - 1) + [len(factors)] * (factors[-1].ndim - 1)
    return delivered(_in_pairs(terms, output, dtype), out)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a, n = as_array(a), operator.index(n)
    _require_aligned(a.extents[-2], a.extents[-1])
    if n < 0:
        raise Unsupported("an inverse has no compiled form")
    if n < 2:
        return a if n else compute(a.extents, a.dtype, lambda *at: op.equal(at[-2], at[-1]))
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    ndim = max(a.ndim, b.ndim)
    a, b = (each[(*[None] * (ndim - each.ndim), ...)] for each in (a, b))
    pairs = list(zip(a.extents, b.extents, strict=True))
    result = empty([m * n for m, n in pairs], np.result_type(a.dtype, b.dtype))
    blocks = result.viewed(
        [extent for pair in pairs for extent in pair],
        lambda *at: [i * n + j for i, j, n in zip(at[::2], at[1::2], b.extents, strict=True)],
    )
    whole = slice(None)
    into(blocks, a[(whole, None) * ndim] * b[(None, whole) * ndim])
    return delivered(result)


@implements("numpy.cross")
def cross(a: Any, b: Any, *, axis: Any = -1) -> Array:
    dtype = np.result_type(as_array(a).dtype, as_array(b).dtype)
    a, b = (moved(as_array(e, dtype), axis_of(axis, e.ndim), -1) for e in map(as_array, (a, b)))
    for each in (a, b):
        current().require(op.equal(each.extents[-1], 3), ValueError, "not 3 parts", is_ours=True)
    result = empty(broadcast_extents(a.extents, b.extents), dtype)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        result[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return moved(result, -1, axis_of(axis, result.ndim))


def _convolved(a: Any, v: Any, mode: str, *, correlates: bool) -> Array:
    builder, dtype = current(), np.result_type(a.dtype, v.dtype)
    for each in (a, v):
        require_shape(each, [each.count], "only vectors can be convolved")
        builder.require(each.count > 0, ValueError, "an empty array cannot be convolved")
    if (is_swapped := builder.decide(a.count < v.count)) is None:
        builder.require(a.count >= v.count, ValueError, "the second is longer", is_ours=True)
    v = _conjugate(v)[::-1] if correlates else v
    signal, kernel = (v, a) if is_swapped else (a, v)
    length, taps = signal.count, kernel.count
    middle = (taps - 1) // 2 if correlates and is_swapped else taps // 2
    lead, count = {
        "valid": (index(0), length - taps + 1),
        "same": (middle, length),
        "full": (taps - 1, length + taps - 1),
    }[mode]

    def inside(place: PrimExpr, element: Element) -> Element:
        return lazily((place >= 0) & (place < length), element, constant(0, dtype))

    padded = signal
    if mode != "valid":
        padded = compute(
            [count + taps - 1], dtype, lambda i: inside(i - lead, signal.at(i - lead, dtype=dtype))
        )
    windows, weights = padded.viewed([count, taps], lambda i, k: [i + k]), kernel[::-1]
    result = contracted([(windows, "ik"), (weights, "k")], "i", dtype)
    if mode != "valid" and dtype.kind in "fc":

        def term(i: PrimExpr, k: PrimExpr) -> Element:
            place = i + k - lead
            return inside(place, signal.at(place, dtype=dtype) * weights.at(k, dtype=dtype))

        # A zero of the padding would make NaN of a weight that is not finite.
        with builder.when(~as_array(np.all(np.isfinite(kernel))).at()):
            fill(result, reduced(np.add, [count, taps], [1], dtype, term).at)
    return result


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    return _convolved(as_array(a), as_array(v), mode, correlates=False)


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    return _convolved(as_array(a), as_array(v), mode, correlates=True)


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = tuple(axes_of(axis, x.ndim))
    if isinstance(ord, Scalar):
        ord = float(ord)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        return np.sqrt(np.sum(squared_size(x), axes, keepdims=keepdims))
    sizes = abs(x)
    if len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            raise Unsupported("singular values have no compiled form")
        sizes, ord = np.sum(sizes, axes[abs(ord) != 1], keepdims=True), ord * np.inf
    if ord == np.inf:
        return np.max(sizes, axes, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return np.min(sizes, axes, keepdims=keepdims)
    if ord in (0, 1):
        return np.sum(sizes if ord else sizes != 0, axes, sizes.dtype, keepdims=keepdims)
    return np.sum(sizes ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))
