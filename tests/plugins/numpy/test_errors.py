"""Each error shows the user's line, and can be sent to another process."""

import inspect
import pickle
import traceback

import numpy as np
import pytest

import tirjit


class Diverged(ArithmeticError):
    pass


def pick(x, at):
    y = x * 2
    return y[at] + 1  # here


def gather(x, at):
    out = np.empty(len(at))
    for i in range(len(at)):
        out[i] = np.exp(x[at[i]])  # here
    return out


def divide(x, count):
    total = 0.0
    for k in range(count):
        total += float(x[k]) / (k - 2)  # here
    return total


def check(x):
    if x.max() > 0:
        raise Diverged(f"at {x.argmax()}")  # here
    return x


def misfit(x):
    y = x * x + 1
    return y + np.ones(7)  # here


def singular(x):
    y = x * x - x
    return np.linalg.inv(y.reshape(2, 2))  # here


X = np.ones(4)


def shown(caught, function):
    error = caught.value
    again = pickle.loads(pickle.dumps(error))
    assert type(again) is type(error) and str(again) == str(error)
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = ((k, e) for k, e in enumerate(lines, first) if "# here" in e)
    text = "".join(traceback.format_exception(error))
    assert line.partition("#")[0].strip() in text
    assert f"{__file__}:{number}:" in text or f'{__file__}", line {number}' in text


@pytest.mark.parametrize(
    ("function", "arguments", "error"),
    [
        (pick, (X, np.array([0, 4])), IndexError),
        (pick, (X, 9), IndexError),
        (divide, (X, 4), ZeroDivisionError),
        (check, (X,), Diverged),
        (misfit, (X,), ValueError),
        (singular, (X,), np.linalg.LinAlgError),
    ],
)
def test_an_error_shows_its_line(function, arguments, error):
    compiled = tirjit.jit(function)
    for _ in range(3):
        with pytest.raises(error) as caught:
            compiled(*arguments)
        shown(caught, function)


def test_so_does_one_of_a_parallel_loop_and_one_from_the_disk_cache():
    at = np.zeros(200_000, int)
    at[-5] = -5
    for _ in range(2):
        compiled = tirjit.jit(gather, target="llvm -num-cores=2")
        with pytest.raises(IndexError, match="-5") as caught:
            compiled(X, at)
        shown(caught, gather)


def test_an_equal_function_elsewhere_has_its_own_lines():
    for name, blank in (("first.py", 0), ("second.py", 3)):
        scope = {}
        exec(compile("\n" * blank + "f = lambda x, at: x[at] * 3", name, "exec"), scope)
        with pytest.raises(IndexError, match=f"{name}:{blank + 1}"):
            tirjit.jit(scope["f"])(X, np.array([4]))


@pytest.mark.parametrize(("function", "error"), [(singular, TypeError), (misfit, ValueError)])
def test_strict_refuses_with_the_line(function, error):
    with pytest.raises(error) as caught:
        tirjit.jit(function, strict=True)(X)
    shown(caught, function)
