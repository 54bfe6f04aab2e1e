"""Repairing programs in which a duplicated statement defines its variables a second time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..module import IRModule
from ..node import Node
from ..traversal import deep_recursion, walk
from .expr import Let, Var
from .function import PrimFunc
from .stmt import Allocate, Block, For, LetStmt
from .variables import substitute

__all__ = ["with_unique_definitions"]


def with_unique_definitions(module: IRModule) -> IRModule:
    """Give a copy in which each definition in a PrimFunc has a variable of its own.

    One that is within the scope of its first definition is left for the verifier to refuse.
    """
    result = module.clone()
    for name, function in module.functions_items():
        if isinstance(function, PrimFunc):
            defined = [var for node in walk(function) for var in _own_definitions(node)]
            if len(set(defined)) < len(defined):
                result[name] = _renamed(function)
    return result


def _own_definitions(node: Node) -> Iterator[Var]:
    defined: list[Any] = []
    match node:
        case For(loop_var=var) | LetStmt(var=var) | Let(var=var) | Allocate(buffer_var=var):
            defined = [var]
        case Block():
            buffers = (*node.alloc_buffers, *(window.buffer for window in node.match_buffers))
            defined = [*(axis.var for axis in node.iter_vars), *(each.data for each in buffers)]
    return (var for var in defined if isinstance(var, Var))


@deep_recursion()
def _renamed(function: PrimFunc) -> PrimFunc:
    ended: set[Var] = set()

    def visit(node: Any) -> Any:
        repeated = (var for var in _own_definitions(node) if var in ended)
        node = substitute(node, {var: var.renamed(var.name) for var in repeated})
        node = node.map_children(visit)
        ended.update(_own_definitions(node))
        return node

    return function.with_body(visit(function.body))
