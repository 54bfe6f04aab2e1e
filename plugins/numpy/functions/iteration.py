"""Ranges, iterators, and the built-in functions that use them up."""

from __future__ import annotations

import math
from typing import Any

from ....ir.tir import PrimExpr
from ..arrays.scalars import as_index
from ..arrays.values import Array, size_value
from ..arrays.views import extents_of, unraveled
from ..program.builder import current, index
from ..python.sequences import Items, Iterable, Range, items_of, listed
from .table import followed, implements, lazy


@implements("builtins.range", "numba.prange")
@lazy
def make_range(*ends: Any) -> Any:
    if all(isinstance(each, int) for each in ends):
        return range(*ends)
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    return Range(*map(as_index, (start, stop, step)))


def _length(items: Items) -> PrimExpr:
    return current().greatest(items.length(), 0)


@implements("builtins.len")
def length(value: Any) -> Any:
    if not isinstance(value, Array | Range):
        raise TypeError("the object has no length")
    return size_value(_length(items_of(value)))


@implements("builtins.zip")
@lazy
def zipped(*iterables: Any, strict: bool = False) -> Any:
    def items() -> Items:
        parts = [items_of(each) for each in iterables]

        def shortest() -> PrimExpr:
            first, *others = (_length(each) for each in parts)
            for other in others:
                if strict:
                    current().require(
                        first == other, ValueError, "zip() has arguments of two lengths"
                    )
                first = current().least(first, other)
            return first

        is_listed = any(each.is_listed for each in parts)
        return Items(shortest, lambda place: tuple(each.item(place) for each in parts), is_listed)

    return Iterable(items, iterables) if iterables else ()


@implements("builtins.enumerate")
@lazy
def enumerated(iterable: Any, start: Any = 0) -> Any:
    def items() -> Items:
        inner = items_of(iterable)
        return inner._replace(
            item=lambda place: (size_value(place + as_index(start)), inner.item(place))
        )

    return Iterable(items, [iterable])


@implements("builtins.reversed")
@lazy
def backwards(sequence: Any) -> Any:
    def items() -> Items:
        inner = items_of(sequence)
        return inner._replace(item=lambda place: inner.item(inner.length() - 1 - place))

    return Iterable(items, [sequence])


@implements("builtins.map")
@lazy
def mapped(function: Any, *iterables: Any) -> Any:
    def items() -> Items:
        inner = items_of(zipped(*iterables))
        return inner._replace(item=lambda place: current().call(function, *inner.item(place)))

    return Iterable(items, [function, *iterables])


def _product(parts: list[Items]) -> Items:
    lengths = [_length(each) for each in parts]

    def item(place: PrimExpr) -> tuple[Any, ...]:
        return tuple(e.item(at) for e, at in zip(parts, unraveled(place, lengths), strict=True))

    return Items(lambda: math.prod(lengths, start=index(1)), item, any(e.is_listed for e in parts))


@implements("itertools.product")
@lazy
def product(*iterables: Any, repeat: int = 1) -> Any:
    ranges = [each if isinstance(each, range | Range) else listed(each) for each in iterables]
    return Iterable(lambda: _product([items_of(each) for each in ranges] * repeat), ranges)


@implements("numpy.ndindex")
@lazy
def ndindex(*shape: Any) -> Any:
    extents = extents_of(shape[0] if len(shape) == 1 else shape)
    return product(*(Range(index(0), extent, index(1)) for extent in extents))


@implements("builtins.sum")
@followed
def total(iterable: Any, start: Any = 0) -> Any:
    for each in iterable:
        start = start + each
    return start


@implements("math.prod")
@followed
def multiplied(iterable: Any, start: Any = 1) -> Any:
    for each in iterable:
        start = start * each
    return start


@implements("builtins.any")
@followed
def any_of(iterable: Any) -> bool:
    for each in iterable:  # noqa: SIM110
        if each:
            return True
    return False


@implements("builtins.all")
@followed
def all_of(iterable: Any) -> bool:
    for each in iterable:  # noqa: SIM110
        if not each:
            return False
    return True
