"""Random choices, which a trace remembers as decisions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.tir import FloatImm, as_expr
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import ExprRV, LoopRV
from ..primitives import sampling

__all__ = ["SamplingMethods"]


class SamplingMethods(ScheduleBase):
    @instruction
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ExprRV:
        """Pick one of some integers. The decision is its index."""
        values = self._integers(candidates)
        weights = [each.value if isinstance(each, FloatImm) else each for each in _listed(probs)]
        index = None if decision is None else self._integer(decision)
        index = sampling.sample_categorical(self._random, len(values), weights, index)
        self._record(candidates=values, probs=weights, decision=index)
        return self._sample_handle(as_expr(values[index]))

    @instruction
    def sample_perfect_tile(
        self,
        loop: LoopRV,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Pick `n` factors whose product is the loop's extent. The decision lists them.

        For an extent that is not constant, the first is -1, which `split` takes as None.
        """
        factors = sampling.sample_perfect_tile(
            self._random,
            self._loop(loop),
            self._integer(n),
            self._integer(max_innermost_factor),
            None if decision is None else self._integers(decision),
        )
        return self._tile(factors)

    @instruction
    def sample_partitioned_tile(
        self,
        loop: LoopRV,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[ExprRV]:
        """Pick a perfect tile whose part from `partition_pos` on `innerpart_factor` divides."""
        factors = sampling.sample_partitioned_tile(
            self._random,
            self._loop(loop),
            self._integer(n),
            self._integer(partition_pos),
            self._integer(innerpart_factor),
            None if decision is None else self._integers(decision),
        )
        return self._tile(factors)

    def _tile(self, factors: list[int]) -> list[ExprRV]:
        self._record(decision=factors)
        return [self._sample_handle(as_expr(factor)) for factor in factors]


def _listed(values: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(values, list | tuple):
        raise Refusal(f"expected a list of numbers, but got {values!r}")
    return values
