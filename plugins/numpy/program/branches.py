"""If-conversion: turning short branches into selections, which vectors can do."""

from dataclasses import replace

from ....ir import tir
from ....ir.base import structural_equal
from ....ir.dtype import INT64
from ....ir.tir import BufferLoad, PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS, if_then_else, is_call, select
from ....ir.traversal import post_order
from .statements import (
    MAY_FAIL,
    Body,
    Check,
    Declare,
    If,
    Let,
    Statement,
    Store,
    symbols_of,
    walk,
)

__all__ = ["with_reductions_exposed", "with_selections"]

_MOST_SPECULATED = 32
"""Operations. In a loop that stays scalar, more would cost far more than a mispredicted branch."""


def with_selections(body: Body) -> Body:
    result: list[Statement] = []
    for statement in _with_branches_joined(body):
        statement = statement.with_bodies(with_selections)
        result += _converted(statement) if isinstance(statement, If) else [statement]
    return result


def _are_opposite(first: PrimExpr, second: PrimExpr) -> bool:
    pairs = ((first, second), (second, first))
    return any(isinstance(a, tir.Not) and a.a is b for a, b in pairs)


def _with_branches_joined(body: Body) -> Body:
    """Make one branch of neighbours that have the same or the opposite condition."""
    result: list[Statement] = []
    last = None
    for statement in body:
        earlier = None if last is None else result[last]
        if isinstance(earlier, If) and isinstance(statement, If):
            is_same = statement.condition is earlier.condition
            if is_same or _are_opposite(statement.condition, earlier.condition):
                then, otherwise = statement.bodies if is_same else statement.bodies[::-1]
                both = [*earlier.then, *then], [*earlier.otherwise, *otherwise]
                result[-1] = If(earlier.condition, *both)
                continue
        if earlier and isinstance(statement, Declare) and not statement.reads & earlier.writes:
            result.insert(-1, statement)
        else:
            result.append(statement)
        is_open = isinstance(result[-1], If) and not tir.reads_memory(result[-1].condition)
        last = -1 if is_open else None
    return result


def _converted(branch: If) -> Body:
    """Move the operations at the start of both sides ahead of the test."""
    inside = list(walk([*branch.then, *branch.otherwise]))
    is_flat = all(
        isinstance(each, Let | Check | If) or (isinstance(each, Store) and not each.all_axes)
        for each in inside
    )
    if not is_flat or len(inside) > _MOST_SPECULATED or tir.reads_memory(branch.condition):
        return [branch]
    # An index may have been proven in bounds by the condition.
    tests = (each for each in post_order(branch.condition) if isinstance(each, tir.Comparison))
    tests_indices = any(each.a.dtype is INT64 for each in tests)
    ahead: list[Statement] = []
    rests = []
    conditions = branch.condition, op.logical_not(branch.condition)
    for condition, side in zip(conditions, branch.bodies, strict=True):
        rest, protects = list(side), tests_indices
        while rest and isinstance(first := rest[0], Let | Check):
            if MAY_FAIL in symbols_of(*first.expressions):
                break
            if isinstance(first, Check):
                holds = op.logical_or(op.logical_not(condition), first.condition)
                ahead.append(replace(first, condition=holds))
                protects |= not first.may_wait  # Or by this check, which is now conditional.
            elif protects and tir.reads_memory(first.value):
                value = if_then_else(condition, first.value, op.cast(0, first.value.dtype))
                ahead.append(replace(first, value=value))
            else:
                ahead.append(first)
            del rest[0]
        rests.append(rest)
    if not all(isinstance(each, Store) for rest in rests for each in rest):
        return [branch]
    return [*ahead, If(branch.condition, *rests)] if any(rests) else ahead


def with_reductions_exposed(body: Body) -> Body:
    """Write `if c: s += x` as a sum, and `if x > m: m = x` as a maximum."""
    return [
        replace(each, value=_as_reduction(each))
        if isinstance(each, Store) and isinstance(each.value, tir.Select) and not each.all_axes
        else each.with_bodies(with_reductions_exposed)
        for each in body
    ]


def _as_reduction(store: Store) -> PrimExpr:
    total, value = BufferLoad(store.buffer, store.indices), store.value
    dtype = total.dtype

    def is_free(part: PrimExpr) -> bool:
        return store.buffer not in symbols_of(part)

    def increment(part: PrimExpr) -> PrimExpr | None:
        match part:
            case BufferLoad() if structural_equal(part, total):
                return op.cast(-0.0 if dtype.is_float else 0, dtype)
            case tir.Add(a, b) | tir.Sub(a, b) if structural_equal(a, total) and is_free(b):
                return b if isinstance(part, tir.Add) else op.negative(b)
            case tir.Select(test, chosen, other) if is_free(test):
                first, second = increment(chosen), increment(other)
                return None if first is None or second is None else select(test, first, second)
        return None

    if not dtype.is_bool and (added := increment(value)) is not None:
        return total + added
    assert isinstance(value, tir.Select)
    test, new, old = value.condition, value.true_value, value.false_value
    if is_call(new, "bitwise_xor") and structural_equal(new.args[0], old):  # type: ignore[attr-defined]
        # As a mask, the bits that it leaves alone need not wait for the test.
        return old ^ select(test, new.args[1], op.cast(0, dtype))  # type: ignore[attr-defined]
    if isinstance(test, tir.Not):
        test, new, old = test.a, old, new
    if isinstance(test, tir.LT | tir.GT) and structural_equal(old, total) and is_free(new):
        is_first = structural_equal((test.a, test.b), (new, total))
        if is_first or structural_equal((test.b, test.a), (new, total)):
            is_greatest = isinstance(test, tir.GT) == is_first
            if dtype.is_float:  # A comparison with NaN is false, so such a value is passed over.
                worst = tir.const(float("-inf" if is_greatest else "inf"), dtype)
                new = select(MATH_FUNCTIONS["isnan"](new), worst, new)
            return (op.maximum if is_greatest else op.minimum)(total, new)
    return value
