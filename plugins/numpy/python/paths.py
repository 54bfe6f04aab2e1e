"""The ways in which evaluation leaves a piece of code."""

from typing import NamedTuple, TypeAlias

from ....ir import tir
from ....ir.tir import PrimExpr
from .states import State

__all__ = ["ALWAYS", "RETURNED", "Exits", "NeverReturns", "Path"]

RETURNED = -1
"""The target of a `return`."""


class NeverReturns(Exception):
    """Each path through a call raises."""


class Path(NamedTuple):
    guard: PrimExpr
    """When it is taken. Of all the paths that are open at one time, exactly one is."""
    state: State | None
    """None for the present one."""


ALWAYS = Path(tir.const(True), None)

Exits: TypeAlias = dict[int, Path]
"""By the position that each leads to."""
