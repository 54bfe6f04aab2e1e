"""The user's view of scheduling."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterable
from typing import Any, Self, overload

from ..ir.error import InvalidTypeError, MissingNameError
from ..ir.expr import GlobalVar
from ..ir.module import IRModule
from ..ir.tir import Block, FloatImm, For, IntImm, PrimExpr, Stmt, Var
from .base import ScheduleBase, instruction
from .handles import BlockRV, Handle, LoopRV, SampleRV
from .primitives import (
    annotation,
    block_layout,
    blockize,
    cache,
    cache_padded,
    compute_at,
    decompose_padding,
    decompose_reduction,
    inline,
    iterators,
    layout,
    loop_kinds,
    loops,
    pack,
    pad_einsum,
    reindex,
    reorder,
    rfactor,
    rolling_buffer,
    sampling,
    sequences,
    storage,
    tensorize,
)
from .scope import accessed_buffers
from .sref import StmtSRef
from .state import ScheduleState
from .trace import Trace

__all__ = ["Schedule"]


class Schedule(ScheduleBase):
    """Changes how kernels run, one checked step at a time, and never what they compute.

    A step that is refused raises `ScheduleError`, and leaves the program and the trace alone.
    """

    # The primitives.
    unannotate = annotation.unannotate
    annotate = annotation.annotate
    unroll = annotation.unroll
    transform_block_layout = block_layout.transform_block_layout
    blockize = blockize.blockize
    cache_inplace = cache.cache_inplace
    cache_write = cache.cache_write
    cache_read = cache.cache_read
    cache_padded = cache_padded.cache_padded
    reverse_compute_at = compute_at.reverse_compute_at
    compute_at = compute_at.compute_at
    decompose_padding = decompose_padding.decompose_padding
    decompose_reduction = decompose_reduction.decompose_reduction
    reverse_compute_inline = inline.reverse_compute_inline
    compute_inline = inline.compute_inline
    cache_index = iterators.cache_index
    reorder_block_iter_var = iterators.reorder_block_iter_var
    transform_layout = layout.transform_layout
    vectorize = loop_kinds.vectorize
    parallel = loop_kinds.parallel
    bind = loop_kinds.bind
    add_unit_loop = loops.add_unit_loop
    fuse = loops.fuse
    split = loops.split
    pack = pack.pack
    pad_einsum = pad_einsum.pad_einsum
    reindex_cache_read = reindex.reindex_cache_read
    reindex_cache_write = reindex.reindex_cache_write
    reindex = reindex.reindex
    reorder = reorder.reorder
    rfactor = rfactor.rfactor
    rolling_buffer = rolling_buffer.rolling_buffer
    sample_categorical = sampling.sample_categorical
    sample_perfect_tile = sampling.sample_perfect_tile
    sample_partitioned_tile = sampling.sample_partitioned_tile
    loop_partition = sequences.loop_partition
    merge = sequences.merge
    storage_align = storage.storage_align
    set_scope = storage.set_scope
    set_axis_separator = storage.set_axis_separator
    unsafe_set_dtype = storage.unsafe_set_dtype
    tensorize = tensorize.tensorize

    @property
    def mod(self) -> IRModule:
        """The program now. Later steps do not change the module that this gives."""
        return self.state.mod

    @property
    def trace(self) -> Trace:
        """The steps so far. Later steps do not change the trace that this gives."""
        return Trace(self._instructions, self._decisions)

    @property
    def func_working_on(self) -> GlobalVar | None:
        kernels = self.state.kernel_names()
        known = self._working_on is not None or len(kernels) == 1 or "main" in kernels
        return self.mod.get_global_var(self._function_name()) if known else None

    def work_on(self, func_name: str) -> None:
        """Look for blocks in this function from now on."""
        self._working_on = self._function_name(func_name)

    def copy(self) -> Self:
        """Give an independent schedule that has the same trace, and takes the same handles."""
        twin = copy.copy(self)
        twin.state = ScheduleState(self.state.snapshot(), debug_mask=self.state.debug_mask)
        twin._srefs = {
            handle: sref if sref.stmt is None else twin.state.sref_of(sref.stmt)
            for handle, sref in self._srefs.items()
        }
        twin._samples = dict(self._samples)
        twin._instructions = list(self._instructions)
        twin._decisions = dict(self._decisions)
        twin._random = random.Random(self.fork_seed())
        return twin

    def fork_seed(self) -> int:
        """Draw a seed for another schedule."""
        return self._random.randrange(1, 2**31)

    @overload
    def get(self, rand_var_or_sref: BlockRV | str) -> Block: ...
    @overload
    def get(self, rand_var_or_sref: LoopRV) -> For: ...
    @overload
    def get(self, rand_var_or_sref: StmtSRef | PrimExpr | int) -> Any: ...
    def get(self, rand_var_or_sref: Any) -> Any:
        """Give the block, the loop or the number that a handle stands for."""
        if isinstance(rand_var_or_sref, StmtSRef):
            return rand_var_or_sref.stmt
        if isinstance(rand_var_or_sref, PrimExpr | int):
            value = self._expression(rand_var_or_sref)
            return value.value if isinstance(value, IntImm | FloatImm) else value
        sref = self.get_sref(rand_var_or_sref)
        return sref and sref.stmt

    def get_sref(self, rand_var_or_stmt: BlockRV | LoopRV | Stmt | str) -> StmtSRef | None:
        """Give the sref of a handle, or of a statement. A statement that has none gives None."""
        if isinstance(rand_var_or_stmt, Stmt):
            return self.state.get_sref(rand_var_or_stmt)
        if isinstance(rand_var_or_stmt, str):
            return self._named_block(rand_var_or_stmt)
        return self._sref(rand_var_or_stmt)

    def get_variable(self, name: str, func_name: str | None = None) -> Var:
        """Give a function's size or scalar parameter, to use in a factor or an index map."""
        for variable in self.state.variables(self._function_name(func_name)):
            if variable.name == name:
                return variable
        raise MissingNameError(f"the function has no size or scalar parameter `{name}`")

    def has_block(self, name: str, func_name: str | None = None) -> bool:
        return name in self.state.blocks_of(self._function_name(func_name))

    @instruction
    def get_loops(self, block: BlockRV | str) -> list[LoopRV]:
        """List the loops between a block and the block around it, outermost first."""
        return [self._loop_handle(loop) for loop in self._block(block).loops()]

    @instruction
    def get_child_blocks(self, block_or_loop: BlockRV | LoopRV | str) -> list[BlockRV]:
        """List the blocks under a block or a loop, but not those nested in them."""
        return self._block_handles(self.state.child_blocks(self._sref(block_or_loop)))

    @instruction
    def get_producers(self, block: BlockRV | str) -> list[BlockRV]:
        """List the earlier blocks of its scope that write a buffer which a block accesses."""
        sref = self._block(block)
        root = sref.scope_root()
        return self._block_handles(self.state.get_block_scope(root).producers(sref) if root else ())

    @instruction
    def get_consumers(self, block: BlockRV | str) -> list[BlockRV]:
        """List the later blocks of its scope that access a buffer which a block writes."""
        sref = self._block(block)
        root = sref.scope_root()
        return self._block_handles(self.state.get_block_scope(root).consumers(sref) if root else ())

    @instruction
    def get_output_blocks(self, scope_block: BlockRV | str) -> list[BlockRV]:
        """List a block's children that write a buffer which it does not allocate."""
        root = self._block(scope_block)
        local = {buffer.data for buffer in root.block.alloc_buffers}
        return self._block_handles(
            child
            for child in self.state.child_blocks(root)
            if any(buffer.data not in local for buffer in accessed_buffers(child)[1])
        )

    def _block_handles(self, srefs: Iterable[StmtSRef]) -> list[BlockRV]:
        return [self._block_handle(sref) for sref in srefs]

    def remove_rv(self, rand_var: Handle) -> None:
        """Forget a handle."""
        if not isinstance(rand_var, Handle):
            raise InvalidTypeError(f"expected a handle, but got {type(rand_var).__name__}")
        if isinstance(rand_var, SampleRV):
            self._samples.pop(rand_var, None)
        else:
            self._srefs.pop(rand_var, None)

    @instruction
    def enter_postproc(self) -> None:
        """Mark the place in the trace from which `remove_postproc` drops instructions."""

    def show(self, *arguments: Any, **options: Any) -> None:
        """Print the program, then the trace."""
        self.mod.show(*arguments, **options)
        self.trace.show()
