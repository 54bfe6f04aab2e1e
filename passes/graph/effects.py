"""Which tensors a registered function may write to, so that they must stay tensors of their own."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir import relax
from ...ir.expr import GlobalVar, Op
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.relax.inference import is_pure_call
from ...ir.traversal import walk

__all__ = ["may_write", "writable_variables"]


def may_write(value: Node, module: IRModule) -> bool:
    """Tell whether a node is a call that may change the tensors that it can reach."""
    if not isinstance(value, relax.Call) or isinstance(value.op, Op):
        return False
    return not is_pure_call(value, module.get)


def writable_variables(module: IRModule) -> set[relax.Id]:
    """Find the variables whose memory may reach a call with effects."""
    sources: dict[relax.Id | GlobalVar, list[Node]] = {}
    pending: list[Node] = []
    for name, function in module.functions.items():
        if not isinstance(function, relax.Function):
            continue
        sources[name] = [function.body.body]
        for binding in walk(function, _holds_bindings):
            if isinstance(binding, relax.Binding):
                if may_write(binding.value, module):
                    pending.append(binding.value)
                if not _is_new_tensor(binding.value):
                    sources.setdefault(binding.var.vid, []).append(binding.value)
    found: set[relax.Id | GlobalVar] = set()
    while pending:
        for holder in _holders(pending.pop()):
            found.add(holder)
            pending += sources.pop(holder, ())
    return {each for each in found if isinstance(each, relax.Id)}


def _holds_bindings(node: Node) -> bool:
    return not isinstance(node, relax.Call | relax.StructInfo)


def _is_new_tensor(value: Node) -> bool:
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, Op)
    return is_operator and not relax.is_call(value, "relax.call_pure_packed")


def _holders(value: Node) -> Iterator[relax.Id | GlobalVar]:
    for node in walk(value):
        if isinstance(node, relax.Var | GlobalVar):
            yield node.vid if isinstance(node, relax.Var) else node
