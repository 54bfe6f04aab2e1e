"""Functions of integers, most of which need a loop."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ....ir.tir import op
from ....ir.tir.intrinsics import MATH_FUNCTIONS as MATH
from ..arrays.maps import as_array
from ..arrays.numbers import TOO_WIDE, whole_number
from ..arrays.reductions import unwrapped
from ..arrays.scalars import INT, as_element, dtype_of, is_python, is_scalar, promotable, scalar
from ..arrays.values import Scalar
from ..program.builder import Failure, current
from .elementwise import operand
from .table import followed, implements

_LARGEST_ROOT = math.isqrt(2**63 - 1)


def _integer(value: Any) -> Any:
    """Give Python's int for an integer of any type."""
    if not is_scalar(value) or dtype_of(value).kind not in ("bi" if is_python(value) else "iu"):
        raise TypeError("an integer is required")
    return whole_number(value) if isinstance(value, Scalar) else operator.index(value)


def _natural(value: Any) -> Any:
    number = _integer(value)
    current().check(as_element(number, INT) >= 0, Failure(ValueError, "a number is negative"))
    return number


@implements("builtins.int.bit_length")
def bit_length(number: Scalar) -> Any:
    return scalar(64 - MATH["clz"](abs(as_element(number, INT))), INT, is_python=True)


@implements("builtins.int.bit_count")
def bit_count(number: Scalar) -> Any:
    return scalar(MATH["popcount"](abs(as_element(number, INT))), INT, is_python=True)


@implements(f"{__name__}.euclid")
@followed
def euclid(a: Any, b: Any) -> Any:
    while b != 0:
        a, b = b, a % b
    return abs(a)


@implements("math.gcd")
def gcd(first: Any, *others: Any) -> Any:
    result = abs(_integer(first))
    for each in map(_integer, others):
        result = current().call(euclid, result, each)
    return result


@implements("math.lcm")
def lcm(first: Any, *others: Any) -> Any:
    result = abs(_integer(first))
    for each in map(_integer, others):
        result = result // current().call(max, gcd(result, each), 1) * abs(each)
    return result


@implements(f"{__name__}.common_divisors")
@followed
def common_divisors(a: Any, b: Any) -> Any:
    result = np.empty(a.shape, a.dtype)
    for at in np.ndindex(a.shape):
        result[at] = euclid(a[at], b[at])
    return result


def _integer_operands(*values: Any) -> Any:
    operands = [operand(each) for each in values]
    if (dtype := np.result_type(*map(promotable, operands))).kind not in "iu":
        raise TypeError("the operands must be integers")
    return np.broadcast_arrays(*(as_array(each, dtype) for each in operands))


@implements("numpy.gcd")
def gcds(x1: Any, x2: Any, /) -> Any:
    return unwrapped(current().call(common_divisors, *_integer_operands(x1, x2)))


@implements("numpy.lcm")
def lcms(x1: Any, x2: Any, /) -> Any:
    a, b = _integer_operands(x1, x2)
    return abs(a // gcds(a, b)) * abs(b)  # NumPy's division by 0 gives 0.


@implements(f"{__name__}.modular_power")
def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    if not all(map(is_python, numbers := (base, exponent, modulus))):
        raise TypeError("a power with a modulus needs Python's integers")
    base, exponent, modulus = map(_integer, numbers)
    is_plain = op.logical_and(
        as_element(exponent, INT) >= 0, op.not_equal(as_element(modulus, INT), 0)
    )
    message = "a power has a negative exponent, or a modulus of 0"
    current().check(is_plain, Failure(ValueError, message, is_ours=True))
    return current().call(square_and_multiply, base, exponent, modulus)


@implements(f"{__name__}.square_and_multiply")
@followed
def square_and_multiply(base: Any, exponent: Any, modulus: Any) -> Any:
    result, base = 1 % modulus, base % modulus
    while exponent > 0:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


@implements("math.isqrt")
def isqrt(n: Any) -> Any:
    """The root in floating point is at most one too large, and never too small."""
    number = as_element(_natural(n), INT)
    estimate = op.cast(MATH["sqrt"](op.cast(number, "float64")), "int64")
    root = current().let(op.minimum(estimate, _LARGEST_ROOT))
    return scalar(root - op.cast(root * root > number, "int64"), INT, is_python=True)


@implements(f"{__name__}.falling_product")
@followed
def falling_product(n: Any, count: Any) -> Any:
    result = 1
    for step in range(count):
        result *= n - step
    return result


@implements("math.factorial", "math.perm")
def permutations(n: Any, k: Any = None, /) -> Any:
    builder, n = current(), _natural(n)
    count = n if k is None else _natural(k)
    # This bounds the loop. The product of 21 numbers in a row needs more than 64 bits.
    builder.check(as_element(builder.call(min, count, n), INT) < 21, TOO_WIDE)
    return builder.call(falling_product, n, builder.call(min, count, n + 1))


@implements(f"{__name__}.binomial")
@followed
def binomial(n: Any, k: Any) -> Any:
    result = int(k <= n)
    for step in range(min(k, n - k)):
        result = result * (n - step) // (step + 1)
    return result


@implements("math.comb")
def comb(n: Any, k: Any, /) -> Any:
    return current().call(binomial, _natural(n), _natural(k))
