"""Changing where the cells of a buffer lie."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from ...ir import tir
from ...ir.arith import Analyzer, negated
from ...ir.arith.index_map import IndexMap, index_dtype_of
from ...ir.arith.iter_map import is_bijective, is_injective
from ...ir.error import InvalidValueError
from ...ir.expr import GlobalVar
from ...ir.tir import Block, BlockRealize, Buffer, For, IterVar, PrimExpr, Range, Stmt, Var, op
from ...ir.tir.intrinsics import assume, if_then_else
from ...ir.traversal import find
from ..analysis import Access, collect_accesses
from ..analysis.conflicts import holds_throughout
from ..analysis.usage import UsageFinder
from ..base import BufferChoice, IndexMapLike, ScheduleBase, instruction, traced_map
from ..error import Refusal
from ..handles import BlockRV
from ..sref import StmtSRef
from ..state import ScheduleState
from .loop_kinds import surroundings
from .placement import replace_keeping_handles, with_regions
from .rebinding import loop_nest, with_simple_indices
from .relayout import relaid
from .storage import allocating_block

__all__ = ["mapped_shape", "require_known_variables", "transform_layout"]


@instruction
def transform_layout(
    self: ScheduleBase,
    block: BlockRV | str,
    buffer: BufferChoice,
    index_map: IndexMapLike,
    pad_value: IndexMapLike | PrimExpr | float | None = None,
    *,
    assume_injective_transform: bool = False,
) -> None:
    """Move the cells of a buffer to the indices that `index_map` gives.

    `buffer` is `("read" or "write", index)`, a name or a Buffer. `pad_value`, a constant or a
    function of the new indices, fills the cells that are left over. The map is proven one to
    one whatever `assume_injective_transform` says.

    With `lambda i: (i // 4, i % 4)`:

    ```
    B = alloc_buffer(14)            B = alloc_buffer((4, 4))
    for i: B[i] = A[i]        ->    for i: B[i // 4, i % 4] = A[i]
    for i: C[i] = B[i]              for i: C[i] = B[i // 4, i % 4]
    ```

    `pad_value` gives the new cells that no old one maps to. A block that alone fills the whole
    buffer then runs over the new shape, and writes them too. Otherwise a block
    `buffer_B_padding` does. For an input, `buffer_B_assumptions` states the caller's promise.
    """
    state, sref = self.state, self._block(block)
    chosen = self._chosen_buffer(sref, buffer)[1]
    layout = self._index_map(index_map, chosen.shape)
    fill = None if pad_value is None else _pad_value(self, pad_value, chosen, layout)
    owner = allocating_block(sref, chosen) or _root_of_parameter(state, sref, chosen)
    analyzer = state.analyzer(owner)
    require_known_variables(state, owner, layout, fill)
    box = [Range(extent) for extent in chosen.shape]
    new = chosen.replace(shape=mapped_shape(layout, box, analyzer, sref))
    _require_one_to_one(sref, chosen, new, layout, analyzer)
    found = collect_accesses(owner.block, surroundings(state, owner))
    accesses = [access for access in found if access.memory is chosen.data]
    _require_indexed(sref, chosen, accesses)
    _require_bad_indices_caught(chosen, new, layout, accesses, analyzer)

    changed = relaid(owner.block, chosen, new, layout, analyzer)
    if fill is not None:
        changed = _Padding(state, owner, chosen, new, layout, fill).added(changed, accesses)
    if chosen not in owner.block.alloc_buffers:
        _require_sizes_stay(state, sref, chosen, new)
        state.replace_parameter(sref.function_name, chosen, new)
    replace_keeping_handles(state, owner, changed)


def mapped_shape(
    layout: IndexMap, box: Sequence[Range], analyzer: Analyzer, place: StmtSRef
) -> list[PrimExpr]:
    """Give the shape that holds the image of a box."""
    if any(tir.reads_memory(interval) for interval in box):
        raise Refusal("the extents to be mapped depend on data", place)
    steps = [var.renamed(var.name) for var in layout.initial_indices]
    if not all(op.is_constant(interval.min, 0) for interval in box):
        point = [interval.min + step for interval, step in zip(box, steps, strict=True)]
        layout = IndexMap(tuple(steps), tuple(layout.map_indices(point)))
    try:
        return layout.map_shape([interval.extent for interval in box], analyzer)
    except InvalidValueError as error:
        raise Refusal(f"{error}\nA layout's indices count from 0.", place) from None


def require_known_variables(state: ScheduleState, sref: StmtSRef, *maps: IndexMap | None) -> None:
    """Refuse maps that use anything but their indices and the sizes of the function."""
    function = state.function(sref)
    known = {*function.params, *_sizes(function.buffer_map.values())}
    for index_map in filter(None, maps):
        for index in index_map.final_indices:
            if tir.reads_memory(index):
                raise Refusal(f"`{index}` reads memory, but a map may use only indices and sizes")
        for var in tir.free_variables(index_map):
            if var not in known:
                raise Refusal(
                    f"`{var.name}` is neither an index of the map nor a size of the function\n"
                    "Get a size from `sch.get_variable(name)`."
                )


def _sizes(parameters: Iterable[Buffer]) -> set[Var]:
    """Give the variables that a call takes from its arrays."""
    parts = (part for buffer in parameters for part in buffer.parts())
    return {part for part in parts if isinstance(part, Var)}


def _root_of_parameter(state: ScheduleState, block: StmtSRef, buffer: Buffer) -> StmtSRef:
    sharing = [b for b in state.function(block).buffer_map.values() if b.data is buffer.data]
    if sharing != [buffer]:
        raise Refusal(
            f"`{buffer.name}` is a view of other memory\n"
            "Change the layout of the buffer that owns it, or stage it with `cache_read`.",
            block,
        )
    for name, function in state.mod.functions_items():
        if any(callee.name_hint == block.function_name for callee in find(function, GlobalVar)):
            raise Refusal(
                f"`{name.name_hint}` calls `{block.function_name}`, and would still pass "
                f"`{buffer.name}` in the old layout\n"
                "Stage it with `cache_read` or `cache_write`, and change the layout of the copy.",
                block,
            )
    return [block, *block.ancestors()][-1]


def _require_sizes_stay(state: ScheduleState, block: StmtSRef, old: Buffer, new: Buffer) -> None:
    function = state.function(block)
    parameters = [new if each is old else each for each in function.buffer_map.values()]
    for size in _sizes([old]) - _sizes(parameters) - set(function.params):
        raise Refusal(
            f"a call could no longer tell `{size.name}` from the shape of `{old.name}`\n"
            "Pass the size as a parameter, or change the layout of a copy from `cache_read`.",
            block,
        )


def _require_one_to_one(
    block: StmtSRef, old: Buffer, new: Buffer, layout: IndexMap, analyzer: Analyzer
) -> None:
    box = [Range(extent) for extent in old.shape]
    cells = dict(zip(layout.initial_indices, box, strict=True))
    if is_injective(layout.final_indices, cells, None, analyzer):
        return
    point = {Var("cell", extent.dtype): Range(extent) for extent in new.shape}
    if layout.preimage(box, point, analyzer) is None:
        raise Refusal(
            f"could not prove that {layout} keeps the cells of `{old.name}` apart\n"
            "Use each index whole, or all of its parts, as in `(i // 4, i % 4)`.",
            block,
        )


def _require_indexed(block: StmtSRef, buffer: Buffer, accesses: Sequence[Access]) -> None:
    if buffer.strides:
        raise Refusal(f"`{buffer.name}` has strides, which fix its layout", block)
    for access in accesses:
        if access.indices is None or access.buffer is not buffer:
            raise Refusal(
                f"{access.describe()} reaches `{buffer.name}` through a pointer or an alias, "
                "and so relies on its layout",
                access.statement,
            )


def _require_bad_indices_caught(
    old: Buffer, new: Buffer, layout: IndexMap, accesses: Sequence[Access], analyzer: Analyzer
) -> None:
    """Refuse if an index out of bounds, which is an error, could land inside the new shape."""
    for place, (axis, extent) in enumerate(zip(layout.initial_indices, old.shape, strict=True)):
        outside = [
            op.logical_or(index < 0, index >= size)
            for index, size in zip(layout.final_indices, new.shape, strict=True)
        ]

        def is_caught(miss: PrimExpr, tests: Sequence[PrimExpr] = outside) -> bool:
            with analyzer.constraint_scope(miss):
                return any(map(analyzer.can_prove, tests))

        if is_caught(axis < 0) and is_caught(axis >= extent):
            continue
        last = analyzer.polynomial(extent) - 1
        for access in accesses:
            assert access.indices is not None
            if access.is_flat or not all(
                holds_throughout(access.domain, slack)
                for slack in (access.indices[place], last - access.indices[place])
            ):
                raise Refusal(
                    f"could not prove that {access.describe()} is in bounds on axis {place}, and "
                    "the new layout would hide a bad index\nKeep that axis whole.",
                    access.statement,
                )


class _Padding:
    """Gives values to the cells of a new layout that stand for no old cell."""

    def __init__(
        self,
        state: ScheduleState,
        owner: StmtSRef,
        old: Buffer,
        new: Buffer,
        layout: IndexMap,
        pad_value: IndexMap,
    ) -> None:
        self._state, self._owner = state, owner
        self._old, self._new = old, new
        self._layout = layout
        dtype = index_dtype_of(new.shape)
        self._cell = {Var(f"v_axis{n}", dtype): Range(size) for n, size in enumerate(new.shape)}
        self._loops = {Var(f"axis{n}", dtype): size for n, size in enumerate(new.shape)}
        point = dict(zip(pad_value.initial_indices, self._cell, strict=True))
        self._value = op.cast(tir.substitute(pad_value.final_indices[0], point), new.dtype)
        found = layout.preimage([*map(Range, old.shape)], self._cell, state.analyzer(owner))
        if found is None:
            raise Refusal(f"could not tell which cells {layout} leaves as padding", owner)
        self._source, self._is_real = list(found.values.values()), found.exists

    def added(self, changed: Block, accesses: Sequence[Access]) -> Block:
        """Give the owner, which has the new layout already, with the padding written."""
        if op.is_constant(self._is_real, 1):
            return changed
        usage, data = UsageFinder(()), self._old.data
        before = tir.statements_of(self._owner.block.body)
        after = list(tir.statements_of(changed.body))
        writers = [place for place, each in enumerate(before) if data in usage(each).writes]
        if not writers and self._old not in self._owner.block.alloc_buffers:
            after.insert(0, self._assumption())
        elif not writers or usage(changed.body).returns:
            after.insert(0, self._fill())
        elif sum(access.is_write for access in accesses) == 1 and (
            nest := self._filling_nest(before[writers[0]])
        ):
            after[writers[0]] = nest
        else:
            after.insert(writers[-1] + 1, self._fill())
        return changed.replace(body=tir.sequence(*after))

    def _fill(self) -> Stmt:
        store = tir.BufferStore(self._new, self._value, tuple(self._cell))
        return self._nest(self._block("padding", store), negated(self._is_real))

    def _assumption(self) -> Stmt:
        cell, value = tir.BufferLoad(self._new, tuple(self._cell)), self._value
        is_nan = isinstance(value, tir.FloatImm) and math.isnan(value.value)
        holds = tir.NE(cell, cell) if is_nan else op.equal(cell, value)
        promise = tir.Evaluate(assume(op.logical_or(self._is_real, holds)))
        return self._nest(self._block("assumptions", promise), tir.const(True))

    def _filling_nest(self, nest: Stmt) -> Stmt | None:
        """Run a nest over the new shape, if all that it does is to write each cell once."""
        loops: dict[Var, Range] = {}
        while isinstance(nest, For) and nest.kind is tir.ForKind.SERIAL and not nest.annotations:
            loops[nest.loop_var], nest = nest.range, nest.body
        if not isinstance(nest, BlockRealize):
            return None
        block, store = nest.block, nest.block.body
        if (
            not isinstance(store, tir.BufferStore)
            or store.predicate is not None
            or (block.init, block.match_buffers, block.alloc_buffers) != (None, (), ())
            or len(store.indices) != len(block.iter_vars)
            or set(store.indices) != set(nest.bindings)
            or tir.uses_any(store.value, {self._old.data, *loops})
            or tir.has_effect(store.value)
        ):
            return None
        written = [tir.substitute(index, nest.bindings) for index in store.indices]
        box, analyzer = [*map(Range, self._old.shape)], self._state.analyzer(self._owner)
        if not is_bijective(written, loops, box, nest.predicate, analyzer):
            return None
        for var, interval in self._cell.items():
            if not op.is_constant(interval.extent, 1):
                analyzer.bind(var, interval)
        value = tir.substitute(store.value, dict(zip(store.indices, self._source, strict=True)))
        value = if_then_else(
            self._is_real, with_simple_indices(value, analyzer, ranges=True), self._value
        )
        body = store.replace(buffer=self._new, value=value, indices=tuple(self._cell))
        return self._nest(block.replace(body=body), tir.const(True))

    def _block(self, purpose: str, body: Stmt) -> Block:
        name = self._state.new_block_name(self._owner, f"buffer_{self._old.name}_{purpose}")
        return Block((), (), (), name, body)

    def _nest(self, block: Block, condition: PrimExpr) -> Stmt:
        """Run a block at the cells of the new shape where a condition on them holds."""
        iterators = [
            IterVar(interval, var, IterVar.DataPar) for var, interval in self._cell.items()
        ]
        block = with_regions(block.replace(iter_vars=iterators, reads=(), writes=()))
        predicate = tir.substitute(condition, dict(zip(self._cell, self._loops, strict=True)))
        realize = BlockRealize(tuple(self._loops), predicate, block, span=block.span)
        return loop_nest(self._loops, realize, block.span)


def _pad_value(self: ScheduleBase, given: Any, buffer: Buffer, new_layout: IndexMap) -> IndexMap:
    """Give the padding as a function of the new indices, which are int32 as in a trace."""
    point = [Var(f"axis{place}") for place in range(len(new_layout.final_indices))]
    value = given
    if isinstance(given, IndexMap):
        indices = traced_map(given, point).initial_indices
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
