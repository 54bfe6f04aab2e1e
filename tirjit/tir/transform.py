"""Passes over kernels, and the decorator that makes one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..ir.tir.transform import prim_func_pass
from ..ir.transform import Pass
from ..passes.lowering import LOWERING
from ..passes.lowering.simplify import Simplify as StmtSimplify
from ..schedule.naming import CanonicalizeBlockNames

globals().update(_passes := {each.make.__name__: each.make for each in LOWERING})
__all__ = ["CanonicalizeBlockNames", "StmtSimplify", "prim_func_pass"]
__all__ += _passes

if TYPE_CHECKING:  # The names come from a table.

    def __getattr__(name: str) -> Callable[..., Pass]: ...
