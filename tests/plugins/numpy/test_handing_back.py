"""Functions that Python has a part in, against the same functions without `jit`."""

import copy
import traceback
import warnings

import numpy as np
import pytest

import tirjit
from tirjit.instrument import PassRecorder
from tirjit.transform import PassContext

LOG = []
COUNT = 0


def at_the_top(x, log):
    y = x * 2 + 1
    print("sum", round(y.sum(), 6), f"{y[0]:8.3f} {len(log)!r}")
    z = np.fft.irfft(np.fft.rfft(y * y - x), len(x))
    return np.linalg.solve(np.eye(len(x)) * 2 + np.outer(x, x), z * z + y)


def in_a_loop(x, log):
    for step in range(4):
        x[1:-1] = (x[2:] + x[:-2]) / 2 + np.random.rand()
        if step % 2:
            print(step, round(x.sum(), 6))
            continue
        log.append(x.copy())
    else:
        log.append("done")
    return step


def in_branches(x, log):
    y = x * x + 1
    if y.sum() > 9:
        y = np.sqrt(y) + np.random.standard_normal(len(y)) * y
    elif x[0] > 0:
        print("early")
        return None
    return y * 3 - x


def in_nested_loops(x, log):
    total, i = 0.0, 0
    while True:
        i += 1
        for j, value in enumerate(x):
            if np.random.rand() < 0.2:
                break
            for k in range(j):
                total += x[k] * value
            if total > 25 and log:
                return i, j
            log += [j]
        if i > 3 or total < -5:
            break
    return total


def noisy(x, scale=1.0):
    y = x * scale + 1
    print("noisy", scale)
    y += np.random.rand(len(y)) * y
    return y[::2]


class Model:
    def step(self, x):
        self.last = noisy(x * x + x, scale=2.0)
        return self.last


def in_helpers(x, log):
    model = Model()
    parts = [noisy(x, k / 2) for k in range(3)]
    model.step(x)[0] = 5
    return sum(parts) + model.last * 2, {k: np.random.rand() for k in "ab"}


def with_views(x, log):
    y = x * 2 + x
    view, same, column = y[1:], y, x.reshape(-1, 2).T[0]
    np.random.shuffle(view)
    same[0] = view[0] * 2
    column += y[::2] * y[1::2] + 1
    log.append(view)
    y *= y + 1
    print(same is y, np.shares_memory(view, y))
    view[:] = view * 2 - 1
    return y, view


def with_swaps(x, log):
    a, b = x, x * 0 + 1
    for _ in range(3):
        b[1:] = a[:-1] * 2 + a[1:]
        log.append(a is x)
        a, b = b, a
    return a + b


def with_state(x, log):
    global COUNT
    seen = 0

    def note(value):
        nonlocal seen
        seen += 1
        LOG.append((seen, round(float(value), 6)))

    for each in x[:3]:
        note((x * each + 1).sum())
        COUNT += 1
    return seen, COUNT


def with_syntax(x, log):
    first, *rest = sorted(np.random.permutation(5).tolist(), key=lambda each: -each)
    table = {"a": first, first: rest}
    table["a"] += 1 if 0 < first < 9 and rest else -1
    table[first][1:3] = (u, v) = divmod(first, 3)
    del table[first][0]
    print(*rest, **{"sep": "-"})
    print(f"{u:>{v + 2}}|{table!s}", not rest, 3 in rest, rest is not None, -u)
    for each in log:
        break
    return (w := u + v) * w, x[u:, None].shape


def with_a_missing_value(x, log):
    print("before")
    if x[0] > 5:
        y = x
    z = x * x + 1
    print("after")
    return y + z


def with_an_error(x, log):
    x *= x + 1
    log.append(1)
    x[0] = np.linalg.inv(np.outer(x, x) * 0)[0, 0]
    log.append(2)


def with_a_bad_index(x, log):
    at = np.random.randint(50, 60, 3)
    log.append(1)
    y = x[at] * 2 + 1
    log.append(2)
    return y


def with_a_large_integer(x, log):
    log.append(1)
    product = 1
    for k in range(1, 30 + len(x)):
        product *= k
    log.append(product)


def with_a_context(x, log):
    with np.errstate(all="ignore"):
        print("inside")
        return x / 0 * 2


FUNCTIONS = [
    *(at_the_top, in_a_loop, in_branches, in_nested_loops, in_helpers, with_views, with_swaps),
    *(with_state, with_syntax, with_a_missing_value, with_an_error, with_a_bad_index),
    *(with_a_large_integer, with_a_context),
]


def observed(function, seed, capsys):
    global COUNT
    COUNT, LOG[:] = seed, []
    np.random.seed(seed)
    x, log = np.random.standard_normal(4 + seed // 2 * 2), [0] * (seed % 2)
    try:
        result = function(x, log)
    except (NameError, IndexError, np.linalg.LinAlgError) as error:
        result = next(each for each in type(error).__mro__ if "tirjit" not in each.__module__)
        result = IndexError if isinstance(error, IndexError) else result
    return result, x, log, copy.copy(LOG), capsys.readouterr().out, np.random.rand()


def assert_close(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, np.ndarray | float):
        np.testing.assert_allclose(got, expected, rtol=1e-9, strict=True)
    else:
        assert got == expected


@pytest.mark.parametrize(
    ("function", "target"),
    [*((each, "interpreter") for each in FUNCTIONS), (in_a_loop, None), (with_views, None)],
)
def test_effects_happen_once_and_in_order(function, target, capsys):
    compiled = tirjit.jit(function, target=target)
    for seed in (0, 1, 0, 1) if target is None else range(4):
        assert_close(observed(compiled, seed, capsys), observed(function, seed, capsys))


def test_passes_see_the_kernels_between_the_calls():
    with PassContext(instruments=[recorder := PassRecorder()]):
        tirjit.jit(lambda x: np.fft.fft(x * x + 1).real * x + 2)(np.ones(4))
    assert [each.name for each in recorder.records].count("tir.AutoSchedule") == 2


def test_a_traceback_and_a_warning_name_the_users_line():
    with pytest.raises(np.linalg.LinAlgError) as caught:
        tirjit.jit(with_an_error, target="interpreter")(np.ones(2), [])
    (frame,) = (e for e in traceback.extract_tb(caught.tb) if e.name == "with_an_error")
    assert "np.linalg.inv" in frame.line
    with pytest.warns(UserWarning, match="here") as warned:
        tirjit.jit(lambda: warnings.warn("here", stacklevel=1))()
    assert warned[0].filename == __file__


def test_a_long_row_of_early_returns():
    lines = (f"    if draw() == {k}: return {k}" for k in range(300))
    scope = {"draw": iter([-1] * 299 + [299] + [-1] * 250 + [250]).__next__}
    exec("\n".join(["def function():", "    () = []", *lines]), scope)
    function = tirjit.jit(scope["function"])
    assert [function(), function()] == [299, 250]


def test_a_long_computation_on_constants_is_left_to_python():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    function = tirjit.jit(lambda x: x * fibonacci(20) + x, target="interpreter")
    assert function(np.ones(2))[0] == 6766
    assert "too many steps" in function.explain(np.ones(2)).handed_back[0].reason


def test_replaced_code_is_seen():
    def function(x):
        return np.fft.fft(x).real + 1

    compiled = tirjit.jit(function, target="interpreter")
    assert compiled(np.ones(1)) == compiled(np.ones(1)) == 2
    function.__code__ = (lambda x: np.fft.fft(x).real + 2).__code__
    assert compiled(np.ones(1)) == 3


def test_a_call_that_python_ran_does_not_keep_later_ones_from_a_kernel():
    add = tirjit.jit(lambda x, y: x + y)
    for _ in range(3):
        with pytest.raises(ValueError, match="broadcast"):
            add(np.ones(2), np.ones(3))
    assert not add.has_kernels and add(np.ones(2), np.ones(2)).sum() == 4 and add.has_kernels


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("kind", ["masked", "matrix", "Series", "DataFrame"])
def test_arrays_with_their_own_arithmetic_keep_it(kind):
    x = np.arange(4.0).reshape(2, 2)
    if kind in ("masked", "matrix"):
        given = np.matrix(x) if kind == "matrix" else np.ma.masked_equal(x, 1)
    else:
        given = getattr(pytest.importorskip("pandas"), kind)(x[0] if kind == "Series" else x)
    for function in (
        lambda x: x * x + 1,
        lambda x: np.sqrt(x).sum(axis=0),
        lambda x: np.mean(x) + len(x) + x.shape[0],
        lambda x: np.asarray(x) * 2 + np.where(x > 1, x, 0),
        lambda x: np.ones(2) * x - x.T,
    ):
        compiled = tirjit.jit(function, target="interpreter")
        for each in (x, given, x, given):
            assert repr(compiled(each)) == repr(function(each))
