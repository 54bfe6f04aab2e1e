"""Finding a block's buffers and their owners, and saying how they are stored."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import tir
from ...ir.tir import Block, Buffer, Var
from ...ir.traversal import find
from ...ir.type import PointerType, PrimType
from ..base import BufferChoice, ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from .cache import cache_like
from .placement import replace_keeping_handles

__all__ = [
    "alignments",
    "allocating_block",
    "set_axis_separator",
    "set_scope",
    "storage_align",
    "unsafe_set_dtype",
]

ALIGNMENT = "buffer_dim_align"
"""The annotation that lists `(index among the block's writes, axis, factor, offset)`."""


@instruction
def set_scope(
    self: ScheduleBase, block: BlockRV | str, buffer_index: int | str | Buffer, storage_scope: str
) -> None:
    """Move a buffer that a block writes, and that the function allocates, to another scope.

    ```
    B = alloc_buffer(n)       ->    B_local = alloc_buffer(n, scope="local")
    for i: B[i] = A[i]              for i: B_local[i] = A[i]
    ```
    """
    state, sref = self.state, self._block(block)
    buffer = self._buffer(sref, "write", buffer_index)
    owner = _require_allocated(sref, buffer, "scope")
    moved = cache_like(buffer, storage_scope)
    if buffer.scope() == storage_scope:
        return
    pointers: dict[Var, Var] = {buffer.data: moved.data}
    for window in find(owner.block, tir.MatchBufferRegion):
        if window.source.buffer.data in pointers:
            pointer = PointerType(PrimType(window.buffer.dtype), storage_scope)
            pointers.setdefault(window.buffer.data, Var(window.buffer.data.name, pointer))
    changes = dict([*pointers.items(), (buffer, buffer.replace(data=moved.data, name=moved.name))])
    replace_keeping_handles(state, owner, tir.substitute(owner.block, changes))


@instruction
def storage_align(
    self: ScheduleBase, block: BlockRV | str, buffer_index: int, axis: int, factor: int, offset: int
) -> None:
    """Pad the stride of an axis of a written buffer until `stride % factor == offset`.

    ```
    B: B[i, j] = A[i, j]    ->    B: T.block_attr({"buffer_dim_align": [[0, 0, 16, 1]]})
                                     B[i, j] = A[i, j]
    ```
    """
    state, sref = self.state, self._block(block)
    axis, factor, offset = map(self._integer, (axis, factor, offset))
    index = self._buffer_index(sref, "write", buffer_index)
    buffer = sref.block.writes[index].buffer
    _require_allocated(sref, buffer, "strides")
    if not -buffer.ndim <= axis < buffer.ndim:
        raise Refusal(f"`{buffer.name}` has {buffer.ndim} axes, so there is no axis {axis}", sref)
    if not 0 < factor < 2**31:
        raise Refusal(f"the factor is a positive 32-bit integer, not {factor}", sref)
    entry = (int(index), axis % buffer.ndim, factor, offset % factor)
    annotations = sref.block.annotations
    earlier = annotations.get(ALIGNMENT, ())
    if not isinstance(earlier, tuple) or not all(map(_is_alignment, earlier)):
        raise Refusal(f"the annotation `{ALIGNMENT}` of {sref} is not a list of 4-tuples", sref)
    entries = {each[:2]: each for each in (*earlier, entry)}
    new = sref.block.replace(annotations=annotations.updated({ALIGNMENT: [*entries.values()]}))
    state.replace(sref, new, {sref.block: new})


@instruction
def set_axis_separator(
    self: ScheduleBase,
    block: BlockRV | str,
    buffer: BufferChoice,
    axis_separators: Sequence[int] | None,
) -> None:
    """Refuse any separator: they ask for memory of several dimensions, which a CPU lacks."""
    sref = self._block(block)
    chosen = self._chosen_buffer(sref, buffer)[1]
    if axis_separators:
        raise Refusal(
            f"`{chosen.name}` cannot have axis separators, since a CPU's memory is flat\n"
            "Leave this step out. `transform_layout` and `storage_align` arrange the cells.",
            sref,
        )


@instruction
def unsafe_set_dtype(
    self: ScheduleBase, block: BlockRV | str, buffer_index: int, dtype: str
) -> None:
    """Refuse any type but the one that the buffer has: another could change the answer."""
    sref = self._block(block)
    buffer = self._buffer(sref, "write", buffer_index)
    if buffer.dtype != dtype:
        raise Refusal(
            f"storing `{buffer.name}` as {dtype} instead of {buffer.dtype} could change the "
            "answer\nDeclare the buffer with that type in the program, and cast there.",
            sref,
        )


def _is_alignment(entry: object) -> bool:
    return isinstance(entry, tuple) and [type(part) for part in entry] == [int] * 4


def alignments(block: Block) -> dict[tuple[Buffer, int], tuple[int, int]]:
    """Give the factor and the offset that a block asks for, by buffer and axis."""
    entries = block.annotations.get(ALIGNMENT)
    return {
        (block.writes[index].buffer, axis): (factor, offset)
        for index, axis, factor, offset in filter(
            _is_alignment, entries if isinstance(entries, tuple) else ()
        )
        if 0 <= index < len(block.writes) and factor > 0
    }


def allocating_block(block: StmtSRef, buffer: Buffer) -> StmtSRef | None:
    """Give the block, around one or that one itself, which allocates a buffer."""
    for sref in (block, *block.ancestors()):
        if isinstance(sref.stmt, Block) and buffer in sref.stmt.alloc_buffers:
            return sref
    return None


def _require_allocated(block: StmtSRef, buffer: Buffer, what: str) -> StmtSRef:
    if (owner := allocating_block(block, buffer)) is None:
        raise Refusal(
            f"no block allocates `{buffer.name}`, so the schedule cannot choose its {what}\n"
            "It is a parameter or a view. Stage it with `cache_write` first.",
            block,
        )
    return owner
