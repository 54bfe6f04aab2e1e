"""A share of the NumPy fuzzer's cases, and its judge on stand-ins for `jit` that have a fault."""

import copy
import functools
import re

import numpy as np
import pytest

from support.random_numpy import judge, screen
from support.random_numpy.cases import shrunk
from support.random_numpy.statements import draw
from tirjit.error import InvalidTypeError

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
SEEDS = range(40)
drawn = functools.cache(draw)


def is_caught(case, jit):
    """Run the case's own source, with `jit(function, source)` standing in."""
    source = "\n".join(case.function())
    check = functools.partial(judge.check, jit=lambda function, strict: jit(function, source))
    try:
        exec(case.source().replace("import check, filled", "import filled"), {"check": check})
    except AssertionError:
        return True
    return False


def on_results(change):
    def jit(function, source):
        def call(*arguments):
            result = function(*arguments)
            return tuple(map(change, result)) if isinstance(result, tuple) else change(result)

        return call

    return jit


def on_source(pattern, replacement):
    def jit(function, source):
        exec(re.sub(pattern, replacement, source), names := screen.namespace())

        def call(*arguments):
            try:
                with np.errstate(all="ignore"):
                    return names["f"](*arguments)
            except (TypeError, ValueError):
                return function(*arguments)

        return call

    return jit


def on_arrays(change):
    return on_results(lambda x: change(x) if isinstance(x, np.ndarray) else x)


def ignores_overlap(function, source):
    def call(*arguments):
        copies = [x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments]
        try:
            return function(*copies)
        finally:
            for x, changed in zip(arguments, copies, strict=True):
                if isinstance(x, np.ndarray):
                    np.copyto(x, changed)

    return call


def keeps_first_result(function, source):
    results = []
    return lambda *arguments: (results.append(function(*arguments)), results[0])[1]


FAULTS = {
    "arguments are not written": lambda f, _: lambda *values: f(*copy.deepcopy(values)),
    "overlap is ignored": ignores_overlap,
    "the first result is kept": keeps_first_result,
    "float32 is widened": on_arrays(lambda x: x.astype(float) if x.dtype == np.float32 else x),
    "an axis of one is lost": on_arrays(np.squeeze),
    "one bit is wrong": on_arrays(lambda x: np.nextafter(x, 9) if x.dtype == float else x),
    "scalars are arrays": on_results(lambda x: np.asarray(x) if np.isscalar(x) else x),
    "scalars are Python's": on_results(lambda x: x.item() if isinstance(x, np.generic) else x),
    "views are copies": on_source(r"(?m)^( +v\d+ = .*)$", r"\1.copy()"),
    "a swap is sequential": on_source(r"(?m)^( +)(\w+), (\w+) = .*$", r"\1\2 = \3"),
    "an early return is lost": on_source(r"(?m)^( {8,})return.*$", r"\1pass"),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_front_end_agrees_with_numpy(seed):
    exec(drawn(seed).source("interpreter"), {"__name__": "case"})


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_machine_code_agrees_with_numpy(seed):
    exec(drawn(seed).source(), {"__name__": "case"})


def test_a_right_jit_passes():
    assert not any(is_caught(drawn(seed), on_results(copy.deepcopy)) for seed in SEEDS)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    assert any(is_caught(drawn(seed), FAULTS[fault]) for seed in range(200))


def test_an_exception_must_be_raised():
    with pytest.raises(AssertionError, match="the exceptions differ"):
        judge.check(lambda a: a[3], [lambda: [np.ones(3)]], jit=lambda f, strict: lambda a: a[2])


def test_a_strict_refusal_is_reported_and_the_default_is_judged(capsys):
    def jit(function, strict):
        if strict:
            raise InvalidTypeError("case.py:3: no operator\nmore")
        return np.negative

    with pytest.raises(AssertionError, match="strict=False"):
        judge.check(np.abs, [lambda: [np.ones(3)]], jit=jit)
    assert capsys.readouterr().out == judge.STRICT_REFUSAL + "no operator\n"


def test_a_failure_shrinks():
    fails = functools.partial(is_caught, jit=FAULTS["arguments are not written"])
    case = next(c for c in map(drawn, SEEDS) if len(c.lines) > 10 and fails(c))
    small = shrunk(case, fails)
    assert fails(small)
    assert len(small.lines) <= 6


@pytest.mark.parametrize(
    "line",
    ["s = a[1] / 3 > 1", "s = (a - 9).astype(np.uint8)", "b[0] = a[0] - 9", "while True: a[0] = 1"],
)
def test_the_screen_rejects(line):
    call = ("return [np.arange(4.0), np.zeros(2, np.uint8)]",)
    with pytest.raises(screen.Unfit):
        screen.run(
            ["def f(a, b):", *f"    {line}".replace(": ", ":\n        ").split("\n")], [call]
        )
