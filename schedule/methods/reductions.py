"""Reshaping reductions."""

from __future__ import annotations

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..primitives.rfactor import rfactor

__all__ = ["ReductionMethods"]


class ReductionMethods(ScheduleBase):
    @instruction
    def rfactor(self, loop: LoopRV, factor_axis: int, name: str | None = None) -> BlockRV:
        """Give each iteration of a reduction loop its own total, in a new block `<block>_rf`.

        The totals are in a buffer with one more axis, at `factor_axis`. The old block adds them up.
        """
        return self._block_handle(rfactor(self.state, self._loop(loop), factor_axis, name))
