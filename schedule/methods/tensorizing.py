"""Making tiles into blocks, and handing them to micro-kernels."""

from __future__ import annotations

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..primitives.blockize import blockize, blockize_blocks
from ..primitives.tensorize import tensorize

__all__ = ["TensorizingMethods"]


class TensorizingMethods(ScheduleBase):
    @instruction
    def blockize(
        self,
        target: LoopRV | BlockRV | str | list[BlockRV | str],
        preserve_unit_iters: bool = True,
    ) -> BlockRV:
        """Make a block, `<block>_o`, of a loop. Or make one of blocks that follow one another."""
        if isinstance(target, LoopRV):
            return self._block_handle(blockize(self.state, self._loop(target), preserve_unit_iters))
        blocks = target if isinstance(target, list | tuple) else [target]
        return self._block_handle(blockize_blocks(self.state, list(map(self._block, blocks))))

    @instruction
    def tensorize(
        self,
        block_or_loop: BlockRV | LoopRV | str,
        tensor_intrin: str,
        preserve_unit_iters: bool = True,
    ) -> None:
        """Replace a block's body, or a loop, by the named `TensorIntrin` that describes it."""
        tensorize(self.state, self._sref(block_or_loop), tensor_intrin, preserve_unit_iters)
