"""Call a function with and without `jit`, and compare everything that a caller can see."""

import re
from types import SimpleNamespace

import numpy as np

STRICT_REFUSAL = "strict refused: "
REFUSAL = "refused: "
_TOLERANCE_IN_EPSILONS = {2: 4, 4: 64, 8: 256}
"""By the bytes of a real number."""
world = SimpleNamespace()
"""A global, through which a function may reach two of its arrays."""


def shared(u, v):
    """Put arrays in `world`. The result is an argument that is never read, but is compared."""
    world.u, world.v = u, v
    return {"u": u, "v": v}


def filled(shape, dtype, seed, special=False):
    """Give an array of small integers, or of halves, that owns its memory.

    With `special`, some real floats are NaN or infinite.
    """
    rng, kind = np.random.RandomState(seed), np.dtype(dtype).kind
    values = rng.randint(0 if kind in "bu" else -4, 2 if kind == "b" else 6, shape)
    if kind == "c":
        values = values + 1j * rng.randint(-2, 3, shape)
    if special and kind == "f":
        others = rng.choice([np.nan, np.nan, np.inf, -np.inf], shape)
        values = np.where(rng.random_sample(shape) < 0.15, others, values)
    return np.array(values / 2 if kind in "fc" and seed % 2 else values, dtype)


def _bases(value):
    """Give the arrays that own the arguments' memory, so that a write outside a view is seen."""
    if isinstance(value, np.ndarray):
        return [value if value.base is None else value.base]
    if isinstance(value, dict):
        value = list(value.values())
    return [b for item in value for b in _bases(item)] if isinstance(value, tuple | list) else []


def observe(function, make_arguments, errors=IndexError):
    """Give the result or the exception, and the arguments' memory after the call."""
    arguments = make_arguments()
    bases = _bases(arguments)
    try:
        return function(*arguments), bases
    except errors as error:
        return error, bases


def _require(condition, what, got, expected):
    if not condition:
        with np.printoptions(threshold=60, linewidth=96):
            raise AssertionError(f"{what}\njit:   {got!r}\nNumPy: {expected!r}")


def _equal(x, y):
    return (x == y) | ((x != x) & (y != y))


def _compare(got, expected, what, inexact=False, promoted=False):
    if promoted and not isinstance(expected, np.generic) and isinstance(got, np.number):
        return _require(_equal(got, expected), f"{what}: the values differ", got, expected)
    _require(type(got) is type(expected), f"{what}: the types differ", got, expected)
    if isinstance(expected, tuple | list | dict):
        keys = [list(x) if isinstance(x, dict) else range(len(x)) for x in (got, expected)]
        _require(keys[0] == keys[1], f"{what}: the items differ", got, expected)
        for key in keys[0]:
            _compare(got[key], expected[key], f"{what}[{key!r}]")
        return None
    x, y = np.asarray(got), np.asarray(expected)
    _require(x.dtype == y.dtype, f"{what}: the dtypes differ", x.dtype, y.dtype)
    _require(x.shape == y.shape, f"{what}: the shapes differ", x.shape, y.shape)
    same = _equal(x, y)
    if inexact and y.dtype.kind in "fc":
        tolerance = _TOLERANCE_IN_EPSILONS[y.real.itemsize] * float(np.finfo(y.dtype).eps)
        with np.errstate(invalid="ignore"):
            gap = np.abs(x.astype(complex) - y)
        same |= np.isfinite(y) & (gap <= tolerance * (1 + np.abs(y)))
    if not same.all():
        first = tuple(np.argwhere(~same)[0].tolist())
        _require(False, f"{what}: the values differ, first at {first}", got, expected)
    return None


def compare(observed, reference, what, inexact=(), promoted=()):
    """Raise `AssertionError` unless two results of `observe` agree.

    `inexact` has the positions of the results that are rounded. `promoted` has those of variables
    that hold a Python number on one path and a NumPy number on another.
    """
    (got, got_bases), (expected, expected_bases) = observed, reference
    if isinstance(got, Exception) or isinstance(expected, Exception):
        same = isinstance(got, type(expected))
        _require(same, f"{what}: the exceptions differ", got, expected)
        what, got, expected = f"{what}, after {type(expected).__name__}", (), ()
    elif isinstance(expected, tuple):
        same = type(got) is tuple and len(got) == len(expected)
        _require(same, f"{what}: the numbers of results differ", got, expected)
    else:
        got, expected = (got,), (expected,)
    for at, pair in enumerate(zip(got, expected, strict=True)):
        _compare(*pair, f"{what}, result {at}", at in inexact, at in promoted)
    for at, pair in enumerate(zip(got_bases, expected_bases, strict=True)):
        _compare(*pair, f"{what}, memory of array argument {at}")


def _first_line(error):
    """Leave out the file and line, so that refusals can be counted by cause."""
    return re.sub(r"^\S+:\d+: ", "", str(error).partition("\n")[0])


def check(function, calls, inexact=(), promoted=(), jit=None, **options):
    """Check `jit(function)` on the arguments that each of `calls` makes, strictly if it can be."""
    import tirjit
    from tirjit.error import InvalidTypeError, InvalidValueError

    references = [observe(function, call) for call in calls]
    for strict in (True, False):
        try:
            compiled = (jit or tirjit.jit)(function, strict=strict, **options)
            observed = [observe(compiled, call) for call in calls]
        except (InvalidTypeError, InvalidValueError) as error:  # Code that never runs counts too.
            print((STRICT_REFUSAL if strict else REFUSAL) + _first_line(error), flush=True)
            if not strict:
                raise
        except AssertionError as error:
            raise RuntimeError("an assertion failed inside jit") from error
        else:
            break
    for at, pair in enumerate(zip(observed, references, strict=True)):
        compare(*pair, f"call {at}, strict={strict}", inexact, promoted)
