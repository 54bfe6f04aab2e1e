"""The user's view of scheduling."""

from __future__ import annotations

from ..ir.module import IRModule
from .methods.annotation import AnnotationMethods
from .methods.ordering import OrderingMethods

__all__ = ["Schedule"]


class Schedule(
    AnnotationMethods,
    OrderingMethods,
):
    """Changes how kernels run, one checked step at a time, and never what they compute."""

    @property
    def mod(self) -> IRModule:
        return self.state.mod
