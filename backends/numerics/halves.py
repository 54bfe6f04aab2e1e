"""float16 and bfloat16: 16 bits in memory, and in registers a float32 that is already rounded.

LLVM's own conversions become calls to a compiler's support library, which a Python process may
lack. So its `half` type appears only where F16C converts it, and its `bfloat` never.
"""

from typing import Any

from llvmlite import ir as llvm

from ...ir.dtype import FLOAT32, FLOAT64, DataType
from .value import Value, shared

__all__ = ["HALF_BITS", "is_half", "pack", "round_to_half", "unpack"]

HALF_BITS = DataType("uint16")
_WORD = DataType("uint32")
_REBIAS = (127 - 15) << 23  # From float16's exponent field to float32's.


def is_half(dtype: DataType) -> bool:
    return dtype.is_float and dtype.bits == 16


def _llvm_half(lanes: int) -> Any:
    return llvm.HalfType() if lanes == 1 else llvm.VectorType(llvm.HalfType(), lanes)


def unpack(bits: Value, half: DataType) -> Value:
    """Give the float32 that 16 bits stand for."""
    if half.element == "bfloat16":
        return (bits.to(_WORD) << 16).view(FLOAT32)
    if bits.has("f16c"):
        narrow = bits.builder.bitcast(bits.raw, _llvm_half(half.lanes))
        wide = bits.emitter.constant(FLOAT32.with_lanes(half.lanes), 0)
        return wide.holding(bits.builder.fpext(narrow, wide.raw.type))
    return shared("unpack_float16", _unpack_float16, bits.to(_WORD)).view(FLOAT32)


def _unpack_float16(word: Value) -> Value:
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = (magnitude.to(FLOAT32) * 2.0**-24).view(_WORD)
    wide = normal.unless(magnitude >= 0x7C00, normal + _REBIAS)
    return wide.unless(magnitude < 0x400, subnormal) | (word & 0x8000) << 16


def pack(value: Value, half: DataType) -> Value:
    """Give the 16 bits of a float32 that is already rounded. For float16 it need not be."""
    if half.element == "bfloat16":
        return (value.view(_WORD) >> 16).to(HALF_BITS)
    if value.has("f16c"):
        narrow = value.builder.fptrunc(value.raw, _llvm_half(half.lanes))
        bits = value.emitter.constant(HALF_BITS.with_lanes(half.lanes), 0)
        return bits.holding(value.builder.bitcast(narrow, bits.raw.type))
    return shared("pack_float16", _pack_float16, value.view(_WORD)).to(HALF_BITS)


def _pack_float16(word: Value) -> Value:
    magnitude = word & 0x7FFFFFFF
    normal = (_add_half_unit(magnitude - _REBIAS, 13) >> 13).at_most(0x7C00)
    # The last place of 0.5 is worth 2**-24, so this addition rounds as a subnormal float16 does.
    size = magnitude.view(FLOAT32)
    subnormal = (size + 0.5).view(_WORD) & 0x7FF
    bits = normal.unless(size < 2.0**-14, subnormal).unless(size.is_nan(), 0x7E00)
    return bits | (word >> 16) & 0x8000


def _add_half_unit(word: Value, dropped: int) -> Value:
    """Prepare a word so that dropping its low bits rounds it to nearest, ties to even."""
    return word + ((1 << (dropped - 1)) - 1) + ((word >> dropped) & 1)


def round_to_half(value: Value, half: DataType) -> Value:
    """Round a float32 or a float64, once, to the nearest value of a 16-bit type."""
    if value.dtype.element == FLOAT64:
        value = _round_to_odd(value)
    if half.element == "float16":
        return unpack(pack(value, half), half)
    word = value.view(_WORD)
    rounded = _add_half_unit(word, 16).unless(value.is_nan(), 0x7FC00000)
    return (rounded & 0xFFFF0000).view(FLOAT32)


def _round_to_odd(wide: Value) -> Value:
    """Truncate to float32 and set the last bit if that lost anything: it makes no false tie."""
    nearest = wide.to(FLOAT32)
    back = nearest.to(FLOAT64)
    truncated = nearest.view(_WORD) - (abs(back) > abs(wide)).to(_WORD)
    return (truncated | back.differs(wide).to(_WORD)).view(FLOAT32)
