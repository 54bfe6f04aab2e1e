"""Asking the executor to let the intermediates of a function share memory.

The executor plans from the final program, so no later pass can make the plan stale.
"""

from typing import Any

from ...ir import relax
from ...ir.relax.transform import function_pass
from ...ir.transform import Pass

__all__ = ["PLANNED", "StaticPlanBlockMemory", "output_types"]

PLANNED = "relax.plan_memory"


def StaticPlanBlockMemory() -> Pass:
    """Have the intermediates of each function share an arena that is reused from call to call."""
    made: Pass = function_pass(
        lambda function, module, context: function.with_attr(PLANNED, True),
        name="StaticPlanBlockMemory",
    )
    return made


def output_types(call: relax.Call) -> tuple[Any, ...]:
    """Give the types of the tensors that a `call_tir` or a `call_dps_packed` fills."""
    held = call.sinfo_args[0]
    return held.fields if isinstance(held, relax.TupleStructInfo) else (held,)
