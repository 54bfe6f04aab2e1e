"""Packing an axis of small integers into int32 words.

The axis is cut into as many runs as a word has parts, and a word takes one element of each run. So
a vector of words is made from contiguous loads, whichever axis its lanes lie along. A run that
would pass the end is moved back, and what it then repeats counts as zero, so no load is masked.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....ir import tir
from ....ir.arith import simplify_index
from ....ir.dtype import INT32, INT64, DataType
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import select

__all__ = ["Layout"]


class Layout(NamedTuple):
    dtype: DataType
    """Of a part."""
    offset: int
    """It is taken from each element, which then fits a part."""

    @property
    def parts(self) -> int:
        return 32 // self.dtype.bits

    @property
    def ones(self) -> PrimExpr:
        """The word whose dot product with another is the sum of that one's parts."""
        return tir.const(sum(1 << at for at in range(0, 32, self.dtype.bits)), INT32)

    def length(self, depth: PrimExpr) -> PrimExpr:
        """Count the words that an axis takes."""
        return simplify_index(op.ceildiv(op.cast(depth, INT64), self.parts))

    def word(self, read: Callable[[PrimExpr], PrimExpr], at: PrimExpr, depth: PrimExpr) -> PrimExpr:
        bits, count = self.dtype.bits, self.length(depth)

        def part(number: int) -> PrimExpr:
            start = simplify_index(op.minimum(count * number, depth - count)) if number else 0
            repeated = simplify_index(count * number - start)
            value = op.cast(read(at + start), INT32) - self.offset
            value = value & (1 << bits) - 1 if self.dtype.is_signed else value
            value = value if op.is_constant(repeated, 0) else select(at >= repeated, value, 0)
            return value << bits * number if number else value

        return reduce(or_, map(part, range(self.parts)))

    def split(self, array: NDArray[Any], axis: int) -> NDArray[Any]:
        """Give the parts of each word of an array, along a new last axis."""
        depth = array.shape[axis]
        count = -(-depth // self.parts)
        shape = (*array.shape[:axis], count, *array.shape[axis + 1 :], self.parts)
        result = np.zeros(shape, self.dtype.numpy)
        # Both steps wrap, and the true difference fits.
        values = array.astype(self.dtype.numpy) - result.dtype.type(self.dtype.wrap(self.offset))
        runs, source = np.moveaxis(result, (-1, axis), (0, 1)), np.moveaxis(values, axis, 0)
        for number, run in enumerate(runs):
            own = source[count * number : count * (number + 1)]
            run[count - len(own) :] = own
        return result

    def words(self, array: NDArray[Any], axis: int) -> NDArray[Any]:
        return self.split(array, axis).view(np.int32)[..., 0]
