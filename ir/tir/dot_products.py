"""The integer dot products that CPUs have, as intrinsics on int32 words.

A word holds four 8-bit integers or two 16-bit ones, the first in its low bits. The result is the
sum of the products of the parts of two words. Each intrinsic means the same on every CPU.
"""

from __future__ import annotations

from typing import NamedTuple

from ..dtype import DataType

__all__ = ["DOT_PRODUCTS", "DotProduct"]


class DotProduct(NamedTuple):
    left: DataType
    right: DataType
    saturates: bool = False
    """The sum of each pair of neighbouring products is clamped to int16, as by `pmaddubsw`."""

    @property
    def parts(self) -> int:
        """How many integers a word holds."""
        return 32 // self.left.bits


_INT8, _UINT8, _INT16 = map(DataType, ("int8", "uint8", "int16"))

DOT_PRODUCTS = {
    "dot_u8s8": DotProduct(_UINT8, _INT8),
    "dot_u8s8_saturated": DotProduct(_UINT8, _INT8, saturates=True),
    "dot_s8s8": DotProduct(_INT8, _INT8),
    "dot_u8u8": DotProduct(_UINT8, _UINT8),
    "dot_s16s16": DotProduct(_INT16, _INT16),
}
"""By the name of the intrinsic."""
