"""Lists that grow or change in loops, comprehensions and generators, against plain Python."""

import functools
import math
from collections import namedtuple

import numpy as np
import pytest

from support.plain_python import assert_as_python, assert_handed_back, compiled
from tirjit.plugins.numpy.python import growth

X = np.sin(np.arange(50.0))
Hit = namedtuple("Hit", "place value")


@pytest.fixture(autouse=True)
def small_reserve(monkeypatch):
    """The interpreter fills all the memory that it allocates."""
    monkeypatch.setattr(growth, "_RESERVE", 1 << 13)


def appends(x):
    out = []
    for each in x:
        out.append(each * 2)
    return np.array(out), len(out), out[-1], out[3:9:2], out


def filters(x):
    places, values = [], []
    for i in range(len(x)):
        if x[i] > 0:
            places.append(i)
            values.append(x[i])
    return x[places], np.array([places, values]), max(values), sum(values), np.mean(values), places


def appends_on_both_paths(x):
    out = [0]
    for each in x:
        if each > 0:
            out.append(1.5)
        else:
            out.append(each)
    return np.asarray(out) + np.arange(len(x) + 1)


def nested(x):
    out = []
    for i in range(len(x)):
        for j in range(12):
            out.append(x[i] * j)
    return np.array(out).reshape(len(x), 12)


def pairs(x):
    hits = []
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.05:
                hits.append((i, j))
    return hits, np.array(hits), sum(i * j for i, j in hits)


def collatz(x):
    n, path = len(x) + 4, []
    while n != 1:
        path.append(n)
        n = 3 * n + 1 if n % 2 else n // 2
    return path


def stops_early(x):
    out = []
    for i, each in enumerate(x):
        out.append(Hit(i, each))
        if each < -0.99:
            break
    return out, out[-1].value


def recurrence(x):
    terms = [0, 1]
    for i in range(2, len(x)):
        terms.append(terms[i - 1] + terms[-2])
    return terms


def smoothed(x):
    out = []
    for i in range(len(x)):
        out.append(0.9 * out[-1] + x[i] if i else x[0])
    return np.array(out)


def history(x):
    u = x[:4].copy()
    states = [u]
    for each in x:
        u = u * 0.5 + each
        states.append(u)
    joined = np.stack(states, axis=-1), np.concatenate(states), np.vstack(states)
    return np.array(states), joined, states[-1], np.mean(states, axis=0), states


def snapshots(x):
    u, states = np.zeros(3), []
    for each in x:
        u += each
        states.append(u.copy())
    return np.column_stack(states), np.hstack(states)


def run_lengths(x):
    lengths, run = [], 0
    for each in x:
        if each > 0:
            run += 1
        elif run:
            lengths.append(run)
            run = 0
    if run:
        lengths.append(run)
    return lengths


def with_a_stack(x):
    stack, spans = [], [0] * len(x)
    for i in range(len(x)):
        while stack and x[stack[-1]] <= x[i]:
            stack.pop()
        spans[i] = i - stack[-1] if stack else i + 1
        stack.append(i)
    return spans


def sieve(x):
    is_prime = [True] * len(x)
    for i in range(2, len(x)):
        if is_prime[i]:
            for j in range(i * i, len(x), i):
                is_prime[j] = False
    return [i for i in range(2, len(x)) if is_prime[i]]


def through_aliases(x):
    def record(log, value):
        log["values"].append(value)

    values = []
    log, add = {"values": values}, values.append
    for each in x:
        record(log, each)
        add(-each)
    values += [1.0, 2.0]
    return values + values[:2], 2.0 in values, list(reversed(values))


def two_loops(x):
    out = [each for each in x if each > 0]
    for each in x:
        out.extend([each, 1.0])
    return [a - b for a, b in zip(out, x, strict=False)]


def generates(x):
    def steps(values):
        for i in range(1, len(values)):
            yield values[i] - values[i - 1]

    total = 0.0
    for i, each in enumerate(steps(x)):
        total += i * each
    return total, list(steps(x)), np.fromiter(steps(x), np.float32)


def walks_back(x):
    i, path, never = np.argmax(x), [], []
    while x[i] > 0:
        path.append((i, x[i]))
        i -= 1
    while x[i] > 5:
        never.append(i)
        i -= 1
    return np.array(path[::-1]), path, never


def appends_under_conditions(x):
    out, rows = [x[0], x[1]], [x[:2] * 2]
    if x[-1] > 0:
        out.append(x[2])
    elif x[-2] > -0.9:
        out.pop()
        rows.append(x[2:4] + 1)
    if x[-3] < 0:
        for each in x:
            if each > 0:
                out.append(each)
    out.append(x[3])
    return out, len(out), np.array(rows)


def starts_anew_in_each_iteration(x):
    totals = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        higher, k = [], i
        if x[i - 1] > x[i]:
            higher.append(x[i - 1])
        if x[i] < -0.9:
            continue
        while k + 1 < len(x) and x[k + 1] > x[k]:
            higher.append(x[k := k + 1])
        totals[i] = sum(higher) + len(higher)
    return totals


CASES = [
    *(walks_back, appends_under_conditions, starts_anew_in_each_iteration),
    *(appends, filters, appends_on_both_paths, nested, pairs, collatz, stops_early, recurrence),
    *(smoothed, history, snapshots, run_lengths, with_a_stack, sieve, through_aliases, two_loops),
    generates,
    lambda x: np.array([[x[i] * j for j in range(10)] for i in range(len(x))]),
    lambda x: [[each, -each] for each in x],
    lambda x: np.array([x[i : i + 3].sum() for i in range(len(x) - 2)]),
    lambda x: (sum(e * e for e in x), math.prod(1 + e / 9 for e in x), max(abs(e) for e in x)),
    lambda x: min(range(len(x)), key=lambda i: x[i]),
    lambda x: (any(x[i] < 0 for i in range(99)), all(x[i] >= 0 for i in range(99))),
    lambda x: functools.reduce(lambda a, b: a * 0.5 + b, x),
    lambda x: (list(map(abs, x)), tuple(x[k] for k in range(12))),
    lambda x: [x[:k] for k in range(3)],
]


@pytest.mark.parametrize("function", CASES)
def test_it_compiles_for_any_length(function):
    kernel = compiled(function)
    for length in (24, 19, 13):
        assert_as_python(kernel, X[:length])
    assert len(kernel.variants[1,]) == 2


@pytest.mark.parametrize("function", [collatz, starts_anew_in_each_iteration])
def test_in_machine_code(function):
    assert_as_python(compiled(function, target=None), X)


@pytest.mark.parametrize("function", [appends, nested, appends_on_both_paths])
def test_appending_in_each_iteration_needs_no_counter(function):
    assert "outgrown" not in compiled(function).prim_func(X).script()


def test_a_sum_over_a_generator_needs_no_list():
    text = compiled(lambda x: sum(x[i] * i for i in range(len(x)))).prim_func(X).script()
    assert "alloc_buffer((T.int64(50)" not in text


def test_a_long_list_of_numbers_is_read_as_an_array():
    kernel = compiled(lambda x, k: (sum(e * e for e in x), x[k[7]], np.array(x)[k[:9]]))
    for length in (300, 400, 500):
        assert_as_python(kernel, np.sin(np.arange(length)).tolist(), list(range(length)))
    assert len(kernel.variants[2,]) <= 3


def appends_what_it_changes(x):
    u, states = np.zeros(2), []
    for each in x:
        u += each
        states.append(u)
    return np.array(states)


def changes_the_last_item(x):
    u, states = np.zeros(2), []
    for each in x:
        u[0] = 7
        u = u + each
        states.append(u)
    return np.array(states)


def changes_an_item_later(x):
    states = [x[:2] * each for each in x]
    first = states[0]
    first += 1
    return np.array(states)


def grows_under_its_loop(x):
    queue = [each for each in x]
    for each in queue:
        if each > 0.5:
            queue.append(each - 0.3)
    return queue


def shares_rows(x):
    row = [0.0, 0.0]
    rows = [row for _ in x]
    row[0] = 1.0
    return rows


def writes_under_a_generator(x):
    for i, each in enumerate(x[k] for k in range(len(x) - 1)):
        x[i + 1] += each


def rebinds_under_a_generator(x):
    scale, total = 1.0, 0.0
    for each in (value * scale for value in x):
        total, scale = total + each, scale / 2
    return total


def fills_a_table_of_lists(x):
    table = [[0] * 12 for _ in x]
    for i in range(1, len(x)):
        for j in range(1, 12):
            table[i][j] = table[i - 1][j] + table[i][j - 1] + 1
    return table


def appends_another_type(x):
    out = [1]
    if x[1] < 0:
        out.append(0.5)
    return np.array(out)


def changes_what_it_may_have_appended(x):
    u, out = np.zeros(2), []
    if x[1] > 0:
        out.append(u)
    u += 1
    return out


def endless(x):
    def count():
        k = 0
        while True:
            yield k
            k += 1

    for k in count():
        if x[k] < 0:
            return k


@pytest.mark.parametrize(
    "function",
    [
        *(appends_what_it_changes, changes_the_last_item, changes_an_item_later, shares_rows),
        *(grows_under_its_loop, writes_under_a_generator, rebinds_under_a_generator, endless),
        *(fills_a_table_of_lists, appends_another_type, changes_what_it_may_have_appended),
        lambda x: [x[:k] * 2 for k in range(len(x))],
        lambda x: sorted([each for each in x]),
        lambda x: [(each, "a") for each in x],
    ],
)
def test_what_rows_cannot_express_is_handed_back(function):
    assert_handed_back(function, X)


def test_a_short_list_is_unrolled_if_packing_fails():
    assert_as_python(compiled(changes_an_item_later), X[:12])


def test_loops_with_no_iterations():
    def function(x):
        out = [1.0, 2.0]
        for i in range(9, len(x)):
            if x[i] > 0:
                out.append(x[i])
        return out + [x[i] for i in range(9, len(x))]

    kernel = compiled(function)
    for length in (50, 40, 9, 1, 0):
        assert_as_python(kernel, X[:length])


def test_counters_that_step_evenly_or_only_seem_to():
    def function(x):
        even, doubled, late, step, out = 3, 1, 0, 1, np.zeros(200)
        for i in range(len(x)):
            for _ in range(2):
                out[even] = x[i]
                even += 1
            doubled, late, step = doubled * 2, late + step, 2
            if x[i] < -0.999:
                break
        return even, doubled, late, out

    kernel = compiled(function)
    for x in (X, X[:10], abs(X), X[:0]):
        assert_as_python(kernel, x)


def test_an_empty_list():
    for function in (filters, lambda x: np.array([i for i in range(len(x)) if x[i] > 0])):
        assert_as_python(compiled(function, strict=False), -abs(X))
    assert_as_python(compiled(lambda x: np.array([each for each in x if each > 0])), -abs(X))


def test_an_empty_list_after_a_change_to_an_argument():
    def function(x):
        x -= 2
        return np.array([(i, i) for i in range(len(x)) if x[i] > 0])

    kernel = compiled(function, strict=False)
    for x in (X, X + 2, X):
        assert_as_python(kernel, x)


def test_python_takes_over_when_the_reserve_is_full(monkeypatch):
    monkeypatch.setattr(growth, "_RESERVE", 64)
    assert_as_python(compiled(collatz, strict=False), X)
    with pytest.raises(MemoryError, match="outgrown"):
        compiled(collatz)(X)
