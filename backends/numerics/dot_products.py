"""Dot products of the small integers in int32 words, by the CPU's instructions or by shifts."""

from collections.abc import Callable
from functools import partial

from ...ir.dtype import INT32, DataType
from ...ir.tir.dot_products import DotProduct
from .value import Value, by_register, register_type

__all__ = ["dot_product"]

_INT8, _INT16 = DataType("int8"), DataType("int16")


def dot_product(form: DotProduct, a: Value, b: Value, total: Value | None = None) -> Value:
    """Give the dot product in each lane, added to a total if there is one."""
    total = a.like(0) if total is None else total
    if a.dtype.lanes > 1 and (found := _instructions(form, a)):
        return by_register(*found, total, a, b)
    products = [
        _part(a, form.left, place) * _part(b, form.right, place) for place in range(form.parts)
    ]
    if form.saturates:
        low, high = _INT16.limits
        pairs = zip(products[::2], products[1::2], strict=True)
        products = [(even + odd).at_least(low).at_most(high) for even, odd in pairs]
    return sum(products, total)


def _part(words: Value, dtype: DataType, place: int) -> Value:
    """Give the integer at a place in each lane, extended to the lane's width."""
    bits = words.dtype.bits
    if dtype.is_signed:
        return words << (bits - (place + 1) * dtype.bits) >> (bits - dtype.bits)
    return words >> place * dtype.bits & (1 << dtype.bits) - 1


def _as_parts(words: Value, element: DataType) -> Value:
    dtype = element.with_lanes(words.dtype.lanes * words.dtype.bits // element.bits)
    return Value(words.emitter, dtype, words.builder.bitcast(words.raw, register_type(dtype)))


def _instructions(form: DotProduct, like: Value) -> tuple[int, Callable[..., Value]] | None:
    """Give the bits of a register, and what adds the dot products of two of them to a third."""
    if like.has("neon"):
        is_alike = form.left is form.right and form.parts == 4
        return (128, partial(_neon, form)) if is_alike and like.has("dotprod") else None
    if not like.has("sse2") and not like.has("sse4.1"):
        return None
    bits = 512 if like.has("avx512bw") else 256 if like.has("avx2") else 128
    if form.saturates:
        return (bits, _saturated) if like.has("sse4.1") else None
    if form.parts == 2:  # With VNNI, LLVM makes one `vpdpwssd` of this.
        return bits, lambda total, a, b: total + _pairs(a, b)
    has_vnni = like.has("avx512vnni" if bits == 512 else "avxvnni") and bits > 128
    is_mixed = form.left is not form.right
    return bits, _vnni if has_vnni and is_mixed else partial(_widened, form)


def _neon(form: DotProduct, total: Value, a: Value, b: Value) -> Value:
    symbol = f"llvm.aarch64.neon.{'sdot' if form.left.is_signed else 'udot'}.v4i32.v16i8"
    return total.emitter.call(symbol, total.dtype, total, _as_parts(a, _INT8), _as_parts(b, _INT8))


def _vnni(total: Value, a: Value, b: Value) -> Value:
    # LLVM 22 declares the factors as bytes, and still reads this older form.
    symbol = f"llvm.x86.avx512.vpdpbusd.{total.dtype.lanes * 32}"
    return total.emitter.call(symbol, total.dtype, total, a, b)


def _pairs(a: Value, b: Value) -> Value:
    """Give `pmaddwd` of two registers: the dot products of pairs of int16."""
    a, b = _as_parts(a, _INT16), _as_parts(b, _INT16)
    name = {8: "sse2.pmadd.wd", 16: "avx2.pmadd.wd", 32: "avx512.pmaddw.d.512"}[a.dtype.lanes]
    return a.emitter.call(f"llvm.x86.{name}", INT32.with_lanes(a.dtype.lanes // 2), a, b)


def _saturated(total: Value, a: Value, b: Value) -> Value:
    lanes = total.dtype.lanes
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[lanes]
    factors = _as_parts(a, _INT8), _as_parts(b, _INT8)
    sums = total.emitter.call(f"llvm.x86.{name}", _INT16.with_lanes(2 * lanes), *factors)
    return total + _pairs(sums, sums.like(1))


def _widened(form: DotProduct, total: Value, a: Value, b: Value) -> Value:
    """Widen the even bytes to int16, and then the odd ones."""
    a, b = _as_parts(a, _INT16), _as_parts(b, _INT16)
    even, odd = (_pairs(_part(a, form.left, at), _part(b, form.right, at)) for at in (0, 1))
    return total + even + odd
