"""Traces that fit every kernel of one structure, whatever its blocks and sizes are called.

Such a trace says `#2` for the third block that the kernel has at that step, or for its third size.
"""

from __future__ import annotations

import warnings
from typing import Any, cast

from ...ir import tir
from ...ir.error import InvalidValueError
from ...ir.module import IRModule
from ...schedule.admission import loops_and_blocks
from ...schedule.arguments import translated
from ...schedule.handles import BlockRV, Handle
from ...schedule.instruction import Instruction
from ...schedule.schedule import Schedule
from ...schedule.trace import Trace
from .records import Record, RecordWarning, structure_of

__all__ = ["apply_record", "portable"]


def _block_names(sch: Schedule, function_name: str) -> list[str]:
    statements = loops_and_blocks(sch.state.kernel(function_name))
    return [each.name_hint for each in statements if isinstance(each, tir.Block)]


def portable(scheduled: Schedule, module: IRModule) -> dict[str, Any]:
    """Give the JSON of the steps that were taken on `module["main"]`, with indices for names."""
    sch, result = Schedule(module, error_render_level="none"), Trace()
    sizes = [variable.name for variable in sch.state.variables("main")]

    def by_index(leaf: Any) -> Any:
        return leaf if isinstance(leaf, Handle) else leaf.renamed(f"#{sizes.index(leaf.name)}")

    def copy(step: Instruction, inputs: list[Any], attrs: list[Any], decision: Any) -> Any:
        arguments = translated(step.arguments, by_index)
        if step.kind.name == "GetBlock":
            arguments["name"] = f"#{_block_names(sch, 'main').index(arguments['name'])}"
        elif isinstance(name := arguments.get("name"), str):
            arguments["name"] = f"{name.removesuffix('*')}*"  # Another kernel may have taken it.
        result.append(Instruction.of_call(step.kind, arguments, step.outputs), decision)
        return decision

    # A round trip through JSON turns lambdas into data, which exposes the sizes that they use.
    Trace.from_json(scheduled.trace.as_json()).apply_to_schedule(sch, decision_provider=copy)
    if structure_of(sch.mod["main"]) != structure_of(scheduled.mod["main"]):
        raise InvalidValueError(
            "the trace of a candidate does not give the same program, so it cannot be recorded\n"
            "Take only the steps of `Schedule`, on the schedule that is given or on its copies."
        )
    return result.as_json()


class _ByIndex:
    """Wraps a schedule, to look up blocks and sizes by an index such as `#2`."""

    def __init__(self, sch: Schedule, function_name: str) -> None:
        self._sch, self._function_name = sch, function_name

    def get_block(self, name: str, func_name: str | None = None) -> BlockRV:
        names = _block_names(self._sch, self._function_name)
        return self._sch.get_block(names[int(name.removeprefix("#"))], self._function_name)

    def get_variable(self, name: str, func_name: str | None = None) -> tir.Var:
        return self._sch.state.variables(self._function_name)[int(name.removeprefix("#"))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sch, name)


def replay(trace: dict[str, Any], sch: Schedule, function_name: str) -> None:
    """Take all the steps of a portable trace, or none."""
    Trace.from_json(trace).apply_to_schedule(cast(Schedule, _ByIndex(sch, function_name)))


def apply_record(record: Record, sch: Schedule, function_name: str) -> bool:
    """Replay a record, or else warn and give False. Each step's legality is checked again."""
    try:
        replay(record.trace, sch, function_name)
    except Exception as error:  # A stored trace may hold anything, and must not stop a build.
        cause = str(error).partition("\n")[0]
        message = f"the tuning record of `{function_name}` no longer applies: {cause}\nTune again."
        warnings.warn(message, RecordWarning, stacklevel=2)
        return False
    return True
