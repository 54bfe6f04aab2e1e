"""Whether `bool(a == b)` is allowed on expressions.

Passes compare expressions to ask whether they are one object, as every search of a list does. Code
that describes a kernel compares them to ask about their values, which nobody knows yet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from ..node import Node
from ..symbolic import refuse
from ..traversal import post_order
from . import expr as nodes  # The two import each other, so node types are looked up late.

__all__ = [
    "asks_about_values",
    "describing",
    "is_describing",
    "refuse_truth",
    "varies",
]

_is_size: ContextVar[Callable[[nodes.Var], bool] | None] = ContextVar("is_size", default=None)


@contextmanager
def describing(is_size: Callable[[nodes.Var], bool] | None = None) -> Iterator[None]:
    """Run a user's code that describes a kernel. `is_size` tells its sizes from other variables."""
    token = _is_size.set(is_size or _is_size.get() or (lambda var: var.dtype.is_integer))
    try:
        yield
    finally:
        _is_size.reset(token)


def is_describing() -> bool:
    return _is_size.get() is not None


def varies(expr: nodes.PrimExpr) -> bool:
    """Tell whether an expression depends on an index or on data of a kernel being described."""
    is_size = _is_size.get()

    def is_unknown(part: Node) -> bool:
        if getattr(part, "is_te_value", False):
            return True
        if is_size is None:
            return False
        return not is_size(part) if isinstance(part, nodes.Var) else hasattr(part, "buffer")

    return any(map(is_unknown, post_order(expr)))


def asks_about_values(comparison: nodes.Comparison) -> bool:
    """Tell whether `bool()` of a user's `==` or `!=` could be mistaken for a test of the values."""
    sides = comparison.a, comparison.b
    has_variable = any(isinstance(side, nodes.Var) for side in sides)
    has_literal = any(isinstance(side, nodes.IntImm | nodes.FloatImm) for side in sides)
    if has_variable and not has_literal and not is_describing():
        return False  # It is a search for an axis of a finished stage.
    return varies(comparison)


def refuse_truth(subject: str) -> NoReturn:
    refuse(
        f"{subject} has no truth value until the kernel runs\n"
        "Python's `if`, `and`, `or`, `not`, `in`, `min`, `max` and `a < b < c` need one. Use `&`, "
        "`|` and `~`, or `if_then_else`, `all`, `any`, `min` and `max` from `T`, `tir` or `te`. "
        "For whole tensors, use `where`, `minimum` and `maximum` from `topi`."
    )
