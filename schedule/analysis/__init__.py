"""The one dependence analysis, which all primitives and lowering share.

It works from the real accesses, never from the labels or the regions that blocks declare. Each
question is first tried with polynomials and intervals, then put to isl. What stays unproven gets
the cautious answer: accesses may conflict, and cells may be unwritten.
"""

from .accesses import EFFECTS, Access
from .collection import Enclosing, collect_accesses
from .conflicts import (
    Conflict,
    Order,
    are_instances_distinct,
    conflict_between,
    differing,
    earlier,
    find_conflict,
)
from .coverage import first_uncovered_read, is_covered
from .legality import (
    broken_loop_kind,
    changes_under,
    hoisting_conflict,
    iteration_conflict,
    reordering_conflict,
    runs_only_first,
    unsafe_loops,
)
from .out_of_bounds import is_out_of_bounds
from .paths import enclosing_of, with_descendant
from .privacy import allocation_sites
from .reductions import Pick, Reduction, pick_of, reduction_of

__all__ = [
    "EFFECTS",
    "Access",
    "Conflict",
    "Enclosing",
    "Order",
    "Pick",
    "Reduction",
    "allocation_sites",
    "are_instances_distinct",
    "broken_loop_kind",
    "changes_under",
    "collect_accesses",
    "conflict_between",
    "differing",
    "earlier",
    "enclosing_of",
    "find_conflict",
    "first_uncovered_read",
    "hoisting_conflict",
    "is_covered",
    "is_out_of_bounds",
    "iteration_conflict",
    "pick_of",
    "reduction_of",
    "reordering_conflict",
    "runs_only_first",
    "unsafe_loops",
    "with_descendant",
]
