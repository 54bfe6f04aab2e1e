"""Race `tirjit.jit` against NumPy, Numba on the same source, and loops written for Numba."""

import os
import statistics
import tempfile
import time
import warnings
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from unittest import mock

import numba
import numpy as np

import tirjit
from support.timing import threads

from .peers import Peers, numba_on_loops, numba_on_same_source
from .registry import PROGRAMS, Answer

PEERS = ("numpy", "numba", "loops")
TURNS = 3
TURN_SECONDS = 0.06
# On several threads a turn is longer, to outlast the spinning of the last contender's threads.
SETTLING_SECONDS = 0.12
# A contender that has used this much takes no further turn.
MOST_SECONDS = 0.6


@dataclass
class Result:
    name: str
    strict: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    first_call: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    """Why `strict` or Numba would not compile it."""
    error: str | None = None

    def speed_over(self, peer):
        if peer in self.seconds and "tirjit" in self.seconds:
            return self.seconds[peer] / self.seconds["tirjit"]
        return None


def described(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def timed(function, arguments, clock):
    """Give the answer and the seconds of one call, on arguments that are copied beforehand."""
    copied = deepcopy(arguments)
    start = clock()
    result = function(*copied.positional, **copied.keywords)
    return Answer(result, copied), clock() - start


def best_times(contenders, arguments, count, clock):
    """Take turns, as `best_seconds` does, which has no place to copy arguments."""
    times = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, function in contenders.items():
            if sum(times[name]) < MOST_SECONDS:
                deadline = clock() + TURN_SECONDS + (SETTLING_SECONDS if count > 1 else 0)
                while clock() < deadline:
                    times[name].append(timed(function, arguments, clock)[1])
    return {name: min(each) for name, each in times.items()}


def prepare_peers(program, arguments, count, clock):
    """Compile and check the peers. Give their record, with no times yet, and their functions."""
    peers = Peers(timed(program.function, arguments, clock)[0], {})
    contenders = {"numpy": program.function}
    # This goes first, so that the loops compile none of Numba's own routines for it.
    try:
        same_source = numba_on_same_source(program)
        answer, seconds = timed(same_source, arguments, clock)
        # Numba promotes types by rules of its own.
        program.check(answer, peers.answer, dtypes=False)
        contenders["numba"], peers.numba_first_call = same_source, seconds
    except Exception as error:
        peers.numba_refusal = described(error)
    contenders["loops"] = numba_on_loops(program, parallel=count > 1)
    program.check(timed(contenders["loops"], arguments, clock)[0], peers.answer)
    return peers, contenders


def prepare_ours(program, arguments, expected, clock, result):
    """Compile from an empty cache, strictly if possible, and check two calls."""

    def first_call(decorator):
        with empty_cache():
            function = decorator(program.function)
            return function, *timed(function, arguments, clock)

    try:
        function, answer, seconds = first_call(tirjit.jit(strict=True))
        result.strict = True
    except Exception as error:
        result.refusals["strict"] = described(error)
        function, answer, seconds = first_call(tirjit.jit)
    program.check(answer, expected)
    # Later calls take another path than the one that compiles, and are the ones timed.
    program.check(timed(function, arguments, clock)[0], expected)
    result.first_call["tirjit"] = seconds
    return function


def race_one(name, count, clock, peers_file):
    program, result = PROGRAMS[name], Result(name)
    try:
        arguments = program.arguments()
        peers, contenders = peers_file and peers_file.load(program), {}
        if not peers:
            peers, contenders = prepare_peers(program, arguments, count, clock)
    except Exception as error:
        result.error = f"in a peer: {described(error)}"
        return result
    try:
        contenders["tirjit"] = prepare_ours(program, arguments, peers.answer, clock, result)
    except Exception as error:
        result.error = described(error)
    try:
        result.seconds = peers.seconds | best_times(contenders, arguments, count, clock)
    except Exception as error:
        result.error = f"while timing: {described(error)}"
        return result
    if peers_file and not peers.seconds:
        peers.seconds = {peer: result.seconds[peer] for peer in PEERS if peer in result.seconds}
        peers_file.save(program, peers)
    if peers.numba_refusal:
        result.refusals["numba"] = peers.numba_refusal
    else:
        result.first_call["numba"] = peers.numba_first_call
    return result


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory(prefix="tirjit-programs-") as folder:
        with mock.patch.dict(os.environ, TIRJIT_CACHE_DIR=folder):
            yield


@contextmanager
def numba_threads(count):
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        yield
    finally:
        numba.set_num_threads(before)


def load_compilers():
    """Compile a trifle with each, so that the first program does not pay for their imports."""

    def double(x):
        return x + x

    numba.njit(double)(np.ones(3))
    with empty_cache(), suppress(Exception):
        tirjit.jit(double)(np.ones(3))
    # Numba uses SciPy's BLAS, whose threads can be limited only once it is loaded.
    with suppress(ImportError):
        import scipy.linalg  # noqa: F401


def race(names, count, clock=time.perf_counter, peers_file=None):
    """Yield each program's result, on `count` threads."""
    load_compilers()
    for name in names:
        with threads(count), numba_threads(count), warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            result = race_one(name, count, clock, peers_file)
        yield result


def speeds_over(peer, results):
    return {each.name: speed for each in results if (speed := each.speed_over(peer))}


def median_first_calls(results):
    """Give ours and Numba's, over the programs that both compile, or None."""
    both = [each.first_call for each in results if len(each.first_call) == 2]
    if not both:
        return None
    return tuple(statistics.median(each[name] for each in both) for name in ("tirjit", "numba"))
