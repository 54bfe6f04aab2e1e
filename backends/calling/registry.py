"""Functions that programs call by name."""

from collections.abc import Callable
from typing import Any

from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from .random_keys import NEXT_KEY, next_key

__all__ = ["get_global_func", "register_func", "register_global_func"]

_functions: dict[str, Callable[..., Any]] = {NEXT_KEY: next_key}


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Register a Python or `@njit` function. Also a decorator, with or without a name.

    Names are looked up at each call, so a function may be registered or replaced after a build.
    """
    if callable(func_name):
        func_name, f = func_name.__name__, func_name
    if not isinstance(func_name, str):
        raise InvalidTypeError(f"a function is registered under a string, not {func_name!r}")

    def register(function: Any) -> Any:
        if not callable(function):
            raise InvalidTypeError(f"`{func_name}` must be callable, got {type(function).__name__}")
        if func_name in _functions and not override:
            raise InvalidValueError(
                f"a function is already registered as `{func_name}`\n"
                "Pass `override=True` to replace it."
            )
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


register_global_func = register_func


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _functions and not allow_missing:
        raise MissingNameError(
            f"no function is registered as `{name}`\n"
            f"Register one with `@tirjit.register_func({name!r})`."
        )
    return _functions.get(name)
