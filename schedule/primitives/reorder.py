"""Changing the order of the loops in a nest."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.tir import For, uses_any
from ...ir.tir.nests import nested
from ..analysis import Enclosing, changes_under, reordering_conflict
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import LoopRV
from ..sref import StmtSRef
from .loop_kinds import surroundings
from .placement import replace_keeping_handles, require_perfect_nest

__all__ = ["reorder"]


@instruction
def reorder(self: ScheduleBase, *ordered_loops: LoopRV) -> None:
    """Put some loops of one nest in this order. The loops between them keep their places.

    With `k, i`, the nest `for i: for j: for k:` becomes `for k: for j: for i:`.
    """
    state, ordered = self.state, [self._loop(loop) for loop in ordered_loops]
    if len(set(ordered)) < len(ordered):
        repeated = next(sref for sref in ordered if ordered.count(sref) > 1)
        raise Refusal(f"{repeated} is listed more than once", repeated)
    if len(ordered) < 2:
        return
    chain = _perfect_nest(ordered)
    moved = iter(ordered)
    permuted = [next(moved) if sref in ordered else sref for sref in chain]
    if permuted == chain:
        return
    old, new = [sref.loop for sref in chain], [sref.loop for sref in permuted]
    enclosing = surroundings(state, chain[0])
    _require_independent_bounds(old[0], enclosing, new)
    if conflict := reordering_conflict(old, new, enclosing):
        raise Refusal(
            f"the new order may not swap accesses that depend on each other: {conflict}\n"
            "Keep the loops that carry this dependence in their order.",
            chain[0],
        )
    replace_keeping_handles(state, chain[0], nested(new, old[-1].body))


def _perfect_nest(loops: Sequence[StmtSRef]) -> list[StmtSRef]:
    """List the loops from the outermost of these to the innermost, those in between too."""
    innermost = max(loops, key=lambda sref: sum(1 for _ in sref.ancestors()))
    around = [*innermost.loops(), innermost]
    for sref in loops:
        if sref not in around:
            raise Refusal(
                f"{sref} and {innermost} are not in one nest, with no block between them", sref
            )
    chain = around[min(map(around.index, loops)) :]
    require_perfect_nest(chain, "Reorder loops before moving other blocks under them.")
    return chain


def _require_independent_bounds(top: For, enclosing: Enclosing, new: Sequence[For]) -> None:
    for place, loop in enumerate(new):
        for inner in new[place + 1 :]:
            if uses_any(loop.min, {inner.loop_var}) or uses_any(loop.extent, {inner.loop_var}):
                raise Refusal(
                    f"the range of loop `{loop.loop_var.name}` depends on "
                    f"`{inner.loop_var.name}`, so it cannot go outside that loop",
                    loop,
                )
        if changes_under(top, enclosing, loop.min, loop.extent):
            raise Refusal(
                f"the range of loop `{loop.loop_var.name}` may change while the nest runs", loop
            )
