"""The fallback rule, which takes any block."""

from contextlib import suppress

from ...ir.error import ScheduleError
from ...ir.tir import BlockRealize, ForKind
from .rule import Stage

__all__ = ["schedule_as_written"]


def schedule_as_written(stage: Stage) -> bool:
    """Vectorize the innermost loop, and offer the outermost to threads, where that is legal."""
    sch, loops = stage.sch, stage.loops
    if not loops or any(sch.get(loop).kind is not ForKind.SERIAL for loop in loops):
        return stage.decline("it has no loop of its own, or one that is scheduled already")
    if len(loops) > 1:
        stage.tasks = loops[:1]
    if isinstance(sch.get(loops[-1]).body, BlockRealize):
        with suppress(ScheduleError), sch.transaction():
            strips, lanes = sch.split(loops[-1], [None, stage.machine.vector_bytes // 4])
            sch.vectorize(lanes)
            stage.tasks = stage.tasks or [strips]
    return True
