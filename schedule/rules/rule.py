"""What a schedule rule is, and what it is told."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ...ir.machine import Machine
from ...ir.tir import PrimExpr
from ..handles import BlockRV, LoopRV
from ..schedule import Schedule

__all__ = ["NOT_PLAIN", "Choices", "Host", "Machine", "Rule", "Stage", "Verdict"]

Option = TypeVar("Option")
NOT_PLAIN = "it is not scalar stores in a rectangular, perfect nest of serial loops"
"""The reason to decline a stage that is not plain."""


class Verdict(NamedTuple):
    """What a rule did with a block that it was offered."""

    block: str
    rule: str
    refusal: str | None
    """Why the rule declined the block, or None if it took it."""


@dataclass
class Choices:
    """The open decisions of one run of the rules. A tuner reads `counts`, and sets `forced`."""

    forced: Mapping[str, int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """How many options each decision had. Option 0 is the rule's own choice."""
    conditions: dict[str, PrimExpr] = field(default_factory=dict)
    """For some decisions, the test of sizes under which option 1 is the better one."""
    verdicts: list[Verdict] = field(default_factory=list)
    """Of each rule that was tried, in order."""

    def pick(self, name: str, options: Sequence[Option]) -> Option:
        distinct = [each for place, each in enumerate(options) if each not in options[:place]]
        if len(distinct) > 1:
            self.counts[name] = len(distinct)
        return distinct[self.forced.get(name, 0) % len(distinct)]


@dataclass(frozen=True)
class Host:
    """A loop in which producers may be computed, a part at a time."""

    loop: LoopRV
    is_roomy: bool = False
    """Each part has enough rows for a register tile, so a contraction may go here."""


@dataclass
class Stage:
    """One block for a rule to schedule. Its consumers are scheduled already, its producers not.

    A rule takes steps on `sch`, and may fill in the fields from `tasks` on.
    """

    sch: Schedule
    block: BlockRV
    loops: list[LoopRV]
    """The block's own loops, outermost first."""
    shared_loops: list[LoopRV]
    """The loops around those, which belong to a consumer. With any, the block is not parallel."""
    machine: Machine
    choices: Choices
    epilogue: BlockRV | None = None
    """An elementwise block that alone reads this one's result, and could follow it tile by tile."""
    is_plain: bool = True
    """The block is scalar stores in a rectangular, perfect nest of serial loops."""
    task_loop: LoopRV | None = None
    """Among the shared loops, the one that is run once for each task."""

    tasks: list[LoopRV] = field(default_factory=list)
    """Outer loops with independent iterations. Enough of them are fused and made parallel."""
    hosts: list[Host] = field(default_factory=list)
    epilogue_loop: LoopRV | None = None
    is_unfinished: bool = False
    """The rule has only restructured the block, which is to be scheduled again."""
    refusal: str = "it gave no reason"

    @property
    def name(self) -> str:
        return self.sch.get(self.block).name_hint

    def choose(self, decision: str, *options: Option) -> Option:
        """Give the first option, unless a tuner wants another."""
        return self.choices.pick(f"{self.name}.{decision}", options)

    def choose_when(self, decision: str, condition: PrimExpr) -> bool:
        """Give False, and then True in a variant of the kernel that runs if some sizes say so."""
        self.choices.conditions[f"{self.name}.{decision}"] = condition
        return self.choose(decision, False, True)

    def decline(self, reason: str) -> bool:
        """Give False, for the rule to return, and note why for `tirjit explain`."""
        self.refusal = reason
        return False


Rule = Callable[[Stage], bool]
"""Schedules a stage and gives True, or gives False. If a step is refused, all are undone."""
