"""Which variables are local to their dataflow block."""

from __future__ import annotations

from collections.abc import Container

from ..node import Node
from ..tir import PrimExpr
from ..traversal import rewrite
from .expr import Binding, DataflowBlock, DataflowVar, Function, Var

__all__ = ["with_exact_outputs", "with_locals"]


def with_exact_outputs(function: Function) -> Function:
    """Make the outputs of each dataflow block those of its variables that are used outside it."""
    homes: dict[Var, Node | None] = {}
    shared: set[Var] = set()
    bound: set[Var] = set()
    stack: list[tuple[Node, Node | None]] = [(function, None)]
    while stack:
        node, block = stack.pop()
        if isinstance(node, Var):
            if node not in homes:
                homes[node] = block
                stack += [(part, block) for part in node.parts()]
            elif homes[node] is not block:
                shared.add(node)
        elif not isinstance(node, PrimExpr):
            if isinstance(node, DataflowBlock | Function):
                block = node if isinstance(node, DataflowBlock) else None
            elif isinstance(node, Binding) and block is not None:
                bound.add(node.var)
            stack += [(child, block) for child in node.children()]
    local = bound - shared
    is_exact = all((var in local) == isinstance(var, DataflowVar) for var in homes)
    return function if is_exact else with_locals(function, local)


def with_locals(function: Function, local: Container[Var]) -> Function:
    """Make dataflow variables of some variables, and plain ones of all others."""
    versions: dict[Var, Var] = {}

    def version(node: Node) -> Node | None:
        if not isinstance(node, Var):
            return node if isinstance(node, PrimExpr) else None
        if node not in versions:
            kind = DataflowVar if node in local else Var
            held = node.struct_info and rewrite(node.struct_info, before=version)
            is_same = type(node) is kind and held is node.struct_info
            versions[node] = node if is_same else kind(node.vid, held, node.span)
        return versions[node]

    return rewrite(function, before=version)
