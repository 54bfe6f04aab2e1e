"""Chains of statements, each directly inside the one before."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar, cast

from ...ir.error import InvalidValueError
from ...ir.node import Node
from ...ir.tir import Stmt

__all__ = ["enclosing_of", "inner_statements", "with_descendant"]

NodeType = TypeVar("NodeType", bound=Node)


def inner_statements(statement: Node) -> list[Stmt]:
    return [child for child in statement.children() if isinstance(child, Stmt)]


def enclosing_of(root: Stmt, target: Stmt) -> list[Stmt]:
    """List the statements around one, from the root inwards."""
    path: list[Stmt] = []
    pending = [(root, 0)]
    while pending:
        current, depth = pending.pop()
        del path[depth:]
        if current is target:
            return path
        path.append(current)
        pending += [(inner, depth + 1) for inner in reversed(inner_statements(current))]
    raise InvalidValueError("the statement is not in the function", target.span)


def with_descendant(path: Sequence[NodeType], old: Stmt, new: Stmt) -> list[NodeType]:
    """Rebuild the whole chain around a statement, with another in its place."""
    rebuilt: list[Node] = [new]
    outwards: list[Node] = [old, *reversed(path)]
    for inner, outer in pairwise(outwards):
        rebuilt.append(_with_child(outer, inner, rebuilt[-1]))
    return cast("list[NodeType]", rebuilt[:0:-1])


def _with_child(parent: Node, old: Node, new: Node) -> Node:
    return parent.map_children(lambda child: new if child is old else child)
