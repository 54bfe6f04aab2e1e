"""Where the outputs of kernels live.

An output that only kernels see lives in a slot of an arena, and outputs whose lives do not overlap
share a slot. One that may outlive the call, or that a function sees, gets memory of its own.

The pass only asks for a plan. The executor has it drawn from the program as it finally is, so no
later pass can make it stale.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ...ir import relax, tir
from ...ir.arith import simplify_index
from ...ir.expr import GlobalVar, Op
from ...ir.relax import Expr, SeqExpr, TensorStructInfo, Var
from ...ir.relax.analysis import free_vars
from ...ir.relax.relations import definable_sizes
from ...ir.relax.transform import function_pass
from ...ir.transform import Pass

__all__ = ["MemoryPlan", "StaticPlanBlockMemory", "Storage", "output_types"]

_PLANNED = "relax.plan_memory"
_TYPICAL_SIZE = 61
"""Stands for a size variable in choosing a slot. A wrong guess costs memory, never an answer."""


def StaticPlanBlockMemory() -> Pass:
    """Have the intermediates of each function share an arena that is reused from call to call."""
    made: Pass = function_pass(
        lambda function, module, context: function.with_attr(_PLANNED, True),
        name="StaticPlanBlockMemory",
    )
    return made


def output_types(call: relax.Call) -> tuple[Any, ...]:
    """Give the types of the tensors that a `call_tir` or a `call_dps_packed` fills."""
    held = call.sinfo_args[0]
    return held.fields if isinstance(held, relax.TupleStructInfo) else (held,)


@dataclass(eq=False)
class Storage:
    """The memory of one output of one call."""

    struct_info: TensorStructInfo
    first_step: int
    last_step: int
    escapes: bool = False
    slot: int | None = None
    """Its place in the arena of its sequence, if it has one."""


Held: TypeAlias = "frozenset[Storage | None] | tuple[Held, ...]"
"""The memory that a value may refer to, or that of each field of a tuple. None stands for memory
that is not the function's own: an argument, a constant, or what a registered function returns."""

_FOREIGN: Held = frozenset({None})


def _flat(held: Held) -> frozenset[Storage | None]:
    return frozenset().union(*map(_flat, held)) if isinstance(held, tuple) else held


def _either(one: Held, other: Held) -> Held:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(map(_either, one, other))
    return _flat(one) | _flat(other)


@dataclass
class MemoryPlan:
    """The plan of one function, with those nested in it."""

    function: relax.Function
    returns_new_memory: Callable[[GlobalVar], bool]
    outputs: dict[Var, list[Storage]] = field(default_factory=dict)
    """By the variable of each call that has outputs."""
    arenas: dict[SeqExpr, list[Storage]] = field(default_factory=dict)
    """What has a slot, in each body and branch."""

    def __post_init__(self) -> None:
        self._held: dict[Var, Held] = {}
        self._step = 0
        self._result = self._function(self.function, set())

    def new_results(self) -> Any:
        """Tell whether the result is memory that nothing else has. For a tuple, tell by field."""
        seen: set[Storage | None] = {None}

        def is_new(held: Held) -> Any:
            if isinstance(held, tuple):
                return tuple(map(is_new, held))
            answer = seen.isdisjoint(held)
            seen.update(held)
            return answer

        return is_new(self._result)

    def _function(self, function: relax.Function, sizes: set[Any]) -> Held:
        own = definable_sizes(*function.struct_info.params or ())
        return self._sequence(function.body, {*sizes, *own})

    def _sequence(self, sequence: SeqExpr, sizes: set[Any]) -> Held:
        """`sizes` are those that are known at its start, when its arena is laid out."""
        known = set(sizes)
        for binding in sequence.bindings:
            self._step += 1
            self._held[binding.var] = self._value(binding.var, binding.value, known)
            if isinstance(binding, relax.MatchCast):
                known.update(definable_sizes(binding.struct_info))
        result = self._escaped(self._use(sequence.body))
        if self.function.has_nonzero_attr(_PLANNED):
            made = (each for b in sequence.bindings for each in self.outputs.get(b.var, ()))
            planned = [each for each in made if not each.escapes and _is_sized(each, sizes)]
            self.arenas[sequence] = list(_in_slots(planned))
        return result

    def _held_by(self, leaf: Expr) -> Held:
        if isinstance(leaf, relax.Tuple):
            return tuple(map(self._held_by, leaf.fields))
        return self._held.get(leaf, _FOREIGN) if isinstance(leaf, Var) else _FOREIGN

    def _use(self, leaf: Expr) -> Held:
        held = self._held_by(leaf)
        for storage in filter(None, _flat(held)):
            storage.last_step = self._step
        return held

    def _escaped(self, held: Held) -> Held:
        for storage in filter(None, _flat(held)):
            storage.escapes = True
        return held

    def _value(self, var: Var, value: Expr, sizes: set[Any]) -> Held:
        match value:
            case relax.TupleGetItem():
                whole = self._held_by(value.tuple_value)
                return whole[value.index] if isinstance(whole, tuple) else whole
            case relax.If():
                self._use(value.cond)
                branches = (value.true_branch, value.false_branch)
                return _either(*(self._sequence(branch, sizes) for branch in branches))
            case relax.Function():
                self._escaped(tuple(map(self._use, free_vars(value))))
                self._function(value, sizes)
                return _FOREIGN
            case relax.Call():
                return self._call(var, value)
        return self._use(value)

    def _call(self, var: Var, call: relax.Call) -> Held:
        arguments = tuple(map(self._use, call.args))
        name = call.op.name.removeprefix("relax.") if isinstance(call.op, Op) else None
        if name == "reshape":
            return arguments[0]
        # A function may keep what it is given, or return it.
        is_seen = name in (None, "call_dps_packed", "call_pure_packed")
        if is_seen:
            self._escaped(arguments)
        if name in ("call_tir", "call_dps_packed"):
            made = [Storage(each, self._step, self._step, is_seen) for each in output_types(call)]
            self.outputs[var] = made
            each: tuple[Held, ...] = tuple(frozenset({storage}) for storage in made)
            return each if isinstance(call.sinfo_args[0], relax.TupleStructInfo) else each[0]
        if isinstance(call.op, GlobalVar) and self.returns_new_memory(call.op):
            return self._new(call.struct_info)
        return _FOREIGN

    def _new(self, held: Any) -> Held:
        if isinstance(held, relax.TupleStructInfo):
            return tuple(map(self._new, held.fields))
        return frozenset({Storage(held, self._step, self._step, escapes=True)})


def _is_sized(storage: Storage, known: set[Any]) -> bool:
    shape = storage.struct_info.shape
    return isinstance(shape, relax.ShapeExpr) and known.issuperset(tir.variables_in(shape))


def _typical_bytes(held: TensorStructInfo) -> int:
    def typical(size: tir.PrimExpr) -> int:
        if not isinstance(size, tir.IntImm):
            values = dict.fromkeys(tir.variables_in(size), _TYPICAL_SIZE)
            size = simplify_index(tir.substitute(size, values))
        return max(tir.op.constant_of(size) or 1, 1)

    return math.prod(map(typical, held.sizes or ()), start=int(held.dtype.itemsize))


def _in_slots(storages: list[Storage]) -> Iterator[Storage]:
    """Give each the smallest free slot that holds it, or else enlarge the largest free one."""
    capacities: list[int] = []
    free: list[tuple[int, int]] = []
    by_end = sorted(storages, key=lambda storage: -storage.last_step)
    for storage in storages:
        while by_end[-1].last_step < storage.first_step:
            slot = by_end.pop().slot
            assert slot is not None
            bisect.insort(free, (capacities[slot], slot))
        wanted = _typical_bytes(storage.struct_info)
        if free:
            storage.slot = free.pop(min(bisect.bisect(free, (wanted, -1)), len(free) - 1))[1]
            capacities[storage.slot] = max(capacities[storage.slot], wanted)
        else:
            storage.slot = len(capacities)
            capacities.append(wanted)
        yield storage
