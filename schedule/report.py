"""The message of a refused step."""

from __future__ import annotations

from ..ir.error import ScheduleError
from ..ir.node import Node
from ..ir.traversal import walk
from .error import Refusal
from .state import ScheduleState

__all__ = ["explained"]


def explained(error: ScheduleError, step: str, state: ScheduleState | None) -> ScheduleError:
    """Name the step, and show the place: the user's line, or else the program if one is given."""
    cause, _, advice = error.message.partition("\n")
    lines = [f"`{step}` failed: {cause}"]
    if error.span is None and state and isinstance(error, Refusal) and error.place is not None:
        lines.append(_underlined(error.place, state))
    report = ScheduleError("\n".join([*lines, advice] if advice else lines), error.span)
    return report.with_traceback(error.__traceback__)


def _underlined(place: Node, state: ScheduleState) -> str:
    for function in map(state.kernel, state.kernel_names()):
        if any(current is place for current in walk(function)):
            return function.script(obj_to_underline=[place])
    return place.script()
