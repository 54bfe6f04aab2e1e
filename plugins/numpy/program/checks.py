"""Taking checks out of loops, which could not be vectorized with them."""

from collections.abc import Set
from dataclasses import replace

from ....ir import tir
from ....ir.dtype import INT32
from ....ir.tir import Buffer, op
from ....ir.tir.intrinsics import select
from .statements import MAY_FAIL, Body, Check, Declare, For, Let, Statement, Store, symbols_of

__all__ = ["EARLY", "may_fail_midway", "with_checks_outside_loops"]

EARLY = "before any write: "
"""Starts the message of a check that has left its loop, and fails with the arguments unchanged.
Python can then make the call, with the writes that should have come before the error."""


def with_checks_outside_loops(body: Body, inputs: Set[Buffer]) -> Body:
    result, own = list(_outside_loops(body)), set(body)
    first_write = next((k for k, each in enumerate(result) if each.writes & inputs), 0)
    for place, each in enumerate(result[:first_write]):
        if isinstance(each, Check) and each not in own:
            result[place] = replace(each, message=EARLY + each.message)
    return result


def _outside_loops(body: Body) -> Body:
    result: list[Statement] = []
    for each in body:
        each = each.with_bodies(_outside_loops)
        result += _around(each) if isinstance(each, For) else [each]
    return result


def may_fail_midway(loop: For) -> bool:
    """Tell whether a loop has checks other than those that can be made before it."""
    _, rest = _hoisted(loop.with_bodies(_outside_loops))
    return any(MAY_FAIL in each.reads for each in rest)


def _tests_floats(let: Let) -> bool:
    return let.var.dtype.is_bool and all(each.dtype.is_float for each in let.reads)


def _hoisted(loop: For) -> tuple[Body, Body]:
    """Give what can be done before a loop, and the rest of its body."""
    before: list[Statement] = []
    rest: list[Statement] = []
    varying = set(loop.writes)
    may_have_failed = False
    for each in loop.body:
        is_invariant = each.reads.isdisjoint(varying)
        if is_invariant and isinstance(each, Let) and not tir.reads_memory(each.value):
            if MAY_FAIL not in each.reads and (each.var.dtype.is_float or _tests_floats(each)):
                before.append(each)
                varying.remove(each.var)
                continue
        may_wait = isinstance(each, Check) and each.may_wait
        may_have_failed |= MAY_FAIL in each.reads and not may_wait  # That error must come first.
        if is_invariant and isinstance(each, Check) and not may_have_failed:
            before.append(replace(each, condition=op.logical_or(loop.extent <= 0, each.condition)))
        else:
            rest.append(each)
    return before, rest


def _around(loop: For) -> Body:
    """Do before a loop what does not depend on it. Note other failures, and raise after it."""
    before, rest = _hoisted(loop)
    checks = [each for each in rest if isinstance(each, Check)]
    others = [each for each in rest if not isinstance(each, Check)]
    is_vector = all(each.may_wait for each in checks) and all(
        isinstance(each, Let | Store | Declare)
        and MAY_FAIL not in each.reads
        and not (isinstance(each, Store) and each.all_axes)
        for each in others
    )
    if not checks or not is_vector or any(tir.reads_memory(each.condition) for each in checks):
        return [*before, replace(loop, body=rest)]
    flag, code = tir.decl_buffer((), INT32, "failure"), tir.const(0, INT32)
    for number, check in enumerate(reversed(checks), 1):
        code = select(check.condition, code, tir.const(number, INT32))
    assert MAY_FAIL not in symbols_of(code)
    noted = Store(flag, (), op.maximum(flag[()], code))
    after = [
        replace(check, condition=op.not_equal(flag[()], number))
        for number, check in enumerate(reversed(checks), 1)
    ]
    start = Declare(flag), Store(flag, (), tir.const(0, INT32))
    return [*before, *start, replace(loop, body=[*others, noted]), *after]
