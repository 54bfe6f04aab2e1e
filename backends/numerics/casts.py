"""Conversions between dtypes. Each rounds at most once, and none gives poison."""

from ...ir.dtype import FLOAT32, FLOAT64, INT32, INT64, DataType
from .halves import is_half, round_to_half
from .value import Value, if_any, shared

__all__ = ["cast"]


def cast(value: Value, source: DataType, target: DataType) -> Value:
    """Convert a value that stands for the dtype `source`."""
    if source == target:
        return value
    if target.is_bool:
        return value.differs(0)
    if is_half(target):
        return round_to_half(value if source.is_float else _as_float(value, target), target)
    if source.is_float and not target.is_float:
        return _to_integer(value, source, target)
    return value.to(target)


def _as_float(integer: Value, half: DataType) -> Value:
    """Give a float that rounds to the same 16-bit value as the integer does."""
    if integer.dtype.bits <= 16 or half.element == "float16":  # It overflows before float32 rounds.
        return integer.to(FLOAT32)
    nearest = integer.to(FLOAT64)
    if integer.dtype.bits == 32:
        return nearest
    # Gather the 11 bits that float64 may drop into the one above, so as to make no false tie.
    gathered = (integer | ((integer & 0x7FF) + 0x7FF)) & ~0x7FF
    return nearest.where(abs(nearest) < 2.0**53, gathered.to(FLOAT64))


def _to_integer(value: Value, source: DataType, target: DataType) -> Value:
    """Convert a vector through int32 if every lane fits, since few CPUs convert one to int64."""

    def anything(x: Value) -> Value:
        return _truncate(x, source, target).to(target)

    def build(x: Value) -> Value:
        return if_any(~(abs(x) < 2.0**31), lambda: [anything(x)], lambda: [x.to(INT32).to(target)])[
            0
        ]

    has_wide_conversion = value.has("avx512dq") or value.has("neon")
    if (
        source.lanes == 1
        or _ignores_large(source, target)
        or (has_wide_conversion and 64 in (source.bits, target.bits))
    ):
        return anything(value)
    return shared("truncate", build, value, result=target)


def _ignores_large(source: DataType, target: DataType) -> bool:
    """Tell whether a value beyond int32 always wraps to 0. Such a float32 is a multiple of 256."""
    return source.bits < 64 and target.bits <= (32 if source.element == "float16" else 8)


def _truncate(value: Value, source: DataType, target: DataType) -> Value:
    """Give an integer with the low bits of the value as an int64, or of -2**63 if it is none."""
    if _ignores_large(source, target):
        return value.to(INT32).where(abs(value) < 2.0**31, 0)
    if source.bits < 64 and target.bits <= 32 and value.has("sse4.1"):
        wrapped = (value * 2.0**-32).intrinsic("rint").multiply_add(-(2.0**32), value)
        return wrapped.to(INT32).where(wrapped < 2.0**31, -(2**31)).unless(wrapped.is_nan(), 0)
    if target.element == "uint64":
        value = value.unless((value >= 2.0**63) & (value < 2.0**64), value - 2.0**64)
    return value.to(INT64).where(abs(value) < 2.0**63, -(2**63))
