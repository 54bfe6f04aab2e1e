"""Accesses that are sure to leave their buffer."""

from ...ir import tir
from ...ir.tir import PrimExpr
from .collection import Enclosing, collect_accesses
from .integer_sets import Instance, Space, find_point, is_subset

__all__ = ["is_out_of_bounds"]

_BUDGET = 20_000
"""In isl's operations. It is small, since run-time checks catch what is not proven."""


def is_out_of_bounds(index: PrimExpr, extent: PrimExpr, enclosing: Enclosing) -> bool:
    """Tell whether an index leaves `range(extent)` for every size at which it is reached at all."""
    probe = tir.BufferStore(tir.decl_buffer((1, 1)), tir.const(0.0), (index, extent))
    access = collect_accesses(probe, enclosing)[-1]
    assert access.indices is not None
    position, limit = access.indices
    space = Space(frozenset())
    reached, missing = Instance(space, access.domain), Instance(space, access.domain)

    def outside(instance: Instance) -> str:
        value = instance.value(position)
        return f"({value} < 0 or {value} >= {instance.value(limit)})"

    runs = reached.exists()
    # isl takes `n * n`, or a condition that it cannot read, for a free value, and so would reach
    # dead code. A miss by constants is a mistake even there.
    if not reached.is_exact and None in (position.constant, limit.constant):
        return False
    always = outside(reached)
    if find_point(space, [runs], ["0 = 0"]).point is None:
        return False
    runs = " and ".join([runs, *space.axioms])
    somewhere = f"{missing.exists()} and {outside(missing)}"
    if names := missing.own_names():
        somewhere = f"exists ({', '.join(names)} : {somewhere})"
    options = [always, somewhere] if missing.is_certain else [always]
    return is_subset(space.dimensions([missing]), runs, options, _BUDGET)
