"""Visitors and mutators for TIR, as classes with a hook for each node type, and as functions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..error import InvalidTypeError
from ..module import IRModule
from ..node import Node
from ..traversal import deep_recursion, post_order, rewrite, walk
from .expr import PrimExpr
from .stmt import SeqStmt, Stmt, sequence
from .variables import substitute

__all__ = [
    "PyStmtExprMutator",
    "PyStmtExprVisitor",
    "ir_transform",
    "mutator",
    "post_order_visit",
    "pre_order_visit",
    "substitute",
    "visitor",
]

Class = TypeVar("Class", bound=type)

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _is_code(node: Node) -> bool:
    return isinstance(node, Stmt | PrimExpr)


def post_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once on each statement and expression, after those within it."""
    for node in filter(_is_code, post_order(stmt)):
        fvisit(node)


def pre_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each statement and expression, and go inside only if it returns true."""
    for _ in walk(stmt, lambda node: not _is_code(node) or bool(fvisit(node))):
        pass


def ir_transform(
    stmt: Stmt,
    preorder: Callable[[Any], Node | None] | None,
    postorder: Callable[[Any], Node | None] | None,
    only_enable: Iterable[str] | None = None,
) -> Stmt:
    """Rewrite a statement. A callback returns a replacement, or None to go on.

    `only_enable` names the node types to call back for, such as `"tir.For"`.
    """
    enabled = {name.rpartition(".")[2] for name in only_enable or ()}

    def filtered(callback: Callable[[Any], Node | None] | None) -> Callable[[Node], Node | None]:
        def call(node: Node) -> Node | None:
            wanted = type(node).__name__ in enabled if enabled else _is_code(node)
            return callback(node) if callback and wanted else None

        return call

    return rewrite(stmt, filtered(postorder), before=filtered(preorder))


def _hook_name(kind: type) -> str:
    return "visit_" + _WORD_BOUNDARY.sub("_", kind.__name__).lower() + "_"


class _Functor:
    """Dispatch to hooks named after the node types: `visit_for_`, `visit_buffer_store_`, ..."""

    def __init_subclass__(cls) -> None:
        # A misspelt hook would never run, and the pass would seem to work.
        known = {_hook_name(kind) for kind in _code_types()}
        for name in vars(cls):
            if re.fullmatch(r"visit_\w+_", name) and name not in known:
                raise InvalidTypeError(f"{cls.__name__}.{name} is not the hook of any TIR node")

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = mod

    def _descend(self, node: Any) -> Any:
        raise NotImplementedError

    def _visit(self, node: Node) -> Any:
        if isinstance(node, Stmt):
            return self.visit_stmt(node)
        return self.visit_expr(node) if isinstance(node, PrimExpr) else self._descend(node)

    def visit_stmt(self, stmt: Stmt) -> Any:
        with deep_recursion():
            return getattr(self, _hook_name(type(stmt)))(stmt)

    def visit_expr(self, expr: PrimExpr) -> Any:
        with deep_recursion():
            return getattr(self, _hook_name(type(expr)))(expr)

    def visit_size_var_(self, op: PrimExpr) -> Any:
        return getattr(self, "visit_var_")(op)  # noqa: B009  (The hooks are added below.)


def _code_types() -> list[type]:
    found: list[type] = []
    pending: list[type] = [Stmt, PrimExpr]
    while pending:
        found.append(kind := pending.pop())
        pending += kind.__subclasses__()
    return found


def _default_hook(self: _Functor, op: Node) -> Any:
    return self._descend(op)


for _kind in _code_types():
    if not hasattr(_Functor, _hook_name(_kind)):
        setattr(_Functor, _hook_name(_kind), _default_hook)


class PyStmtExprVisitor(_Functor):
    """Override hooks such as `visit_buffer_store_`, and call the base's to go inside the node."""

    def _descend(self, node: Node) -> None:
        for child in node.children():
            self._visit(child)


class PyStmtExprMutator(_Functor):
    """Like the visitor, but each hook returns the node to put in the place of the one given."""

    def _descend(self, node: Node) -> Node:
        result = node.map_children(self._replacement)
        return sequence(result) if result is not node and isinstance(result, SeqStmt) else result

    def _replacement(self, node: Node) -> Node:
        result = self._visit(node)
        if not isinstance(result, Node):
            hook = f"{type(self).__name__}.{_hook_name(type(node))}"
            raise InvalidTypeError(f"{hook} must return a node, not {result!r}")
        return result


def visitor(cls: Class) -> Class:
    """Mark a visitor or mutator class, as TVM requires. It changes nothing."""
    return cls


mutator = visitor
