"""What the solvers claim of randomly split, fused and reversed loops holds at every iteration."""

import itertools
import operator
import random

import pytest

from tirjit import tir
from tirjit.ir import Range
from tirjit.ir.arith import Analyzer, simplify_index
from tirjit.ir.arith.inversion import preimage
from tirjit.ir.arith.iter_map import detect_iter_map, is_bijective
from tirjit.ir.arith.rendering import expression_of
from tirjit.ir.arith.sweep import Sweep
from tirjit.ir.tir import as_expr, substitute

n, m = (tir.SizeVar(name, "int32") for name in "nm")
SIZES = [{n: 0, m: 2}, {n: 1, m: 1}, {n: 3, m: 2}]
OPERATORS = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.FloorDiv: lambda a, b: a // b if b else 0,
    tir.FloorMod: lambda a, b: a % b if b else 0,
    tir.Min: min,
    tir.Max: max,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.EQ: operator.eq,
    tir.And: operator.and_,
}


def evaluate(expr, values):
    """Evaluate in Python, so as not to trust the simplifier that the solvers use."""
    match expr:
        case tir.IntImm():
            return expr.value
        case tir.Var():
            return values[expr]
        case tir.Cast():
            return evaluate(expr.value, values)
    return OPERATORS[type(expr)](evaluate(expr.a, values), evaluate(expr.b, values))


def iterations(loops, conditions, sizes):
    ranges = (range(evaluate(interval.extent, sizes)) for interval in loops.values())
    for point in itertools.product(*ranges):
        values = {**sizes, **dict(zip(loops, point, strict=True))}
        if all(evaluate(condition, values) for condition in conditions):
            yield values


def at(indices, values):
    return tuple(evaluate(expression_of(index), values) for index in indices)


def random_nest(rng):
    """Give indices, loops and conditions, and the box that they fill once."""
    extents = [rng.choice([1, 3, 4, 6, n, m, n * m]) for _ in range(rng.randint(1, 3))]
    loops = {tir.Var("i"): as_expr(extent) for extent in extents}
    indices, conditions = list(loops), []
    for _ in range(rng.randint(1, 4)):
        var, draw = rng.choice(list(loops)), rng.random()
        if draw < 0.45:
            outer, inner, factor = tir.Var("outer"), tir.Var("inner"), rng.choice([2, 3, 4])
            conditions.append(var < (extent := loops.pop(var)))
            loops[outer] = simplify_index((extent + factor - 1) // factor)
            loops[inner], values = as_expr(factor), {var: outer * factor + inner}
        elif draw < 0.85 and len(loops) > 1:
            count, other, fused = loops.pop(var), rng.choice(list(loops)), tir.Var("fused")
            loops[fused] = count * (width := loops.pop(other))
            values = {var: fused // width, other: fused % width}
        else:
            values = {var: loops[var] - 1 - var}
        indices, conditions = ([substitute(e, values) for e in g] for g in (indices, conditions))
    ranges = {var: Range(extent) for var, extent in loops.items()}
    return indices, ranges, conditions, [Range(extent) for extent in extents]


def distorted_nest(rng):
    """Give a nest that may also repeat points, leave gaps, or be cut by a further condition."""
    indices, loops, conditions, _ = random_nest(rng)
    if len(indices) > 1 and rng.random() < 0.5:
        indices[-2:] = [indices[-2] * rng.choice([0, 1, 2, 4, -3, n]) + indices[-1]]
    if rng.random() < 0.3:
        one, other = rng.choice(indices), rng.choice(list(loops))
        conditions.append(rng.choice([one >= 1, one < m, one + other < 4, other * 2 >= n]))
    return indices, loops, conditions


@pytest.mark.parametrize("seed", range(3))
def test_images_and_determined_loops(seed):
    rng, boxes = random.Random(seed), 0
    for _ in range(60):
        indices, loops, conditions = distorted_nest(rng)
        found = detect_iter_map(indices, loops, tir.all(True, *conditions))
        for sizes in SIZES if found else ():
            reached = {}
            for values in iterations(loops, conditions, sizes):
                first = reached.setdefault(at(indices, values), values)
                assert all(first[var] == values[var] for var in found.determined), indices
            if found.image is not None:
                boxes += 1
                sides = (range(*at((side.min, side.end), sizes)) for side in found.image)
                assert set(itertools.product(*sides)) == set(reached), (indices, loops, sizes)
    assert boxes > 60


@pytest.mark.parametrize("clamp", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_sweep_keeps_its_points(seed, clamp):
    rng = random.Random(seed)
    for _ in range(60):
        indices, loops, conditions = distorted_nest(rng)
        sweep = Sweep(Analyzer(), indices, loops, conditions, clamp=clamp)
        remaining = sweep.conditions()
        for sizes in SIZES:
            before = [at(indices, each) for each in iterations(loops, conditions, sizes)]
            after = [at(sweep.indices, each) for each in iterations(sweep.loops, remaining, sizes)]
            assert set(after) == set(before), (indices, loops, conditions, sizes)
            assert sweep.repeats or len(after) == len(before)


@pytest.mark.parametrize("seed", range(3))
def test_a_preimage_inverts_the_indices(seed):
    rng, solved = random.Random(seed), 0
    for _ in range(40):
        indices, loops, _ = distorted_nest(rng)
        point = {tir.Var("point"): Range(-1000, 1000) for _ in indices}
        if found := preimage(Analyzer(), indices, loops, point):
            solved += 1
            for sizes in SIZES:
                for values in iterations(loops, (), sizes):
                    given = {**sizes, **dict(zip(point, at(indices, values), strict=True))}
                    assert evaluate(found.exists, given), (indices, loops, sizes)
                    assert at(found.values.values(), given) == at(loops, values), (indices, loops)
    assert solved > 10


def test_nearly_every_reshaped_nest_is_proven_bijective():
    rng = random.Random(0)
    nests = [random_nest(rng) for _ in range(100)]
    proven = [
        is_bijective(indices, loops, box, tir.all(True, *conditions))
        for indices, loops, conditions, box in nests
    ]
    assert sum(proven) >= 90
