"""Building loop nests from the inside out, and looking through their statements."""

from collections.abc import Iterator, Mapping, Sequence

from ..node import Node
from ..traversal import walk
from . import op
from .buffer import Buffer
from .expr import PrimExpr, Var, const
from .stmt import Block, BlockRealize, For, ForKind, IfThenElse, LetStmt, Stmt, nothing
from .variables import reads_memory, uses_any

__all__ = [
    "EDGES",
    "IS_WORTH_THREADS",
    "KEEP_SERIAL",
    "LEAST_PARALLEL_STORES",
    "UNROLL_STEPS",
    "guarded",
    "in_block",
    "is_rectangular",
    "loop_over",
    "nested",
    "statements_in",
    "with_lets",
]

EDGES = "tirjit.edges"
"""The annotation of a loop over what interiors leave, or over a short row. It runs a few times."""
UNROLL_STEPS = "pragma_auto_unroll_max_step"
"""TVM's annotation: the most stores that loops within this one may be unrolled to."""
KEEP_SERIAL = "tirjit.keep_serial"
"""The annotation of a loop round a scope, which has the rules give threads to the loops inside."""
LEAST_PARALLEL_STORES = "tirjit.least_parallel_stores"
"""The annotation of a parallel loop that stays on its caller if it makes fewer scalar stores."""
IS_WORTH_THREADS = "tirjit.is_worth_threads"
"""The key of the `AttrStmt` that lowering makes of that annotation. Its value is the test."""


def loop_over(
    var: Var, extent: PrimExpr | int, kind: ForKind = ForKind.SERIAL, body: Stmt | None = None
) -> For:
    """Give a loop from 0. One with no body is for `nested`, or for an analyzer to enter."""
    return For(var, const(0, var.dtype), op.cast(extent, var.dtype), kind, body or nothing())


def nested(loops: Sequence[For], body: Stmt) -> Stmt:
    """Put a body inside copies of some loops, outermost first. Their own bodies are dropped."""
    for loop in reversed(loops):
        body = loop.replace(body=body)
    return body


def guarded(condition: PrimExpr, body: Stmt) -> Stmt:
    return body if op.is_constant(condition, 1) else IfThenElse(condition, body)


def with_lets(values: Mapping[Var, PrimExpr], body: Stmt) -> Stmt:
    for var, value in reversed(list(values.items())):
        body = LetStmt(var, value, body)
    return body


def in_block(buffers: Sequence[Buffer], body: Stmt) -> Stmt:
    """Wrap a body in a block that has no iterators, and only allocates some buffers."""
    return BlockRealize((), const(True), Block((), (), (), "", body, None, tuple(buffers)))


def statements_in(root: Node) -> Iterator[Node]:
    """Walk a statement, but not into its expressions."""
    return walk(root, lambda node: isinstance(node, Stmt))


def is_rectangular(loops: Sequence[For]) -> bool:
    """Tell whether no loop's range depends on another of the loops, or on memory."""
    variables = {loop.loop_var for loop in loops}
    return not any(uses_any(loop.range, variables) or reads_memory(loop.range) for loop in loops)
