"""What the lowering passes share: a rewriter that knows where it is, and the pass decorator."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from typing import Any, TypeVar

from ...ir import tir
from ...ir.arith import Analyzer, negated
from ...ir.node import Node, node
from ...ir.tir import PrimExpr, PrimFunc
from ...ir.tir.intrinsics import all_of
from ...ir.tir.transform import prim_func_pass
from ...ir.transform import Pass
from ...ir.traversal import deep_recursion
from .storage import allocated_buffers

__all__ = ["Guard", "ScopedRewriter", "SizingRewriter", "kernel_pass", "statements_only"]

NodeType = TypeVar("NodeType", bound=Node)


def kernel_pass(transform: Callable[[PrimFunc], PrimFunc]) -> Callable[[], Pass]:
    """Wrap a function of a kernel as the factory of the pass `tir.<its name>`, as in TVM."""

    @wraps(transform, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def make() -> Pass:
        run = deep_recursion()(transform)
        made: Pass = prim_func_pass(
            lambda function, module, context: run(function), name=f"tir.{transform.__name__}"
        )
        return made

    return make


def statements_only(node: Node) -> Node | None:
    """As `before`, keep `rewrite` out of expressions."""
    return None if isinstance(node, tir.Stmt | PrimFunc) else node


@node
class Guard(Node):
    """A condition that is known to hold, as in a branch of an `if`."""

    condition: PrimExpr


class ScopedRewriter:
    """Rebuilds a function, while `analyzer` knows the loops and conditions around each node.

    Override `visit` to `match` some nodes, and call `descend` for a node's children.
    """

    def __init__(self, function: PrimFunc) -> None:
        self.function = function
        self.analyzer = Analyzer()
        self.analyzer.enter(function)
        self.around: list[Node] = []
        """The loops, bindings and guards that enclose the current node, outermost first."""

    @cached_property
    def allocated(self) -> dict[tir.Var, tir.Buffer]:
        return allocated_buffers(self.function)

    @property
    def loops(self) -> list[tir.For]:
        return [each for each in self.around if isinstance(each, tir.For)]

    def is_in_bounds(self, index: PrimExpr, extent: PrimExpr) -> bool:
        return self.analyzer.can_prove(all_of(index >= 0, index < extent))

    def run(self) -> PrimFunc:
        return self.function.with_body(self.visit(self.function.body))

    def visit(self, node: Any) -> Any:
        return self.descend(node)

    def learn(self, node: Node) -> None:
        if isinstance(node, Guard):
            self.analyzer.assume(node.condition, wraps=True)
        else:
            self.analyzer.enter(node)

    @contextmanager
    def inside(self, *nodes: Node) -> Iterator[None]:
        depth = len(self.around)
        self.around += nodes
        try:
            with self.analyzer.scope():
                for each in nodes:
                    self.learn(each)
                yield
        finally:
            del self.around[depth:]

    def visit_inside(self, around: Node, child: NodeType) -> NodeType:
        with self.inside(around):
            result: NodeType = self.visit(child)
        return result

    def descend(self, node: Any) -> Any:
        if not node.child_nodes:
            return node
        match node:
            case tir.Arithmetic():  # Most nodes are, so they skip the other tests.
                pass
            case tir.For() | tir.LetStmt() | tir.Let() | tir.AssertStmt():
                return self._with_scoped(node, body=node)
            case tir.BlockRealize():
                with self.inside(Guard(node.predicate)):
                    values = tuple(map(self.visit, node.iter_values))
                if any(map(operator.is_not, values, node.iter_values)):
                    return self._with_scoped(node, block=node).replace(iter_values=values)
                return self._with_scoped(node, block=node)
            case tir.Block():
                init = None if node.init is None else self.visit(node.init)
                return _changed(node, init=init, body=self.visit(node.body))
            case tir.While():
                return self._with_scoped(node, body=Guard(node.condition))
            case tir.IfThenElse():
                holds, fails = Guard(node.condition), Guard(negated(node.condition))
                return self._with_scoped(node, then_case=holds, else_case=fails)
            case tir.And():
                return self._with_scoped(node, b=Guard(node.a))
            case tir.Or():
                return self._with_scoped(node, b=Guard(negated(node.a)))
            case tir.Call(intrinsic="if_then_else", args=(condition, chosen, other)):
                arguments = (
                    self.visit(condition),
                    self.visit_inside(Guard(condition), chosen),
                    self.visit_inside(Guard(negated(condition)), other),
                )
                replacements = iter((node.op, *arguments))
                return node.map_children(lambda _: next(replacements))
            case tir.SeqStmt():
                result = node.map_children(self.visit)
                return node if result is node else tir.sequence(result)
        return node.map_children(self.visit)

    def _with_scoped(self, node: Node, **scopes: Node) -> Node:
        """Visit the expressions of a node, and the named fields each within its scope."""
        changes = {}
        for name in node.structure:
            field = getattr(node, name)
            if name in scopes and field is not None:
                changes[name] = self.visit_inside(scopes[name], field)
            elif isinstance(field, PrimExpr) and name not in node.binders:
                changes[name] = self.visit(field)
        return _changed(node, **changes)


class SizingRewriter(ScopedRewriter):
    """For passes that size buffers. It ignores assertions, lest `n <= 2**30` become a size."""

    def learn(self, node: Node) -> None:
        if not isinstance(node, tir.AssertStmt):
            super().learn(node)


def _changed(node: NodeType, **fields: Any) -> NodeType:
    same = all(value is getattr(node, name) for name, value in fields.items())
    return node if same else node.replace(**fields)
