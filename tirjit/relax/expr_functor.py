"""Visitors and mutators of Relax."""

from ..ir.relax.functor import PyExprMutator, PyExprVisitor, mutator, visitor

__all__ = ["PyExprMutator", "PyExprVisitor", "mutator", "visitor"]
