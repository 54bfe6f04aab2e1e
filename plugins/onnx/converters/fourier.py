"""Converters for `DFT`, `STFT` and `MelWeightMatrix`. The windows are ONNX's own functions.

A signal here has the shape (rows, samples, parts), with 1 part if it is real and 2 if complex.
A short transform is a matrix product, and a long one is split into short ones. Where the length
is open or a large prime, Bluestein's algorithm takes over.
"""

import math
from typing import Any

import numpy as np

from ....ir import te, tir
from ....ir.dtype import FLOAT64, INT64
from ....ir.error import InvalidValueError
from ....ir.frontend.control import loop
from ....ir.frontend.sizes import Size
from ....ir.operators.shapes import stage
from ....ir.relax import const
from ....ir.te import Tensor
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS, if_then_else, select
from ..node import Node, converts
from ..reading import element_type
from .indexing import sliced
from .kernels import computed
from .layout import reshaped

__all__: list[str] = []

_MOST_MATRIX_ELEMENTS = 300_000
"""Enough for the one-sided transform of 512 real samples. Longer ones gain by being split."""
_MOST_SAMPLES = 1 << 30
"""The square of an index must fit int64."""

_Complex = tuple[PrimExpr, PrimExpr]


def _roots(rows: int, columns: int, length: int, sign: int) -> Any:
    """Give exp(sign * 2 pi i * row * column / length), exactly where it lies on an axis."""
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi / length * steps)
    return np.where(4 * steps % length == 0, np.round(roots), roots)


def _parts(values: Any) -> Any:
    return np.stack([values.real, values.imag], -1)


def _times(a: _Complex, b: _Complex) -> _Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _pair(x: Tensor, *at: Any) -> _Complex:
    return x(*at, 0), op.cast(0, x.dtype) if op.is_constant(x.shape[-1], 1) else x(*at, 1)


def _part(value: _Complex, part: PrimExpr) -> PrimExpr:
    return select(op.equal(part, 0), *value)


def _by_matrix(node: Node, x: Any, length: int, bins: int, sign: int) -> Any:
    rows, samples, parts = node.shape(x)
    roots = _roots(samples, bins, length, sign)
    matrix = _parts(np.stack([roots, 1j * roots][:parts], 1)).reshape(samples * parts, bins * 2)
    flat = reshaped(node, x, [rows, samples * parts])
    product = node.call("matmul", flat, const(matrix.astype(node.dtype(x).numpy)))
    return reshaped(node, product, [rows, bins, 2])


def _by_factors(node: Node, x: Any, first: int, second: int, sign: int) -> Any:
    """Cooley and Tukey's step: transform the columns of a grid, twiddle, and transform its rows."""
    (rows, samples, parts), length = node.shape(x), first * second

    def transformed(grid: Any) -> Any:
        _, count, size, width = node.shape(grid)
        lines = reshaped(node, grid, [node.sizes.product([rows, count]), size, width])
        return reshaped(node, _transform(node, lines, size, size, sign), [rows, count, size, 2])

    def twiddle(y: Tensor, roots: Tensor) -> Tensor:
        return stage(
            [y.shape[0], first, second, 2],
            lambda row, k, j, part: _part(_times(_pair(y, row, j, k), _pair(roots, k, j)), part),
            "twiddled",
        )

    if samples < length:
        x = node.call("nn.pad", x, [0, 0, 0, length - samples, 0, 0])
    grid = reshaped(node, x, [rows, first, second, parts])
    columns = transformed(node.call("permute_dims", grid, [0, 2, 1, 3]))
    roots = const(_parts(_roots(first, second, length, sign)).astype(node.dtype(x).numpy))
    result = transformed(computed(node, twiddle, columns, roots))
    return reshaped(node, node.call("permute_dims", result, [0, 2, 1, 3]), [rows, length, 2])


def _phasors(node: Node, count: Size, period: Size, sign: int, power: int) -> Any:
    """Give exp(sign * 2 pi i * k ** power / period) for each k below a count, in float64."""

    def element(k: PrimExpr, part: PrimExpr) -> PrimExpr:
        steps = math.prod([op.cast(k, INT64)] * power) % op.cast(period, INT64)
        angle = op.cast(steps, FLOAT64) / op.cast(period, FLOAT64) * (sign * math.tau)
        return _part((MATH_FUNCTIONS["cos"](angle), MATH_FUNCTIONS["sin"](angle)), part)

    def phasors() -> Tensor:
        return stage([count, 2], element, "phasors")

    return computed(node, phasors)


def _radix_two(node: Node, x: Any, roots: Any, passes: Size) -> Any:
    """Stockham's forward transform of 2 ** passes complex samples, which needs no reordering."""

    def iteration(level: Size, carried: list[Any]) -> list[Any]:
        def butterflies(y: Tensor, table: Tensor) -> Tensor:
            half, span = y.shape[1] // 2, op.cast(1, INT64) << level

            def element(row: PrimExpr, j: PrimExpr, part: PrimExpr) -> PrimExpr:
                offset = j & (span - 1)
                source = (j >> (level + 1) << level) + offset
                root = _pair(table, (j & (2 * span - 1)) * (half >> level))
                return y(row, source, part) + _part(
                    _times(_pair(y, row, source + half), root), part
                )

            return stage(y.shape, element, "butterflies")

        return [node.graph.with_shape(computed(node, butterflies, *carried, roots), node.shape(x))]

    return loop(node.graph, passes, [x], iteration)[0]


def _by_chirps(node: Node, x: Any, length: Size, bins: Size, sign: int) -> Any:
    """Bluestein's algorithm: a circular convolution, whose length may be any power of two."""
    rows, samples, _ = node.shape(x)
    node.sizes.require(length <= _MOST_SAMPLES, "the transform is too long")
    if isinstance(length, int):
        passes = (2 * length - 1).bit_length()
        size = 1 << passes
    else:

        def power_of_two() -> Tensor:
            one, k = op.cast(1, INT64), te.reduce_axis((0, _MOST_SAMPLES.bit_length()), "k")
            is_short = (one << op.cast(k.var, INT64)) < 2 * length
            count = stage([1], lambda _: te.total(op.cast(is_short, INT64), [k]), "passes")
            return stage([2], lambda place: _part((count(0), one << count(0)), place), "sizes")

        passes, size = node.extents(computed(node, power_of_two))
        node.sizes.require(size >= 2 * length, "the transform is too long")

    def modulate(signal: Tensor, chirp: Tensor) -> Tensor:
        """The filter goes in an extra row, so that one loop transforms both."""

        def element(row: PrimExpr, j: PrimExpr, part: PrimExpr) -> PrimExpr:
            real, imaginary = (op.cast(each, FLOAT64) for each in _pair(signal, row, j))
            product = _part(_times((real, imaginary), _pair(chirp, j)), part)
            distance, zero = op.minimum(j, size - j), tir.const(0, FLOAT64)
            tap = _part((chirp(distance, 0), -chirp(distance, 1)), part)
            return if_then_else(
                row < rows,
                if_then_else(j < samples, product, zero),
                if_then_else(distance < length, tap, zero),
            )

        return stage([rows + 1, size, 2], element, "modulated")

    # With real and imaginary parts swapped before and after, a forward transform is an inverse.
    def convolve(y: Tensor) -> Tensor:
        return stage(
            [rows, size, 2],
            lambda row, j, part: _part(_times(_pair(y, row, j), _pair(y, rows, j))[::-1], part),
            "convolved",
        )

    def demodulate(y: Tensor, chirp: Tensor) -> Tensor:
        def element(row: PrimExpr, k: PrimExpr, part: PrimExpr) -> PrimExpr:
            value = _part(_times(_pair(y, row, k)[::-1], _pair(chirp, k)), part)
            return op.cast(value / op.cast(size, FLOAT64), node.dtype(x))

        return stage([rows, bins, 2], element, "demodulated")

    chirp, roots = _phasors(node, length, 2 * length, sign, 2), _phasors(node, size, size, -1, 1)
    spectra = _radix_two(node, computed(node, modulate, x, chirp), roots, passes)
    swapped = _radix_two(node, computed(node, convolve, spectra), roots, passes)
    return computed(node, demodulate, swapped, chirp)


def _transform(node: Node, x: Any, length: Size, bins: Size, sign: int) -> Any:
    """Give the first bins of the unscaled transform. Missing samples count as 0."""
    _, samples, parts = node.shape(x)
    if not isinstance(length, int):
        return _by_chirps(node, x, length, bins, sign)
    if not isinstance(samples, int):
        x, samples = _resized(node, x, length), length
    if samples * parts * bins * 2 <= _MOST_MATRIX_ELEMENTS:
        return _by_matrix(node, x, length, bins, sign)
    factor = next(k for k in range(math.isqrt(length), 0, -1) if length % k == 0)
    if factor == 1:
        return _by_chirps(node, x, length, bins, sign)
    return sliced(node, _by_factors(node, x, factor, length // factor, sign), 1, 0, bins)


def _resized(node: Node, x: Any, count: Size) -> Any:
    """Cut a signal, or pad it with zeros, to a number of samples."""

    def resize(y: Tensor) -> Tensor:
        return stage(
            [y.shape[0], count, y.shape[2]],
            lambda row, j, part: if_then_else(j < y.shape[1], y(row, j, part), op.cast(0, y.dtype)),
            "resized",
        )

    return computed(node, resize, x)


def _at_most(node: Node, x: Any, count: Size) -> Any:
    return x if node.sizes.proves(node.shape(x)[1] <= count) else _resized(node, x, count)


def _part_count(node: Node) -> int:
    if (parts := node.known(node.shape()[-1:])) not in ([1], [2]):
        raise InvalidValueError(f"the last size of a signal is 1 or 2, unlike in {node.shape()}")
    return int(parts[0])


def _real_inverse(node: Node, x: Any, length: Size) -> Any:
    """Each bin stands for its mirror image too, unless it is its own."""

    def mirror(y: Tensor) -> Tensor:
        def element(row: PrimExpr, k: PrimExpr, part: PrimExpr) -> PrimExpr:
            value, is_own = y(row, k, part), op.equal(2 * k % length, 0)
            return select(is_own, _part((value, op.cast(0, y.dtype)), part), value * 2)

        return stage(y.shape, element, "mirrored")

    doubled = computed(node, mirror, _at_most(node, x, node.sizes.simplified(length // 2 + 1)))
    return sliced(node, _transform(node, doubled, length, length, 1), 2, 0, 1)


@converts("DFT", since=17)
def _dft(node: Node) -> Any:
    shape, parts, sizes = node.shape(), _part_count(node), node.sizes
    (given,) = node.extents(2, [-2]) if node.opset >= 20 else [node.attribute("axis", 1)]
    if (axis := node.axis(given)) == len(shape) - 1:
        raise InvalidValueError("its axis cannot be the last, which holds the parts of a number")
    is_inverse, is_onesided = node.require("inverse", 0, 1), node.require("onesided", 0, 1)
    if is_onesided and parts != 1 + is_inverse:
        raise InvalidValueError("with `onesided`, it takes real input, and its inverse complex")
    to_real = is_onesided and is_inverse
    (length,) = node.extents(1, [sizes.simplified(2 * shape[axis] - 2) if to_real else shape[axis]])
    sizes.require(length >= 1, "its length must be positive")
    others = [place for place in range(len(shape) - 1) if place != axis]
    order, outer = [*others, axis, len(shape) - 1], [shape[place] for place in others]
    x = node.call("permute_dims", node[0], order)
    x = reshaped(node, x, [sizes.product(outer), shape[axis], parts])
    bins = sizes.simplified(length // 2 + 1) if is_onesided and not is_inverse else length
    if to_real:
        y = _real_inverse(node, x, length)
    else:
        y = _transform(node, _at_most(node, x, length), length, bins, 1 if is_inverse else -1)
    if is_inverse:
        y = node.call("divide", y, node.call("full", [], op.cast(length, INT64), node.dtype()))
    y = reshaped(node, y, [*outer, bins, 1 if to_real else 2])
    return node.call("permute_dims", y, np.argsort(order).tolist())


@converts("STFT", since=17)
def _stft(node: Node) -> Any:
    sizes, signal = node.sizes, node[0]
    if len(node.shape()) == 2:  # PyTorch's exporter leaves out the last axis of a real signal.
        signal = node.inputs[0] = node.call("expand_dims", signal, [2])
    (batch, samples, _), parts, (step,) = node.shape(), _part_count(node), node.extents(1)
    if (is_onesided := node.require("onesided", 1, 0)) and parts == 2:
        raise InvalidValueError("with `onesided`, it takes a real signal")
    (length,) = node.extents(3, [samples])
    if node[2] is not None:
        (width,) = node.shape(2)
        if node[3] is not None and not sizes.unify(length, width):
            raise InvalidValueError(f"a window of {width} does not fit frames of {length}")
        length = length if node[3] is not None and isinstance(length, int) else width
    sizes.require(step >= 1, "its step must be positive")
    sizes.require(length >= 1, "its frames must not be empty")
    sizes.require(length <= samples, "its frames must not be longer than the signal")
    count = sizes.simplified((samples - length) // step + 1)

    def frames(x: Tensor, *window: Tensor) -> Tensor:
        def element(row: PrimExpr, frame: PrimExpr, j: PrimExpr, part: PrimExpr) -> PrimExpr:
            value = x(row, frame * step + j, part)
            return value * window[0](j) if window else value

        return stage([batch, count, length, parts], element, "frames")

    framed = computed(node, frames, signal, *([] if node[2] is None else [node[2]]))
    rows = reshaped(node, framed, [sizes.product([batch, count]), length, parts])
    bins = sizes.simplified(length // 2 + 1) if is_onesided else length
    return reshaped(node, _transform(node, rows, length, bins, -1), [batch, count, bins, 2])


@converts("MelWeightMatrix", since=17)
def _mel_weights(node: Node) -> Any:
    bands, length, rate, *hertz = (node.graph.evaluate(each).item() for each in node.inputs)
    count = length // 2 + 1
    if min(bands, length, rate) < 1 or not all(0 <= (length + 1) * f / rate < count for f in hertz):
        raise InvalidValueError("its sizes must be positive, and its edges within the spectrum")
    lowest, highest = (2595 * math.log10(1 + each / 700) for each in hertz)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    edges = np.floor((length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    low, peak, high, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(count)[:, None]
    rising, falling = (
        (bins - low) / np.maximum(peak - low, 1),
        (high - bins) / np.maximum(high - peak, 1),
    )
    weights = np.where(bins == peak, 1, np.maximum(np.where(bins < peak, rising, falling), 0))
    return const(weights.astype(element_type(node.attribute("output_datatype", 1)).numpy))
