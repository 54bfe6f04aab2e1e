"""Steps that only mark a loop or a block, and so cannot change what is computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir.base import structural_equal
from ...ir.node import Attributes
from ...ir.tir import Block, ForKind, IntImm, PrimExpr
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, ExprRV, LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState

__all__ = ["annotate", "unannotate", "unroll"]


@instruction
def unroll(self: ScheduleBase, loop: LoopRV) -> None:
    """Have a loop of constant extent unrolled when the kernel is compiled.

    `for i in range(4)` becomes `for i in T.unroll(4)`.
    """
    state, sref = self.state, self._loop(loop)
    old = sref.loop
    extent = old.extent
    if not isinstance(extent, IntImm):
        extent = state.analyzer(sref).simplify(extent)
    if not isinstance(extent, IntImm):
        raise Refusal(
            f"the extent `{old.extent}` of {sref} is not constant\n"
            "Split it by a constant factor and unroll the inner loop.",
            sref,
        )
    state.replace(sref, old.replace(extent=extent, kind=ForKind.UNROLLED, thread_binding=None))


@instruction
def annotate(
    self: ScheduleBase, block_or_loop: BlockRV | LoopRV | str, ann_key: str, ann_val: ExprRV | Any
) -> None:
    """Attach a string, a number, an expression, or a list or dict of them."""
    state, sref = self.state, self._sref(block_or_loop)
    value = _annotation(ann_val, self._expression)
    annotations = state.statement(sref).annotations
    updated = annotations.updated({ann_key: value})
    if ann_key in annotations and not structural_equal(annotations[ann_key], updated[ann_key]):
        raise Refusal(
            f"{sref} already has {ann_key!r} set to {annotations[ann_key]!r}\n"
            "Call `unannotate` first.",
            sref,
        )
    _set_annotations(state, sref, updated)


@instruction
def unannotate(self: ScheduleBase, block_or_loop: BlockRV | LoopRV | str, ann_key: str) -> None:
    """Remove an annotation."""
    state, sref = self.state, self._sref(block_or_loop)
    annotations = state.statement(sref).annotations
    if ann_key not in annotations:
        raise Refusal(f"{sref} has no annotation {ann_key!r}", sref)
    _set_annotations(state, sref, annotations.without(ann_key))


def _set_annotations(state: ScheduleState, sref: StmtSRef, annotations: Attributes) -> None:
    old = state.statement(sref)
    new = old.replace(annotations=annotations)
    state.replace(sref, new, {sref.block: new} if isinstance(new, Block) else None)


def _annotation(value: Any, resolve: Callable[[PrimExpr], PrimExpr]) -> Any:
    match value:
        case str() | int() | float():
            return value
        case PrimExpr():
            return resolve(value)
        case list() | tuple():
            return [_annotation(item, resolve) for item in value]
        case dict():
            return {key: _annotation(item, resolve) for key, item in value.items()}
    raise Refusal(
        f"an annotation cannot hold a {type(value).__name__}\n"
        "Use a string, a number, an expression, or a list or dict of them."
    )
