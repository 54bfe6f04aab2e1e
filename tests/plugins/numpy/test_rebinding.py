"""Drawn functions that do little but rebind, swap and write arrays, in loops and branches."""

import os
import random

import numpy as np
import pytest

import tirjit
from support.random_numpy.judge import check, compare, observe

FIRST, COUNT = map(int, os.environ.get("TIRJIT_REBINDING_SEEDS", "50 15").split())
STATEMENTS = {
    "{x}, {y} = {y}, {x}": 4,
    "{x} = {y}": 2,
    "{x} = {y} + {n}": 2,
    "{x} = {y}.copy()": 1,
    "{x} = {y}[::-1]": 0.3,
    "{x} = {y} if {test} else {z}": 1,
    "{x} += {n}": 2,
    "{x}[{n}] += {y}[1] % 7": 3,
    "{x}[1:-1] = ({y}[2:] + {y}[:-2]) % 11": 3,
    "{x}[:] = {y}": 1,
    "s += {x}[{n}]": 2,
}


def block(rng, depth, is_in_loop):
    lines = []
    for _ in range(rng.randint(1, 3) if depth else 4):
        x, y, z = rng.sample("abc", 3)
        n, roll = rng.randint(1, 3), rng.random()
        test = f"({x}[{n}] + s) % 3 != {rng.randrange(2)}"
        if depth < 2 and roll < 0.25:
            lines += [f"for _ in range(k[{rng.randrange(3)}]):", *block(rng, depth + 1, True)]
        elif depth < 3 and roll < 0.37:
            lines += [f"if {test}:", *block(rng, depth + 1, is_in_loop)]
            if rng.random() < 0.5:
                lines += ["else:", *block(rng, depth + 1, is_in_loop)]
        elif is_in_loop and roll < 0.45:
            lines += [f"if not {test}:", "    " + rng.choice(["break", "continue"])]
        else:
            (form,) = rng.choices(list(STATEMENTS), list(STATEMENTS.values()))
            lines.append(form.format(x=x, y=y, z=z, n=n, test=test))
    return ["    " + line for line in lines]


def drawn(seed):
    """Give a function's source, and makers of its arguments."""
    rng = random.Random(seed)
    third = rng.choice(["a * 2", "a * 2", "b"])
    results = ", ".join(["s", *rng.sample("abc", rng.randint(0, 3))])
    head = ["def f(a, b, k):", f"    c, s = {third}, k[0]"]
    source = "\n".join([*head, *block(rng, 0, False), f"    return {results}"])
    size = rng.choice([6, 64])  # Only large arrays trade places; small ones are copied.

    def maker(number):
        def make():
            data = np.random.RandomState(number)
            return [*(data.randint(0, 50, size) for _ in "ab"), data.randint(0, 4, 3)]

        return make

    return source, [maker(rng.randrange(1000)) for _ in range(4)]


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_each_variable_means_the_array_that_it_does_in_numpy(seed):
    source, calls = drawn(seed)
    print(source)
    exec(source, names := {"__name__": "case"})
    check(names["f"], calls, target="interpreter")


@pytest.mark.parametrize(
    "lines",
    [
        "a[k[t], 1] = t",
        "b[1:-1] = a[2:] + a[k[t]]; a, b = b, a",
        "a.T[1, ::-2] += 1; s += b[k[t], 0]",
        "a[1:] += b[:-1]; a, b = b, a; s += math.sqrt(8 - k[t])",
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_writes_before_an_error_reach_the_argument(lines, order):
    head = "import math\ndef f(a, b, k):\n    s = 0.0\n    if k[0]: a = a + 1\n"
    exec(f"{head}    for t in range(len(k)): {lines}\n    return s", names := {"__name__": "case"})

    def make():
        grids = (np.arange(72.0).reshape(9, 8).copy(order) * scale for scale in (1, 2))
        return [*grids, np.arange(12)]

    functions = tirjit.jit(names["f"], strict=True, target="interpreter"), names["f"]
    compare(*(observe(each, make, (IndexError, ValueError)) for each in functions), lines)
