"""Walks and rewrites of TIR, as classes."""

from ..ir.tir.functor import PyStmtExprMutator, PyStmtExprVisitor, mutator, visitor

__all__ = ["PyStmtExprMutator", "PyStmtExprVisitor", "mutator", "visitor"]
