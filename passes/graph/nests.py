"""The structure of a kernel: its top-level statements, and its perfect loop nests."""

from ...ir import tir

__all__ = ["is_size_check", "perfect_nest", "root_parts"]


def perfect_nest(statement: tir.Stmt) -> tuple[list[tir.For], tir.Stmt]:
    """Give the loops that a statement starts with, outermost first, and what they hold."""
    loops = []
    while isinstance(statement, tir.For):
        loops.append(statement)
        statement = statement.body
    return loops, statement


def root_parts(kernel: tir.PrimFunc) -> tuple[tuple[tir.Buffer, ...], tuple[tir.Stmt, ...]]:
    """Give the buffers and the statements of a kernel's root block, or else of its body."""
    body = kernel.body
    if isinstance(body, tir.BlockRealize) and tir.op.is_constant(body.predicate, 1):
        root = body.block
        if not (root.iter_vars or root.match_buffers or root.annotations) and root.init is None:
            return root.alloc_buffers, tir.statements_of(root.body)
    return (), tir.statements_of(body)


def is_size_check(statement: tir.Stmt) -> bool:
    """Tell whether a statement is a block that only asserts things of sizes."""
    if not isinstance(statement, tir.BlockRealize) or tir.reads_memory(statement):
        return False
    checks = tir.statements_of(statement.block.body)
    return all(isinstance(each, tir.AssertStmt) and tir.is_nothing(each.body) for each in checks)
