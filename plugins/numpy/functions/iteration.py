"""Ranges, iterators, and the built-in functions that use them up."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from ....ir.tir import PrimExpr, op
from ..arrays.scalars import as_index
from ..arrays.values import Array, size_value
from ..arrays.views import extents_of, unraveled
from ..errors import Unsupported
from ..program.builder import Failure, current, index
from ..python.generators import Generator, extended, fold
from ..python.objects import Maybe, trusted
from ..python.packed import Packed
from ..python.sequences import Items, Iterable, Range, items_of, listed
from .table import implements, lazy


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
                    message = "zip() has arguments of two lengths"
                    current().require(op.equal(first, other), ValueError, message)
                first = current().least(first, other)
            return first

        is_listed = any(each.is_listed for each in parts)
        return Items(shortest, lambda place: tuple(each.item(place) for each in parts), is_listed)

    return Iterable(items, iterables) if iterables else ()


@implements("builtins.enumerate")
@lazy
def enumerated(iterable: Any, start: Any = 0) -> Any:
    def items() -> Items:
        inner, first = items_of(iterable), as_index(start)
        return inner._replace(item=lambda place: (size_value(first + place), inner.item(place)))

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
def total(iterable: Any, start: Any = 0) -> Any:
    return fold(iterable, start, operator.add)


@implements("math.prod")
def multiplied(iterable: Any, start: Any = 1) -> Any:
    return fold(iterable, start, operator.mul)


def _truth(result: bool, item: Any) -> bool:
    return bool(item)


@implements("builtins.any")
def any_of(iterable: Any) -> Any:
    return fold(iterable, False, trusted(_truth), until=bool)


@implements("builtins.all")
def all_of(iterable: Any) -> Any:
    return fold(iterable, True, trusted(_truth), until=operator.not_)


def _combined(function: Any, result: Any, item: Any) -> Any:
    return (item,) if result is None else (function(result[0], item),)


def folded_from_first(function: Any, iterable: Any, failure: Failure) -> Any:
    """Reduce some items, of which there must be one at least."""
    if isinstance(iterable, Array | Packed | Range | range):
        items = items_of(iterable)
        current().check(items.length() > 0, failure)
        rest = items._replace(length=lambda: items.length() - 1, item=lambda k: items.item(k + 1))
        return fold(Iterable(lambda: rest, [iterable]), items.item(index(0)), function)
    result = fold(iterable, None, functools.partial(trusted(_combined), function))
    if result is None:
        raise failure.error(failure.message)
    if isinstance(result, Maybe):
        current().check(result.condition, failure)
        return result.value[0]
    return result[0]


@implements("functools.reduce")
@lazy
def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    if initial:
        return fold(iterable, initial[0], function)
    failure = Failure(TypeError, "reduce() of empty iterable with no initial value")
    return folded_from_first(function, iterable, failure)


def _wrapped(result: Any, item: Any) -> tuple[Any]:
    return (item,)


def _first_or(found: Any, *default: Any) -> Any:
    if found is not None:
        return found[0]
    if not default:
        raise StopIteration
    return default[0]


@implements("builtins.next")
@lazy
def first_item(generator: Any, *default: Any) -> Any:
    """It uses the generator up, so a second `next` is handed back."""
    if not isinstance(generator, Generator):
        raise Unsupported("`next` can be compiled only for a generator")
    return trusted(_first_or)(fold(generator, None, trusted(_wrapped), until=bool), *default)


@implements("numpy.fromiter")
def fromiter(iter: Any, dtype: Any) -> Any:
    return current().call(np.array, extended([], iter), dtype)
