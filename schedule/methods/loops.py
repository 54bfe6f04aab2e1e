"""Splitting, fusing, merging and partitioning loops."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.tir import PrimExpr, op
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, ExprRV, LoopRV, SampleRV
from ..primitives import loops as primitives, sequences
from ..primitives.sampling import INFERRED

__all__ = ["LoopMethods"]


class LoopMethods(ScheduleBase):
    @instruction
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[ExprRV | int | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Split loop `i` into `i_0`, `i_1` and so on, with these extents. One may be None.

        If the factors may overshoot the extent, the blocks below get a predicate. They get it even
        with `disable_predication`, which therefore changes nothing.
        """
        sref = self._loop(loop)
        nest = primitives.split(self.state, sref, self._factors(factors), preserve_unit_iters)
        return [self._loop_handle(each) for each in nest]

    @instruction
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Fuse consecutive loops `i` and `j`, or more, into `i_j_fused`."""
        srefs = [self._loop(loop) for loop in loops]
        return self._loop_handle(primitives.fuse(self.state, srefs, preserve_unit_iters))

    @instruction
    def add_unit_loop(self, block_or_loop: BlockRV | LoopRV | str) -> LoopRV:
        """Put a loop `u` of one iteration around a block or a loop."""
        return self._loop_handle(primitives.add_unit_loop(self.state, self._sref(block_or_loop)))

    @instruction
    def merge(self, *loops: LoopRV) -> LoopRV:
        """Run the bodies of loops with equal ranges in one loop, `<first loop>_m`."""
        return self._loop_handle(sequences.merge(self.state, [self._loop(loop) for loop in loops]))

    @instruction
    def loop_partition(
        self, loop: LoopRV, factors: Sequence[ExprRV | int | None], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        """Cut loop `i` into consecutive loops `i0`, `i1` and so on, of these lengths.

        What is left goes to the one that is None, or else to one more loop at the end.
        """
        sref, lengths = self._loop(loop), self._factors(factors)
        parts = sequences.loop_partition(self.state, sref, lengths, preserve_unit_iters)
        return [self._loop_handle(each) for each in parts]

    def _factors(self, factors: Sequence[ExprRV | int | None]) -> list[PrimExpr | None]:
        if not isinstance(factors, list | tuple):
            raise Refusal(f"the factors are a list such as [None, 8], not {factors!r}")
        return [self._factor(factor) for factor in factors]

    def _factor(self, factor: ExprRV | int | None) -> PrimExpr | None:
        value = None if factor is None else self._expression(factor)
        return None if isinstance(factor, SampleRV) and op.is_constant(value, INFERRED) else value
