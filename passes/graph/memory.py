"""Asking the executor to let the intermediates of a function share memory.

The executor plans from the final program, so no later pass can make the plan stale.
"""

from ...ir.relax.transform import function_pass
from ...ir.transform import Pass

__all__ = ["PLANNED", "StaticPlanBlockMemory"]

PLANNED = "relax.plan_memory"


def StaticPlanBlockMemory() -> Pass:
    """Have the intermediates of each function share an arena that is reused from call to call."""
    made: Pass = function_pass(
        lambda function, module, context: function.with_attr(PLANNED, True),
        name="StaticPlanBlockMemory",
    )
    return made
