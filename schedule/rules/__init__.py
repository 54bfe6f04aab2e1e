"""Automatic scheduling. Rules look at how a block accesses memory, and take public steps."""

from .automatic import apply_rules
from .contraction import schedule_contraction
from .elementwise import schedule_elementwise
from .fallback import schedule_as_written
from .nest import Nest
from .reduction import schedule_reduction
from .rule import Choices, Host, Machine, Rule, Stage

__all__ = ["BUILTIN_RULES", "Choices", "Host", "Machine", "Nest", "Rule", "Stage", "apply_rules"]

BUILTIN_RULES: dict[str, Rule] = {
    "tirjit.elementwise": schedule_elementwise,
    "tirjit.contraction": schedule_contraction,
    "tirjit.reduction": schedule_reduction,
    "tirjit.as_written": schedule_as_written,
}
"""In the order in which they are tried."""
