"""Random choices. Each takes an earlier decision, if there is one, in place of a new draw."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from random import Random

from ...ir.tir import FloatImm, as_expr, op
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import ExprRV, LoopRV
from ..sref import StmtSRef

__all__ = ["INFERRED", "sample_categorical", "sample_partitioned_tile", "sample_perfect_tile"]

INFERRED = -1
"""The outermost factor of a loop that has no exact tiling. `split` takes it as None."""


@instruction
def sample_categorical(
    self: ScheduleBase,
    candidates: Sequence[int],
    probs: Sequence[float],
    decision: int | None = None,
) -> ExprRV:
    """Pick one of some integers. The decision is its index."""
    values, count = self._integers(candidates), len(candidates)
    weights = [each.value if isinstance(each, FloatImm) else each for each in probs]
    if not count or len(weights) != count:
        raise Refusal(f"there are {count} candidates and {len(weights)} probabilities")
    valid = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in weights)
    if not valid or not 0 < sum(weights) < math.inf:
        raise Refusal(f"probabilities are finite, not negative and not all 0, unlike {weights}")
    if decision is None:
        index = self._random.choices(range(count), weights)[0]
    elif not 0 <= (index := self._integer(decision)) < count:
        raise Refusal(f"the decision {index} is not the index of one of {count} candidates")
    self._record(candidates=values, probs=weights, decision=index)
    return self._sample_handle(as_expr(values[index]))


@instruction
def sample_perfect_tile(
    self: ScheduleBase,
    loop: LoopRV,
    n: int,
    max_innermost_factor: int = 16,
    decision: Sequence[int] | None = None,
) -> list[ExprRV]:
    """Pick `n` factors whose product is the loop's extent. The decision lists them.

    For an extent that is not constant, the first is -1, which `split` takes as None.
    """
    sref, count, limit = self._loop(loop), self._integer(n), self._integer(max_innermost_factor)
    if count < 1 or (limit < 1 and limit != -1):
        raise Refusal(f"n and max_innermost_factor must be positive, not {count} and {limit}", sref)
    extent, decided = _extent(sref), None if decision is None else self._integers(decision)
    if decided is not None or extent is None or count == 1:
        return _tile(self, _fitted(sref, extent, count, decided))
    allowed = [each for each in _divisors(extent) if limit == -1 or each <= limit]
    innermost = self._random.choice(allowed)
    return _tile(self, [*_factors(self._random, extent // innermost, count - 1), innermost])


@instruction
def sample_partitioned_tile(
    self: ScheduleBase,
    loop: LoopRV,
    n: int,
    partition_pos: int = 0,
    innerpart_factor: int = 1,
    decision: Sequence[int] | None = None,
) -> list[ExprRV]:
    """Pick a perfect tile. `innerpart_factor` divides the product from `partition_pos` on."""
    sref, random = self._loop(loop), self._random
    count, position, multiple = map(self._integer, (n, partition_pos, innerpart_factor))
    if not 0 <= position < count or multiple < 1:
        raise Refusal(
            f"partition_pos must lie in range(n) and innerpart_factor must be positive, "
            f"but they are {position} and {multiple}, with n={count}",
            sref,
        )
    extent, decided = _extent(sref), None if decision is None else self._integers(decision)
    if extent is None or extent % multiple:
        factors = _fitted(sref, None, count, decided)
    elif decided is not None:
        factors = _fitted(sref, extent, count, decided)
        if math.prod(factors[position:]) % multiple:
            raise Refusal(f"the inner part of {factors} is not a multiple of {multiple}", sref)
    elif position == 0:
        factors = _factors(random, extent, count)
    else:
        outer = random.choice(_divisors(extent // multiple))
        factors = _factors(random, outer, position)
        factors += _factors(random, extent // outer, count - position)
    return _tile(self, factors)


def _tile(self: ScheduleBase, factors: list[int]) -> list[ExprRV]:
    self._record(decision=factors)
    return [self._sample_handle(as_expr(factor)) for factor in factors]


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
