"""What a schedule hands out in place of blocks, loops and sampled numbers.

A handle has no content. Each schedule keeps its own table of them, so that a trace can be
replayed on another program, and a copy of a schedule understands the handles of the original.
"""

from ..ir.tir import PrimExpr, Var

__all__ = ["BlockRV", "ExprRV", "Handle", "LoopRV", "SampleRV"]


class _StatementRV:
    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}(0x{id(self):x})"


class BlockRV(_StatementRV):
    """A handle on a block."""


class LoopRV(_StatementRV):
    """A handle on a loop."""


class SampleRV(Var):
    """A handle on a sampled number."""


ExprRV = PrimExpr
"""An expression over sampled numbers."""

Handle = BlockRV | LoopRV | SampleRV
