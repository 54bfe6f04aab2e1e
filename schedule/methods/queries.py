"""Finding blocks and loops."""

from __future__ import annotations

from collections.abc import Iterable

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..scope import accessed_regions
from ..sref import StmtSRef

__all__ = ["QueryMethods"]


class QueryMethods(ScheduleBase):
    def has_block(self, name: str, func_name: str | None = None) -> bool:
        return name in self.state.blocks_of(self._function_name(func_name))

    @instruction
    def get_loops(self, block: BlockRV | str) -> list[LoopRV]:
        """List the loops between a block and the block around it, outermost first."""
        return [self._loop_handle(loop) for loop in self._block(block).loops()]

    @instruction
    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV | str) -> list[BlockRV]:
        """List the blocks under a block or a loop, but not those nested in them."""
        return self._block_handles(self.state.child_blocks(self._sref(block_or_loop)))

    @instruction
    def get_producers(self, block: BlockRV | str) -> list[BlockRV]:
        """List the earlier blocks of its scope that write a buffer which a block accesses."""
        sref = self._block(block)
        root = sref.scope_root()
        return self._block_handles(self.state.get_block_scope(root).producers(sref) if root else ())

    @instruction
    def get_consumers(self, block: BlockRV | str) -> list[BlockRV]:
        """List the later blocks of its scope that access a buffer which a block writes."""
        sref = self._block(block)
        root = sref.scope_root()
        return self._block_handles(self.state.get_block_scope(root).consumers(sref) if root else ())

    @instruction
    def get_output_blocks(self, scope_block: BlockRV | str) -> list[BlockRV]:
        """List a block's children that write a buffer which it does not allocate."""
        root = self._block(scope_block)
        local = {buffer.data for buffer in root.block.alloc_buffers}
        return self._block_handles(
            child
            for child in self.state.child_blocks(root)
            if any(region.buffer.data not in local for region in accessed_regions(child)[1])
        )

    def _block_handles(self, srefs: Iterable[StmtSRef]) -> list[BlockRV]:
        return [self._block_handle(sref) for sref in srefs]
