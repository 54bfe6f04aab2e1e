"""Whether `tensor.shape` holds expressions, as operators need, or Python's own ints."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

__all__ = ["ARE_PLAIN", "for_users", "with_sizes"]

ARE_PLAIN = ContextVar("are_sizes_plain", default=False)


def with_sizes(function: Callable[..., Any], *, plain: bool) -> Callable[..., Any]:
    """Give a function within which constant sizes are, or are not, plain ints."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        token = ARE_PLAIN.set(plain)
        try:
            return function(*arguments, **keywords)
        finally:
            ARE_PLAIN.reset(token)

    return call


def for_users(operators: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Make operators safe to call from code that sees plain sizes."""
    return {name: with_sizes(each, plain=False) for name, each in operators.items()}
