"""TVM's helpers for tests. Only those that need pytest import it."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..ir.error import InvalidValueError

__all__ = ["assert_allclose", "fixture", "main", "parameter"]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """Like NumPy's, but with an absolute tolerance, and the shapes must be equal."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, err_msg="the shapes differ")
    # NumPy cannot compare bfloat16, which it does not know to be a number.
    actual, desired = (
        each.astype(np.float32) if each.dtype.name == "bfloat16" else each
        for each in (actual, desired)
    )
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def main() -> NoReturn:
    """Run the tests of the calling file, with the command line's arguments, and exit."""
    import pytest

    sys.exit(pytest.main([inspect.stack(0)[1].filename, *sys.argv[1:]]))


def parameter(
    *values: Any, ids: Sequence[str] | None = None, by_dict: Mapping[str, Any] | None = None
) -> Any:
    """After `size = parameter(1, 8)` in a module, a test that takes `size` runs for each value."""
    import pytest

    if by_dict is not None:
        if values or ids:
            raise InvalidValueError("give a parameter's values either in a row or as `by_dict`")
        ids, values = list(by_dict), tuple(by_dict.values())

    def value(request: Any) -> Any:
        return request.param

    return pytest.fixture(value, params=values, ids=ids, scope="session")


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """Make a pytest fixture. If cached, it runs once for equal arguments, and tests get copies."""
    import pytest

    if func is None:
        return functools.partial(fixture, cache_return_value=cache_return_value)
    return pytest.fixture(_cached(func) if cache_return_value else func)


def _cached(function: Callable[..., Any]) -> Callable[..., Any]:
    # Keeping the arguments keeps the ids of the unhashable ones theirs.
    calls: dict[Any, tuple[Any, Any]] = {}

    @functools.wraps(function)
    def cached(*positional: Any, **named: Any) -> Any:
        arguments = (*positional, *named.values())
        key = tuple(map(_key_of, arguments))
        if key not in calls:
            calls[key] = arguments, function(*positional, **named)
        return copy.deepcopy(calls[key][1])

    return cached


def _key_of(argument: Any) -> Any:
    try:
        hash(argument)
    except TypeError:
        return id(argument)
    return type(argument), argument
