"""Marking loops and blocks."""

from __future__ import annotations

from typing import Any

from ...ir.tir import PrimExpr
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, ExprRV, LoopRV
from ..primitives import annotation

__all__ = ["AnnotationMethods"]


class AnnotationMethods(ScheduleBase):
    @instruction
    def unroll(self, loop: LoopRV) -> None:
        """Have a loop of constant extent unrolled when the kernel is compiled."""
        annotation.unroll(self.state, self._loop(loop))

    @instruction
    def annotate(
        self, block_or_loop: BlockRV | LoopRV | str, ann_key: str, ann_val: ExprRV | Any
    ) -> None:
        """Attach a string, a number, an expression, or a list or dict of them."""
        value = self._annotation(ann_val)
        annotation.annotate(self.state, self._sref(block_or_loop), ann_key, value)

    @instruction
    def unannotate(self, block_or_loop: BlockRV | LoopRV | str, ann_key: str) -> None:
        """Remove an annotation."""
        annotation.unannotate(self.state, self._sref(block_or_loop), ann_key)

    def _annotation(self, value: Any) -> Any:
        match value:
            case str() | int() | float():
                return value
            case PrimExpr():
                return self._expression(value)
            case list() | tuple():
                return [self._annotation(item) for item in value]
            case dict():
                return {key: self._annotation(item) for key, item in value.items()}
        raise Refusal(
            f"an annotation cannot hold a {type(value).__name__}\n"
            "Use a string, a number, an expression, or a list or dict of them."
        )
