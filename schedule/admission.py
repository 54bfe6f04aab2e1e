"""Admitting statements to a schedule, which needs distinct nodes, variables and block names."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import TypeVar

from ..ir.node import Node
from ..ir.tir import Block, BlockRealize, For, PrimFunc, Var, as_expr, substitute
from ..ir.traversal import deep_recursion
from .naming import ROOT, free_name, root_block
from .sref import nearest_statements, with_replaced

__all__ = ["Admission", "admitted_function", "definitions", "loops_and_blocks"]

NodeType = TypeVar("NodeType", bound=Node)


def loops_and_blocks(root: Node, skip: Container[int] = ()) -> Iterator[For | Block]:
    """Yield the loops and blocks of a tree in order, but none inside those with the given ids."""
    pending = [root]
    while pending:
        current = pending.pop()
        if isinstance(current, For | Block):
            yield current
        if id(current) not in skip:
            pending += [inner for inner, _ in reversed(nearest_statements(current))]


def definitions(statement: For | Block) -> list[str | Var]:
    """List what no other loop or block of the function may have: a name, and variables."""
    if isinstance(statement, For):
        return [statement.loop_var]
    return [statement.name_hint, *(iterator.var for iterator in statement.iter_vars)]


class Admission:
    """Copies the loops and blocks that appear twice, and renames the blocks whose name is taken."""

    def __init__(self, in_use: Container[int], is_taken: Callable[[str | Var], bool]) -> None:
        """`is_taken` tells which block names and variables the rest of the function defines."""
        self._in_use = in_use
        self._is_taken = is_taken
        self._seen: dict[int, Node] = {}
        self._variables: set[Var] = set()
        self._names: set[str] = set()
        self._wanted: set[str] = set()
        self._kept: set[int] = set()
        self._root: Block | None = None

    @deep_recursion()
    def admit(self, tree: NodeType, root: Block | None, kept: Container[int] = ()) -> NodeType:
        """Give the tree as it may enter a state. The statements with `kept` ids are in already."""
        self._root = root
        for statement in loops_and_blocks(tree, kept):
            if id(statement) in kept:
                self._kept.add(id(statement))
            elif isinstance(statement, Block):
                self._wanted.add(statement.name_hint)
        return self._visit(tree)

    def _visit(self, current: NodeType) -> NodeType:
        identity = id(current)
        if identity in self._kept and identity not in self._seen:
            self._seen[identity] = current
            return current
        result: Node = current
        if isinstance(current, For | Block):
            if identity in self._seen or identity in self._in_use:
                result = current.replace()
            self._seen[identity] = current
            result = self._with_own_variables(result)
        if isinstance(result, Block):
            result = self._with_own_name(result, current is self._root)
        for inner, route in nearest_statements(result):
            if (admitted := self._visit(inner)) is not inner:
                result = with_replaced(result, route, admitted)
        assert isinstance(result, type(current))
        return result

    def _with_own_variables(self, statement: Node) -> Node:
        # Srefs follow loops by their variables, and analyses tell iterators apart by identity.
        assert isinstance(statement, For | Block)
        defined = [each for each in definitions(statement) if isinstance(each, Var)]
        taken = (var for var in defined if var in self._variables or self._is_taken(var))
        fresh = {var: var.renamed(var.name) for var in taken}
        self._variables.update(defined)
        return substitute(statement, fresh)

    def _with_own_name(self, block: Block, is_root: bool) -> Block:
        name = block.name_hint
        if name in self._names or self._is_taken(name) or (name == ROOT and not is_root):
            # A name that a later block has for itself stays with that block.
            name = free_name(
                name,
                lambda other: (
                    other in self._names or other in self._wanted or self._is_taken(other)
                ),
            )
            block = block.replace(name_hint=name)
        self._names.add(name)
        return block


def admitted_function(function: PrimFunc, in_use: Container[int]) -> PrimFunc:
    """Give the function as it is scheduled: admitted, and under a root block if it has blocks."""
    statements = loops_and_blocks(function)
    if root_block(function) is None and any(isinstance(inner, Block) for inner in statements):
        root = Block((), (), (), ROOT, function.body)
        function = function.with_body(BlockRealize((), as_expr(True), root))
    return Admission(in_use, lambda definition: False).admit(function, root_block(function))
