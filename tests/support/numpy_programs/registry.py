"""The record of a program, and the comparing of its answers."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

TINY, FULL = 0.0, 1.0


def size(scale, tiny, full):
    """Interpolate geometrically between a size at `TINY` and at `FULL`."""
    return round(tiny * (full / tiny) ** scale)


class Arguments(NamedTuple):
    positional: tuple
    keywords: dict


def call(*positional, **keywords):
    return Arguments(positional, keywords)


class Answer(NamedTuple):
    """What a call gave, and what it left in its arguments."""

    result: object
    arguments: Arguments


def answer_of(function, arguments):
    """Call a function on a copy of the arguments."""
    copied = deepcopy(arguments)
    return Answer(function(*copied.positional, **copied.keywords), copied)


@dataclass(frozen=True)
class Program:
    function: Callable
    loops: Callable
    """The same program for Numba, not yet compiled."""
    make: Callable[[np.random.Generator, float], Arguments]
    tolerance: float
    """Relative to an array's largest magnitude. Integers must be equal."""
    hands_back: bool
    """Whether it calls LAPACK or an FFT."""
    loops_call_numpy: bool
    """Whether only the helpers of `loops` are compiled, since Numba lacks a function it needs."""

    def arguments(self, scale=FULL, seed=0):
        return self.make(np.random.default_rng(seed), scale)

    def check(self, actual, expected, dtypes=True):
        """Raise `AssertionError` unless two answers agree."""
        self._compare("result", actual.result, expected.result, dtypes)
        self._compare("args", actual.arguments.positional, expected.arguments.positional, dtypes)
        self._compare("kwargs", actual.arguments.keywords, expected.arguments.keywords, dtypes)

    def _compare(self, place, actual, expected, dtypes):
        if expected is None or isinstance(expected, tuple | list | dict):
            assert type(actual) is type(expected), f"{place} is a {type(actual).__name__}"
            if expected is None:
                return
            assert len(actual) == len(expected), f"{place} has {len(actual)} items"
            for key in expected if isinstance(expected, dict) else range(len(expected)):
                self._compare(f"{place}[{key!r}]", actual[key], expected[key], dtypes)
            return
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape, f"{place} is {actual.shape}, not {expected.shape}"
        if dtypes:
            assert actual.dtype == expected.dtype, (
                f"{place} is {actual.dtype}, not {expected.dtype}"
            )
        if np.array_equal(actual, expected, equal_nan=expected.dtype.kind in "fc"):
            return
        assert expected.dtype.kind in "fc", (
            f"{place} differs in {np.sum(actual != expected)} places"
        )
        error, magnitude = np.abs(actual - expected).max(), np.abs(expected).max()
        assert error <= self.tolerance * magnitude, (
            f"{place} is off by {error:.2g} in {magnitude:.2g}"
        )


PROGRAMS: dict[str, Program] = {}


def arguments_of(function, loops, tolerance=1e-9, hands_back=False, loops_call_numpy=False):
    """Register a program, by decorating the maker of its arguments."""

    def register(make):
        program = Program(function, loops, make, tolerance, hands_back, loops_call_numpy)
        PROGRAMS[function.__name__] = program
        return make

    return register
