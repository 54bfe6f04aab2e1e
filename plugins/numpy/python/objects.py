"""The evaluator's values that are neither numbers nor arrays.

A tuple, list, dictionary, cell or instance that the function makes is a real one with symbolic
contents. One that comes from outside is an `External`, and is read only as far as it is needed.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType
from typing import Any

from ....ir import tir
from ..arrays.values import Scalar, Value
from ..errors import Unsupported
from ..program.builder import current
from ..sources import Recipe, Source

__all__ = [
    "UNBOUND",
    "Deferred",
    "External",
    "Function",
    "Lazy",
    "Maybe",
    "Method",
    "Opaque",
    "bind",
    "trusted",
]


class _Unbound:
    """In a variable that has no value."""


UNBOUND = _Unbound()


class Opaque(Value):
    """Python's own functions must not mistake it for the object that it stands for."""

    def _refuse(self, *others: Any) -> Any:
        raise Unsupported("Python needs an object that is known only at run time")

    __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __iter__ = _refuse


class External(Opaque):
    """An object from outside the function, of which only the type is known."""

    def __init__(self, example: Any, source: Source) -> None:
        self.example, self.source = example, source


class Lazy(Opaque):
    """A variable that Python has handed over, and that has not been looked at."""

    def __init__(self, name: str, read: Callable[[], Any]) -> None:
        self.name, self.read = name, read


class Deferred(Opaque):
    """A text or an exception with run-time numbers in it. It is made after the kernel has run."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe


class Maybe(Opaque):
    """A value on some paths, and None or nothing on the others."""

    def __init__(self, is_present: Any, value: Any, absent: _Unbound | None) -> None:
        self.is_present, self.value, self.absent = is_present, value, absent

    @property
    def condition(self) -> tir.PrimExpr:
        flag = self.is_present
        element: tir.PrimExpr = flag.element if isinstance(flag, Scalar) else tir.const(flag)
        return element


@dataclass(eq=False, repr=False)
class Method(Opaque):
    function: Any
    owner: Any
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return current().call(self, *arguments, **keywords)


@dataclass(eq=False, repr=False)
class Function(Opaque):
    """A Python function, which is followed when it is called."""

    code: CodeType
    scope: dict[str, Any]
    """Its globals."""
    part: Callable[[str], Any]
    """Gives `__closure__`, `__defaults__` or `__kwdefaults__`."""
    source: Source | None = None
    is_trusted: bool = False
    """It is tirjit's own, so its globals never change and its lines mean nothing to the user."""
    held: Sequence[Any] = field(default=())
    """The values that it keeps alive, if the evaluated code has made it."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return current().call(self, *arguments, **keywords)

    @cached_property
    def signature(self) -> inspect.Signature:
        cells = tuple(CellType() for _ in self.code.co_freevars)
        defaults = (None,) * len(self.part("__defaults__") or ())
        return inspect.signature(FunctionType(self.code, {}, None, defaults, cells))


def trusted(body: Callable[..., Any]) -> Function:
    """Give one of our own functions, to be followed."""
    return Function(body.__code__, body.__globals__, partial(getattr, body), is_trusted=True)


def bind(
    code: CodeType,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    part: Callable[[str], Any],
) -> dict[str, Any]:
    """Give the parameters' values for a call. The defaults are read only if they are needed."""
    count, names = code.co_argcount, code.co_varnames
    named = names[: count + code.co_kwonlyargcount]
    values = dict(zip(names[:count], arguments, strict=False))
    extras, surplus = iter(names[len(named) :]), None
    if code.co_flags & inspect.CO_VARARGS:
        values[next(extras)] = tuple(arguments[count:])
    elif len(arguments) > count:
        raise TypeError("too many positional arguments")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        surplus = values[next(extras)] = {}
    for name, value in keywords.items():
        is_own = name in named[code.co_posonlyargcount :]
        if (name in values) if is_own else surplus is None:
            raise TypeError(f"got {'multiple values for' if is_own else 'an unexpected'} `{name}`")
        (values if is_own or surplus is None else surplus)[name] = value
    for place, name in enumerate(named):
        if name not in values:
            if place < count:
                last = reversed(part("__defaults__") or ())
                defaults = dict(zip(reversed(names[:count]), last, strict=False))
            else:
                defaults = part("__kwdefaults__") or {}
            if name not in defaults:
                raise TypeError(f"missing a required argument: `{name}`")
            values[name] = defaults[name]
    return values
