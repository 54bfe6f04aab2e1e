"""The layout and the storage of buffers."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import tir
from ...ir.arith.index_map import IndexMap, index_dtype_of
from ...ir.error import InvalidTypeError, InvalidValueError
from ...ir.tir import Buffer, PrimExpr, Var
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV, LoopRV
from ..primitives import block_layout, layout, reindex, storage
from ..primitives.cache import declared_buffer
from ..sref import StmtSRef
from .cache import index_among

__all__ = ["LayoutMethods"]

_BufferChoice = tuple[str, int] | str | Buffer
_Mapping = IndexMap | Callable[..., Any]


class LayoutMethods(ScheduleBase):
    @instruction
    def transform_layout(
        self,
        block: BlockRV | str,
        buffer: _BufferChoice,
        index_map: _Mapping,
        pad_value: _Mapping | PrimExpr | float | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Move the cells of a buffer to the indices that `index_map` gives.

        `buffer` is `("read" or "write", index)`, a name or a Buffer. `pad_value`, a constant or a
        function of the new indices, fills the cells that are left over. The map is proven one to
        one whatever `assume_injective_transform` says.
        """
        sref = self._block(block)
        chosen = self._chosen_buffer(sref, buffer)[1]
        new_layout = self._index_map(index_map, chosen.shape)
        padding = None if pad_value is None else self._pad_value(pad_value, chosen, new_layout)
        layout.transform_layout(self.state, sref, chosen, new_layout, padding)

    @instruction
    def transform_block_layout(self, block: BlockRV | str, index_map: _Mapping) -> None:
        """Give a block the iterators that `index_map` makes of its own, and loops to match."""
        sref = self._block(block)
        block_layout.transform_block_layout(self.state, sref, self._iterator_map(sref, index_map))

    @instruction
    def reindex(
        self, block: BlockRV | str, buffer: _BufferChoice, name: str | None = None
    ) -> BlockRV:
        """Stage a buffer in one that the block's iterators index directly. Give the copy."""
        sref = self._block(block)
        verb, chosen = self._chosen_buffer(sref, buffer)
        return self._block_handle(reindex.reindex(self.state, sref, chosen, verb == "write", name))

    @instruction
    def reindex_cache_read(
        self,
        block: BlockRV | str,
        read_buffer_index: int | str | Buffer,
        storage_scope: str,
        index_map: _Mapping,
        name: str | None = None,
    ) -> BlockRV:
        """Have a block read a copy that a map of its iterators indexes. Give the copy's block."""
        return self._reindex_cache(block, "read", read_buffer_index, storage_scope, index_map, name)

    @instruction
    def reindex_cache_write(
        self,
        block: BlockRV | str,
        write_buffer_index: int | str | Buffer,
        storage_scope: str,
        index_map: _Mapping,
        name: str | None = None,
    ) -> BlockRV:
        """Have a block write a buffer that a map of its iterators indexes. Give the copy back."""
        return self._reindex_cache(
            block, "write", write_buffer_index, storage_scope, index_map, name
        )

    def _reindex_cache(
        self,
        block: BlockRV | str,
        verb: str,
        buffer: int | str | Buffer,
        storage_scope: str,
        index_map: _Mapping,
        name: str | None,
    ) -> BlockRV:
        sref = self._block(block)
        index = self._index_in(sref, verb, buffer, f"{verb}_buffer_index")
        chosen = self._chosen_buffer(sref, (verb, index))[1]
        cell = self._iterator_map(sref, index_map)
        copy = reindex.reindex_cache(
            self.state, sref, chosen, verb == "write", storage_scope, cell, name
        )
        return self._block_handle(copy)

    @instruction
    def set_scope(
        self, block: BlockRV | str, buffer_index: int | str | Buffer, storage_scope: str
    ) -> None:
        """Move a buffer that a block writes, and that the function allocates, to another scope."""
        sref = self._block(block)
        index = self._index_in(sref, "write", buffer_index, "buffer_index")
        storage.set_scope(self.state, sref, index, storage_scope)

    @instruction
    def storage_align(
        self, block: BlockRV | str, buffer_index: int, axis: int, factor: int, offset: int
    ) -> None:
        """Pad the stride of an axis of a written buffer until `stride % factor == offset`."""
        sref = self._block(block)
        index = self._index_in(sref, "write", buffer_index, "buffer_index")
        storage.storage_align(self.state, sref, index, *map(self._integer, (axis, factor, offset)))

    @instruction
    def set_axis_separator(
        self, block: BlockRV | str, buffer: _BufferChoice, axis_separators: Sequence[int] | None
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
    def unsafe_set_dtype(self, block: BlockRV | str, buffer_index: int, dtype: str) -> None:
        """Refuse any type but the one that the buffer has: another could change the answer."""
        sref = self._block(block)
        index = self._index_in(sref, "write", buffer_index, "buffer_index")
        buffer = declared_buffer(sref, sref.block.writes, index, "write")
        if buffer.dtype != dtype:
            raise Refusal(
                f"storing `{buffer.name}` as {dtype} instead of {buffer.dtype} could change the "
                "answer\nDeclare the buffer with that type in the program, and cast there.",
                sref,
            )

    @instruction
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Refuse: thread axes belong to GPUs."""
        sref = self._loop(loop)
        raise Refusal(
            f"{sref} cannot be bound to {thread_axis!r}, since tirjit compiles only for CPUs\n"
            "Use `parallel` for threads, and `vectorize` for lanes.",
            sref,
        )

    # From arguments to what they stand for.

    def _index_in(self, block: StmtSRef, verb: str, buffer: int | str | Buffer, name: str) -> int:
        """Find a buffer among a block's reads or writes, and record its index as `name`."""
        index = index_among(block, f"{verb}s", buffer)
        self._record(**{name: index})
        return index

    def _chosen_buffer(self, block: StmtSRef, choice: _BufferChoice) -> tuple[str, Buffer]:
        """Give "read" or "write", and the buffer. One that is both counts as written."""
        regions = {"write": block.block.writes, "read": block.block.reads}
        match choice:
            case ("read" | "write" as verb, index):
                self._record(buffer=(verb, index))
                return verb, declared_buffer(block, regions[verb], index, verb)
            case str() | Buffer():
                for kind, listed in regions.items():
                    for index, region in enumerate(listed):
                        if region.buffer is choice or region.buffer.name == choice:
                            return self._chosen_buffer(block, (kind, index))
                name = choice if isinstance(choice, str) else choice.name
                raise Refusal(f"{block} neither reads nor writes a buffer `{name}`", block)
        raise Refusal(
            f'a buffer is ("read" or "write", index), a name or a Buffer, not {choice!r}', block
        )

    def _iterator_map(self, block: StmtSRef, given: _Mapping) -> IndexMap:
        return self._index_map(given, [each.var for each in block.block.iter_vars])

    def _index_map(self, given: _Mapping, like: Sequence[PrimExpr]) -> IndexMap:
        """Give a map with an index for each of some extents or iterators, and of their type."""
        traced = _traced(given, like)
        for index in traced.final_indices:
            if not index.dtype.is_integer or index.dtype.lanes > 1:
                raise Refusal(f"an index is an integer, but `{index}` is {index.dtype}")
        point = [Var(var.name, index_dtype_of(like)) for var in traced.initial_indices]
        # In its normal form, a map replays to the very same program from JSON and from Python.
        plain = IndexMap(tuple(point), tuple(traced.map_indices(point)))
        self._record(index_map=plain)
        return plain.replace(final_indices=[*map(self._expression, plain.final_indices)])

    def _pad_value(self, given: Any, buffer: Buffer, new_layout: IndexMap) -> IndexMap:
        """Give the padding as a function of the new indices, which are int32 as in a trace."""
        point = [Var(f"axis{place}") for place in range(len(new_layout.final_indices))]
        value = given
        if isinstance(given, IndexMap):
            indices = _traced(given, point).initial_indices
            value = tir.substitute(given, dict(zip(indices, point, strict=True))).final_indices
        elif callable(given):
            try:
                inspect.signature(given).bind(*point)
            except TypeError:
                raise Refusal(f"`pad_value` must take the {len(point)} new indices") from None
            value = given(*point)
        if isinstance(value, list | tuple) and len(value) == 1:
            value = value[0]
        if isinstance(value, tir.IntImm | tir.FloatImm):
            value = value.value
        if not _holds(buffer, value):
            raise Refusal(f"`{buffer.name}` is {buffer.dtype}, which cannot hold {value!r}")
        if isinstance(value, PrimExpr):
            self._record(pad_value=IndexMap(tuple(point), (value,)))
            value = self._expression(value)
        else:
            self._record(pad_value=value)
        return IndexMap(tuple(point), (tir.op.cast(value, buffer.dtype),))


def _holds(buffer: Buffer, value: Any) -> bool:
    if isinstance(value, PrimExpr):
        return value.dtype.lanes == 1 and value.dtype != "handle"
    if not isinstance(value, numbers.Real):
        return False
    exact = isinstance(value, numbers.Integral) or float(value).is_integer()
    return buffer.dtype.is_float or (exact and buffer.dtype.holds(int(math.floor(value))))


def _traced(given: _Mapping, like: Sequence[PrimExpr]) -> IndexMap:
    if not isinstance(given, IndexMap):
        try:
            return IndexMap.from_func(given, len(like), index_dtype=index_dtype_of(like))
        except (InvalidTypeError, InvalidValueError) as error:
            raise Refusal(str(error)) from None
    if len(given.initial_indices) != len(like):
        raise Refusal(
            f"the index map takes {len(given.initial_indices)} indices, but there are {len(like)}"
        )
    return given
