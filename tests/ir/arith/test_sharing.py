"""Analyzers that share their results conclude only what their own knowledge allows."""

import itertools
import random

from tirjit import tir
from tirjit.ir import Range
from tirjit.ir.arith import Analyzer, sharing_results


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
