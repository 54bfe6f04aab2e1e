"""What `call_tir_inplace` and impure functions may write to, and what that forbids a rewrite.

A tensor that is written to must stay a tensor of its own, and one that may change must be read
where the program reads it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from ..expr import BaseFunc, GlobalVar, Op
from ..module import IRModule
from ..node import Node
from ..traversal import find, walk
from .expr import (
    Binding,
    Call,
    Expr,
    Function,
    Id,
    If,
    Loop,
    Tuple,
    TupleGetItem,
    Var,
    is_call,
)
from .functor import PyExprMutator
from .inference import is_pure_call
from .struct_info import PrimStructInfo, ShapeStructInfo, StructInfo

__all__ = ["OrderedMutator", "Writes", "overwritten_arguments"]

_IN_PLACE = "relax.call_tir_inplace"


def overwritten_arguments(call: Call) -> list[Expr]:
    """List the arguments that a `call_tir_inplace` overwrites."""
    inputs = call.args[1]
    if not isinstance(inputs, Tuple):
        return [inputs]
    return [inputs[index] for index in call.attrs.inplace_indices if index >= 0]


def _structure(root: Node) -> Iterator[Node]:
    """Yield the nodes down to the calls."""
    return walk(root, lambda node: not isinstance(node, Call | StructInfo))


def _calls_function(call: Call) -> bool:
    return not isinstance(call.op, Op) or call.op.name == "relax.call_pure_packed"


class Writes:
    """The writes of a module, and of some functions that need not be in it."""

    def __init__(self, module: IRModule | None, *others: Node) -> None:
        self._module = module or IRModule()
        self._graphs = {k: f for k, f in self._module.functions.items() if isinstance(f, Function)}
        self._roots = list(dict.fromkeys([*self._graphs.values(), *others]))

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for root in self._roots for node in _structure(root)]

    @cached_property
    def _has_in_place_calls(self) -> bool:
        return any(is_call(node, _IN_PLACE) for node in self._nodes)

    def _overwrites(self, call: Call) -> bool:
        # A function is pure even if it overwrites its arguments.
        return is_call(call, _IN_PLACE) or (_calls_function(call) and self._has_in_place_calls)

    def _writes(self, call: Call) -> bool:
        is_impure = not isinstance(call.op, Op) and not is_pure_call(call, self._module.get)
        return is_impure or self._overwrites(call)

    def may_overwrite(self, value: Expr) -> bool:
        """Tell whether evaluating an expression may run a `call_tir_inplace`."""
        calls = (node for node in _structure(value) if isinstance(node, Call))
        return not isinstance(value, BaseFunc) and any(map(self._overwrites, calls))

    def may_write(self, value: Expr) -> bool:
        """Tell whether evaluating an expression, or calling a function, may change a tensor."""
        calls = (node for node in _structure(value) if isinstance(node, Call))
        return bool(self.writable) and any(map(self._writes, calls))

    @cached_property
    def writable(self) -> set[Id]:
        """The variables whose memory may reach a write."""
        pending: list[Node] = []
        for node in self._nodes:
            if is_call(node, _IN_PLACE):
                pending += overwritten_arguments(node)
            elif isinstance(node, Binding) and isinstance(call := node.value, Call):
                if not is_call(call, _IN_PLACE) and self._writes(call):
                    pending.append(node)  # The callee may keep its result too.
        sources = self._sources() if pending else {}
        found: set[Id | GlobalVar] = set()
        while pending:
            for holder in _holders(pending.pop()):
                found.add(holder)
                pending += sources.pop(holder, ())
        return {each for each in found if isinstance(each, Id)}

    def _sources(self) -> dict[Id | GlobalVar, list[Node]]:
        """Give the values whose memory each variable, or each function's result, may share."""
        sources: dict[Id | GlobalVar, list[Node]] = {
            name: [function.body.body] for name, function in self._graphs.items()
        }
        loops: dict[Expr, Loop] = {}
        for binding in (node for node in self._nodes if isinstance(node, Binding)):
            own = sources.setdefault(binding.var.vid, [])
            match value := binding.value:
                case If():
                    own += value.true_branch.body, value.false_branch.body
                case Loop():
                    loops[binding.var] = value
                    own += value.carried
                    for var, *values in zip(
                        value.carried, value.initial, value.next_values, strict=True
                    ):
                        sources.setdefault(var.vid, []).extend(values)
                case TupleGetItem() if value.tuple_value in loops:
                    own.append(loops[value.tuple_value].carried[value.index])
                case _ if not is_call(value, _IN_PLACE) and not _is_new_tensor(value):
                    own.append(value)
        return sources

    @cached_property
    def _changing(self) -> set[Id]:
        """Only an operator's fresh result is known not to alias memory that is written."""
        if not self.writable:
            return set()
        bindings = (node for node in self._nodes if isinstance(node, Binding))
        new = {each.var.vid for each in bindings if _is_new_tensor(each.value)}
        variables = (node for node in self._nodes if isinstance(node, Var))
        scalars = PrimStructInfo | ShapeStructInfo
        held = {var.vid for var in variables if not isinstance(var.struct_info, scalars)}
        return held - (new - self.writable)

    def may_change(self, node: Node) -> bool:
        """Tell whether a write may change a tensor that a variable, a call or a binding names."""
        return bool(self._changing) and any(var.vid in self._changing for var in find(node, Var))

    def may_alias(self, var: Var, value: Expr) -> bool:
        """Tell whether a variable may become an alias of a value, instead of a copy."""
        return var.vid not in self.writable and not self.may_change(value)


def _is_new_tensor(value: Node) -> bool:
    return isinstance(value, Call) and not _calls_function(value) and not is_call(value, _IN_PLACE)


def _holders(value: Node) -> Iterator[Id | GlobalVar]:
    for node in walk(value):
        if isinstance(node, Var | GlobalVar):
            yield node.vid if isinstance(node, Var) else node


class OrderedMutator(PyExprMutator):
    """A mutator whose `lookup_binding` does not see across a write that may have changed a value.

    `epoch` stays the same for as long as nothing is written.
    """

    def __init__(self, module: IRModule | None, writes: Writes) -> None:
        super().__init__(module)
        self.writes = writes
        self._clock = itertools.count()
        self.epoch = next(self._clock)
        self._epochs: dict[Id, int] = {}

    def visit_binding(self, binding: Binding) -> None:
        value = binding.value
        # A loop's body runs after its own earlier writes, and a local function after any write.
        is_barrier = isinstance(value, Function) or self.writes.may_write(value)
        if is_barrier and isinstance(value, Loop | Function):
            self.epoch = next(self._clock)
        self.visit_in_order(binding)
        self._epochs[binding.var.vid] = self.epoch
        if is_barrier:
            self.epoch = next(self._clock)

    def visit_in_order(self, binding: Binding) -> None:
        """What a subclass overrides in the place of `visit_binding`."""
        super().visit_binding(binding)

    def lookup_binding(self, var: Any) -> Expr | None:
        value = super().lookup_binding(var)
        if value is None or self._epochs.get(var.vid) == self.epoch:
            return value
        return None if self.writes.may_change(var) or self.writes.may_change(value) else value
