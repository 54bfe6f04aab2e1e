"""The error by which a primitive refuses a step."""

from __future__ import annotations

from ..ir.error import ScheduleError
from ..ir.node import Node
from .sref import StmtSRef

__all__ = ["Refusal"]


class Refusal(ScheduleError):
    """A reason, with the place to which it applies. `Schedule` adds the step and shows the place.

    As in every error, the first line is the cause and later lines are the way forward.
    """

    def __init__(self, reason: str, place: StmtSRef | Node | None = None) -> None:
        self.place = place.stmt if isinstance(place, StmtSRef) else place
        super().__init__(reason, None if self.place is None else self.place.span)
