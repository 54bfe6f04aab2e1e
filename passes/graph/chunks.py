"""Taking the rows of a product with constant weights a chunk at a time, to bound its workspace."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.dtype import INT64
from ...ir.machine import Machine
from ...ir.tir import PrimExpr, Stmt, op
from ...ir.tir.nests import KEEP_SERIAL
from .stages import serial

__all__ = ["Chunks", "chunks_for"]

_CACHED_CHUNK = 24
"""Rows in a chunk whose weights stay in L2: a few register tiles, so that it fits beside them."""
_STREAMED_CHUNK = 48
"""Rows whose products take long enough to hide the streaming of their weights."""
_SHARED_CHUNK = 96
"""Rows in a chunk on which all threads work together."""
_CHUNKS_PER_THREAD = 4


class Chunks(NamedTuple):
    size: int
    is_serial: bool
    """Whether threads share each stage of a chunk, as opposed to taking whole chunks."""

    def over(self, total: PrimExpr, body: Callable[[PrimExpr, PrimExpr], Stmt]) -> Stmt:
        """Give the loop over the chunks of some rows. `body` takes the first, and their number."""

        def chunk(number: PrimExpr) -> Stmt:
            first, rows = number * self.size, tir.const(self.size, INT64)
            is_even = op.is_constant(total % rows, 0)
            return body(first, rows if is_even else op.minimum(rows, total - first))

        loop = serial("chunk", simplify_index(op.ceildiv(total, self.size)), chunk)
        is_marked = self.is_serial and isinstance(loop, tir.For)
        return loop.replace(annotations={KEEP_SERIAL: 1}) if is_marked else loop


def chunks_for(rows: int | None, weight_bytes: int, machine: Machine) -> Chunks:
    is_cached = weight_bytes <= machine.resident_bytes
    own = _CACHED_CHUNK if is_cached else _STREAMED_CHUNK
    if rows is None:
        return Chunks(own if is_cached else _SHARED_CHUNK, not is_cached)
    is_serial = rows < own * _CHUNKS_PER_THREAD * machine.threads
    return Chunks(_even_chunk(rows, _SHARED_CHUNK if is_serial else own), is_serial)


def _even_chunk(rows: int, wanted: int) -> int:
    """Give a size near the wanted one that divides the rows, or leaves no small last chunk."""
    near = range(wanted * 2 // 3, wanted * 4 // 3 + 1)
    divisors = [size for size in near if rows % size == 0]
    even = -(-rows // -(-rows // wanted))
    return min(divisors, key=lambda size: abs(size - wanted), default=even)
