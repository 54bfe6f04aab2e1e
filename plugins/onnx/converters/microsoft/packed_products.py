"""Kernels that multiply rows by weights of a few bits, which they unpack in registers.

Weights come in int32 words, the first in the low bits. A word is as wide as a float32, so a vector
of them unpacks by shifts, with no shuffle. The place within a word is a reduced axis of its own,
along which the word does not change. So what a schedule copies into panels is the words, and not
what is computed from them.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_
from typing import Any

from .....ir import te
from .....ir.dtype import INT32
from .....ir.operators.shapes import number_of, reduction, stage
from .....ir.target import Target
from .....ir.tir import PrimExpr, op
from .....ir.tir.intrinsics import MATH_FUNCTIONS, call_intrin, select

__all__ = ["byte_product", "float_product", "rounded_to_bytes", "signed_dot_product"]

_WORD_BYTES = 4
_TOP_LEVEL = 127


def _reduced_axes(**extents: Any) -> list[Any]:
    return [te.reduce_axis((0, extent), name) for name, extent in extents.items()]


def float_product(
    x: te.Tensor, words: te.Tensor, scales: te.Tensor, zeros: te.Tensor | int, bits: int
) -> te.Tensor:
    """Multiply in floats. The words are (columns, blocks, words of a block)."""
    (columns, blocks, length), count = words.shape, INT32.bits // bits
    axes = _reduced_axes(block=blocks, word=length, place=count)
    block, word, place = (axis.var for axis in axes)

    def element(*at: PrimExpr) -> Any:
        *row, column = at
        level = (words(column, block, word) >> op.cast(place * bits, INT32)) & ((1 << bits) - 1)
        zero = zeros if isinstance(zeros, int) else zeros(column, block)
        weight = (op.cast(level, x.dtype) - zero) * scales(column, block)
        return te.total(x(*row, (block * length + word) * count + place) * weight, axes)

    return stage((*x.shape[:-1], columns), element, "product")


def rounded_to_bytes(x: te.Tensor, bits: int) -> list[te.Tensor]:
    """Quantize each group of (rows, groups, depth of a group) to int8, for `byte_product`.

    Give the words, each group's step, and the sums that zero points are multiplied by. A word has
    the elements that meet one place in each byte of a word of weights.
    """
    (rows, groups, depth), places = x.shape, 8 // bits
    length = number_of(depth) // (places * _WORD_BYTES)
    peaks = reduction(te.maximum, x.shape, lambda *at: abs(x(*at)), [2], "peaks")
    steps = stage(peaks.shape, lambda *at: peaks(*at) / _TOP_LEVEL, "steps")

    def level(row: PrimExpr, group: PrimExpr, k: PrimExpr) -> PrimExpr:
        peak = peaks(row, group)
        ratio = x(row, group, k) / select(peak > 0, peak, 1.0)
        return op.cast(MATH_FUNCTIONS["round"](ratio * _TOP_LEVEL), INT32)

    levels = stage(x.shape, level, "levels")

    def word(row: PrimExpr, group: PrimExpr, place: PrimExpr, k: PrimExpr) -> Any:
        at = ((k * _WORD_BYTES + byte) * places + place for byte in range(_WORD_BYTES))
        return reduce(or_, ((levels(row, group, i) & 255) << 8 * n for n, i in enumerate(at)))

    totals = reduction(te.total, x.shape, levels, [2], "totals")
    # Each place takes its share of the sum. Their number is a power of 2, so that is exact.
    sums = stage(
        peaks.shape, lambda *at: op.cast(totals(*at), x.dtype) / places * steps(*at), "sums"
    )
    return [stage((rows, groups, places, length), word, "words"), steps, sums]


def signed_dot_product() -> str:
    """Name the CPU's dot product of small unsigned weights and int8, or give "" if it has none.

    All of them give the same on weights of up to 4 bits, on any CPU.
    """
    fitting = ("dot_u8s8", "dot_u8s8_saturated", "dot_s8s8")
    return next((name for name in Target.of(None).machine.dot_products if name in fitting), "")


def byte_product(
    x: Sequence[te.Tensor],
    words: Sequence[te.Tensor],
    scales: te.Tensor,
    zeros: te.Tensor | int,
    bits: int,
    intrinsic: str,
) -> te.Tensor:
    """Multiply what `rounded_to_bytes` gave by integer dot products.

    `words` has a tensor of (columns, blocks, groups of a block) for each word of a group, so that
    one term sums a group's products before it is scaled.
    """
    (levels, steps, sums), (columns, blocks, groups) = x, words[0].shape
    axes = _reduced_axes(block=blocks, group=groups, place=8 // bits)
    block, group, place = (axis.var for axis in axes)
    shift, mask = op.cast(place * bits, INT32), ((1 << bits) - 1) * 0x01010101

    def element(row: PrimExpr, column: PrimExpr) -> Any:
        at = row, block * groups + group
        pairs = (
            ((each(column, block, group) >> shift) & mask, levels(*at, place, k))
            for k, each in enumerate(words)
        )
        total = reduce(add, (call_intrin(INT32, intrinsic, *pair) for pair in pairs))
        zero = zeros if isinstance(zeros, int) else zeros(column, block)
        centred = op.cast(total, steps.dtype) * steps(*at) - sums(*at) * zero
        return te.total(centred * scales(column, block), axes)

    return stage((levels.shape[0], columns), element, "product")
