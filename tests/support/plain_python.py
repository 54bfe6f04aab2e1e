"""Comparing a `jit` function with the same function in plain Python."""

import copy
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import tirjit
from tirjit.error import TirjitError


def compiled(function, *, strict=True, target="interpreter"):
    return tirjit.jit(function, strict=strict, target=target)


def assert_same(actual, expected):
    """A variable that holds several kinds of numbers has the widest, so their types may differ."""
    if isinstance(expected, int | float | complex | np.number):
        assert actual == pytest.approx(expected, rel=1e-6, nan_ok=True)
        return
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, strict=True)
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same([*actual.items()], [*expected.items()])
    elif dataclasses.is_dataclass(expected):
        assert_same(dataclasses.astuple(actual), dataclasses.astuple(expected))
    elif isinstance(expected, SimpleNamespace) or type(expected).__eq__ is object.__eq__:
        assert actual is expected or assert_same(vars(actual), vars(expected)) is None
    else:
        assert actual == expected


def assert_as_python(kernel, *arguments, **keywords):
    """Compare the results or the errors, and what has become of the arguments."""
    own, other = (copy.deepcopy((arguments, keywords)) for _ in range(2))
    try:
        expected = kernel.function(*other[0], **other[1])
    except Exception as error:
        with pytest.raises(type(error)):
            kernel(*own[0], **own[1])
    else:
        assert_same(kernel(*own[0], **own[1]), expected)
    assert_same(own, other)


def assert_handed_back(function, *arguments):
    with pytest.raises(TirjitError):
        compiled(function)(*copy.deepcopy(arguments))
    kernel = compiled(function, strict=False)
    for _ in range(2):
        assert_as_python(kernel, *arguments)
