"""Where candidates come from: the rules' open decisions, or a schedule that samples."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any

from ...ir.error import InvalidTypeError, ScheduleError
from ...ir.module import IRModule
from ...schedule.rules import Choices
from ...schedule.schedule import Schedule
from ..driver.automatic import auto_schedule
from .records import structure_of

__all__ = ["Candidate", "RuleSpace", "SampledSpace", "Sampler", "default_candidate"]

Sampler = Callable[[Schedule], Any]
"""Takes steps on a schedule, and gives None, or else the schedule or schedules to try."""

_DRAWS_PER_DECISION = 4
_MOST_REFUSALS = 200


@dataclass(eq=False)
class Candidate:
    """A schedule of the kernel `main`."""

    sch: Schedule
    origin: str
    choices: Choices = field(default_factory=Choices)

    @cached_property
    def program(self) -> str:
        return structure_of(self.sch.mod["main"])


def _by_rules(module: IRModule, forced: Mapping[str, int]) -> Candidate:
    choices = Choices(forced)
    sch = auto_schedule(module, choices=choices, target="llvm")
    return Candidate(sch, "rules" if forced else "default", choices)


def default_candidate(module: IRModule) -> Candidate:
    return _by_rules(module, {})


class RuleSpace:
    def __init__(self, module: IRModule, random: Random) -> None:
        self._module, self._random = module, random
        self._seen: set[frozenset[tuple[str, int]]] = {frozenset()}

    def neighbours(self, parent: Candidate) -> Iterator[Candidate]:
        """Yield the schedules that differ in one decision. Rules list likely options early."""
        counts = parent.choices.counts
        kept = {name: option for name, option in parent.choices.forced.items() if name in counts}
        changes = [(name, option) for name, count in counts.items() for option in range(count)]
        changes.sort(key=lambda change: self._random.random() * (change[1] + 1))
        for name, option in changes:
            forced = {key: value for key, value in (kept | {name: option}).items() if value}
            if (point := frozenset(forced.items())) in self._seen:
                continue
            self._seen.add(point)
            try:
                yield _by_rules(self._module, forced)
            except Exception as error:  # A fault in a seldom used option costs only that option.
                warnings.warn(f"the rules failed on the choices {forced}: {error!r}", stacklevel=2)


class SampledSpace:
    def __init__(self, module: IRModule, random: Random, sampler: Sampler, openings: int) -> None:
        """The search starts with `openings` independent draws."""
        self._module, self._random, self._sampler = module, random, sampler
        self._openings = openings

    def neighbours(self, parent: Candidate) -> Iterator[Candidate]:
        """Yield schedules with one decision drawn anew, and among them some with all of them."""
        if parent.origin != "sampled":
            yield from self._first_draws()
            return
        trace = parent.sch.trace
        steps = [None, *(step for step in trace.insts if step.kind.is_sampling)]
        for step in self._random.sample(
            steps * _DRAWS_PER_DECISION, _DRAWS_PER_DECISION * len(steps)
        ):
            with suppress(ScheduleError):
                if step is None:
                    yield from self._drawn()
                else:
                    trace.with_decision(step, None).apply_to_schedule(sch := self._blank())
                    yield Candidate(sch, "sampled")

    def _first_draws(self) -> Iterator[Candidate]:
        drawn = refused = 0
        while drawn < self._openings and refused < _MOST_REFUSALS:
            try:
                yield from self._drawn()
                drawn += 1
            except ScheduleError as error:
                refused += 1
                if refused == _MOST_REFUSALS and not drawn:
                    error.message += f"\nAll {refused} draws of the schedule function were refused."
                    raise

    def _blank(self) -> Schedule:
        return Schedule(self._module, seed=self._random.getrandbits(31), error_render_level="fast")

    def _drawn(self) -> list[Candidate]:
        given = self._sampler(sch := self._blank())
        schedules = given if isinstance(given, list | tuple) else [sch if given is None else given]
        if not all(isinstance(each, Schedule) for each in schedules):
            raise InvalidTypeError(
                f"a schedule function gives None, a Schedule or a list of them, not {given!r}"
            )
        return [Candidate(each, "sampled") for each in schedules]
