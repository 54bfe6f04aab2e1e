"""Analyzers that share their results conclude only what their own knowledge allows."""

import itertools
import random

from tirjit import tir
from tirjit.ir import Range
from tirjit.ir.arith import Analyzer, sharing_results
from tirjit.ir.tir import substitute


def test_a_shared_proof_holds_at_every_point_of_its_own_scope():
    variables = i, j, k = [tir.Var(name, "int64") for name in "ijk"]
    sides = [
        lambda i, j, k: i * 4 + j,
        lambda i, j, k: j + k,
        lambda i, j, k: (i * 4 + j) // 3 - k,
        lambda i, j, k: i * k,
    ]
    tests = [(side, limit, side(i, j, k) < limit) for side in sides for limit in (2, 7)]
    draw, proven = random.Random(0), 0
    with sharing_results():
        for _ in range(150):
            analyzer, extents = Analyzer(), [draw.choice((2, 4)) for _ in variables]
            for var, extent in zip(variables, extents, strict=True):
                analyzer.can_prove(draw.choice(tests)[2])  # A failure here must not last.
                analyzer.bind(var, Range(extent))
            side, limit, guard = draw.choice(tests)
            box = list(itertools.product(*map(range, extents)))
            with analyzer.constraint_scope(guard):
                assert analyzer.can_prove(guard)
                inside = [analyzer.can_prove(each) for *_, each in tests]
            outside = [analyzer.can_prove(each) for *_, each in tests]
            for verdicts, points in (inside, [p for p in box if side(*p) < limit]), (outside, box):
                for other, end, _ in itertools.compress(tests, verdicts):
                    assert all(other(*point) < end for point in points)
            proven += sum(inside) - sum(outside)
    assert proven > 50


def test_a_division_that_is_reused_in_inner_loops_holds_at_every_point():
    variables = i, j, k = [tir.Var(name, "int64") for name in "ijk"]
    guards = [lambda i, j, k: i < 3, lambda i, j, k: i * 4 + j < 6, lambda i, j, k: j + k < 2]
    values = [
        lambda i, j, k: i // 3,
        lambda i, j, k: (i * 4 + j) % 6,
        lambda i, j, k: i // 3 + (j + k) // 2,
    ]
    tests, draw = [(guard, guard(i, j, k)) for guard in guards], random.Random(0)
    with sharing_results():
        for _ in range(100):
            analyzer, extents = Analyzer(), [draw.choice((2, 5)) for _ in variables]
            for var, extent in zip(variables, extents, strict=True):
                analyzer.bind(var, Range(extent))
            points = list(itertools.product(*map(range, extents)))
            for guard, condition in draw.sample(tests, 2):
                for value in values:
                    simple = analyzer.simplify(value(i, j, k))
                    point = draw.choice(points)
                    placed = substitute(simple, dict(zip(variables, point, strict=True)))
                    assert int(Analyzer().simplify(placed)) == value(*point)
                analyzer.assume(condition)
                points = [each for each in points if guard(*each)]
                analyzer.simplify(i // 2)
                assert analyzer.can_prove(condition)  # What it set aside is known again.
