"""Integers that depend on the contents of inputs.

One that is used as a size is read at run time, into a variable. One that decides a rank or an axis
must be known at compile time, so the module is specialized on its value.
"""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from .. import relax, tir
from ..dtype import INT64
from ..relax.builtins import item
from .needs import NeedsShapes, NeedsValue
from .sizes import Size
from .values import dtype_of, shape_of

if TYPE_CHECKING:
    from .graph import GraphBuilder

__all__ = ["ORDER_PRESERVING", "DataDependence"]

ORDER_PRESERVING = ("concat", "expand_dims", "squeeze", "reshape", "astype")
"""Operators that may leave the elements of their operands as they are, and in order."""
_MAX_MAGNITUDE = 1 << 47
"""An integer that is read from data is clipped to this, so that sums of sizes cannot overflow."""


class DataDependence:
    """The integers read from tensors so far, and the values that the module is specialized on."""

    def __init__(
        self, graph: GraphBuilder, params: Sequence[relax.Var], specialized: Mapping[str, Any]
    ) -> None:
        self._graph, self._params, self._specialized = graph, set(params), specialized
        self._requests: Counter[str] = Counter()
        self._pieces: dict[relax.Var, list[Any]] = {}
        """For a small data-dependent tensor, the tensors that it is the concatenation of."""
        self._read: ChainMap[relax.Var, list[Size]] = ChainMap()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget afterwards what a branch or a loop reads."""
        self._read = self._read.new_child()
        try:
            yield
        finally:
            self._read = self._read.parents

    def note_pieces(self, result: relax.Var, operator: str, operands: list[Any]) -> None:
        """Keep what is known of the operands' elements, for an operator of `ORDER_PRESERVING`."""
        is_whole = dtype_of(result) is INT64 and dtype_of(operands[0]).is_integer
        if is_whole and (operator != "concat" or len(shape_of(result)) == 1):
            self._pieces[result] = operands

    def read(self, value: Any) -> list[Size]:
        """Give a tensor's integers as a flat list, with a variable for each unknown one."""
        return self._flat(value, self._sizes_in)

    def known_elements(self, value: Any) -> list[Size | None]:
        """Give the contents of a tensor as a flat list, with None for what only data can tell."""
        return self._flat(value, lambda piece: [None] * self._count(piece))

    def _flat(self, value: Any, unknown: Callable[[Any], list[Any]]) -> list[Any]:
        if self._graph.is_symbolic(value) or self._graph.is_constant(value):
            return list(self._graph.elements(value).elements.flat)
        if value in self._pieces:
            return [each for piece in self._pieces[value] for each in self._flat(piece, unknown)]
        return unknown(value)

    def _count(self, value: Any) -> int:
        if not all(isinstance(size, int) for size in shape_of(value)):
            self._graph.sizes.request_values(*shape_of(value))
            raise NeedsShapes(f"a tensor of sizes has the symbolic shape {shape_of(value)}")
        return int(math.prod(shape_of(value)))

    def _sizes_in(self, value: Any) -> list[Size]:
        """Read the integers in a tensor at run time."""
        if value in self._read or not (count := self._count(value)):
            return self._read.get(value, [])
        known, request = self.specialization(value)
        if known is not None:
            self._read[value] = known.ravel().tolist()
            return self._read[value]
        wide = value if dtype_of(value) is INT64 else self._graph.call("astype", value, INT64)
        limited = self._graph.call("clip", wide, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        cells = (
            [limited]
            if count == 1
            else self._graph.call("split", self._graph.call("flatten", limited), count)
        )
        name = value.name_hint if value in self._params else "value"
        self._read[value] = [tir.Var(f"{name}_{place}", INT64) for place in range(count)]
        for cell, var in zip(cells, self._read[value], strict=True):
            self._graph.check(item(cell), var, var.name)
            self._graph.sizes.add_data_dependent(var, request, is_signed=True)
        return self._read[value]

    def specialization(self, value: Any) -> tuple[Any, Callable[[], NoReturn]]:
        """Prepare for a tensor, a size or a condition to decide a rank or an axis.

        Give its value if the module is specialized on one, and else None. Give too a function
        that raises the `NeedsValue` which asks for that specialization.
        """
        place = "/".join(self._graph.path)
        label, depth = f"{place}#{self._requests[place]}", self._graph.depth_of(value)
        self._requests[place] += 1
        is_tensor = not isinstance(value, tir.PrimExpr)

        def request() -> NoReturn:
            if is_tensor and value in self._params:
                raise NeedsValue(value.name_hint)
            if is_tensor and not self._graph.is_from_data(value):
                raise NeedsShapes("a value that must be constant depends on symbolic sizes")
            raise NeedsValue(label, value, depth)

        known = self._specialized.get(label)
        if known is not None and is_tensor:  # An exported library may get any inputs.
            differs = self._graph.call(
                "astype", self._graph.call("not_equal", value, relax.const(known)), INT64
            )
            name = f"the count of values for `{place}` that differ from those it was compiled for"
            self._graph.check(item(self._graph.call("sum", differs)), tir.const(0, INT64), name)
        return known, request

    def new_size(self) -> Size:
        """Give a new data-dependent size, which the shape of a result will define."""
        known, request = self.specialization(var := tir.Var("size", INT64))
        if known is not None:
            return int(known)
        self._graph.sizes.add_data_dependent(var, request)
        return var
