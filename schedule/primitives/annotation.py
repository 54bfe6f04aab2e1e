"""Steps that only mark a loop or a block, and so cannot change what is computed."""

from __future__ import annotations

from typing import Any

from ...ir.base import structural_equal
from ...ir.node import Attributes
from ...ir.tir import Block, ForKind, IntImm
from ..error import Refusal
from ..sref import StmtSRef
from ..state import ScheduleState

__all__ = ["annotate", "unannotate", "unroll"]


def unroll(state: ScheduleState, sref: StmtSRef) -> None:
    """`for i in range(4)` becomes `for i in T.unroll(4)`."""
    loop = sref.loop
    extent = loop.extent
    if not isinstance(extent, IntImm):
        extent = state.analyzer(sref).simplify(extent)
    if not isinstance(extent, IntImm):
        raise Refusal(
            f"the extent `{loop.extent}` of {sref} is not constant\n"
            "Split it by a constant factor and unroll the inner loop.",
            sref,
        )
    state.replace(sref, loop.replace(extent=extent, kind=ForKind.UNROLLED, thread_binding=None))


def annotate(state: ScheduleState, sref: StmtSRef, key: str, value: Any) -> None:
    """Add an annotation. Giving a key the value that it has already does nothing."""
    annotations = state.statement(sref).annotations
    if not isinstance(key, str):
        raise Refusal(f"the key of an annotation is a string, not {key!r}")
    updated = annotations.updated({key: value})
    if key in annotations and not structural_equal(annotations[key], updated[key]):
        raise Refusal(
            f"{sref} already has {key!r} set to {annotations[key]!r}\nCall `unannotate` first.",
            sref,
        )
    _set_annotations(state, sref, updated)


def unannotate(state: ScheduleState, sref: StmtSRef, key: str) -> None:
    annotations = state.statement(sref).annotations
    if not isinstance(key, str) or key not in annotations:
        raise Refusal(f"{sref} has no annotation {key!r}", sref)
    _set_annotations(state, sref, annotations.without(key))


def _set_annotations(state: ScheduleState, sref: StmtSRef, annotations: Attributes) -> None:
    old = state.statement(sref)
    new = old.replace(annotations=annotations)
    state.replace(sref, new, {sref.block: new} if isinstance(new, Block) else None)
