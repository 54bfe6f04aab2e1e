import itertools
import random

import pytest

from tirjit import tir
from tirjit.ir import Range
from tirjit.ir.arith import Analyzer, simplify_index
from tirjit.ir.arith.iter_map import detect_iter_map, is_bijective, is_injective
from tirjit.ir.tir import as_expr

i, j, k = (tir.Var(name, "int32") for name in "ijk")
n, m = (tir.SizeVar(name, "int32") for name in "nm")


def loops(*extents):
    return dict(zip((i, j, k), map(Range, extents), strict=False))


@pytest.mark.parametrize(
    ("indices", "extents", "predicate", "domain"),
    [
        ([j, i], (4, 5), None, (5, 4)),
        ([i * 5 + j], (4, 5), None, (20,)),
        ([i // 6, i % 6], (24,), None, (4, 6)),
        ([i // 12, i % 12 // 4, i % 4], (24,), None, (2, 3, 4)),
        ([i * 8 + j], (13, 8), i * 8 + j < 100, (100,)),
        ([i * 10 + j * 4 + k], (3, 3, 4), j * 4 + k < 10, (30,)),
        ([(i * 4 + j) // 12, (i * 4 + j) % 12], (7, 4), i * 4 + j < 24, (2, 12)),
        ([19 - i * 5 - j], (4, 5), None, (20,)),
        ([(3 - i) * 5 + j], (4, 5), None, (20,)),
        ([i - 2], (10,), i >= 2, (8,)),
        ([i], (4, 2), j < 1, (4,)),
        ([i * 7 + j], (1, 7), None, (7,)),
        ([i // m, i % m], (n * m,), None, (n, m)),
        ([i * m + j], (n, m), None, (n * m,)),
        ([n - 1 - i], (n,), None, (n,)),
        ([i * 8 + j], ((n + 7) // 8, 8), i * 8 + j < n, (n,)),
        ([(i * 8 + j) // m, (i * 8 + j) % m], ((n * m + 7) // 8, 8), i * 8 + j < n * m, (n, m)),
    ],
)
def test_bijections(indices, extents, predicate, domain):
    assert is_bijective(indices, loops(*extents), [Range(each) for each in domain], predicate)


@pytest.mark.parametrize(
    ("indices", "extents", "determined"),
    [
        ([i * 2], (5,), {i}),
        ([i + j, j], (4, 4), {i, j}),
        ([(i + 3) % 8], (8,), {i}),
        ([i // 4, i % 4], (10,), {i}),
        ([i, j], (6, i + 1), {i, j}),
        ([i], (4, 4), {i}),
        ([i * 3 + j], (4, 4), set()),
        ([i // 2], (8,), set()),
        ([i % 10 % 4], (40,), set()),
        ([i * n + j], (4, m), set()),
        ([i * n], (4,), set()),
    ],
)
def test_determined_loops(indices, extents, determined):
    assert detect_iter_map(indices, loops(*extents)).determined == determined


def test_what_is_not_quasi_affine():
    table = tir.decl_buffer((4,), "int32")
    for index in (i * j, table[i], i // (j + 1), tir.min(i, 2)):
        assert detect_iter_map([index, i, j], loops(4, 4)) is None


def test_images():
    assert detect_iter_map([i * 8 + j], loops(4, 10)).fills([Range(34)])
    assert detect_iter_map([i + k], loops(4)).fills([Range(k, k + 4)])
    assert not detect_iter_map([i], loops(4)).fills([Range(3)])
    assert not detect_iter_map([i], loops(4)).covers([Range(5)])
    for indices, extents in (([i * 2], (4,)), ([i, i], (4,)), ([i], (4, n))):
        assert detect_iter_map(indices, loops(*extents)).image is None


def test_an_analyzer_that_has_assumed_the_predicate_does_not_hide_it():
    analyzer = Analyzer()
    analyzer.bind(i, Range(16))
    analyzer.assume(i < 8)
    assert detect_iter_map([i], loops(16), i // 8 < 1, analyzer).fills([Range(8)])


def evaluate(expr, values):
    return simplify_index(tir.stmt_functor.substitute(as_expr(expr), values)).value


def random_sum(rng, depth):
    total = rng.choice([0, 0, 1, -2, n])
    for var in rng.sample([i, j, k], rng.randint(1, 2)):
        total = total + var * rng.choice([1, 1, 1, 2, 3, 4, -1, -3, n])
    for _ in range(rng.randint(0, depth)):
        divisor = rng.choice([2, 3, 4, 6, n])
        total = total // divisor if rng.random() < 0.5 else total % divisor
    return total


@pytest.mark.parametrize("seed", range(4))
def test_claims_hold_when_enumerated(seed):
    rng, claims = random.Random(seed), 0
    for _ in range(60):
        extents = [rng.choice([1, 2, 3, 4, n, n - 1]) for _ in range(3)]
        indices = [random_sum(rng, 1) for _ in range(rng.randint(1, 2))]
        if rng.random() < 0.4:
            fused, divisor = random_sum(rng, 0), rng.choice([2, 3, n])
            indices[:1] = [fused // divisor, fused % divisor]
        predicate = as_expr(rng.random() < 0.6 or random_sum(rng, 1) < rng.choice([2, 5, n]))
        if (found := detect_iter_map(indices, loops(*extents), predicate)) is None:
            continue
        for size in (0, 1, 3):
            reached = {}
            for point in itertools.product(*(range(evaluate(e, {n: size})) for e in extents)):
                values = {n: size, **dict(zip((i, j, k), point, strict=True))}
                if evaluate(predicate, values):
                    key = tuple(evaluate(index, values) for index in indices)
                    other = reached.setdefault(key, values)
                    assert all(other[var] == values[var] for var in found.determined), indices
            if found.image is not None:
                claims += 1
                ends = [[evaluate(e, {n: size}) for e in (r.min, r.end)] for r in found.image]
                box = set(itertools.product(*(range(*pair) for pair in ends)))
                assert box == set(reached), (indices, extents, predicate, size)
    assert claims


def test_floats_are_not_indices():
    assert not is_injective([i.astype("float32")], loops(4))
