"""Stencils with each kind of boundary beside the same loops under Numba, and odd layouts."""

import linecache
from functools import cache, partial

import numba
import numpy as np
import pytest

import tirjit
from support.timing import best_seconds, threads
from tirjit import te
from tirjit.script import tir as T

COUNTS = pytest.mark.parametrize("count", [1, 2])
SHAPES = {2: (300, 500), 3: (40, 50, 70)}
NEIGHBOURS = {
    "interior": "{i} {sign} 1",
    "tested": "{i} {sign} 1",
    "periodic": "({i} {sign} 1) % {n}",
    "clamped": "{least}({most}({i} {sign} 1, 0), {n} - 1)",
}


def average(boundary, rank, prefix):
    """Write the mean of a cell's neighbours. `prefix` is that of `min` and `max`."""
    names = {"least": f"{prefix}min", "most": f"{prefix}max"}
    terms = []
    for axis in range(rank):
        for sign in "-+":
            at = [f"i{each}" for each in range(rank)]
            at[axis] = NEIGHBOURS[boundary].format(i=at[axis], n=f"n{axis}", sign=sign, **names)
            terms.append(f"A[{', '.join(at)}]")
    return f"({' + '.join(terms)}) * weight"


def loops(boundary, rank, prefix, outermost="range"):
    """Write the plain loops that Numba and a script share."""
    cell = ", ".join(f"i{axis}" for axis in range(rank))
    margin = int(boundary == "interior")
    lines = [
        f"{'    ' * axis}for i{axis} in {kind}({margin}, n{axis} - {margin}):"
        for axis, kind in enumerate([outermost, *["range"] * (rank - 1)])
    ]
    body = [f"B[{cell}] = {average(boundary, rank, prefix)}"]
    if boundary == "tested":
        test = " or ".join(f"i{axis} == 0 or i{axis} == n{axis} - 1" for axis in range(rank))
        body = [f"if {test}:", f"    B[{cell}] = A[{cell}]", "else:", f"    {body[0]}"]
    return "".join(f"    {line}\n" for line in [*lines, *("    " * rank + each for each in body)])


def sizes(rank):
    return ", ".join(f"n{axis}" for axis in range(rank))


def defined(source, rank):
    filename = f"<stencil {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    weight = np.float32(1 / (2 * rank))
    scope = {"numba": numba, "te": te, "T": T, "weight": weight}
    exec(compile(source, filename, "exec"), scope)
    return scope["stencil"]


@cache
def by_numba(boundary, rank, is_parallel):
    source = f"def stencil(A, B):\n    {sizes(rank)} = A.shape\n"
    source += loops(boundary, rank, "", "numba.prange")
    return numba.njit(defined(source, rank), parallel=is_parallel)


@cache
def by_script(boundary, rank):
    """Its sizes are open, as Numba's are."""
    source = "@T.prim_func\ndef stencil(a: T.handle, b: T.handle):\n"
    source += "".join(f"    n{axis} = T.int64()\n" for axis in range(rank))
    for name in "AB":
        source += f"    {name} = T.match_buffer({name.lower()}, ({sizes(rank)}), 'float32')\n"
    return tirjit.compile(defined(source + loops(boundary, rank, "T."), rank))


@cache
def by_te(boundary, rank):
    cell = ", ".join(f"i{axis}" for axis in range(rank))
    value, shape = average(boundary, rank, "te."), "A.shape"
    if boundary == "tested":
        test = ", ".join(f"i{axis} == 0, i{axis} == n{axis} - 1" for axis in range(rank))
        value = f"te.if_then_else(te.any({test}), A[{cell}], {value})"
    if boundary == "interior":
        shifted = ", ".join(f"i{axis} + 1" for axis in range(rank))
        value, shape = f"(lambda {cell}: {value})({shifted})", "[n - 2 for n in A.shape]"
    source = f"def stencil(A):\n    {sizes(rank)} = A.shape\n"
    source += f"    return te.compute({shape}, lambda {cell}: {value})\n"
    return tirjit.jit(defined(source, rank))


def ratios(benchmark, count, peer, *ours):
    """Give the speed of each call over the peer's. Numba's idle threads spin for a while."""
    timed = partial(best_seconds, turns=3, seconds=0.03, repeat=4, settling=0.05 * (count > 1))
    with threads(count):
        first, *others = benchmark.pedantic(timed, (peer, *ours), rounds=1)
    return [first / each for each in others]


@COUNTS
@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize("boundary", NEIGHBOURS)
def test_stencil(benchmark, target, request, boundary, rank, count):
    if count > numba.config.NUMBA_NUM_THREADS:
        pytest.skip("too few CPUs")
    if count > 1:
        request.addfinalizer(partial(numba.set_num_threads, numba.get_num_threads()))
        numba.set_num_threads(count)
    a = np.random.default_rng(0).random(SHAPES[rank], "float32")
    expected, scripted, computed = (np.zeros_like(a) for _ in range(3))
    inside = computed[(slice(1, -1),) * rank] if boundary == "interior" else computed
    calls = (
        partial(by_numba(boundary, rank, count > 1), a, expected),
        partial(by_script(boundary, rank), a, scripted),
        partial(by_te(boundary, rank), a, out=inside),  # An interior is a strided `out`.
    )
    for call in calls:
        call()
    for each in (scripted, computed):
        np.testing.assert_allclose(each, expected, rtol=1e-5)
    for label, speed in zip(("script", "te"), ratios(benchmark, count, *calls), strict=True):
        target(f"{label} / Numba's loops", speed, at_least=1.0)


@COUNTS
@pytest.mark.parametrize("layout", ["fortran", "strided-out"])
def test_layout(benchmark, target, layout, count):
    formula = tirjit.jit(lambda x: x * 2 + 1)
    x = np.random.default_rng(0).random((300, 500), "float32")
    x = np.asfortranarray(x) if layout == "fortran" else x
    out = None if layout == "fortran" else np.empty((300, 700), "float32")[:, 100:600]
    np.testing.assert_array_equal(formula(x, out=out), x * 2 + 1)
    calls = (lambda: np.add(x * 2, 1, out=out), partial(formula, x, out=out))
    target("speed / NumPy's", *ratios(benchmark, count, *calls), at_least=1.0)
