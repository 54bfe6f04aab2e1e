"""AVX-512 instructions that LLVM does not choose by itself, on vectors of any length."""

from collections.abc import Sequence

from ...ir.dtype import FLOAT32, INT32, DataType
from .value import Value, by_register

__all__ = ["TABLE_SIZE", "applies", "exponent", "look_up", "mantissa", "scale"]

TABLE_SIZE = 32
"""The float32 values that two registers hold."""

_CURRENT_ROUNDING = 4
_NAN_IF_NEGATIVE = 0b1100


def applies(x: Value) -> bool:
    """Tell whether the CPU has these instructions, and the value fills over half a register."""
    return x.has("avx512f") and x.dtype.bits * x.dtype.lanes > 256


def _masked(name: str, x: Value, *others: Value, keep: Value | None = None) -> Value:
    """Run an instruction on one register. Lanes that are not kept are 0, and cost nothing."""
    emitter, mask_type = x.emitter, DataType(f"int{x.dtype.lanes}")
    mask = emitter.constant(mask_type, -1)
    if keep is not None:
        mask = mask.holding(x.builder.bitcast(keep.raw, mask.raw.type))
    symbol = f"llvm.x86.avx512.mask.{name}.{'ps' if x.dtype.bits == 32 else 'pd'}.512"
    rounding = emitter.constant(INT32, _CURRENT_ROUNDING)
    return emitter.call(symbol, x.dtype, x, *others, x.like(0), mask, rounding)


def scale(x: Value, power: Value, keep: Value) -> Value:
    """Give `x * 2**power` in the lanes to keep, and 0 in the rest."""
    return by_register(512, lambda x, n, keep: _masked("scalef", x, n, keep=keep), x, power, keep)


def exponent(x: Value) -> Value:
    """Give `floor(log2(abs(x)))`, infinite for 0 and infinity."""
    return by_register(512, lambda part: _masked("getexp", part), x)


def mantissa(x: Value) -> Value:
    """Give `x / 2**exponent(x)`, which is 1 for 0 and infinity, and NaN below 0."""
    control = x.emitter.constant(INT32, _NAN_IF_NEGATIVE)
    return by_register(512, lambda part: _masked("getmant", part, control), x)


def look_up(table: Sequence[float], index: Value) -> Value:
    """Give the float32 entries that the low five bits of each int32 lane select."""
    emitter, middle = index.emitter, TABLE_SIZE // 2
    low, high = emitter.vector(FLOAT32, table[:middle]), emitter.vector(FLOAT32, table[middle:])
    symbol = "llvm.x86.avx512.vpermi2var.ps.512"
    return by_register(512, lambda part: emitter.call(symbol, low.dtype, low, part, high), index)
