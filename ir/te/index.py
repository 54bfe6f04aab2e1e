"""The variable that stands for an index of a stage."""

from typing import ClassVar

from .. import tir

__all__ = ["Var"]


class Var(tir.Var):
    """`bool()` of it is always an error. Visitors find their hook for it by its name."""

    is_te_value: ClassVar[bool] = True

    __hash__ = tir.PrimExpr.__hash__

    def renamed(self, name: str) -> tir.Var:
        """Give an ordinary variable, as a kernel has."""
        return tir.Var(name, self.dtype, self.span)
