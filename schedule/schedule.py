"""The user's view of scheduling."""

from __future__ import annotations

import copy
import random
from typing import Any, Self, overload

from ..ir.error import InvalidTypeError, MissingNameError
from ..ir.expr import GlobalVar
from ..ir.module import IRModule
from ..ir.tir import Block, FloatImm, For, IntImm, PrimExpr, Stmt, Var, variables_in
from .base import instruction
from .handles import BlockRV, Handle, LoopRV, SampleRV
from .methods.annotation import AnnotationMethods
from .methods.cache import CacheMethods
from .methods.layout import LayoutMethods
from .methods.loops import LoopMethods
from .methods.moving import MovingMethods
from .methods.ordering import OrderingMethods
from .methods.padding import PaddingMethods
from .methods.queries import QueryMethods
from .methods.reductions import ReductionMethods
from .methods.sampling import SamplingMethods
from .methods.tensorizing import TensorizingMethods
from .sref import StmtSRef
from .state import ScheduleState
from .trace import Trace

__all__ = ["Schedule"]


class Schedule(
    AnnotationMethods,
    CacheMethods,
    LayoutMethods,
    LoopMethods,
    MovingMethods,
    OrderingMethods,
    PaddingMethods,
    QueryMethods,
    ReductionMethods,
    SamplingMethods,
    TensorizingMethods,
):
    """Changes how kernels run, one checked step at a time, and never what they compute.

    A step that is refused raises `ScheduleError`, and leaves the program and the trace alone.
    """

    @property
    def mod(self) -> IRModule:
        """The program now. Later steps do not change the module that this gives."""
        return self.state.mod

    @property
    def trace(self) -> Trace:
        """The steps so far. Later steps do not change the trace that this gives."""
        return Trace(self._instructions, self._decisions)

    @property
    def func_working_on(self) -> GlobalVar | None:
        kernels = self.state.kernel_names()
        known = self._working_on is not None or len(kernels) == 1 or "main" in kernels
        return self.mod.get_global_var(self._function_name()) if known else None

    def work_on(self, func_name: str) -> None:
        """Look for blocks in this function from now on."""
        self._working_on = self._function_name(func_name)

    def copy(self) -> Self:
        """Give an independent schedule that has the same trace, and takes the same handles."""
        twin = copy.copy(self)
        twin.state = ScheduleState(self.state.snapshot(), debug_mask=self.state.debug_mask)
        twin._srefs = {
            handle: sref if sref.stmt is None else twin.state.sref_of(sref.stmt)
            for handle, sref in self._srefs.items()
        }
        twin._samples = dict(self._samples)
        twin._instructions = list(self._instructions)
        twin._decisions = dict(self._decisions)
        twin._random = random.Random(self.fork_seed())
        return twin

    def fork_seed(self) -> int:
        """Draw a seed for another schedule."""
        return self._random.randrange(1, 2**31)

    @overload
    def get(self, rand_var_or_sref: BlockRV | str) -> Block: ...
    @overload
    def get(self, rand_var_or_sref: LoopRV) -> For: ...
    @overload
    def get(self, rand_var_or_sref: StmtSRef | PrimExpr | int) -> Any: ...
    def get(self, rand_var_or_sref: Any) -> Any:
        """Give the block, the loop or the number that a handle stands for."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        if isinstance(rand_var_or_sref, PrimExpr | int):
            value = self._expression(rand_var_or_sref)
            return value.value if isinstance(value, IntImm | FloatImm) else value
        sref = self.get_sref(rand_var_or_sref)
        return sref and sref.stmt

    def get_sref(self, rand_var_or_stmt: BlockRV | LoopRV | Stmt | str) -> StmtSRef | None:
        """Give the sref of a handle, or of a statement. A statement that has none gives None."""
        if isinstance(rand_var_or_stmt, Stmt):
            return self.state.get_sref(rand_var_or_stmt)
        if isinstance(rand_var_or_stmt, str):
            return self._named_block(rand_var_or_stmt)
        return self._sref(rand_var_or_stmt)

    def get_variable(self, name: str, func_name: str | None = None) -> Var:
        """Give a function's size or scalar parameter, to use in a factor or an index map."""
        function = self.state.kernel(self._function_name(func_name))
        for source in (*function.params, *function.buffer_map.values()):
            for variable in variables_in(source):
                if variable.name == name and variable.dtype != "handle":
                    return variable
        raise MissingNameError(f"the function has no size or scalar parameter `{name}`")

    def remove_rv(self, rand_var: Handle) -> None:
        """Forget a handle."""
        if not isinstance(rand_var, Handle):
            raise InvalidTypeError(f"expected a handle, but got {type(rand_var).__name__}")
        if isinstance(rand_var, SampleRV):
            self._samples.pop(rand_var, None)
        else:
            self._srefs.pop(rand_var, None)

    @instruction
    def enter_postproc(self) -> None:
        """Mark the place in the trace from which `remove_postproc` drops instructions."""

    def show(self, *arguments: Any, **options: Any) -> None:
        """Print the program, then the trace."""
        self.mod.show(*arguments, **options)
        self.trace.show()
