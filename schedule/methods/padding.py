"""Adding padding, and taking it out of the way."""

from __future__ import annotations

from ..base import ScheduleBase, instruction
from ..handles import BlockRV, LoopRV
from ..primitives.decompose_padding import decompose_padding
from ..primitives.pad_einsum import pad_einsum

__all__ = ["PaddingMethods"]


class PaddingMethods(ScheduleBase):
    @instruction
    def pad_einsum(self, block: BlockRV | str, padding: list[int]) -> None:
        """Round each iterator's extent up to a multiple, with new buffers `<buffer>_pad`."""
        pad_einsum(self.state, self._block(block), self._integers(padding))

    @instruction
    def decompose_padding(
        self, block: BlockRV | str, loop: LoopRV, name: str | None = None
    ) -> BlockRV:
        """Write the padding in a new block `<block>_pad_const`, just before one of the loops.

        The old block then runs only where it has real values.
        """
        border = decompose_padding(self.state, self._block(block), self._loop(loop), name)
        return self._block_handle(border)
