"""Reductions, scans, sorts, histograms and products under `jit`, against NumPy."""

import warnings
import zlib

import numpy as np
import pytest

import tirjit
from tirjit.ir.error import TirjitError

# An operand is a letter for each axis. Equal letters have equal lengths, and a digit is a length.
REAL, ALL, FLOATS = "dfqB?", "dfqB?D", "df"
CASES = [
    ("mn", ALL, "np.sum(a, 0), a.prod(1), a.any(0), np.all(a), a.mean(), a.mean(1, keepdims=True)"),
    ("mn", REAL, "a.max(0), np.min(a, keepdims=True), a.max(1, initial=1), a.sum(where=a > 1)"),
    ("mn", ALL, "np.var(a), a.std(0, ddof=1), a.var(1, keepdims=True), np.count_nonzero(a)"),
    ("mn", ALL, "np.nansum(a), np.nanprod(a, 0), np.nanmean(a, 1), np.nanstd(a, 0, ddof=1)"),
    ("mn", REAL, "np.nanmax(a, 0), np.nanmin(a), np.nanvar(a), np.count_nonzero(a, 1)"),
    ("mn n", "dfq", "np.average(a, 1, b * b + 1, True), np.average(a), np.ptp(a, 0)"),
    ("mn mn", "dq", "np.average(a, weights=b)"),
    ("mnk", REAL, "a.argmax(), np.argmin(a, 1), a.argmax(-1, keepdims=True), a[0, 0].argmin()"),
    ("mn", "dq", "np.nanargmax(a, 0), np.nanargmin(a)"),
    ("mnk", ALL, "np.trace(a), a.trace(1, 2, 0), np.trace(a, -1, 1, 2)"),
    ("mn", REAL, "np.median(a), np.nanmedian(a, 1, keepdims=True)"),
    ("mnk", "dfq", "np.percentile(a, [10, 50, 100], (0, 2)), np.nanquantile(a, 0.3, 1)"),
    ("mn", "dq", "[np.quantile(a[0], 0.4, method=m) for m in ('higher', 'nearest')]"),
    ("mn", "df", "np.nanpercentile(a, 35, method='midpoint', keepdims=True)"),
    ("mn", ALL, "np.cumsum(a), a.cumsum(0), a.cumprod(1), np.nancumsum(a, 1), np.nancumprod(a)"),
    ("mn", REAL, "np.maximum.accumulate(a), np.logical_xor.reduce(a, None)"),
    ("mn", "dqD", "np.subtract.reduce(a, 1), np.subtract.accumulate(a, 1)"),
    ("mn", FLOATS, "np.logaddexp.reduce(a), np.hypot.reduce(a, 1), np.divide.reduce(a, initial=2)"),
    ("mn", ALL, "np.add.reduceat(a, [0, 2, 1]), np.multiply.reduceat(a, [1], 1)"),
    ("mn", ALL, "np.diff(a), np.diff(a, 2, 0), np.trapezoid(a), np.trapezoid(a, dx=0.5, axis=0)"),
    ("mn n", "dq", "np.trapezoid(a, b), np.diff(a, prepend=0), np.diff(b, append=b)"),
    ("mn", "dfqD", "np.gradient(a), np.gradient(a, 0.5, axis=1, edge_order=2)"),
    ("mn", "dq", "[np.gradient(a, np.arange(len(a)) ** 2, axis=0, edge_order=k) for k in (1, 2)]"),
    ("mn", REAL, "np.sort(a, None), np.argsort(a, 0, kind='stable'), a.T.sort(), a"),
    ("mn", REAL, "np.unique(a), np.unique(a, True, True, True)"),
    ("mn", REAL, "np.unique(np.vstack([a, a[::2]])[:, :2], True, True, True, axis=0)"),
    ("mnk", "d?", "np.unique(a[:2, :, :2], return_inverse=True, axis=-2)"),
    ("mn", REAL, "np.lexsort(a), np.lexsort((a[0], a[-1] > 0))"),
    ("mn k", REAL, "np.union1d(a, b), np.intersect1d(a, b), np.setdiff1d(a, b)"),
    ("n", "d", "[f(len(a) - k) for f in (np.hanning, np.blackman) for k in (0, 3)]"),
    ("n", "d", "np.hamming(len(a) // 4), np.bartlett(len(a))"),
    ("n", "df", "np.fft.fftfreq(len(a), 0.1), np.fft.rfftfreq(len(a), a.max() + 9)"),
    ("n", "dq", "np.sort(a[a > 0]), a[a > 0].var(), np.cumsum(a[a > 0]), np.unique(a[a > 0])"),
    ("n", "dq", "np.median(a[a > 0]), np.median(a[a > 9]), np.nanmax(a * np.nan)"),
    ("k mn", REAL, "np.searchsorted(np.sort(a), b), np.sort(a).searchsorted(1.5, 'right')"),
    ("mn", "dq", "np.digitize(a, [-1, 0, 2]), np.digitize(a, [2.0, 1.0, 1.0], right=True)"),
    ("mn k", ALL, "np.isin(a, b), np.isin(a, np.arange(70), invert=True)"),
    ("n n", "qB?", "np.bincount(a * a, minlength=3), np.bincount(a * a, b / 2)"),
    ("n", "qb", "np.bincount(a)"),
    ("mn", "dfqB", "np.histogram(a), np.histogram(a, 3, density=True)"),
    ("n n", "dfq", "np.histogram(a, 6, (-1, 2), weights=b), np.histogram(a, [-2, 0, 0.5, 2])"),
    ("n n", "dfq", "np.histogram2d(a, b, 3), np.histogram2d(a, b, (2, [0, 1, 3]), density=True)"),
    ("n n", "d", "np.histogram2d(a, b, [2, 3], [[0, 2], [-1, 1]], weights=b)"),
    ("mn k", "dfq", "np.interp(a, np.arange(len(b)) - 1, b), np.interp(0.5, [0, 2], b[:2], 7, 8)"),
    ("mk kn", ALL, "a @ b, a.dot(b), np.inner(a, b.T), np.outer(a, b), np.vdot(a, a), a.T @ a"),
    ("mnk nk", ALL, "np.tensordot(a, b), np.tensordot(a, b, (1, 0)), np.vecdot(a, b)"),
    ("mk kn", ALL, "np.einsum('ik,kj', a, b), np.einsum('ij,jk,lk->li', a, b, b, optimize=True)"),
    ("mnn n", ALL, "np.einsum('...ii->...i', a), np.einsum('aii', a), np.einsum('...i,i', a, b)"),
    ("n n", "dq", "np.einsum('i,i', a, b), np.einsum('i,i->', a, b, optimize=True)"),
    ("mn k", ALL, "np.kron(a, b), np.kron(a, a), np.kron(b, 2)"),
    ("m3 3", "dqD", "np.cross(a, b), np.cross(a.T, a.T * a.T, axis=0)"),
    ("n k", ALL, "[np.convolve(a, b, mode) for mode in ('full', 'same', 'valid')]"),
    ("n k", "dqD", "[np.correlate(a, b, mode) for mode in ('full', 'same', 'valid')]"),
    ("mn n", "dfqD", "np.cov(b), np.cov(a, b, bias=True), np.cov(a, rowvar=False)"),
    ("mn n", "dD", "np.corrcoef(a), np.corrcoef(b)"),
    ("mn", ALL, "[np.linalg.norm(a, k, 1) for k in (None, 0, 1, 3, np.inf, -np.inf)]"),
    ("mn", "dqD", "[np.linalg.norm(a, k, keepdims=True) for k in (None, 'fro', 1, -1, np.inf)]"),
    ("knn", "dq?D", "[np.linalg.matrix_power(a, k) for k in (0, 1, 5)]"),
    ("mn n", "dq", "np.linalg.multi_dot([a, a.T, a, b]), np.linalg.multi_dot([b, a.T, a])"),
]


def function_of(operands, source):
    return eval(f"lambda {', '.join('ab'[: len(operands.split())])}: ({source})", {"np": np})


def drawn(rng, operands, dtype, *, has_nan=False, least=3):
    """Few distinct values, so that there are ties, and elements on the edges of bins."""
    lengths = {letter: int(rng.integers(least, least + 3)) for letter in "mnk"} | {"3": 3}
    arrays = []
    for letters in operands.split():
        shape = [lengths[letter] for letter in letters]
        values = rng.integers(-4 * (dtype not in "B?"), 2 if dtype == "?" else 7, shape)
        if dtype in "dfD":
            values = values / 2 + (1j * rng.integers(-2, 3, shape) if dtype == "D" else 0)
            values[rng.random(shape) < 0.2 * has_nan] = np.nan
        arrays.append(values.astype(np.dtype(dtype).name))
    return arrays


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif wanted is not None:
        found, wanted = np.asarray(found), np.asarray(wanted)
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-6
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)


def compare(compiled, function, arrays, *, may_refuse=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wanted = function(*(each.copy() for each in arrays))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            with pytest.raises((type(error), TirjitError)):
                compiled(*arrays)
            return
        try:
            found = compiled(*arrays)
        except TirjitError:
            if may_refuse:
                return
            raise
    assert_same(found, wanted)


@pytest.mark.parametrize(("operands", "dtypes", "source"), CASES, ids=[e[2][:40] for e in CASES])
def test_a_function_gives_what_numpy_gives(operands, dtypes, source):
    rng, function = (
        np.random.default_rng(zlib.crc32(source.encode())),
        function_of(operands, source),
    )
    compiled = tirjit.jit(function, strict=True, target="interpreter")
    # The second shape makes the sizes symbolic.
    compare(compiled, function, drawn(rng, operands, dtypes[0]))
    compare(compiled, function, drawn(rng, operands, dtypes[0], has_nan=True, least=4))
    for dtype in rng.permutation([*dtypes[1:]])[:1]:
        compare(compiled, function, drawn(rng, operands, str(dtype)))
    compare(compiled, function, drawn(rng, operands, dtypes[0], least=0), may_refuse=True)


def awkward(rng, size):
    """Ties, infinities, NaN, and magnitudes so far apart that buckets of equal width fail."""
    values = rng.normal(size=size) * 10.0 ** rng.choice([0, 0, 0, -310, -150, -9, 9, 307], size)
    special = rng.choice([0.0, -0.0, 1.5, np.inf, -np.inf, np.nan], size)
    return np.where(rng.random(size) < 0.3, special, values)


@pytest.mark.parametrize(
    "source",
    [
        "np.sort(a)",
        "np.nanmedian(a), np.nanargmax(a)",
        "np.searchsorted(b, a), np.histogram(a, 7, (-1.1, 1.5))",
    ],
)
def test_long_rows_are_exact_in_machine_code(source):
    rng, function = np.random.default_rng(0), function_of("n k", source)
    arrays = awkward(rng, 5003), np.sort(awkward(rng, 700))
    np.testing.assert_equal(tirjit.jit(function, strict=True)(*arrays), function(*arrays))


def test_a_symmetric_product_is_mirrored():
    a = np.random.default_rng(0).integers(-3, 4, (197, 203)).astype(np.float32)
    np.testing.assert_array_equal(tirjit.jit(lambda a: a.T @ a, strict=True)(a), a.T @ a)


def test_a_convolution_has_no_terms_beyond_the_ends():
    function = function_of("n k", "np.convolve(a, b)")
    arrays = np.arange(1.0, 6), np.array([1, np.inf, 2])
    compare(tirjit.jit(function, strict=True, target="interpreter"), function, arrays)
