"""Running a loop's iterations at once, on threads or in the lanes of a vector."""

from __future__ import annotations

from ...ir.tir import ForKind, Stmt
from ..analysis import Enclosing, broken_loop_kind, iteration_conflict
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import LoopRV
from ..sref import StmtSRef
from ..state import ScheduleState

__all__ = ["bind", "parallel", "require_loop_kinds", "surroundings", "vectorize"]


@instruction
def parallel(self: ScheduleBase, loop: LoopRV) -> None:
    """Spread a loop's iterations over threads.

    `for i in range(n)` becomes `for i in T.parallel(n)`.
    """
    _set_kind(self.state, self._loop(loop), ForKind.PARALLEL)


@instruction
def vectorize(self: ScheduleBase, loop: LoopRV) -> None:
    """Run a loop's iterations as the lanes of a vector, one statement after another.

    `for i in range(8)` becomes `for i in T.vectorized(8)`.
    """
    _set_kind(self.state, self._loop(loop), ForKind.VECTORIZED)


@instruction
def bind(self: ScheduleBase, loop: LoopRV, thread_axis: str) -> None:
    """Refuse: thread axes belong to GPUs."""
    sref = self._loop(loop)
    raise Refusal(
        f"{sref} cannot be bound to {thread_axis!r}, since tirjit compiles only for CPUs\n"
        "Use `parallel` for threads, and `vectorize` for lanes.",
        sref,
    )


def _set_kind(state: ScheduleState, sref: StmtSRef, kind: ForKind) -> None:
    lockstep = kind is ForKind.VECTORIZED
    if conflict := iteration_conflict(sref.loop, surroundings(state, sref), lockstep=lockstep):
        raise Refusal(
            f"the iterations of {sref} cannot run {'as vector lanes' if lockstep else 'at once'}: "
            f"{conflict}\n"
            "Choose a loop whose iterations write different cells. For a reduction, use `rfactor`.",
            sref,
        )
    loop = sref.loop.replace(kind=kind, thread_binding=None)
    # Only a vectorized loop relies on the order of the loops inside it.
    if any(getattr(above.stmt, "kind", None) is ForKind.VECTORIZED for above in sref.ancestors()):
        require_loop_kinds(state, sref, loop)
    state.replace(sref, loop)


def surroundings(state: ScheduleState, sref: StmtSRef) -> Enclosing:
    """Give what the analysis needs to know of a statement's place."""
    return [state.function(sref), *state.enclosing(sref)]


def require_loop_kinds(state: ScheduleState, sref: StmtSRef, replacement: Stmt) -> None:
    """Refuse a replacement that makes a parallel or vectorized loop, in it or around it, unsafe."""
    if reason := broken_loop_kind(state.statement(sref), surroundings(state, sref), replacement):
        raise Refusal(f"{reason}\nTake this step before `parallel` and `vectorize`.", sref)
