"""Srefs, and the dependencies among blocks."""

from ...schedule.scope import BlockScope, Dependency, DepKind
from ...schedule.sref import StmtSRef

__all__ = ["BlockScope", "DepKind", "Dependency", "StmtSRef"]
