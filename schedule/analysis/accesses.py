"""What one load, store or call touches, and in which instances."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...ir.arith import Analyzer
from ...ir.arith.polynomial import Polynomial
from ...ir.tir import Block, Buffer, BufferLoad, BufferStore, Call, Stmt, Var, intrinsics
from .domains import Domain, Role

__all__ = ["EFFECTS", "Access", "flat_index", "paired_indices"]

EFFECTS = Var("effects", "handle")
"""The memory that stands for the world outside, which calls with effects write."""


@dataclass(frozen=True, eq=False)
class Access:
    node: BufferLoad | BufferStore | Call | Var
    statement: Stmt
    """The innermost statement that holds the node."""
    is_write: bool
    memory: Var
    buffer: Buffer | None
    """What a `match_buffer` is a window on. None for a pointer or an effect."""
    indices: tuple[Polynomial, ...] | None
    """None if it may touch any cell, and is sure to touch none."""
    is_flat: bool
    """The only index is an offset from `memory`, since the buffer's own indices may alias."""
    domain: Domain
    allocated_in: frozenset[Var]
    """The loops that allocate the memory anew in each iteration."""
    blocks: tuple[Block, ...]
    init_of: tuple[Block, ...]
    """Those of the blocks in whose init it is."""
    position: int
    """Its place in the order of execution, among the accesses that were collected with it."""

    @cached_property
    def loops(self) -> tuple[Var, ...]:
        """The variables of the loops around it, outermost first. A `while` has one too."""
        return tuple(axis.var for axis in self.domain.axes if axis.role in (Role.LOOP, Role.WHILE))

    @property
    def in_init(self) -> bool:
        return bool(self.init_of)

    @property
    def returns(self) -> bool:
        """Whether it ends the function, and so decides whether anything later happens."""
        return intrinsics.is_call(self.node, "ret")

    def describe(self) -> str:
        if isinstance(self.node, Call):
            what = f"the call `{self.node}`"
        elif isinstance(self.node, Var):
            what = f"the use of a pointer to `{self.memory.name}`"
        else:
            indices = ", ".join(map(str, self.node.indices)) or "()"
            verb = "write" if self.is_write else "read"
            what = f"the {verb} of `{self.node.buffer.name}[{indices}]`"
        if not self.blocks:
            return what
        part = "the init of " if self.blocks[-1] in self.init_of else ""
        return f"{what} in {part}block `{self.blocks[-1].name_hint}`"


def flat_index(known: Analyzer, buffer: Buffer, indices: tuple[Polynomial, ...]) -> Polynomial:
    total = known.polynomial(buffer.elem_offset)
    for index, stride in zip(indices, buffer.element_strides(), strict=True):
        total += index * known.polynomial(stride)
    return total


def paired_indices(first: Access, second: Access) -> list[tuple[Polynomial, Polynomial]] | None:
    """Give pairs that are all equal just when two accesses touch one cell, if there are such."""
    one, other = first.buffer, second.buffer
    if first.indices is None or second.indices is None or one is None or other is None:
        return None
    if one is other and first.is_flat == second.is_flat:
        return list(zip(first.indices, second.indices, strict=True))
    if (one.dtype.bits, one.dtype.lanes) != (other.dtype.bits, other.dtype.lanes):
        return None
    left = first.indices[0] if first.is_flat else flat_index(Analyzer(), one, first.indices)
    right = second.indices[0] if second.is_flat else flat_index(Analyzer(), other, second.indices)
    return [(left, right)]
