"""Loops that hold nothing but each other."""

from ...ir import tir

__all__ = ["perfect_nest"]


def perfect_nest(statement: tir.Stmt) -> tuple[list[tir.For], tir.Stmt]:
    """Give the loops that a statement starts with, outermost first, and what they hold."""
    loops = []
    while isinstance(statement, tir.For):
        loops.append(statement)
        statement = statement.body
    return loops, statement
