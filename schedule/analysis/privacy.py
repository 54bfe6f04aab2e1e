"""Local buffers through which nothing passes from one iteration of a loop to another.

Such a buffer is accessed only under the loop, and each iteration writes a cell before it reads it.
Lowering allocates it inside the loop, so it ties no iterations together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir.tir import Block, Buffer, For, PrimFunc, Stmt, Var
from ...ir.traversal import deep_recursion
from .accesses import Access
from .collection import Enclosing, collect_accesses
from .coverage import is_covered
from .paths import inner_statements
from .usage import memory_users

__all__ = ["allocation_sites", "is_private"]


def _sole_users(block: Block, memory: Var) -> Iterator[Stmt]:
    """Yield, inwards, the statements that hold every use of some memory."""
    current = memory_users(block).get(memory)
    while current is not None:
        yield current
        current = memory_users(current)[memory]


def _innermost_private(loops: Sequence[For], accesses: Sequence[Access]) -> For | None:
    writes = [access for access in accesses if access.is_write]
    reads = [access for access in accesses if not access.is_write]
    for loop in reversed(loops):
        around = accesses[0].loops if accesses else ()
        depth = next((n + 1 for n, var in enumerate(around) if var is loop.loop_var), 0)
        same = around[:depth]
        if all(is_covered(read, writes, same, ordered=True, nonempty=True) for read in reads):
            return loop
    return None


def _loops_around_uses(chain: Sequence[Stmt]) -> list[For]:
    # The last statement may use the memory itself, as a loop does in its extent.
    return [statement for statement in chain[:-1] if isinstance(statement, For)]


@deep_recursion()
def is_private(memory: Var, loop: For, enclosing: Enclosing, accesses: Sequence[Access]) -> bool:
    """Tell whether lowering will allocate memory within a loop, given the accesses under that."""
    for block in enclosing:
        if isinstance(block, Block) and any(each.data is memory for each in block.alloc_buffers):
            loops = _loops_around_uses(list(_sole_users(block, memory)))
            if loop in loops:
                own = [access for access in accesses if access.memory is memory]
                return _innermost_private(loops[loops.index(loop) :], own) is not None
    return False


@deep_recursion()
def allocation_sites(function: PrimFunc) -> dict[Buffer, For | Block]:
    """Give each buffer of a block the innermost loop that it is private to, or else that block."""
    sites: dict[Buffer, For | Block] = {}
    collected: dict[For, list[Access]] = {}

    def site(block: Block, memory: Var, enclosing: Enclosing) -> For | Block:
        chain = list(_sole_users(block, memory))
        if not (loops := _loops_around_uses(chain)):
            return block
        if (top := loops[0]) not in collected:
            around = [*enclosing, block, *chain[: chain.index(top)]]
            collected[top] = collect_accesses(top.body, [*around, top])
        own = [access for access in collected[top] if access.memory is memory]
        return _innermost_private(loops, own) or block

    def visit(statement: Stmt, enclosing: Enclosing) -> None:
        if isinstance(statement, Block):
            for buffer in statement.alloc_buffers:
                sites[buffer] = site(statement, buffer.data, enclosing)
        for inner in inner_statements(statement):
            visit(inner, [*enclosing, statement])

    visit(function.body, [function])
    return sites
