"""Tracing: calling a Python function with symbolic tensors in place of its array arguments."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..error import InvalidTypeError

__all__ = ["leaves", "map_leaves", "map_named_leaves", "trace"]


def leaves(value: Any) -> Iterator[Any]:
    """Yield the items of nested tuples and lists, in order."""
    if isinstance(value, tuple | list):
        for each in value:
            yield from leaves(each)
    else:
        yield value


def map_named_leaves(change: Callable[[Any, str], Any], value: Any, name: str) -> Any:
    """Replace each leaf by `change(leaf, its name)`. The items of `x` are named `x_0`, `x_1`..."""
    if not isinstance(value, tuple | list):
        return change(value, name)
    items = [map_named_leaves(change, each, f"{name}_{place}") for place, each in enumerate(value)]
    return getattr(type(value), "_make", type(value))(items)


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Replace each leaf, and keep the types of the containers."""
    return map_named_leaves(lambda leaf, _: change(leaf), value, "")


def trace(
    function: Callable[..., Any],
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    symbolic: Callable[[Any, str], Any],
) -> Any:
    """Call a function with `symbolic(leaf, its name)` for each leaf of its arguments, in order."""
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise InvalidTypeError(f"cannot call `{name}{signature}`: {error}") from None
    names = [p.name for p in signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]
    names += names[-1:] * (len(arguments) - len(names))
    # A list, since Python would run a starred generator only after the keywords.
    positional = [map_named_leaves(symbolic, *pair) for pair in zip(arguments, names, strict=False)]
    named = {key: map_named_leaves(symbolic, each, key) for key, each in keywords.items()}
    return function(*positional, **named)
