"""The variable that stands for an index of a stage."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from .. import tir
from ..tir.truth import varies

__all__ = ["Var", "as_indices"]


class Var(tir.Var):
    """`bool()` of it is always an error. Visitors find their hook for it by its name."""

    is_te_value: ClassVar[bool] = True

    __hash__ = tir.PrimExpr.__hash__

    def renamed(self, name: str) -> tir.Var:
        """Give an ordinary variable, as a kernel has."""
        return tir.Var(name, self.dtype, self.span)


@contextmanager
def as_indices(values: Iterable[object]) -> Iterator[None]:
    """Have the loop variables among some values refuse lookups, while a user's function runs.

    An ordinary variable cannot, since its hash runs no Python.
    """
    plain = [each for each in values if type(each) is tir.Var and varies(each)]
    for each in plain:
        object.__setattr__(each, "__class__", Var)
    try:
        yield
    finally:
        for each in plain:
            object.__setattr__(each, "__class__", tir.Var)
