"""Automatic scheduling. Rules look at how a block accesses memory, and take public steps.

`rule` defines a rule, and `automatic` applies the rules to a kernel, helped by `graph`, `inlining`,
`parts` and `variants`. The rules are `elementwise`, `contraction`, `reduction` and `fallback`,
which share `nest` and `tiles`. A contraction's register tile is chosen in `contraction_plan`, its
cache blocks in `contraction_blocks`, its operands' copies in `packing`, and the rows of a chain of
them in `bands`. CPUs are described in `ir.machine`.
"""

from .automatic import apply_rules
from .contraction import schedule_contraction
from .elementwise import schedule_elementwise
from .fallback import schedule_as_written
from .nest import Nest
from .reduction import schedule_reduction
from .rule import Choices, Host, Machine, Rule, Stage, Verdict

__all__ = [
    "BUILTIN_RULES",
    "Choices",
    "Host",
    "Machine",
    "Nest",
    "Rule",
    "Stage",
    "Verdict",
    "apply_rules",
]

BUILTIN_RULES: dict[str, Rule] = {
    "tirjit.elementwise": schedule_elementwise,
    "tirjit.contraction": schedule_contraction,
    "tirjit.reduction": schedule_reduction,
    "tirjit.as_written": schedule_as_written,
}
"""In the order in which they are tried."""
