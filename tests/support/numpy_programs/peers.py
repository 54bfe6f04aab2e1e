"""Numba's versions of a program, and the file that keeps the peers' figures between runs."""

import hashlib
import inspect
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from types import CodeType, FunctionType

import numba

from .registry import Answer


@dataclass
class Peers:
    answer: Answer
    """NumPy's."""
    seconds: dict[str, float]
    """By contender. Numba on the same source is missing where it refuses or answers otherwise."""
    numba_first_call: float | None = None
    numba_refusal: str | None = None


def names_in(code):
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(names_in, nested))


def helpers_of(function):
    found = {name: function.__globals__.get(name) for name in sorted(names_in(function.__code__))}
    return {name: each for name, each in found.items() if isinstance(each, FunctionType)}


def with_jitted_helpers(function, parallel, done):
    """Copy a function, as it would be if each of its helpers had `@njit`."""
    helpers = {name: jitted(each, parallel, done) for name, each in helpers_of(function).items()}
    scope = function.__globals__ | helpers
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


def jitted(function, parallel, done):
    """Only functions that use `prange` are made parallel. `done` keeps each to one compile."""
    if function not in done:
        decorate = numba.njit(parallel=parallel and "prange" in function.__code__.co_names)
        done[function] = decorate(with_jitted_helpers(function, parallel, done))
    return done[function]


def numba_on_same_source(program):
    return jitted(program.function, False, {})


def numba_on_loops(program, parallel):
    prepare = with_jitted_helpers if program.loops_call_numpy else jitted
    return prepare(program.loops, parallel, {})


def source_of(function):
    return inspect.getsource(function) + "".join(map(source_of, helpers_of(function).values()))


class PeersFile:
    """It holds pickles, so read only your own. An edit to a program outdates its entry."""

    def __init__(self, path, settings):
        self.path, self.settings = path, settings
        self._execute("create table if not exists peers (key text primary key, value blob)")

    def load(self, program):
        row = self._execute("select value from peers where key = ?", self._key(program))
        return row and pickle.loads(row[0])

    def save(self, program, peers):
        self._execute("replace into peers values (?, ?)", self._key(program), pickle.dumps(peers))

    def _key(self, program):
        source = "".join(map(source_of, (program.function, program.loops, program.make)))
        return hashlib.sha256(f"{self.settings}{source}".encode()).hexdigest()

    def _execute(self, statement, *values):
        with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
            return connection.execute(statement, values).fetchone()
