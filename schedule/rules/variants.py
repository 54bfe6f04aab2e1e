"""Giving a kernel a second schedule, for the calls in which a symbolic size is small."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import tir
from ...ir.base import structural_equal
from ...ir.tir import PrimFunc
from ...ir.tir.function import constant_buffers
from ...ir.tir.nests import in_block
from ...ir.traversal import find
from ..naming import root_block
from .rule import Choices

__all__ = ["scheduled_with_variant"]

_MOST_REPEATED_STAGES = 4
"""Of a whole function. A variant of a longer one doubles its compile time for a small part."""


def scheduled_with_variant(
    kernel: PrimFunc, schedule: Callable[[PrimFunc, Choices], PrimFunc]
) -> PrimFunc:
    """Schedule a kernel, and again if a rule has left a decision to run time.

    There is one variant at most, since each is compiled. It serves the first such condition.
    """
    general = schedule(kernel, choices := Choices())
    if not choices.conditions:
        return general
    stages = sum(bool(each.iter_vars) for each in find(kernel.body, tir.Block))
    if kernel.has_nonzero_attr(tir.PLAIN_LOOPS) and stages > _MOST_REPEATED_STAGES:
        return general
    root = root_block(general)
    inside = {each for each in tir.defined_symbols(general.body) if isinstance(each, tir.Var)}
    tests = {name: e for name, e in choices.conditions.items() if not tir.uses_any(e, inside)}
    # The copies that pack constants must stay outermost, where `PackWeights` finds them.
    if not tests or root is None or root.match_buffers or constant_buffers(kernel):
        return general
    test = next(iter(tests.values()))
    forced = {name: 1 for name, each in tests.items() if structural_equal(each, test)}
    fixed = _with_size_fixed(kernel, test)
    buffers = {fixed.buffer_map[param]: each for param, each in kernel.buffer_map.items()}
    other = root_block(tir.substitute(schedule(fixed, Choices(forced)), buffers))
    assert other is not None
    small, large = (in_block(each.alloc_buffers, each.body) for each in (other, root))
    body = tir.IfThenElse(test, tir.with_fresh_definitions(small), large)
    return general.with_body(general.body.replace(block=root.replace(body=body, alloc_buffers=())))


def _with_size_fixed(kernel: PrimFunc, test: tir.PrimExpr) -> PrimFunc:
    """Let the rules see the value that a test such as `n == 1` gives a size."""
    match test:
        case tir.EQ(tir.Var() as size, tir.IntImm() as value) if size not in kernel.params:
            return tir.substitute(kernel, {size: value})
    return kernel
