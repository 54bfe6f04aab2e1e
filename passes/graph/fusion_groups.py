"""Choosing which calls of kernels become one.

Only the last call of a group is used outside it. So a group can run where that call stood, and
groups never depend on each other in a cycle. The choices suit the automatic scheduler, which
inlines cheap stages, finishes a tile with its epilogue, and runs chains of reductions by rows.

An *anchor* is a contraction or a sliding window, whose loops the rest of its group follows. Its
*epilogue* is the elementwise work on its result.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .op_patterns import KernelTraits, OpPatternKind

__all__ = ["Group", "Step", "form_groups"]

_MOST_REDUCTIONS = 4
"""Each one keeps its operand in memory, so a longer chain would hold more than it saves."""
_MANY_INPUTS = 32
"""A kernel with so many stays apart, since compile time grows faster than a kernel's inputs."""


@dataclass(eq=False)
class Step:
    """A call of a kernel that could be fused."""

    place: int
    traits: KernelTraits
    inputs: int
    sources: dict[int, Step] = field(default_factory=dict)
    """The steps that give its arguments, by the index of the argument."""
    users: list[Step] = field(default_factory=list)
    escapes: bool = False
    """Whether anything but a step uses it."""
    feeds_anchor: bool = False
    """Whether it is an anchor, or a view that is read by the anchor of its group."""
    needs_literals: bool = False
    """Whether to fuse it even alone. That makes a constant exponent a literal, which is faster."""
    group: Group = field(init=False)

    def __post_init__(self) -> None:
        self.group = Group([self], self, int(self.traits.is_anchor), self.traits.reductions)
        self.feeds_anchor = self.traits.is_anchor


@dataclass(eq=False)
class Group:
    steps: list[Step]
    last: Step
    anchors: int
    reductions: int

    def absorb(self, other: Group) -> None:
        self.steps += other.steps
        self.anchors += other.anchors
        self.reductions += other.reductions
        for step in other.steps:
            step.group = self

    @property
    def consumer(self) -> Group | None:
        """The group that alone uses this one."""
        groups = {user.group for user in self.last.users}
        return groups.pop() if len(groups) == 1 and not self.last.escapes else None

    @property
    def is_single_contraction(self) -> bool:
        return self.anchors == 1 and any(step.traits.has_contraction for step in self.steps)

    def in_order(self) -> list[Step]:
        """List the steps, with an epilogue's other operands before the anchor that it joins."""
        steps = sorted(self.steps, key=lambda step: step.place)
        late: set[Step] = set()
        for step in steps:
            if step.traits.is_anchor or not late.isdisjoint(step.sources.values()):
                late.add(step)
        return sorted(steps, key=late.__contains__)


def form_groups(steps: list[Step], largest: int) -> list[Group]:
    """Partition some steps, which are in the program's order, and give the groups worth fusing."""
    for step in steps:
        if step.traits.is_anchor and (epilogue := _epilogue(step, largest)):
            for member in (step, *epilogue[:-1]):
                epilogue[-1].group.absorb(member.group)
    for step in reversed(steps):
        group = None if step.group.anchors else step.group.consumer
        if group is not None and len(group.steps) < largest and _belongs(step, group):
            step.feeds_anchor = any(user.feeds_anchor for user in step.users)
            group.absorb(step.group)
    for group in _groups(steps):
        _fuse_attention(group, largest)
    groups = (each for each in _groups(steps) if len(each.steps) > 1 or each.last.needs_literals)
    return [each for each in groups if not all(step.traits.is_reshape for step in each.steps)]


def _groups(steps: Iterable[Step]) -> list[Group]:
    return [step.group for step in steps if step.group.last is step]


def _epilogue(anchor: Step, largest: int) -> list[Step]:
    """Give the longest elementwise chain after a step. It may fork, if it ends in one value."""
    members, pending, length = [anchor], set(anchor.users), 1
    while 0 < len(pending) <= largest - len(members) and not members[-1].escapes:
        step = min(pending, key=lambda each: each.place)
        places = {place for place, source in step.sources.items() if source in members}
        if step.group.anchors or step.traits.reductions:
            break
        if places - step.traits.aligned_inputs and not _moves_heads(anchor.traits, step.traits):
            break
        members.append(step)
        pending.remove(step)
        length = length if pending else len(members)
        pending.update(step.users)
    return members[1:length]


def _moves_heads(anchor: KernelTraits, view: KernelTraits) -> bool:
    """Tell whether a view only reorders the rows of attention, which stores them one by one."""
    is_attention = anchor.has_contraction and anchor.has_exponential
    return is_attention and view.is_view and not (view.has_transpose or view.is_reshape)


def _belongs(step: Step, group: Group) -> bool:
    """Tell whether a step that is no anchor should join the group of all its users."""
    traits, users = step.traits, [user.traits for user in step.users]
    if step.inputs >= _MANY_INPUTS:
        return False
    if any(user.is_gather for user in users):
        return False  # Its indices are checked against the shape of a buffer that must exist.
    if any(user.feeds_anchor for user in step.users):
        return traits.is_view  # Anything else would be computed again for each tile.
    if group.anchors:
        return traits.is_regular and not traits.reductions
    if traits.has_division and any(each.traits.has_transpose for each in group.steps):
        return False  # The transpose would gather each element, where alone it shuffles rows.
    if traits.reductions:
        keeps_rows = all(user.pattern is not OpPatternKind.kInjective for user in users)
        return keeps_rows and group.reductions + traits.reductions <= _MOST_REDUCTIONS
    return True


def _fuse_attention(middle: Group, largest: int) -> None:
    """Join contraction, softmax and contraction, which then need no whole matrix of scores."""
    traits = [step.traits for step in middle.steps]
    if middle.anchors or not middle.reductions or not any(each.has_exponential for each in traits):
        return
    after = middle.consumer
    if after is None or not after.is_single_contraction:
        return
    if not all(each.is_along_rows for each in traits):
        return
    if not all(user.feeds_anchor for user in middle.last.users):
        return
    for before in (source.group for step in middle.steps for source in step.sources.values()):
        fits = len(before.steps) + len(middle.steps) + len(after.steps) <= largest
        if fits and before.is_single_contraction and before.consumer is middle:
            after.absorb(middle)
            after.absorb(before)
            return
