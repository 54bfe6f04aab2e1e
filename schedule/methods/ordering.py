"""Changing the order in which iterations run."""

from __future__ import annotations

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..primitives import loop_kinds
from ..primitives.decompose_reduction import decompose_reduction
from ..primitives.iterators import reorder_block_iter_var
from ..primitives.reorder import reorder

__all__ = ["OrderingMethods"]


class OrderingMethods(ScheduleBase):
    @instruction
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put some loops of one nest in this order. The loops between them keep their places."""
        reorder(self.state, [self._loop(loop) for loop in ordered_loops])

    @instruction
    def reorder_block_iter_var(self, block: BlockRV | str, new_order: list[int]) -> None:
        """List a block's iterators in this order, given by their places now."""
        reorder_block_iter_var(self.state, self._block(block), self._integers(new_order))

    @instruction
    def parallel(self, loop: LoopRV) -> None:
        """Spread a loop's iterations over threads."""
        loop_kinds.parallel(self.state, self._loop(loop))

    @instruction
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop's iterations as the lanes of a vector, one statement after another."""
        loop_kinds.vectorize(self.state, self._loop(loop))

    @instruction
    def decompose_reduction(
        self, block: BlockRV | str, loop: LoopRV, name: str | None = None
    ) -> BlockRV:
        """Move a block's init into a new block, `<block>_init`, just before one of its loops.

        The old block is renamed `<block>_update`.
        """
        init = decompose_reduction(self.state, self._block(block), self._loop(loop), name)
        return self._block_handle(init)
