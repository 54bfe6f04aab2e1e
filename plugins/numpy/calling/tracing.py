"""Evaluating one call, again and again with what each attempt has learnt, until it settles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from ....backends.calling.overlap import overlap
from ....backends.tensor import as_numpy
from ....ir import tir
from ....ir.arith import sharing_results
from ....ir.error import TirjitError
from ....ir.tir import PrimFunc
from ....ir.traversal import deep_recursion
from ..errors import TooLong, Unsupported
from ..functions.table import refresh
from ..program.builder import EMPTY_LIST, WRONG_GUESS, Builder
from ..program.emission import optimized, prim_func_of
from ..program.statements import Body
from ..python.evaluator import Evaluator
from ..python.inputs import History, Inputs, Plan
from ..sources import Argument, Source
from .outputs import Outputs
from .te_kernels import te_kernel

__all__ = ["Start", "Trace", "traced"]

Start = Callable[["Trace"], Source]
"""Evaluates the code, and gives the source of what the call returns."""

_MOST_TIES = 4
"""Attempts that tie sizes, which only saves guards. A constant array has new sizes in each."""


class Trace:
    """One attempt."""

    def __init__(self, name: str, values: Sequence[Any], history: History, plan: Plan) -> None:
        self.name, self.builder, self.outputs = name, Builder(), Outputs()
        self.inputs = Inputs(self.builder, history, plan)
        self.evaluator = self.outputs.evaluator = Evaluator(self.inputs, self.outputs.on_raise)
        self.arguments = [history.sources.setdefault(k, Argument(k)) for k in range(len(values))]
        self.inputs.examples |= zip(self.arguments, values, strict=True)
        self.failure: Unsupported | None = None
        self.result: Source
        self.value: Any = None
        """What the function has returned, as a symbolic value."""
        self.never_returns = False

    @cached_property
    def body(self) -> Body:
        inputs = {each.buffer for each in self.inputs.arrays}
        results = {each.buffer for each in self.outputs.results}
        return optimized(self.builder, inputs, results)

    @cached_property
    def written(self) -> list[int]:
        """The places of the arrays that the kernel changes."""
        writes = {buffer for each in self.builder.body for buffer in each.writes}
        return [place for place, each in enumerate(self.inputs.arrays) if each.buffer in writes]

    @cached_property
    def kernel(self) -> PrimFunc:
        if (kernel := te_kernel(self.inputs, self.outputs.results, self.name)) is not None:
            return kernel
        parameters: list[Any] = [each.buffer for each in self.inputs.arrays]
        parameters += (var for _, var in self.inputs.scalars)
        parameters += (each.buffer for each in self.outputs.results)
        return prim_func_of(self.builder, self.body, parameters, self.name)

    @property
    def is_of_single_elements(self) -> bool:
        """Then the call tells nothing about which sizes will stay as they are."""
        shapes = [each.buffer.shape for each in self.inputs.arrays]
        is_single = all(tir.op.is_constant(size, 1) for shape in shapes for size in shape)
        return is_single and any(len(shape) > 1 for shape in shapes)

    def ties_sizes(self) -> bool:
        """Make one size of those that must be equal, and tell whether there are any."""
        plan = self.inputs.plan
        keys: dict[Any, Source] = {var: key for key, var in self.inputs.sizes.items()}
        before = len(plan.ties) + len(plan.fixed)
        numbers: dict[Any, Source] = {var: key for key, var in self.inputs.scalars}
        for guard in (each for each in self.builder.guards if isinstance(each, tir.EQ)):
            for one, other in ((guard.a, guard.b), (guard.b, guard.a)):
                if isinstance(other, tir.IntImm) and (one in keys or one in numbers):
                    plan.fixed.add((keys | numbers)[one])
            if guard.a in keys and guard.b in keys:
                first, second = (plan.representative(keys[each]) for each in (guard.a, guard.b))
                plan.ties |= {} if first is second else {second: first}
        return len(plan.ties) + len(plan.fixed) > before

    def groups_overlaps(self) -> bool:
        """Make one parameter of the arrays that overlap where one is changed."""
        inputs, groups = self.inputs, self.inputs.plan.groups
        arrays = [as_numpy(inputs.example(each.source), "an argument") for each in inputs.arrays]
        for pair in combinations(range(len(arrays)), 2) if self.written else ():
            if any(k in self.written for k in pair) and overlap(*(arrays[k] for k in pair)):
                members = [each for k in pair for each in inputs.arrays[k].members]
                groups[:] = [*(each for each in groups if each[0] not in members), members]
                return True
        return False


@deep_recursion()
@sharing_results()
def traced(start: Start, name: str, values: Sequence[Any], history: History, plan: Plan) -> Trace:
    """Give the last attempt, which has either a kernel or a failure."""
    refresh()
    varying, changes = len(history.varying), history.changes
    ties = iter(range(_MOST_TIES, 0, -1))
    while True:
        trace = Trace(name, values, history, plan)
        try:
            with trace.builder.building():
                trace.result = start(trace)
                history.changes = changes + (len(history.varying) > varying)
                if history.changes == 2 > trace.inputs.changes:
                    continue
                if next(ties, 0) and trace.ties_sizes():
                    continue
                if trace.written and WRONG_GUESS.key in trace.builder.failures:
                    history.may_guess = False  # Its call could not be made again.
                    continue
                if (
                    plan.may_hand_back
                    and EMPTY_LIST.key in trace.builder.failures
                    and trace.written
                ):
                    plan.hands_back_lists = True  # Nor could Python make this one again.
                    continue
                if trace.groups_overlaps():
                    continue
                assert trace.kernel
                history.changes = history.changes or int(trace.is_of_single_elements)
                return trace
        except (Unsupported, TirjitError) as failure:
            history.changes = changes + (len(history.varying) > varying)
            builder = trace.builder
            needs_constants = builder.uses_te and (builder.examples or trace.inputs.scalars)
            may_retry = not (plan.decides_branches or isinstance(failure, TooLong))
            if trace.evaluator.has_size_branches and may_retry:
                plan.decides_branches = True
            elif needs_constants and (type(failure) is not Unsupported or failure.__cause__):
                if plan.is_exact:
                    raise
                plan.is_exact = True
            elif isinstance(failure, TirjitError):
                raise
            elif failure.is_in_te:
                raise failure.refusal() from failure.__cause__
            else:
                trace.failure = failure
                return trace
