"""Python as people write it, against plain Python.

PYTEST_DONT_REWRITE, since some `assert`s here are compiled.
"""

import dataclasses
import enum
import functools
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pytest

from support.plain_python import assert_as_python, assert_handed_back, assert_same, compiled
from tirjit.error import InvalidTypeError

X = np.sin(np.arange(1.0, 13.0))
TABLE, SCALE = np.arange(12.0), 2.0


class Point(NamedTuple):
    x: np.ndarray
    y: float = 1.0

    def norm(self):
        return np.hypot(self.x, self.y)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: np.ndarray
    scale: float = 2.0


@dataclasses.dataclass
class State:
    x: np.ndarray
    steps: int = 0

    def __post_init__(self):
        self.steps += 1

    def __add__(self, other):
        return State(self.x + other.x, self.steps)


class Mode(enum.Enum):
    ADD, SCALE = 1, 2

    def apply(self, x):
        return x + self.value if self is Mode.ADD else x * self.value


class Body:
    drag = 0.5

    def __init__(self, x):
        self.x, self.time = x, 0.0

    @classmethod
    def at_rest(cls, size):
        return cls(np.zeros(size))

    @staticmethod
    def force(x):
        return -x

    @property
    def energy(self):
        return (self.x**2).sum()

    @property
    def clock(self):
        return self.time

    @clock.setter
    def clock(self, value):
        self.time = value

    @functools.cached_property
    def first_total(self):
        return self.x.sum()

    def step(self, dt):
        self.x = self.x + dt * self.drag * self.force(self.x)
        self.clock += dt

    def run(self, steps, dt=0.1):
        for _ in range(steps):
            self.step(dt)
        return self.energy


class Driven(Body):
    def __init__(self, x, push=0.25):
        super().__init__(x)
        self.push = push

    @classmethod
    def at_rest(cls, size):
        return super().at_rest(size + 1)

    def step(self, dt):
        super().step(dt)
        self.x += self.push


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return 2 * function(*arguments, **keywords)

    return wrapper


@doubled
def affine(x, /, a=2.0, *more, b=1, **named):
    return a * x + b + sum(more) + named.get("c", 0)


@numba.njit(parallel=True)
def squares(x):
    total = 0.0
    for i in numba.prange(len(x)):
        total += x[i] ** 2
    return total


def closures(x):
    total = 0.0

    def add(value, weight=2):
        nonlocal total
        total += weight * value

    for each in x:
        add(each)
    return total, [f(x) for f in [lambda v, k=k: v * k for k in range(3)]]


def arguments(x):
    first, *middle, last = 1, 2, 3, 4
    options = {"b": first, "c": last}
    return affine(x), affine(x, *middle, **options), functools.partial(affine, b=x)(x, a=3)


def containers(x):
    parts = {name: x * k for k, name in enumerate("abc")}
    parts["d"] = parts.pop("a") + 1
    del parts["b"]
    point = Point(x + 1)._replace(y=x[0])
    space = SimpleNamespace(u=x * 2)
    space.v = space.u + 1
    frozen = dataclasses.replace(Frozen(x * 3), scale=x[1])
    return {**parts}, point, point.norm(), space, frozen, State(x) + State(x), sum(parts.values())


def objects(x):
    body = Driven(x.copy())
    return body.run(20), body, Driven.at_rest(3).x, isinstance(body, Body)


def best_of(x):
    best = None
    for i, each in enumerate(x):
        if each < 0 and (best is None or each > best[1]):
            best = i, each
    return best


def searches(x):
    for i in range(len(x)):
        if x[i] < -0.99:
            break
    else:
        i = -1
    k = 0
    while True:
        k += 1
        if k == len(x) or 0.1 < (value := x[k]) <= 0.5:
            break
        if value < 0:
            continue
        i += 1
    return i, k


def validates(x):
    assert x.ndim == 1, f"got {x.shape}"
    for i, each in enumerate(x):
        if each > 1:
            raise ValueError(f"x[{i}] = {each:.2f} is over {1!r}") from None
        assert each > -3, "x[%d] is low" % i  # noqa: UP031
    return x.sum()


def quietly(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        for i in range(len(x)):
            if x[i] > 1:
                return x * 0
        y = np.log(x)
    return y


def imports(x):
    import math

    from numpy import linalg as la

    y = x * math.pi
    z = la.norm(y)
    del y
    return z


def described(value):
    match value:
        case None:
            return 0
        case "twice" | Mode.SCALE:
            return 2
        case Point(x, y=1.0):
            return x
        case [a, *rest] if rest:
            return a + rest[-1]
        case {"k": k}:
            return k
        case float(number):
            return -number
    return 9


def matches(x):
    total = 0
    for i in range(len(x)):
        match i % 3:
            case 0:
                total += x[i]
            case 1:
                total -= 1
            case _:
                pass
    values = None, "twice", Mode.SCALE, Point(x * 2), (x, 1, 2), {"k": 3}, x[0], "other"
    return total, [described(each) for each in values]


def power(x, n):
    return x if n == 1 else x * power(x, n - 1)


def swaps(x):
    a, b = 0.0, 1.0
    for each in x:
        a, b = b, a + each
    each = [each * 2 for each in (a, b)], each
    return each, a and b, not a or b


def shadows(x):
    k = x[0]
    rows = [(lambda: k)() * x for k in range(2)]
    return rows, k, [[j * k for j in range(2)] for _ in range(2)], {e % 2 for e in range(4)}


@pytest.mark.parametrize(
    "function",
    [
        *(closures, arguments, containers, objects, best_of, searches, validates, quietly),
        *(imports, matches, swaps, shadows),
        lambda x: squares(x) + 1,
        lambda x: power(x, 4),
        lambda x: next((i for i in range(len(x)) if x[i] < 0), -1),
        lambda x: next(each for each in x if each < 0),
        lambda x: functools.reduce(np.maximum, [x, -x, x * 2]),
        lambda x: [mode.apply(x) for mode in (Mode.ADD, Mode.SCALE)],
        lambda x: (x[1:-1], x[::2], x[: len(x) // 2], +x[0], x[0] in (1, 2), x is None),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_compiles(function):
    kernel = compiled(function)
    for x in (X, abs(X) * 1.2, X[:9] * 0.5):
        assert_as_python(kernel, x)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda p: p.norm() + p[0], lambda x: Point(x, x[0].item())),
        (lambda p: Frozen(p.x * p.scale), lambda x: Frozen(x, len(x))),
        (lambda p: p + p, State),
        (lambda p: p.u * p.k, lambda x: SimpleNamespace(u=x, k=x.sum())),
        (lambda p: {k: v * 2 for k, v in p.items()}, lambda x: {"a": x, "b": -x}),
        (lambda p: [a @ b for a, b in p], lambda x: [(x, x), (x, -x)]),
        (lambda p: p[0].apply(p[1]), lambda x: (Mode(len(x) % 2 + 1), x)),
        (lambda body: body.run(15), Body),
        (lambda body: body.run(15, dt=0.2), Driven),
    ],
)
def test_objects_as_arguments(function, make):
    kernel = compiled(function)
    for x in (X, X * 2, X[:7]):
        assert_as_python(kernel, make(x))


def test_an_error_has_the_numbers_of_its_call():
    kernel = compiled(validates)
    for scale, message in ((2, r"x\[0\] = 1.68 is over 1"), (1.15, r"x\[1\] = 1.05 is over 1")):
        with pytest.raises(ValueError, match=message):
            kernel(X * scale)


def test_each_change_outside_is_seen(monkeypatch):
    def function(x):
        TABLE[0] += 1
        return TABLE * SCALE + Body.drag + power(x, 2)

    kernel, own = compiled(function), sys.modules[__name__]
    for owner, name, value in [
        (own, "TABLE", np.ones(12)),
        (own, "TABLE", np.arange(12)),
        (own, "SCALE", 3.0),
        (own, "SCALE", 4.0),
        (Body, "drag", 7),
        (own, "power", lambda x, n: x - n),
    ]:
        monkeypatch.setattr(owner, name, value)
        TABLE[3] += 1
        before = TABLE[0]
        assert_same(kernel(X), TABLE * SCALE + Body.drag + power(X, 2))
        assert TABLE[0] == before + 1


def test_a_rebound_global_is_set_at_each_call(monkeypatch):
    def function(x):
        global TABLE
        TABLE = TABLE + x * 2
        return TABLE * 2 + 1

    monkeypatch.setattr(sys.modules[__name__], "TABLE", np.zeros(12))
    kernel = compiled(function, strict=False)
    for count in (1, 2, 3):
        assert_same(kernel(X), X * 4 * count + 1)


class Counting:
    """Each of its members has an effect."""

    def __init__(self):
        self.log = []

    def __getattr__(self, name):
        if name.startswith("_") or name == "log":
            raise AttributeError(name)
        self.log.append(name)
        return len(self.log)

    @property
    def ticket(self):
        self.log.append("ticket")
        return len(self.log)

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, *error):
        self.log.append("exit")


def within(x, counting):
    with counting:
        return x * 2 + 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c: x * c.anything + 1,
        lambda x, c: x * c.ticket + c.ticket,
        lambda x, c: x * hasattr(c, "ticket") + getattr(c, "other", 0),
        lambda x, c: [c.log.append(each) for each in x * 2 + 1],
        within,
    ],
)
def test_an_effect_happens_once_in_each_call(function):
    assert_handed_back(function, X, Counting())


def test_a_change_to_a_list_in_a_list_is_kept():
    def function(x, rows):
        for row in rows:
            row[0] = (x * 2 + 1).sum()
        return np.array(rows)

    assert_handed_back(function, X, [[1.0, 2.0], [3.0, 4.0]])
    assert_as_python(compiled(lambda x, rows: np.array(rows) @ x[:2]), X, [[1.0, 2.0], [3.0, 4.0]])


def caches(x):
    body = Body(x)
    x += 1
    return body.first_total


def uses_up(x):
    pairs = zip(x * 2 + 1, x, strict=True)
    total = sum(a * b for a, b in pairs)
    np.random.default_rng(0)
    return total, list(pairs)


def guarded(x):
    try:
        return x[99]
    except IndexError:
        return x[0]


def suppresses(x):
    with suppress(IndexError):
        return x[int(x[0] * 99)]


def raises_on_division(x):
    with np.errstate(divide="raise"):
        return 1 / (x * 0)


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), int)
    table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, change)
    return table[-1, -1]


def halvings(value):
    return 0 if value < 0.01 else 1 + halvings(value / 2)


@pytest.mark.parametrize(
    "function",
    [
        caches,
        uses_up,
        suppresses,
        raises_on_division,
        lambda x: guarded(x * 2) + x,
        lambda x: halvings(x[0]),
    ],
)
def test_it_is_handed_back(function):
    assert_handed_back(function, X)


def test_strings():
    kernel = compiled(edit_distance, strict=False)
    for pair in (("cat", "cut"), ("dog", "cut"), ("", "a"), ("kitten" * 6, "sitting" * 5)):
        assert_as_python(kernel, *pair)


def test_try_in_the_outermost_function_shows_its_line():
    with pytest.raises(InvalidTypeError, match=r"(?s)`try` cannot be compiled.*return x\[99\]"):
        compiled(guarded, strict=False)(X)


@pytest.mark.parametrize("filename", ["<string>", "<stdin>"])
def test_no_source_is_needed(filename):
    scope = {}
    exec(
        compile("def f(x):\n for i in range(1, len(x)): x[i] += x[i - 1]", filename, "exec"), scope
    )
    assert_as_python(compiled(scope["f"]), X)
