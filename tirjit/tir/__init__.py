"""TensorIR under TVM's names."""

from ..ir.tir import Buffer, decl_buffer, vocabulary
from ..ir.tir.vocabulary import *  # noqa: F403
from . import expr, function, functor, op, pattern, schedule, stmt, stmt_functor, transform
from .expr import *  # noqa: F403
from .function import *  # noqa: F403
from .functor import PyStmtExprMutator, PyStmtExprVisitor
from .schedule import BlockScope, Schedule, ScheduleError, ScheduleState, StmtSRef
from .stmt import *  # noqa: F403

SBlock = stmt.Block
SBlockRealize = stmt.BlockRealize

__all__ = [
    "BlockScope",
    "Buffer",
    "PyStmtExprMutator",
    "PyStmtExprVisitor",
    "SBlock",
    "SBlockRealize",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "StmtSRef",
    "decl_buffer",
    "expr",
    "function",
    "functor",
    "op",
    "pattern",
    "schedule",
    "stmt",
    "stmt_functor",
    "transform",
]
__all__ += vocabulary.__all__
__all__ += expr.__all__
__all__ += function.__all__
__all__ += stmt.__all__
