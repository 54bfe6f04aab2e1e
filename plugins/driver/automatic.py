"""Automatic scheduling, with the rules that the plugins give and the target's machine."""

from collections.abc import Callable, Iterator
from functools import partial

from ...ir import tir
from ...ir.arith import sharing_results
from ...ir.error import InvalidTypeError
from ...ir.module import IRModule
from ...ir.target import Target
from ...ir.tir.transform import prim_func_pass
from ...ir.transform import Pass, PassContext
from ...ir.traversal import deep_recursion
from ...schedule.plain_loops import FindBlocks, with_blocks
from ...schedule.rules import Choices, Rule, Verdict, apply_rules
from ...schedule.rules.parts import scheduled_in_parts
from ...schedule.rules.variants import scheduled_with_variant
from ...schedule.schedule import Schedule
from ..registry.manager import plugin_manager
from ..registry.specs import RuleSpec, ScheduleStoreSpec

__all__ = ["AutoSchedule", "auto_schedule", "rule_verdicts"]


def _rules() -> dict[str, Rule]:
    return {spec.name: spec.apply for spec in plugin_manager().by_priority(RuleSpec)}


def _stored(kernel: tir.PrimFunc) -> Iterator[Callable[[Schedule, str], bool]]:
    """Yield a function that replays each ready-made schedule of a kernel."""
    stores = plugin_manager().by_priority(ScheduleStoreSpec)
    return filter(None, (store.find(kernel) for store in stores))


@deep_recursion()
@sharing_results()
def auto_schedule(
    func: tir.PrimFunc | IRModule,
    *,
    choices: Choices | None = None,
    target: Target | str | None = None,
) -> Schedule:
    """Schedule a kernel, or each kernel of a module, for a target: by default the current one.

    The result is an ordinary schedule, whose trace can be read, edited and replayed. A kernel
    with a loop that is not serial, or with the attribute `tir.is_scheduled`, is left as it is.
    One that has been tuned gets its best record, unless `choices` are given. One of plain loops
    is first given blocks, as by `FindBlocks`.
    """
    if not isinstance(func, tir.PrimFunc | IRModule):
        raise InvalidTypeError(
            f"expected a PrimFunc or an IRModule, not {type(func).__name__}\n"
            "For `te` tensors, use `te.create_prim_func`."
        )
    func = with_blocks(func) if isinstance(func, tir.PrimFunc) else FindBlocks()(func)
    sch = Schedule(func, error_render_level="none")
    with Target.of(target) as chosen:
        for name in sch.state.kernel_names():
            if not tir.is_scheduled(kernel := sch.state.kernel(name)):
                sch.work_on(name)
                if choices is not None or not any(replay(sch, name) for replay in _stored(kernel)):
                    apply_rules(sch, _rules(), chosen.machine, choices)
    return sch


def _scheduled(kernel: tir.PrimFunc, choices: Choices | None = None) -> tir.PrimFunc:
    scheduled: tir.PrimFunc = auto_schedule(kernel, choices=choices).mod["main"]
    return scheduled


def rule_verdicts(kernel: tir.PrimFunc) -> list[Verdict]:
    """List the rules that are tried on each block of a kernel. None are, if it has been tuned."""
    choices = Choices()
    if not any(_stored(kernel)):
        scheduled_in_parts(kernel, partial(_scheduled, choices=choices))
    return choices.verdicts


def AutoSchedule() -> Pass:
    """Schedule each kernel that nobody has scheduled."""

    def schedule(function: tir.PrimFunc, module: IRModule, context: PassContext) -> tir.PrimFunc:
        if tir.is_scheduled(function):
            return function
        if any(_stored(function)):
            scheduled = _scheduled(function)
        else:
            by_rules = partial(scheduled_with_variant, schedule=_scheduled)
            scheduled = scheduled_in_parts(function, by_rules)
        return scheduled.with_attr("tir.is_scheduled", True)

    made: Pass = prim_func_pass(schedule, name="tir.AutoSchedule")
    return made
