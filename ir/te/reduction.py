"""Reductions over axes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from .. import tir
from ..dtype import DataType
from ..error import InvalidTypeError
from ..node import Node, binds, converted, derived, node
from ..tir import IterVar, PrimExpr, Range, Var, as_expr, as_exprs, op
from ..tir.truth import describing
from ..tir.weak import Origin, Weak, weak_of
from . import index

__all__ = [
    "CommReducer",
    "Reduce",
    "comm_reducer",
    "maximum",
    "minimum",
    "product",
    "reduce_axis",
    "total",
]


@node
class CommReducer(Node):
    """How to combine the values so far, `lhs`, with the next ones, `rhs`."""

    lhs: tuple[Var, ...] = binds(tuple)
    rhs: tuple[Var, ...] = binds(tuple)
    result: tuple[PrimExpr, ...] = converted(as_exprs)
    identity_element: tuple[PrimExpr, ...] = converted(as_exprs)

    def combine(self, so_far: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> list[PrimExpr]:
        values = dict(zip((*self.lhs, *self.rhs), (*so_far, *new), strict=True))
        return [tir.substitute(result, values) for result in self.result]


@node
class Reduce(PrimExpr):
    """One result of combining `source` over the points of `axis` where `condition` holds."""

    visited_first = ("axis",)

    combiner: CommReducer
    source: tuple[PrimExpr, ...] = converted(as_exprs)
    axis: tuple[IterVar, ...] = converted(tuple)
    condition: PrimExpr = converted(as_expr)
    value_index: int = 0
    init: tuple[PrimExpr, ...] = converted(as_exprs, default=())
    """What to start from, if not from the identity."""
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["dtype"] = self.source[self.value_index].dtype

    def results(self) -> tuple[Reduce, ...]:
        return tuple(self.replace(value_index=place) for place in range(len(self.source)))

    def __repr__(self) -> str:
        axes = ", ".join(each.var.name for each in self.axis)
        return f"reduce({self.source[self.value_index]}, axis=[{axes}])"


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "") -> IterVar:
    """Give an axis to reduce over, from `(start, stop)` or a `Range`."""
    if not isinstance(dom, Range):
        dom = Range(*dom) if isinstance(dom, Iterable) else Range(dom)
    return IterVar(dom, index.Var(name, dom.extent.dtype), IterVar.CommReduce)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, tuple | list) else [values]


def _is_axis(value: Any) -> bool:
    return isinstance(value, tuple | list) or (
        isinstance(value, IterVar) and value.iter_type == IterVar.CommReduce
    )


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """Make a reducer, such as `sum`. With tuples, it reduces several values together.

    `reducer(expr, axis, where=None, init=None)` reduces over axes, and `reducer(a, b, ...)`
    combines plain operands.
    """

    def reducer(
        expr: Any, *more: Any, axis: Any = None, where: Any = None, init: Any = None
    ) -> Any:
        if axis is None:
            if not more:
                raise InvalidTypeError(f"`{name}` needs an `axis`, made by `reduce_axis`")
            if not _is_axis(more[0]):
                return reduce(fcombine, more, expr)
            axis, more = more[0], more[1:]
        if not all(isinstance(each, IterVar) for each in _listed(axis)):
            raise InvalidTypeError(f"the axes of `{name}` must be made by `reduce_axis`")
        if weak := weak_of(expr):
            forms = (reducer(form, *more, axis=axis, where=where, init=init) for form in weak[:2])
            return Weak(next(forms), next(forms), Origin.SHORT).expr()
        several, sources = isinstance(expr, tuple | list), as_exprs(_listed(expr))
        dtypes = [source.dtype for source in sources]
        left, right = (
            tuple(Var(f"{side}{place}", dtype) for place, dtype in enumerate(dtypes))
            for side in list(inspect.signature(fcombine).parameters)[:2]
        )

        def typed(values: Any) -> tuple[PrimExpr, ...]:
            return tuple(map(op.cast, _listed(values), dtypes))

        with describing(lambda var: var not in {*left, *right}):
            combined = fcombine(left, right) if several else fcombine(left[0], right[0])
        combiner = CommReducer(left, right, typed(combined), typed(fidentity(*dtypes)))
        condition = as_expr(more[0] if more else True if where is None else where)
        start = () if init is None else typed(init)
        first = Reduce(combiner, sources, tuple(_listed(axis)), condition, 0, start)
        return first.results() if several else first

    reducer.__name__ = reducer.__qualname__ = name
    return reducer


def _beyond_all(side: int) -> Callable[[DataType], PrimExpr]:
    """An infinity is the identity of a float's `max`: the least finite value would beat `-inf`."""
    return lambda dtype: tir.const(
        (-math.inf, math.inf)[side] if dtype.is_float else dtype.limits[side], dtype
    )


total = comm_reducer(op.add, lambda dtype: 0, "sum")
product = comm_reducer(op.multiply, lambda dtype: 1, "prod")
maximum = comm_reducer(op.maximum, _beyond_all(0), "max")
minimum = comm_reducer(op.minimum, _beyond_all(1), "min")
