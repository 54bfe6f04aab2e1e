"""Choosing where a block is computed."""

from __future__ import annotations

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..primitives import compute_at, inline

__all__ = ["MovingMethods"]


class MovingMethods(ScheduleBase):
    @instruction
    def compute_at(
        self,
        block: BlockRV | str,
        loop: LoopRV,
        preserve_unit_loops: bool = False,
        index: int = -1,
    ) -> None:
        """Move a producer into a loop, to compute what each iteration's consumers need.

        `index` is its place in the loop's body: -1 for the last that is allowed, -2 for the first.
        """
        place = self._location(loop)
        compute_at.compute_at(self.state, self._block(block), place, preserve_unit_loops, index)

    @instruction
    def reverse_compute_at(
        self,
        block: BlockRV | str,
        loop: LoopRV,
        preserve_unit_loops: bool = False,
        index: int = -1,
    ) -> None:
        """Move a consumer into a loop, to use what each iteration's producers have finished.

        `index` is its place in the loop's body: -1 for the last that is allowed, -2 for the first.
        """
        sref, place = self._block(block), self._location(loop)
        compute_at.reverse_compute_at(self.state, sref, place, preserve_unit_loops, index)

    @instruction
    def compute_inline(self, block: BlockRV | str) -> None:
        """Put a block's value in the place of every read of its buffer, and remove both."""
        inline.compute_inline(self.state, self._block(block))

    @instruction
    def reverse_compute_inline(self, block: BlockRV | str) -> None:
        """Make a block's store part of its producer, and remove the buffer between them."""
        inline.reverse_compute_inline(self.state, self._block(block))
