"""Measure the elementary functions in ulp. In tests/, `python -m support.accuracy` prints all."""

import math
import sys

import ml_dtypes
import numpy as np

from support.numerics import CPUS, HOST, run_operation
from tirjit.ir.dtype import DataType
from tirjit.ir.tir.intrinsics import INTRINSICS


def erf(x):
    """Sum a series of positive terms, in the precision of `x`."""
    x = np.clip(x, -6.5, 6.5)
    term = total = x
    for n in range(1, 130):
        term = term * (2 * x * x / (2 * n + 1))
        total = total + term
    return np.clip(total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1))), -1, 1)


INLINE = {
    **{n: getattr(np, n) for n in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{n: getattr(np, n) for n in ("sin", "cos", "sinh", "cosh", "tanh", "tan", "hypot")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "tan2")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sinh", "cosh", "tanh")},
    "exp10": lambda x: 10**x,
    "erf": erf,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
}


def specials(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, math.inf, math.nan, limits.max, limits.tiny]
    sizes = np.array([*sizes, limits.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def arguments(name, dtype, count):
    """Draw from all bit patterns, from ranges of every scale, and from the hard places."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array([f(v) for f in (np.log, np.log2, np.log10) for v in specials(dtype)[7:10]])
    parts = [
        np.frombuffer(random.bytes(count * limits.bits // 8), dtype),
        *(random.uniform(-size, size, count) for size in (0.1, 0.5, 2, 10, limits.maxexp, 2**17)),
        1 + random.normal(size=count) * 10 ** random.uniform(-8, 0, count),
        random.choice([*edges, *-edges], count) + random.uniform(-1, 1, count),
        np.arange(min(count, 90_000)) * (np.pi / 2),
        limits.tiny * random.uniform(-2, 2, count // 10),
    ]
    x = np.concatenate(parts).astype(dtype)
    if INTRINSICS[name].arity == 1:
        return (np.concatenate([x, -x[7 * count : 8 * count], specials(dtype)]),)
    if name == "pow":  # Results of every size, also from bases at the ends of log's interval.
        x = np.append(x, random.uniform(0.6, 1.5, 2 * count).astype(dtype))
        y = random.uniform(-1.2, 1.1, len(x)) * limits.maxexp / np.log2(abs(x))
        y = np.where(x < 0, np.rint(y), y).astype(dtype)
    else:
        near = x * random.uniform(-3, 3, len(x))
        y = np.where(random.random(len(x)) < 0.7, near, random.permutation(x)).astype(dtype)
    grid = np.meshgrid(specials(dtype), specials(dtype))
    return np.append(x, grid[0]), np.append(y, grid[1])


def exact_values(reference, operands):
    wide = np.longdouble if operands[0].dtype == np.float64 else np.float64
    return reference(*(operand.astype(wide) for operand in operands))


def ulp_errors(actual, exact):
    """Give each error in units of the exact value's last place; infinite for a wrong special."""
    limits = ml_dtypes.finfo(actual.dtype)
    rounded, wide = exact.astype(actual.dtype).astype(exact.dtype), actual.astype(exact.dtype)
    beyond = np.ldexp(exact.dtype.type(1), limits.maxexp)
    exponent = np.clip(np.frexp(exact)[1] - 1, limits.minexp, limits.maxexp - 1)
    distance = abs(np.clip(wide, -beyond, beyond) - np.clip(exact, -beyond, beyond))
    errors = np.ldexp(distance, limits.nmant - exponent)
    errors[((exact == 0) | np.isinf(exact)) & (wide != rounded)] = np.inf
    errors[np.isnan(errors) | (np.signbit(wide) != np.signbit(exact))] = np.inf
    errors[np.isnan(wide) & np.isnan(exact)] = 0
    return errors


def worst_errors(name, dtype, shapes, count):
    """Give the greatest error, and its arguments, for each pair of a CPU and a lane count."""
    operands = arguments(name, DataType(dtype).numpy, count)
    exact = exact_values(INLINE[name], operands)
    for cpu, lanes in shapes:
        errors = ulp_errors(run_operation(name, *operands, lanes=lanes, cpu=cpu), exact)
        yield float(errors.max()), [operand[errors.argmax()] for operand in operands]


if __name__ == "__main__":
    np.seterr(all="ignore")
    shapes = [(cpu, 16) for cpu in CPUS if CPUS[cpu] <= HOST]
    for name in sys.argv[1:] or sorted(INLINE):
        results = (worst_errors(name, dtype, shapes, 50_000) for dtype in ("float32", "float64"))
        print(f"| `{name}` |", *(f"{error:.1f} |" for each in results for error, _ in each))
