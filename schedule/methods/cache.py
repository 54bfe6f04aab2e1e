"""Staging buffers."""

from __future__ import annotations

from ...ir.tir import Buffer
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..primitives import cache
from ..primitives.cache_padded import cache_padded
from ..primitives.iterators import cache_index
from ..primitives.pack import pack
from ..primitives.rolling_buffer import rolling_buffer
from ..sref import StmtSRef

__all__ = ["CacheMethods", "index_among"]


class CacheMethods(ScheduleBase):
    @instruction
    def cache_read(
        self,
        block: BlockRV | str,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: list[BlockRV | str] | None = None,
        name: str | None = None,
    ) -> BlockRV:
        """Have readers of a buffer, or only `consumer_blocks`, read a copy. Give its block."""
        sref = self._block(block)
        index = index_among(sref, "reads", read_buffer_index)
        self._record(read_buffer_index=index)
        consumers = [self._block(each) for each in consumer_blocks or ()]
        copy = cache.cache_read(self.state, sref, index, storage_scope, consumers, name)
        return self._block_handle(copy)

    @instruction
    def cache_padded(
        self, block: BlockRV | str, read_buffer_index: int | str | Buffer, name: str | None = None
    ) -> BlockRV:
        """Make a stage of `if_then_else(in range, A[...], constant)`, and give its block."""
        sref = self._block(block)
        index = index_among(sref, "reads", read_buffer_index)
        self._record(read_buffer_index=index)
        return self._block_handle(cache_padded(self.state, sref, index, name))

    @instruction
    def pack(
        self,
        block: BlockRV | str,
        read_buffer_index: int | str | Buffer,
        loop: LoopRV | None = None,
        storage_scope: str = "local",
        name: str | None = None,
    ) -> BlockRV:
        """Copy an operand, just inside `loop`, into the order in which the inner loops read it."""
        sref = self._block(block)
        index = index_among(sref, "reads", read_buffer_index)
        self._record(read_buffer_index=index)
        place = None if loop is None else self._loop(loop)
        return self._block_handle(pack(self.state, sref, index, place, storage_scope, name))

    @instruction
    def cache_write(
        self,
        block: BlockRV | str,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: list[BlockRV | str] | None = None,
        name: str | None = None,
        at: LoopRV | None = None,
    ) -> BlockRV:
        """Have a block write a new buffer, which `consumer_blocks` read. Give the copy back.

        Old values that are needed get copied in first, by a block `<copy>_load`. With `at`, both
        copies are made in each iteration of that loop, even inside a reduction.
        """
        sref = self._block(block)
        index = index_among(sref, "writes", write_buffer_index)
        self._record(write_buffer_index=index)
        consumers = [self._block(each) for each in consumer_blocks or ()]
        loop = None if at is None else self._loop(at)
        copy = cache.cache_write(self.state, sref, index, storage_scope, consumers, name, loop)
        return self._block_handle(copy)

    @instruction
    def cache_inplace(
        self, block: BlockRV | str, read_buffer_index: int | str | Buffer, storage_scope: str
    ) -> list[BlockRV]:
        """Have a block update a copy of a buffer. Give the blocks that copy in and out."""
        sref = self._block(block)
        index = index_among(sref, "reads", read_buffer_index)
        self._record(read_buffer_index=index)
        copies = cache.cache_inplace(self.state, sref, index, storage_scope)
        return [self._block_handle(copy) for copy in copies]

    @instruction
    def cache_index(
        self, block: BlockRV | str, storage_scope: str, cse_thresh: int = 0
    ) -> list[BlockRV]:
        """Have a block look its costly indices up in tables. Give the blocks that fill them."""
        threshold = self._integer(cse_thresh)
        tables = cache_index(self.state, self._block(block), storage_scope, threshold)
        return [self._block_handle(table) for table in tables]

    @instruction
    def rolling_buffer(self, block: BlockRV | str, write_buffer_index: int | str | Buffer) -> None:
        """Have overlapping tiles of a producer share its output, in a buffer that wraps round."""
        sref = self._block(block)
        index = index_among(sref, "writes", write_buffer_index)
        self._record(write_buffer_index=index)
        buffer = cache.declared_buffer(sref, sref.block.writes, index, "write")
        rolling_buffer(self.state, sref, buffer)


def index_among(block: StmtSRef, field: str, buffer: int | str | Buffer) -> int:
    """Find a buffer, which may be given by name, among a block's reads or writes."""
    if not isinstance(buffer, str | Buffer):
        return buffer
    for index, region in enumerate(getattr(block.block, field)):
        if region.buffer is buffer or region.buffer.name == buffer:
            return index
    name = buffer if isinstance(buffer, str) else buffer.name
    raise Refusal(f"`{name}` is not among the {field} of {block}", block)
