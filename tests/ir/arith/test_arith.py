import random

import pytest

from tirjit import tir
from tirjit.ir import Range, structural_equal
from tirjit.ir.arith import Analyzer, linear_coefficients

i, j, k = (tir.Var(name, "int32") for name in "ijk")
m, n = tir.SizeVar("m", "int32"), tir.SizeVar("n", "int32")


def truncated(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


MEANINGS = {
    tir.Add: lambda a, b: a + b,
    tir.Sub: lambda a, b: a - b,
    tir.Mul: lambda a, b: a * b,
    tir.FloorDiv: lambda a, b: b and a // b,
    tir.FloorMod: lambda a, b: b and a % b,
    tir.Div: truncated,
    tir.Mod: lambda a, b: b and a - truncated(a, b) * b,
    tir.Min: min,
    tir.Max: max,
    tir.LT: lambda a, b: a < b,
    tir.LE: lambda a, b: a <= b,
    tir.GT: lambda a, b: a > b,
    tir.GE: lambda a, b: a >= b,
    tir.EQ: lambda a, b: a == b,
    tir.NE: lambda a, b: a != b,
    tir.And: lambda a, b: a and b,
    tir.Or: lambda a, b: a or b,
    tir.Not: lambda a: not a,
    tir.Select: lambda condition, a, b: a if condition else b,
    tir.Cast: lambda a: a,
}
RELATIONS = [tir.LT, tir.LE, tir.GT, tir.GE, tir.EQ, tir.NE]


def value(expr, at, wraps=False):
    if isinstance(expr, tir.Var):
        return at[expr]
    if isinstance(expr, tir.IntImm):
        return expr.value
    result = MEANINGS[type(expr)](*(value(child, at, wraps) for child in expr.children()))
    return expr.dtype.wrap(result) if wraps and expr.dtype.is_integer else result


def random_index(rng, depth, numbers=(1, 2, 2, 3, 4, 4, 6, 8, 12, -1, -2, 0)):
    if depth == 0:
        return rng.choice([i, j, k, i, j, n, tir.const(rng.choice(numbers))])
    a = random_index(rng, depth - 1, numbers)
    kind = rng.choice(list(MEANINGS)[:9] + list(MEANINGS)[:5] * 2 + [tir.Select, "rejoined"])
    scaling = kind not in (tir.Add, tir.Sub, tir.Min, tir.Max, tir.Select)
    constant = scaling and rng.random() < 0.8
    b = tir.const(rng.choice(numbers)) if constant else random_index(rng, rng.randrange(depth))
    if kind == "rejoined":
        return tir.Add(tir.Mul(tir.FloorDiv(a, b), b), tir.FloorMod(a, b))
    return tir.Select(random_condition(rng, 1), a, b) if kind is tir.Select else kind(a, b)


def random_condition(rng, depth):
    if depth > 1 and rng.random() < 0.4:
        parts = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        return rng.choice([tir.And(*parts), tir.Or(*parts), tir.Not(parts[0])])
    return rng.choice(RELATIONS)(random_index(rng, depth), random_index(rng, rng.randrange(2)))


def random_nest(rng):
    """Give the ranges of i, j and k, and every point of them for a few sizes."""
    ranges = {
        i: Range.from_min_extent(rng.choice([0, 0, -2, 3]), rng.choice([4, 6, n, n * 2])),
        j: Range.from_min_extent(rng.choice([0, 0, i]), rng.choice([2, 4, n, i + 1, n // 2])),
        k: Range(rng.choice([1, 2, 3])),
    }
    points = [{n: size} for size in (0, 1, 3, 4)]
    for var, stretch in ranges.items():
        points = [
            {**at, var: step}
            for at in points
            for step in range(value(stretch.min, at), value(stretch.end, at))
        ]
    return ranges, points


def knowing(ranges):
    analyzer = Analyzer()
    for var, stretch in ranges.items():
        analyzer.bind(var, stretch)
    return analyzer


def check_random_case(seed):
    rng = random.Random(seed)
    ranges, points = random_nest(rng)
    analyzer = knowing(ranges)
    if rng.random() < 0.5:
        analyzer.assume(guard := random_condition(rng, 2))
        points = [at for at in points if value(guard, at)]
    index, condition = random_index(rng, rng.randint(1, 4)), random_condition(rng, 2)
    simple, settled = analyzer.simplify(index), analyzer.simplify(condition)
    least, most = analyzer.const_int_bound(index)
    low, high = knowing({i: ranges[i]}).interval(index, {j: ranges[j], k: ranges[k]})
    for at in points:
        expected = value(index, at)
        assert value(simple, at) == expected, (seed, index, simple)
        assert bool(value(settled, at)) == bool(value(condition, at)), (seed, condition, settled)
        assert least <= expected <= most, (seed, index)
        outer = {i: at[i], n: at[n]}
        assert low is None or value(low, outer) <= expected, (seed, index, low)
        assert high is None or value(high, outer) >= expected, (seed, index, high)


@pytest.mark.parametrize("batch", range(6))
def test_simplifying_and_bounding_keep_every_value(batch):
    for seed in range(batch * 150, (batch + 1) * 150):
        check_random_case(seed)


def test_simplified_values_wrap_as_before():
    for seed in range(400):
        rng = random.Random(seed)
        ranges, points = random_nest(rng)
        expr = random_index(rng, 3, numbers=(2, 3, 2**30, 2**31 - 1, -(2**31), 65536))
        expr = rng.choice([expr, rng.choice(RELATIONS)(expr, random_index(rng, 1))])
        simple = knowing(ranges).simplify_value(expr)
        for at in points:
            assert value(simple, at, True) == value(expr, at, True), (seed, expr, simple)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((i * 8 + j) // 8, i),
        ((i * 8 + j) % 8, j),
        ((i * 8 + j) // 32, i // 4),
        ((i * 8 + j) % 32, i % 4 * 8 + j),
        (i // 4 * 4 + i % 4, i),
        (i // 12 * 12 + i % 12 // 4 * 4 + i % 4, i),
        (i % 12 // 4 * 4 + i % 4, i % 12),
        (i - i // 4 * 4, i % 4),
        (i // 2 // 3, i // 6),
        ((i % 7 * 8 + j) // 14 * 14 + (i * 8 + j) % 14, i % 7 * 8 + j),
        (i % 10 % 4, i % 10 % 4),
        (i % 12 % 4, i % 4),
        (j + 3 + i * 8 - 3, i * 8 + j),
        (tir.min(j, 8), j),
        ((i * n + k) // n, i),
        ((i * n + k) % n, k),
        (i // n * n + i % n, i),
        ((m - 2) * (n - 2), (m - 2) * (n - 2)),
        (tir.And(j < 8, i * 8 + j < 100), i * 8 + j < 100),
        (i + j < i + 3, j < 3),
    ],
)
def test_results_are_what_a_person_would_write(expr, expected):
    analyzer = knowing({i: Range(100), j: Range(8), k: Range(n)})
    assert structural_equal(analyzer.simplify(expr), expected), analyzer.simplify(expr)


def test_symbolic_tiles_and_fused_loops_are_in_bounds():
    tiled = knowing({i: Range((n + 7) // 8), j: Range(8), k: Range(m)})
    assert tiled.can_prove(i * 8 < n)
    assert not tiled.can_prove(i * 8 + j < n)
    with tiled.constraint_scope(i * 8 + j < n):
        assert tiled.can_prove((i * 8 + j) * m + k < m * n)
    assert not tiled.can_prove(i * 8 + j < n)
    fused = knowing({i: Range(m * n)})
    assert fused.can_prove(tir.all(i // n < m, i % n < n, i // n >= 0, i % n >= 0))
    both = knowing({i: Range((m * n + 3) // 4), j: Range(4)})
    both.assume(i * 4 + j < m * n)
    assert both.can_prove(tir.all((i * 4 + j) // n < m, (i * 4 + j) % n < n))
    tiles = knowing({i: Range((m + 5) // 6 * ((n + 7) // 8))})
    assert tiles.can_prove(i // ((n + 7) // 8) * 6 < m)


def test_floats_and_loads_are_not_reasoned_away():
    x, index = tir.Var("x", "float32"), tir.decl_buffer((4,), "int32")
    analyzer = Analyzer()
    for expr in (x - x, x * 0.0, x + 0.0, x == x, index[0] + 1 > index[0]):
        assert structural_equal(analyzer.simplify_value(expr), expr)
    analyzer.assume(index[0] < 4)
    assert not analyzer.can_prove(index[0] < 4)


def test_linear_coefficients():
    coefficients, rest = linear_coefficients((i + 2) * n + j * 3, [i, j])
    assert structural_equal([*coefficients, rest], [n, tir.const(3), n * 2])
    for expr in (i * j, i // 2):
        assert linear_coefficients(expr, [i, j]) is None


def test_an_index_of_many_loops_is_put_together_again():
    a, b, c, d, e = (tir.Var(name, "int64") for name in "abcde")
    flat = a * 26432 + b * 1888 + c * 32 + d * 2 + e
    simplified = Analyzer().simplify(flat // 351 * 351 + flat % 351)
    assert "//" not in str(simplified) and Analyzer().can_prove_equal(simplified, flat)
