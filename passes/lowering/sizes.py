"""Checking, when a kernel starts, that the sizes which it computes are as small as proofs assume.

A call limits each size, and the elements of each argument, to `LARGEST_COUNT`. That leaves the
products of sizes that no argument has, such as the extent of a `tile` that is never stored.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import reduce
from typing import Any

from ...ir import tir
from ...ir.arith import render
from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.arith.polynomial import ONE, Compound, Monomial, Polynomial
from ...ir.dtype import FLOAT64, INT64
from ...ir.tir import PrimExpr, PrimFunc, op
from .rewriter import ScopedRewriter, kernel_pass

__all__ = ["CheckSizes"]

_LARGEST_FACTOR = 1 << 12
"""A size may be multiplied by this, and a few such terms added, without overflowing int64."""
_SAFE_TERM = 1 << 62


@kernel_pass
def CheckSizes(function: PrimFunc) -> PrimFunc:
    """Refuse a call whose sizes would overflow where the kernel multiplies them."""
    return _SizeChecker(function).run()


class _SizeChecker(ScopedRewriter):
    def __init__(self, function: PrimFunc) -> None:
        super().__init__(function)
        buffers = function.buffer_map.values()
        known = {*function.params, *(var for each in buffers for var in tir.variables_in(each))}
        self.given = frozenset(var for var in known if var.dtype.is_integer)
        self.held = [
            Counter(atom for size in buffer.shape for atom in self._factors(size))
            for buffer in buffers
        ]
        """The factors of each argument's number of elements."""
        self.products: dict[Monomial, int] = {}
        """The products of sizes to check, each with its upper limit."""

    def _factors(self, size: PrimExpr) -> Monomial:
        return max(self.analyzer.polynomial(size).terms, key=len, default=())

    def run(self) -> PrimFunc:
        if not any(map(self.analyzer.is_size, self.given)):
            return self.function
        body = self.visit(self.function.body)
        for product, most in reversed(self.products.items()):
            # In floating point, which cannot wrap.
            factors = (render(atom.polynomial) for atom in sorted(product, key=lambda a: a.label))
            total = reduce(tir.Mul, (op.cast(each, FLOAT64) for each in factors))
            names = sorted(var.name for var in Polynomial({product: 1}).variables)
            message = (
                f"a size that is computed from `{'`, `'.join(names)}` is too large: "
                f"`{render(Polynomial({product: 1}))}` may be at most {most}"
            )
            body = tir.AssertStmt(total <= tir.const(most, FLOAT64), tir.StringImm(message), body)
        return self.function.with_body(body)

    def visit(self, node: Any) -> Any:
        match node:
            case tir.For():
                self._extent(self.analyzer.polynomial(node.extent))
            case tir.Block():
                for size in (size for buffer in node.alloc_buffers for size in buffer.shape):
                    self._extent(self.analyzer.polynomial(size))
            case tir.AssertStmt():
                with self.analyzer.scope():
                    self.analyzer.assume(node.condition)
                    return self.descend(node)
            case tir.Mul() if node.dtype is INT64:
                self._products(self.analyzer.polynomial(node))
        return self.descend(node)

    def _extent(self, extent: Polynomial) -> None:
        """An extent that wrapped would skip a loop, or allocate too little."""
        for product, factor in extent.terms.items():
            term = Polynomial({product: 1})
            is_of_sizes = all(e in self.given and self.analyzer.is_size(e) for e in term.variables)
            if product and abs(factor) > _LARGEST_FACTOR and is_of_sizes and not term.volatile:
                self._require(product, LARGEST_COUNT * _LARGEST_FACTOR // abs(factor))
        for atom in extent.atoms():
            if isinstance(atom, Compound):
                self._extent(atom.left)
                self._extent(atom.right)

    def _products(self, total: Polynomial) -> None:
        for product in filter(self.analyzer.is_count, total.terms):
            own = self.analyzer.bounds(Polynomial({product: total.terms[product]}))
            if max(map(abs, own)) <= _SAFE_TERM:  # An assertion has limited its factors.
                continue
            inner = Polynomial({product: 1}).variables - self.given
            relaxed = inner.union(loop.loop_var for loop in self.loops)
            ends = [self.analyzer.limit(atom.polynomial, relaxed, 1) for atom in product]
            greatest = math.prod((end for end in ends if end is not None), start=ONE)
            for term in greatest.terms:
                is_held = any(Counter(term) <= factors for factors in self.held)
                if len(term) > 1 and not is_held and Polynomial({term: 1}).variables <= self.given:
                    self._require(term, LARGEST_COUNT)

    def _require(self, product: Monomial, most: int) -> None:
        self.products[product] = min(most, self.products.get(product, most))
