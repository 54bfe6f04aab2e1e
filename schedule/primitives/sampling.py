"""Random choices. Each takes an earlier decision, if there is one, in place of a new draw."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from random import Random

from ...ir.tir import op
from ..error import Refusal
from ..sref import StmtSRef

__all__ = ["INFERRED", "sample_categorical", "sample_partitioned_tile", "sample_perfect_tile"]

INFERRED = -1
"""The outermost factor of a loop that has no exact tiling. `split` takes it as None."""


def sample_categorical(
    random: Random, count: int, weights: Sequence[float], decision: int | None
) -> int:
    """Give the index of one of `count` candidates."""
    if not count or len(weights) != count:
        raise Refusal(f"there are {count} candidates and {len(weights)} probabilities")
    valid = all(isinstance(each, numbers.Real) and 0 <= each < math.inf for each in weights)
    if not valid or not 0 < sum(weights) < math.inf:
        raise Refusal(f"probabilities are finite, not negative and not all 0, unlike {weights}")
    if decision is None:
        return random.choices(range(count), weights)[0]
    if not 0 <= decision < count:
        raise Refusal(f"the decision {decision} is not the index of one of {count} candidates")
    return decision


def sample_perfect_tile(
    random: Random, sref: StmtSRef, count: int, limit: int, decision: Sequence[int] | None
) -> list[int]:
    """Give factors whose product is the loop's extent, the last at most `limit` unless it is -1."""
    if count < 1 or (limit < 1 and limit != -1):
        raise Refusal(f"n and max_innermost_factor must be positive, not {count} and {limit}", sref)
    extent = _extent(sref)
    if decision is not None or extent is None or count == 1:
        return _fitted(sref, extent, count, decision)
    innermost = random.choice([each for each in _divisors(extent) if limit == -1 or each <= limit])
    return [*_factors(random, extent // innermost, count - 1), innermost]


def sample_partitioned_tile(
    random: Random,
    sref: StmtSRef,
    count: int,
    position: int,
    multiple: int,
    decision: Sequence[int] | None,
) -> list[int]:
    """Give a perfect tiling where `multiple` divides the product from `position` on."""
    if not 0 <= position < count or multiple < 1:
        raise Refusal(
            f"partition_pos must lie in range(n) and innerpart_factor must be positive, "
            f"but they are {position} and {multiple}, with n={count}",
            sref,
        )
    extent = _extent(sref)
    if extent is None or extent % multiple:
        return _fitted(sref, None, count, decision)
    if decision is not None:
        factors = _fitted(sref, extent, count, decision)
        if math.prod(factors[position:]) % multiple:
            raise Refusal(f"the inner part of {factors} is not a multiple of {multiple}", sref)
        return factors
    if position == 0:
        return _factors(random, extent, count)
    outer = random.choice(_divisors(extent // multiple))
    return _factors(random, outer, position) + _factors(random, extent // outer, count - position)


def _extent(sref: StmtSRef) -> int | None:
    extent = op.constant_of(sref.loop.extent)
    return extent if extent is not None and extent > 0 else None


def _fitted(
    sref: StmtSRef, extent: int | None, count: int, decision: Sequence[int] | None
) -> list[int]:
    """Fit a decision to this extent, as it may have been made for a loop of another size."""
    factors = [1] * count if decision is None else list(decision)
    if len(factors) != count or any(factor < 1 for factor in factors[1:]):
        raise Refusal(f"the decision {factors} is not {count} positive factors", sref)
    if extent is None:
        return [INFERRED, *factors[1:]]
    for place in reversed(range(1, count)):
        if extent % factors[place]:
            factors[place] = math.gcd(extent, factors[place])
        extent //= factors[place]
    return [extent, *factors[1:]]


def _primes(number: int) -> Counter[int]:
    powers: Counter[int] = Counter()
    candidate = 2
    while candidate * candidate <= number:
        while number % candidate == 0:
            powers[candidate] += 1
            number //= candidate
        candidate += 1
    if number > 1:
        powers[number] += 1
    return powers


def _divisors(number: int) -> list[int]:
    divisors = [1]
    for prime, power in _primes(number).items():
        divisors = [each * prime**times for each in divisors for times in range(power + 1)]
    return divisors


def _factors(random: Random, number: int, count: int) -> list[int]:
    """Pick evenly among the ways to write a number as a product of `count` factors."""
    factors = [1] * count
    for prime, power in _primes(number).items():
        # Stars and bars: the gaps between the bars share out the power.
        slots = power + count - 1
        bars = [-1, *sorted(random.sample(range(slots), count - 1)), slots]
        for place, (left, right) in enumerate(pairwise(bars)):
            factors[place] *= prime ** (right - left - 1)
    return factors
