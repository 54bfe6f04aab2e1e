"""The passes that only large arrays reach, on drawn time loops and on what each is for."""

import random

import numpy as np
import pytest

import tirjit
from tirjit.plugins.numpy.program import orders, privatization, tiling

POINTWISE = [
    "{a} += {b} * 0.5",
    "{a} = {b} * 0.25 - {c}",
    "{a}, {b} = {b}, {a}",
    "{a}, {b} = {b}, {b} * 0.5 + {a} * t",
    "{a}[...] = np.where({b} > {c}, {a}, {c})",
    "{a}[{b} > 0] -= 1",
    "{a} = {b}.copy()",
    "{a} -= {b}[0].copy() * 0 + row",
]
STENCILS = [
    "{a}[1:-1, 1:-1] = ({a}[2:, 1:-1] + {b}[1:-1, :-2]) * 0.5",
    "{a}[1:] += {a}[:-1] * 0.5",
    "{a}[t:] = {a}[: len(u) - t] - {c}[t:]",
    "old = {a}.copy(); {b} += old; {a}[:, 1:] = old[:, :-1] * 0.5; total += ({a} - old).sum()",
    "old = {a}.copy(); {a}[1:-1] = old[2:] - {a}[:-2]; {b} = old",
    "{a}[:] = {a}[::-1] * 0.5",
    "{a}[0] = {b}[1]",
    "{a}[:, -1] = t",
    "for _ in range(9): {a}[1:-1, 1:] = {a}[:-2, :-1] * 0.5",
    "if total > 0: {a}[1:] = {a}[:-1]",
    "total += ({a} * {b}).max() + {a}.sum() - ({a} * {b}).max()",
]
COLUMNS = [
    "for j in range(1, u.shape[1]): {a}[:, j] = {a}[:, j - 1] * 0.5 + {b}[:, j].max()",
    "{a}[:, t] -= {b}[:, 0]",
    "total += {a}[:, t].sum()",
]
POINTS = [
    "d = {a}[:, None, :3] - {b}[:, :3]; {c}[:, :3] = (abs(d).sum(2)[..., None] * d).max(1) / 64",
    "p = {a}[:, 1:4] * 0.5; p[:, 1] -= 1; {b}[:, :3] = p * p.min(1)[:, None] / 64",
    "total += ({a}[:, :2] * {b}[:, :1]).sum(0)[1] / 1024",
]
FAMILIES = [POINTWISE, POINTWISE + STENCILS, STENCILS, COLUMNS, POINTS + STENCILS[:2]]


def drawn(seed):
    chance = random.Random(seed)
    forms = chance.choices(FAMILIES[seed % len(FAMILIES)], k=chance.randint(1, 4))
    lines = [e.format(**dict(zip("abc", chance.sample("uvw", 3), strict=True))) for e in forms]
    header = chance.choice(
        ["for t in range(steps):"] * 3 + ["t = 0\n    while (t := t + 1) < steps:"]
    )
    body = "".join(f"        {line}\n" for line in lines)
    source = "def f(u, v, steps):\n    w, row, total = u - v, v[2] * 1, np.float64(0)\n"
    exec(f"{source}    {header}\n{body}    return u, v, w, total", names := {"np": np})
    return names["f"]


def check(function, make, shapes, **options):
    compiled = tirjit.jit(function, **options)
    for shape in shapes:
        ours, theirs = make(*shape), make(*shape)
        got, expected = compiled(*ours), function(*theirs)
        for pair in zip((*got, *ours), (*expected, *theirs), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-9)
    return compiled


def grids(rows, columns, steps):
    return (*np.random.default_rng(0).integers(-4, 5, (2, rows, columns)).astype(float), steps)


@pytest.mark.parametrize("seed", range(40))
def test_drawn_time_loops(seed, monkeypatch):
    monkeypatch.setattr(tiling, "_FEWEST_TILES", 0)
    monkeypatch.setattr(orders, "_SHORTEST", 2)
    monkeypatch.setattr(orders, "_LEAST_PASSES", 0)
    target = "llvm" if seed % 12 == 11 else "interpreter"
    check(drawn(seed), grids, [(10, 9, 8), (9, 11, 3)], target=target)


def script(function, *arguments):
    return tirjit.jit(function).prim_func(*arguments).script()


def test_a_stencil_in_place_swaps_two_buffers():
    def relax(u, v, steps):
        for _ in range(steps):
            u[1:-1] = (u[2:] + u[:-2]) * 0.5 + v[1:-1]
        return (u,)

    assert "swap_buffers" in script(relax, *grids(40, 30, 9))
    check(relax, grids, [(40, 30, 9), (33, 17, 4), (2, 5, 3), (8, 8, 0)], strict=True)


def test_a_loop_that_may_fail_writes_its_argument_as_it_goes():
    def relax(u, rows):
        for row in rows:
            u[1:] = u[:-1] + u[row]

    ours, theirs = (grids(20, 20, 0)[0] for _ in range(2))
    for function, u in ((tirjit.jit(relax, strict=True), ours), (relax, theirs)):
        with pytest.raises(IndexError):
            function(u, np.array([1, 2, 3, 4, 5, 6, 7, 8, 20]))
    np.testing.assert_array_equal(ours, theirs)


def test_a_recurrence_of_each_element_runs_tile_by_tile():
    def recurrence(u, v, steps):
        for t in range(steps):
            u, v = v, v * 0.5 - u * (t % 2)
        return u, v

    assert "for tile" in script(recurrence, *grids(700, 90, 9))
    check(recurrence, grids, [(700, 90, 9), (301, 7, 4)], strict=True)


def test_forces_between_points_need_no_matrix():
    def forces(points):
        d = points[:, None] - points
        return (np.einsum("ij,ijk->ik", ((d * d).sum(axis=2) + 1) ** -1.5, d),)

    assert "alloc_buffer((50, 50" not in script(forces, np.ones((50, 3))).replace(
        "T.int64(50)", "50"
    )
    check(forces, lambda n: grids(n, 3, 0)[:1], [(50,), (37,)], strict=True)


def test_a_value_is_reused_only_while_its_operands_stay_the_same():
    def twice(u, v, steps):
        first, same = np.exp(u).sum(), np.exp(u).sum()
        u[0, 0] += 1
        return first, same, np.exp(u).sum()

    assert script(twice, *grids(9, 9, 0)).count("T.exp") == 2
    check(twice, grids, [(9, 9, 0)], strict=True)


def test_an_int_from_a_float_argument_is_constant_until_it_changes():
    def window(x, sigma, skip):
        if skip:
            return (x,)
        radius = int(3 * sigma + 0.5)
        return (x[radius:] - x[: len(x) - radius] * sigma,)

    x, calls = np.arange(40.0), [(sigma / 7, False) for sigma in range(60)]
    compiled = check(window, lambda *rest: (x.copy(), *rest), calls, strict=True)
    assert sum(map(len, compiled.variants.values())) <= 3
    assert (compiled(x, np.inf, True)[0] == x).all()
    with pytest.raises(ValueError, match="NaN"):
        compiled(x, float("nan"), False)


@pytest.mark.parametrize("line", ["pass", "total += 1", "print(end='')"])
def test_a_wrong_guess_at_the_length_of_a_count_changes_nothing(line):
    source = f"def f(x, total):\n    {line}\n    return np.bincount(x, minlength=4) * total[0],"
    exec(source, names := {"np": np})
    calls = [(3,), (3,), (3,), (9,), (2,), (9,)]
    check(names["f"], lambda most: (np.array([0, most, 1]), np.ones(2)), calls)


def test_a_copy_that_is_swapped_away_is_no_second_buffer():
    def relax(u, v, steps):
        for t in range(9):
            old, other = u.copy(), v * t
            for _ in range(steps):
                old, other = other, old
            u[1:-1] = u[2:] * 0.5 + old[:-2] * 0.25
        return (u,)

    check(relax, grids, [(10, 9, 9), (10, 9, 8)], strict=True, target="interpreter")


@pytest.mark.parametrize("part", ["3 * t + 1 :", ": 9 - 3 * t, 1:", "1:, 4 * t :", "-3 * t - 1 :"])
def test_a_stencil_may_shrink_to_nothing(part):
    line = f"u[{part}] = u[{part}][::-1] * 0.5"
    exec(f"def f(u, v, steps):\n    for t in range(steps): {line}\n    return u,", names := {})
    check(names["f"], grids, [(10, 9, 9), (11, 8, 12)], strict=True, target="interpreter")


def test_a_check_leaves_its_loop_only_if_no_other_could_fail_first():
    def total(u, rows, scale):
        result = 0.0
        for row in rows:
            result += u[row] * (1 / scale)
        return result

    with pytest.raises(IndexError):
        tirjit.jit(total, strict=True, target="interpreter")(np.ones(3), np.full(9, 3), 0.0)


def test_a_load_that_a_check_protects_stays_in_its_branch():
    def total(u, wanted):
        result = 0.0
        for i in range(len(wanted)):
            if wanted[i] > 0:
                result += u[i : i + 1].item()
        return (result,)

    check(total, lambda: (np.arange(6.0), 5.0 - np.arange(12)), [()], target="interpreter")


def test_one_side_of_a_branch_does_not_reuse_what_the_other_writes():
    def drift(u, v, steps):
        kept, total = np.empty_like(u), 0.0
        for t in range(steps):
            now = u * t / 64
            total -= np.exp(now.copy()).sum()
            if t % 2 == 0:
                kept[:] = now
            else:
                total += np.exp(kept).sum()
        return (total,)

    check(drift, grids, [(8, 9, 12)], strict=True, target="interpreter")


SUMS = {
    "np.add.at(h, k, x)": True,
    "y += np.bincount(k % 7, x, 7)": True,
    "for i in range(len(x)): y[k[i]] -= x[i]; total += x[i]": True,
    "for i in range(len(x)): y[: i % 7] += x[i]; y[i % 7] -= x[i:].sum()": True,
    "for i in range(len(x)): y[k[i]] += x[i] * y[0]": False,
    "for i in range(len(x)): y[k[i]] += 1; total = x[i]": False,
    "for i in range(len(x)): y += x[i]": False,
    "for i in range(len(x)): h[k[i]] += x[i]": False,
}


@pytest.mark.parametrize("line", SUMS)
def test_threads_add_to_copies_of_their_own(line, monkeypatch):
    monkeypatch.setattr(privatization, "_LEAST_LAUNCHES", 0)
    source = f"def f(h, k, x):\n    y, total = h * 2, x[0]\n    {line}\n    return y, total"
    exec(source, names := {"np": np})

    def make(count):
        chance = np.random.default_rng(count)
        return np.ones(7), chance.integers(-7, 7, count), chance.integers(-2, 3, count) / 2

    with tirjit.target.Target("llvm -num-cores=3"):
        assert ("sums" in script(names["f"], *make(200))) == SUMS[line]
        target = "llvm" if line.startswith("np") else "interpreter"
        check(names["f"], make, [(200,), (101,), (2,)], target=target, strict=True)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_magnitude_is_compared_with_no_root(dtype):
    def compare(z):
        return abs(z) <= 5, abs(z) < 5, abs(z) > 5, abs(z) >= 5

    parts = [0, 3, -4, 5, 1e-30, 1e30, np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)
    assert "hypot" not in script(compare, z)
    check(compare, lambda: (z,), [()], strict=True)


def test_a_selection_is_returned_with_no_call_of_python():
    def picked(x, z, limit):
        return x[x > limit], z[x > limit], np.nonzero(x > limit)[0], np.outer(x, x)[x > limit]

    def make(count, limit):
        return np.arange(count) * 7 % 10.0, np.arange(count) * 1j, limit

    calls = [(3, 2.0), (3, 20.0), (3, -1.0), (2, 0.5), (0, 1.0)]
    compiled = check(picked, make, calls, strict=True)
    assert "receive" not in compiled.get_source(*make(3, 2.0))
    first, second = (compiled(*make(3, limit))[0] for limit in (-1.0, 2.0))
    assert first.tolist() == [0, 7, 4] and second.tolist() == [7, 4]


def test_a_result_may_outgrow_its_room():
    def counted(k, table):
        return np.bincount(k), np.repeat(table, k, axis=1), table[:, k > 1], table[table > 2]

    def make(most):
        return np.array([2, most, 0]), np.arange(6.0).reshape(2, 3)

    check(counted, make, [(1,), (1,), (5,), (30_000,), (3,)], strict=True)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_the_last_of_two_writes_is_numpys(orders):
    def scatter(a, places, values):
        a[places] = values
        return ()

    def make():
        pairs = zip(([[0, 1], [1, 0]], [[1, 2], [3, 4]]), orders, strict=True)
        return np.zeros(2), *(np.array(each, order=order) for each, order in pairs)

    check(scatter, make, [()], strict=True, target="interpreter")


def test_a_step_may_have_either_sign():
    def strided(a, steps):
        for step in steps:
            a[1:7:step] += 1
            a[::step] *= a[5::step].sum() % 3 + 1
        return (a[:: steps[0]],)

    def make(*steps):
        return np.arange(9), np.array(steps)

    check(strided, make, [(2, -1, -3), (-2, 20, -20)], strict=True, target="interpreter")
    with pytest.raises(ValueError, match="cannot be zero"):
        tirjit.jit(strided, target="interpreter")(*make(1, 0))


def test_the_edges_of_a_loop_that_never_runs_stay_in_bounds():
    def relax(u):
        u = u * 2
        for _ in range(1, len(u)):
            u[2:] = u[:-2] + u[1:-1]
        return (u,)

    check(relax, lambda n: (np.ones((n, n)),), [(9,), (1,), (0,)], target="interpreter")


def test_an_alias_of_a_row_ends_with_its_loop():
    def mark(a, b):
        for row in b:
            row = row if row[0] > 2 else a
            row[0] += 1
        b *= 2
        return ()

    check(mark, lambda: (np.ones(9), np.arange(81.0).reshape(9, 9)), [()], target="interpreter")


def test_an_empty_mask_fits_any_length():
    def picked(a, b):
        a[b > 1] += 1
        return a[b > 1], a[b[b > 9] > 0]

    compiled = check(picked, lambda n: (np.ones(3), np.arange(n)), [(0,), (3,), (0,)], strict=True)
    with pytest.raises(IndexError, match="boolean index"):
        tirjit.jit(compiled.__wrapped__, target="interpreter")(np.ones(3), np.arange(2))


def test_a_sum_of_at_most_one_part_is_zero_with_none():
    def totals(a):
        picked = a[2:4][a[:2] > 0]
        return (np.stack([picked * each for each in range(3)]).sum(axis=-1),)

    check(totals, lambda first: (np.array([first, first, 5, 7]),), [(1.0,), (1.0,), (0.0,)])
