"""Misuse of `call_tir_inplace` that can be seen: a use of a tensor after it is overwritten."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from .. import relax
from ..node import Node
from ..relax import Expr, Var
from ..relax.writes import overwritten_arguments
from .scopes import Scopes

__all__ = ["OverwriteVerifier"]

Held: TypeAlias = "_Tensor | tuple[Held, ...]"

_USE_RESULT = "Use the result of `call_tir_inplace` instead."


class _Tensor:
    """What the variables that are sure to name one tensor share."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        """How many loops and local functions enclose its definition."""


def _tensors(held: Held) -> Iterator[_Tensor]:
    if isinstance(held, tuple):
        for field in held:
            yield from _tensors(field)
    else:
        yield held


class OverwriteVerifier(Scopes):
    """Verifies a function that is well formed otherwise."""

    def __init__(self, function_name: str) -> None:
        super().__init__(function_name)
        self._held: dict[Var, Held] = {}
        self._overwritten: set[_Tensor] = set()
        self._constants: set[_Tensor] = set()
        """A call overwrites a copy of these."""
        self._reads: list[tuple[_Tensor, Var, Node]] = []
        self._depth = 0

    def function(self, function: relax.Function) -> None:
        self._depth += 1
        self._held.update((param, self._new(param.struct_info)) for param in function.params)
        self._sequence(function.body)
        self._depth -= 1

    def _new(self, held: Any) -> Held:
        if isinstance(held, relax.TupleStructInfo):
            return tuple(map(self._new, held.fields))
        return _Tensor(self._depth)

    def _sequence(self, sequence: relax.SeqExpr) -> None:
        for binding in sequence.bindings:
            self.span = binding.span or binding.value.span or self.span
            self._held[binding.var] = self._new(binding.var.struct_info)
            if (known := self._value(binding.value, binding)) is not None:
                self._held[binding.var] = known
        self._read(sequence.body, sequence.body)

    def _value(self, value: Expr, owner: Node) -> Held | None:
        """Give the tensors that a value is sure to be, or None if it may be new."""
        match value:
            case relax.TupleGetItem():
                return self._read(value.tuple_value, owner, value.index)
            case relax.If():
                self._read(value.cond, owner)
                before = set(self._overwritten)
                self._sequence(value.true_branch)
                chosen, self._overwritten = self._overwritten, before
                self._sequence(value.false_branch)
                self._overwritten |= chosen
            case relax.Loop():
                self._loop(value, owner)
            case relax.Function():
                self.function(value)
            case relax.Call():
                operands = self._read(relax.Tuple(value.args), owner)
                if relax.is_call(value, "relax.call_tir_inplace"):
                    self._overwrite(overwritten_arguments(value), operands, owner)
            case _:
                return self._read(value, owner)
        return None

    def _read(self, leaf: Expr, owner: Node, index: int | None = None) -> Held:
        held = self._held_by(leaf, owner) if not isinstance(leaf, Var) else self._held[leaf]
        if index is not None:
            held = held[index] if isinstance(held, tuple) else _Tensor(self._depth)
        for tensor in _tensors(held) if isinstance(leaf, Var) else ():
            assert isinstance(leaf, Var)
            self._reads.append((tensor, leaf, owner))
            if tensor in self._overwritten:
                self.fail(owner, f"`{leaf.name}` is used after it is overwritten", _USE_RESULT)
        return held

    def _held_by(self, leaf: Expr, owner: Node) -> Held:
        if isinstance(leaf, relax.Tuple):
            return tuple(self._read(field, owner) for field in leaf.fields)
        self._constants.add(constant := _Tensor(self._depth))
        return constant

    def _overwrite(self, targets: list[Expr], operands: Held, owner: Node) -> None:
        given = list(_tensors(operands))
        for var in targets:
            if not isinstance(var, Var) or isinstance(tensor := self._held[var], tuple):
                continue
            if tensor in self._constants:
                continue
            if given.count(tensor) > 1:
                self.fail(owner, f"`{var.name}` is overwritten, but is passed twice")
            if tensor.depth < self._depth:
                self.fail(
                    owner,
                    f"`{var.name}` is overwritten in a loop or a function that may run again",
                    "Carry it through the loop, or pass it as an argument.",
                )
            self._overwritten.add(tensor)

    def _loop(self, loop: relax.Loop, owner: Node) -> None:
        starts = self._read(relax.Tuple(loop.initial), owner)
        first = len(self._reads)
        self._depth += 1
        self._held.update((var, self._new(var.struct_info)) for var in loop.carried)
        if loop.condition is not None:
            self._sequence(loop.condition)
        self._sequence(loop.body)
        self._depth -= 1
        # Overwriting a carried variable overwrites its initial value, in the first iteration.
        pairs = zip(loop.carried, loop.initial, strict=True)
        targets = [start for var, start in pairs if self._held[var] in self._overwritten]
        self._overwrite(targets, starts, owner)
        lost = {self._held[each] for each in targets if isinstance(each, Var)} & self._overwritten
        for tensor, var, reader in self._reads[first:]:
            if tensor in lost:
                cause = f"`{var.name}` is used in a loop that overwrites it"
                self.fail(reader, cause, "Use the carried variable instead.")
