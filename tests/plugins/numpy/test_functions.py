"""The table's entries that make, rearrange and map arrays, each against NumPy.

A case is a line of code over the arrays that `draw` gives. It runs on several shapes and dtypes,
first with constant sizes and then with symbolic ones. Where NumPy raises, so must the kernel.
"""

# ruff: noqa: E501

import cmath
import math
import os
import random
import warnings

import numpy as np
import pytest

import tirjit
from tirjit.ir.error import TirjitError

ROUNDS = int(os.environ.get("TIRJIT_FUNCTION_ROUNDS", 1))
ALL = "? i1 u1 i4 i8 u8 f2 f4 f8 c8 c16"
REAL, FLOATS, INTEGERS, WIDE = "? i1 u1 i4 i8 f2 f4 f8", "f2 f4 f8", "i1 u1 i4 i8 u8", "i8 f4 f8"

# a, b: (n, m) and of one dtype; c: (2, n, m); v: (n,); w: (m,) and float32; p: (m,) indices below n;
# k: a small int; x, y: Python floats; z: a Python complex number. `put` gives a changed copy.
CASES = {
    ALL: """
        np.zeros((n, m), a.dtype), np.ones_like(a, shape=(m,)), np.full((n, 2), a[0, 0])
        np.full(n, x, a.dtype.type if a.dtype.kind != "u" else float), np.full_like(a, n), np.full((n, m), w)
        np.array([[a[0, 0], n], [x, True]]), np.array([v, v], order="F"), np.array(v, ndmin=3)
        np.array(a.T, order="A"), a.T.copy(), a.T.astype(complex, "C"), np.asfortranarray(a), np.copy(a.T)
        np.eye(n, m, k, a.dtype), np.identity(n), np.tri(n, m, k, a.dtype)
        np.diag(v, k), np.diag(a, k), np.diagflat(a[:2, :2], -1), c.diagonal(k, 2, 0)
        np.tril(a, k), np.triu(c, k), np.triu(v)
        put(a, lambda t: np.fill_diagonal(t, 1)), put(a, lambda t: np.fill_diagonal(t, b.diagonal()))
        np.vander(v), np.vander(v, 3, increasing=True)
        np.meshgrid(v, w), np.meshgrid(v, w, a[:2, 0], indexing="ij"), np.meshgrid(v, w, sparse=True)
        np.expand_dims(a, (0, -1)), np.squeeze(a[:, None]), a[:1].squeeze(0), a[0, 0].T
        np.swapaxes(c, 0, -1), np.moveaxis(c, (0, 1), (-1, 0)), c.mT, c.transpose(1, 0, 2)
        np.flip(c), np.flip(c, 1), np.flipud(a), np.fliplr(a), np.rot90(a, k), np.rot90(c, 3, (2, 1))
        np.broadcast_to(w, (n, m)), np.broadcast_arrays(v[:, None], w, x), np.broadcast_shapes(a.shape, m)
        np.atleast_1d(a[0, 0]), np.atleast_2d(v, a), np.atleast_3d(v, a, x)
        a.reshape(m, n, order="F"), a.ravel("F"), a.T.flatten(), c.reshape(-1, m)
        a.flat[k], a.T.flat[1::2], a.flat[p], [*a[:2, :2].flat], a.item(k), a.item(0, 1)
        put(a, lambda t: store(t.flat, slice(None, None, m + 1), 1)), put(a, lambda t: store(t.T.flat, p, b[0]))
        a.itemsize, a.nbytes, np.result_type(a, x), np.isscalar(a), np.isscalar(x), np.iscomplexobj(a), np.isrealobj(z)
        a.real, a.imag, a[0, 0].imag, a.conj(), a[0, 0].conjugate(), np.isreal(a), np.iscomplex(a)
        np.concatenate((a, b, w[None])), np.concatenate([a, v], None), np.concatenate(c, -1)
        np.stack((a, b), -1), np.hstack((v, w, x)), np.vstack((a, w)), np.dstack((a, b)), np.column_stack((v, a))
        np.append(a, x), np.append(a, b, 1), np.r_[v, 1, x, v], np.c_[v, a], np.r_[0:n, v]
        np.split(c, 2), np.split(a, [1, k], 1), np.array_split(v, 3), np.vsplit(c, 2), np.hsplit(a, [1]), np.dsplit(c, [2]), np.unstack(c)
        np.tile(v, 2), np.tile(a, (2, 1, n)), np.repeat(a, 2), a.repeat(m, 0), np.repeat(a, p, 1)
        np.delete(a, k, 1), np.delete(v, [0, -1]), np.delete(a, slice(None, None, 2), 0), np.delete(a, 1)
        np.insert(v, k, 1), np.insert(a, 1, v, 1), np.insert(a, n, b, 0), np.insert(v, 0, [1, 0])
        np.pad(a, 1), np.pad(a, ((0, 2), (n, 1)), constant_values=((1, 2), (3, 4))), np.pad(v, (2, 0), "edge")
        [np.pad(a, (1, 2), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
        [np.pad(v, (11, 3 * n), mode=mode) for mode in ("wrap", "reflect", "symmetric")]
        np.roll(a, k), np.roll(a, -1, 0), np.roll(c, (1, k, 9), (1, 2, 1)), np.roll(v, p[0] - 7)
        windows(a, (2, 2)), windows(v, n - 1), windows(c, (2, 1), (-1, 2))
        np.take(a, p), a.take(k, 1), np.take(a, p * 3 - 4, 0, mode="wrap"), v.take([9, -9], mode="clip")
        np.take(v, p + k)
        np.take_along_axis(a, p[None], 0), put(a, lambda t: np.put_along_axis(t, p[None], b[:1], 0))
        put(a, lambda t: t.put(p, b[0])), put(a, lambda t: np.putmask(t, b != 0, v))
        put(a, lambda t: np.copyto(t, b[0], where=w > 0)), put(a, lambda t: np.copyto(t, True))
        put(a, lambda t: np.copyto(t, x))
        np.compress(w > 0, a, 1), v.compress([False, True]), np.extract(a, b), np.choose(p % 3, [a, w, 1])
        np.choose(p + k, [a, b, a, b, a])
        np.flatnonzero(a), np.argwhere(c), a[np.ix_(p, w > 0)]
        np.select([a != 0, w > 0], [b, 1]), np.select([w > 0], [a], x), np.where(a, b, 1)
        np.isclose(a, b, 0.3), np.allclose(a, a), np.isclose(x, y, atol=1), np.allclose(a, b, equal_nan=True)
        np.array_equal(a, b), np.array_equal(a, a, True), np.array_equal(a, a[1:]), np.array_equal(a, v)
        np.angle(a), np.angle(a, True), np.polyval([1, x, 2], a), np.polyval(w[:2], v)
        a + True, a * x, a == k, a < b, a >= 1, abs(a), np.square(a), np.logical_xor(a, b)
        a + 300
        """,
    REAL: """
        np.clip(a, 1, 2), a.clip(k, 300 * n), np.clip(a, 0.5, w), a.clip(max=b), np.clip(a[0, 0], None, x)
        np.sinc(a), np.fix(a), np.isposinf(a), np.isneginf(a), np.modf(a), np.frexp(a), np.ldexp(a, p - 2)
        np.linspace(a[0, 0] * 1.0, 7, n), np.divmod(a, 2), divmod(a, 2.0)
        """,
    FLOATS: """
        np.round(a), a.round(1), np.around(a * 9, -1), round(a[0, 0], 2), round(a[0, 0])
        np.nan_to_num(a / (b > 0) * (w > 0)), put(a / (b > 0), lambda t: np.nan_to_num(t, False, 1, 2, x))
        a.view(f"i{a.itemsize}") >> 1, a.view(), a[0, 0].view(f"u{a.itemsize}")
        np.ldexp(a, p * 700 - 1070), np.frexp(a * 1e-40 * 1e-270), np.arange(0, n, 0.3, a.dtype), a**k, a**2
        """,
    INTEGERS: """
        np.gcd(a, b), np.lcm(a, 6), np.gcd(a[0, 0], n), np.round(a), np.round(a * 9, -1), np.arange(n, dtype=a.dtype)
        a ** (b % 7), 2 ** (p * 30), (-1) ** (p * 99), a**n, a[0, 0] ** 3
        a**k
        a << (b % 4), a >> 1, ~a & b | a ^ 1, np.bitwise_count(a)
        """,
    "c8 c16": """
        [f(a) for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.exp2, np.expm1, np.sign, np.rint)]
        [f(a + 0.25) for f in (np.log2, np.log10, np.log1p, np.sqrt)], np.tanh(a * 300), np.sqrt(np.full_like(a, complex(1, math.inf))), np.round(a), np.nan_to_num(a)
        """,
    "f8": """
        np.linspace(x, y, n), np.linspace(0, 1, n, False, True), np.linspace(0, 9, n, dtype=int), np.linspace(z, 1, n - 2)
        np.linspace(x, y, 1), np.logspace(x, y, n), np.logspace(0, 3, n, base=2)
        np.arange(x, 5, 0.7), np.arange(n, k, -1), np.arange(0.5, n, dtype=int), np.array(range(n))
        np.mgrid[:n, k:m], np.ogrid[:n, x:9:0.7], np.mgrid[0 : 1 : n * 1j, -1:1:3j], np.mgrid[1:n], np.ogrid[x:y:4j]
        np.indices((n, m)), np.indices((n, 2), float, True), np.fromfunction(lambda i, j: i * x + j, (n, m))
        np.tril_indices(n, k), np.triu_indices(n, 1, m), np.triu_indices_from(a), np.tril_indices_from(a), np.diag_indices(n), np.diag_indices_from(a[:2, :2])
        np.unravel_index(p, (2, m, n)), np.unravel_index(n, a.shape, "F"), np.ravel_multi_index((p, 1), a.shape)
        np.ravel_multi_index((p * 3, p - 2), a.shape, "wrap", "F"), np.unravel_index(k, a.shape)
        np.vectorize(lambda s, t: s if s > t else t * x)(a, a[0]), doubled(a), np.vectorize(lambda s: 0 if s < 0 else s, [float])(v)
        np.apply_along_axis(lambda r: r[0] * x, 0, c), np.apply_along_axis(lambda r, s: r[:2] + s, 1, c, x), np.apply_along_axis(np.sum, 0, v)
        round(x, 2), round(n + 0.675, 2), round(x * 1e20, 3), round(n, 1), round(x), divmod(x, 2), np.divmod(n, 2)
        n**m, pow(k, m), pow(n, 77 + k, 1009), pow(k, n, -7), k.bit_length(), (k * 999).bit_count(), x.is_integer()
        math.gcd(n * 6, k * 4, 18), math.lcm(n, k), math.isqrt(n * 99), math.factorial(n), math.comb(n + 9, m), math.comb(n, m), math.perm(n, m)
        math.cbrt(x), math.exp2(x), math.degrees(x), math.radians(x), math.hypot(x, y, n), math.dist((x, 1), (y, n)), math.erf(x)
        math.modf(x), math.frexp(x), math.ldexp(x, k), math.isclose(x, y, rel_tol=0.5), math.floor(v[0]), math.trunc(x), math.fmod(x, n)
        math.pow(x, y)
        math.log(x, 3), math.sqrt(x), math.acos(x / 4)
        math.pow(x * 1e200, 2)
        [f(z) for f in (cmath.exp, cmath.log, cmath.sqrt, cmath.sin, cmath.tanh, cmath.phase, cmath.polar, cmath.isnan)], cmath.rect(x, y)
        z.conjugate(), z.real, x.imag, x.conjugate(), complex(x, y), max(x, y), min(n, m, k), (1, 5, 7)[k % 3]
        """,
}
LINES = [
    (line.strip(), kinds) for kinds, text in CASES.items() for line in text.strip().split("\n")
]


def put(array, change):
    change(copy := array.copy())
    return copy


def store(target, key, value):
    target[key] = value


@np.vectorize
def doubled(number):
    return number * 2 if number > 0 else number


SCOPE = {"np": np, "math": math, "cmath": cmath, "put": put, "store": store, "doubled": doubled}
SCOPE["windows"] = np.lib.stride_tricks.sliding_window_view


def function_of(line):
    return eval(f"lambda a, b, c, v, w, p, n, m, k, x, y, z: ({line})", dict(SCOPE))


def draw(rng, dtype, n, m):
    def array(*shape, dtype=np.dtype(dtype)):  # noqa: B008
        real, imag = rng.uniform(-4 * (dtype.kind != "u"), 4, (2, *shape))
        values = real + 1j * imag if dtype.kind == "c" else real > 0 if dtype.kind == "b" else real
        return (values * (rng.random(shape) > 0.2)).astype(dtype)

    arrays = array(n, m), array(n, m), array(2, n, m), array(n), array(m, dtype=np.dtype("f4"))
    x, y = rng.uniform(-3, 3, 2).tolist()
    return *arrays, rng.integers(0, n, m), n, m, int(rng.integers(-2, 3)), x, y, complex(y, x)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.dtype):
        assert actual == expected
    elif (dtype := np.asarray(expected).dtype).kind in "fc":
        tolerance = {2: 4e-3, 4: 1e-5, 8: 1e-13}[np.finfo(dtype).dtype.itemsize]
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def compare(function, compiled, arguments):
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = function(*arguments)
        except Exception as error:
            with pytest.raises((type(error), TirjitError)):
                compiled(*arguments)
        else:
            assert_same(compiled(*arguments), expected)


def race(line, kinds, seed, target):
    """Sizes are constant in the first call, and symbolic once they have changed."""
    rng, function = np.random.default_rng([seed, *line.encode()]), function_of(line)
    compiled, dtype = tirjit.jit(function, strict=True, target=target), rng.choice(kinds.split())
    sizes = rng.permutation(4) + 2
    for n, m in sizes.reshape(2, 2).tolist():
        compare(function, compiled, draw(rng, dtype, n, m))


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("line", "kinds"), LINES, ids=[line[:40] for line, _ in LINES])
def test_an_entry_gives_what_numpy_gives(line, kinds, seed):
    race(line, kinds, seed, "interpreter")


@pytest.mark.parametrize(("line", "kinds"), random.Random(0).sample(LINES, 2 * ROUNDS))
def test_an_entry_gives_what_numpy_gives_natively(line, kinds):
    race(line, kinds, 0, None)


def test_a_constant_array_meets_sizes_that_keep_changing():
    compiled = tirjit.jit(lambda a: a * np.array([2]), strict=True, target="interpreter")
    for shape in [(2,), (3,), (2, 3), (4, 5), (5, 2)]:
        assert_same(compiled(np.ones(shape)), np.full(shape, 2.0))
