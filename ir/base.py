"""Structural equality and hashing.

A program is serialized as a stream of tokens, in which bound symbols are numbers. Equal programs
have equal streams, and the hash is a digest of the stream, so the two cannot disagree.
"""

import hashlib
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .dtype import DataType
from .error import InvalidValueError
from .expr import BaseFunc
from .module import IRModule
from .node import Attributes, Node, Printable, Symbol
from .span import Span

__all__ = [
    "Node",
    "Span",
    "assert_structural_equal",
    "structural_equal",
    "structural_hash",
]


class Difference(NamedTuple):
    """Where two programs first differ, and the innermost node of each at that place."""

    path: str
    left: Any
    right: Any


_Place: TypeAlias = "tuple[Any, str | int, _Place | None, bool, bool]"
"""A value, the step to it from its parent's place, that place, whether symbols that first appear
here are bound, and whether a symbol here is being defined even if an earlier scope defined it."""


class _Free(NamedTuple):
    identity: int

    def __repr__(self) -> str:
        return "free"  # An address must not reach a digest that outlives the process.


def _tokens(root: Any, map_free_vars: bool) -> Iterator[tuple[object, _Place]]:
    numbers: dict[int, int] = {}
    counter = count()
    stack: list[_Place] = [(root, "<root>", None, False, False)]
    while stack:
        place = stack.pop()
        value, step, parent, binding, fresh = place
        if isinstance(value, Node):
            if isinstance(value, BaseFunc) and parent and isinstance(parent[0], IRModule):
                numbers.clear()  # Two functions may share a size variable, or not, and be equal.
            elif isinstance(value, Symbol):
                if not fresh and id(value) in numbers:
                    yield ("symbol", numbers[id(value)]), place
                    continue
                if not (binding or map_free_vars):
                    yield _Free(id(value)), place
                    continue
                numbers[id(value)] = next(counter)
            yield type(value), place
            for name in reversed(value.compared):
                binder = name in value.binders
                stack.append((getattr(value, name), name, place, binding or binder, binder))
        elif isinstance(value, (tuple, list)):
            yield ("items", len(value)), place
            for index in reversed(range(len(value))):
                stack.append((value[index], index, place, binding, fresh))
        elif value is None or type(value) is int or type(value) is DataType:
            yield _leaf(value), place  # Early, since a test for a `Mapping` is slow.
        elif isinstance(value, Attributes):
            yield ("keys", *sorted(value)), place
            stack += [(value[key], key, place, False, False) for key in sorted(value)[::-1]]
        elif isinstance(value, Mapping):
            stack.append((tuple(value.items()), step, parent, binding, False))
        elif isinstance(value, IRModule):
            functions = {name.name_hint: function for name, function in value.functions_items()}
            yield ("module", *sorted(functions)), place
            stack.append((value.attrs, "attrs", place, False, False))
            stack += [(functions[key], key, place, False, False) for key in sorted(functions)[::-1]]
        else:
            yield _leaf(value), place


def _leaf(value: Any) -> object:
    match value:
        case Enum():
            return ("enum", value.name)
        case int():
            return int(value)
        case float():
            return ("float", value.hex())  # Tells 0.0 from -0.0, and makes all NaNs equal.
        case str():
            return str(value)
        case np.ndarray():
            digest = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return ("array", value.dtype.name, value.shape, digest.hexdigest())
    return ("other", repr(value))


def first_difference(left: Any, right: Any, map_free_vars: bool = False) -> Difference | None:
    """Find the first place where two programs differ in more than names and spans."""
    streams = zip(_tokens(left, map_free_vars), _tokens(right, map_free_vars), strict=True)
    for (left_token, left_place), (right_token, right_place) in streams:
        if left_token != right_token:
            return Difference(_path(left_place), _owner(left_place), _owner(right_place))
    return None


def _path(place: _Place) -> str:
    steps = []
    while (parent := place[2]) is not None:
        steps.append(f"[{place[1]}]" if isinstance(place[1], int) else f".{place[1]}")
        place = parent
    return "<root>" + "".join(reversed(steps))


def _owner(place: _Place) -> Any:
    while (parent := place[2]) is not None and not isinstance(place[0], Printable | Attributes):
        place = parent
    return place[0]


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Tell whether two programs are the same but for spans and the names of what they bind."""
    return lhs is rhs or first_difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows the first difference, if there is one."""
    if difference := first_difference(lhs, rhs, map_free_vars):
        path, left, right = difference
        raise InvalidValueError(
            f"the programs differ at {path}\nleft:\n{left!r}\nright:\n{right!r}"
        )


def fingerprint(value: Any, map_free_vars: bool = False, *, labels: bool = False) -> str:
    """Give a digest that equal programs share, in every process.

    With `labels`, they must also have the same names and spans, which messages show.
    """
    tokens: list[object] = []
    for token, (part, _, _, _, _) in _tokens(value, map_free_vars):
        tokens.append(token)
        if labels and isinstance(token, type):
            fields = vars(part)
            name = part.name if "vid" in fields else fields.get("name")  # Relax's variables.
            tokens.append((name, *map(fields.get, ("name_hint", "span", "origins"))))
    text = repr(tokens)
    return hashlib.sha256(text.encode()).hexdigest()


def structural_hash(value: Any, map_free_vars: bool = False) -> int:
    """Give a hash that agrees with `structural_equal`."""
    return int(fingerprint(value, map_free_vars)[:15], 16)
