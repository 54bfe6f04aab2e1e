"""Staging buffers."""

from __future__ import annotations

from ...ir.tir import Buffer
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..primitives import cache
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
    def cache_write(
        self,
        block: BlockRV | str,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        consumer_blocks: list[BlockRV | str] | None = None,
        name: str | None = None,
    ) -> BlockRV:
        """Have a block write a new buffer, which `consumer_blocks` read. Give the copy back."""
        sref = self._block(block)
        index = index_among(sref, "writes", write_buffer_index)
        self._record(write_buffer_index=index)
        consumers = [self._block(each) for each in consumer_blocks or ()]
        copy = cache.cache_write(self.state, sref, index, storage_scope, consumers, name)
        return self._block_handle(copy)


def index_among(block: StmtSRef, field: str, buffer: int | str | Buffer) -> int:
    """Find a buffer, which may be given by name, among a block's reads or writes."""
    if not isinstance(buffer, str | Buffer):
        return buffer
    for index, region in enumerate(getattr(block.block, field)):
        if region.buffer is buffer or region.buffer.name == buffer:
            return index
    name = buffer if isinstance(buffer, str) else buffer.name
    raise Refusal(f"`{name}` is not among the {field} of {block}", block)
