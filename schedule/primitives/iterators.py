"""Steps on a block's iterators that leave its loops alone."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir import tir
from ...ir.arith import Analyzer, linear_coefficients
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.tir import Block, BufferLoad, BufferStore, IterVar, PrimExpr, Var, op
from ...ir.traversal import find, rewrite, walk
from ..base import ScheduleBase, instruction
from ..error import Refusal
from ..handles import BlockRV
from .placement import Scope, box_nest, rebuilt, with_regions
from .rebinding import replace_equal

__all__ = ["cache_index", "reorder_block_iter_var"]


@instruction
def reorder_block_iter_var(self: ScheduleBase, block: BlockRV | str, new_order: list[int]) -> None:
    """List a block's iterators in this order, given by their places now.

    With `[1, 0]`, `vi, vk = T.axis.remap("SR", [i, k])` becomes `vk, vi = remap("RS", [k, i])`.
    """
    state, sref = self.state, self._block(block)
    order = self._integers(new_order)
    scope, realize = Scope(state, sref), state.realize(sref)
    count = len(realize.iter_values)
    if sorted(order) != list(range(count)):
        raise Refusal(
            f"{list(order)} is not an order of the {count} iterators of {sref}\n"
            f"List each number below {count} once.",
            sref,
        )
    axes = [sref.block.iter_vars[place] for place in order]
    for place, axis in enumerate(axes):
        if tir.uses_any(axis.dom, {later.var for later in axes[place:]}):
            raise Refusal(f"the domain of `{axis.var.name}` would come before what it uses", sref)
    values = [realize.iter_values[place] for place in order]
    new = realize.replace(iter_values=values, block=sref.block.replace(iter_vars=axes))
    level = scope.level_of(sref)
    scope.commit(level, level.replaced(new))


@instruction
def cache_index(
    self: ScheduleBase, block: BlockRV | str, storage_scope: str, cse_thresh: int = 0
) -> list[BlockRV]:
    """Have a block look its costly indices up in tables. Give the blocks that fill them.

    ```
    for i, j:                             for ax0:
        B: B[i, j] = A[i, j // 3]   ->        index_0: index_var_0[ax0] = ax0 // 3
                                          for i, j:
                                              B: B[i, j] = A[i, index_var_0[j]]
    ```

    With `cse_thresh`, a part of an index that appears that often gets the table instead.
    """
    state, sref = self.state, self._block(block)
    threshold = self._integer(cse_thresh)
    if not storage_scope:
        raise Refusal(f'a storage scope is a string such as "local", not {storage_scope!r}')
    scope, old = Scope(state, sref), sref.block
    known = state.analyzer(sref)
    local = {each for each in tir.defined_symbols(scope.root.block.body) if isinstance(each, Var)}
    axes = {
        axis.var: axis
        for axis in old.iter_vars
        if op.is_constant(axis.dom.min, 0)
        and not (tir.uses_any(axis.dom, local) or tir.reads_memory(axis.dom))
        and known.can_prove(op.logical_and(axis.var >= 0, axis.var < axis.dom.extent))
    }
    outer = scope.analyzer(scope.chain[: scope.depth + 1])
    indices = _costly_indices(old, axes, local - axes.keys(), known, threshold)

    nests, tables = [], []
    names: list[str] = []
    for index in indices:
        own = [axis for var, axis in axes.items() if tir.uses_any(index, {var})]
        name = state.new_block_name(sref, f"index_{len(names)}")
        shape = [outer.simplify(op.maximum(axis.dom.extent, 0)) for axis in own]
        table = tir.decl_buffer(shape, index.dtype, f"index_var_{len(names)}", scope=storage_scope)
        point = tuple(Var(f"v{place}", axis.dtype) for place, axis in enumerate(own))
        value = tir.substitute(index, {a.var: var for a, var in zip(own, point, strict=True)})
        extents = dict(zip(point, shape, strict=True))
        nests.append(box_nest(name, extents, BufferStore(table, value, point), "ax"))
        tables.append(BufferLoad(table, tuple(axis.var for axis in own)))
        names.append(name)

    def in_loads(node: Node) -> Node | None:
        if not isinstance(node, BufferLoad):
            return None
        return node.replace(indices=[replace_equal(each, indices, tables) for each in node.indices])

    if nests:
        new = with_regions(old.replace(body=rewrite(old.body, before=in_loads)))
        level = next(scope.levels())
        changed = rebuilt(level.below, state.realize(sref).replace(block=new))
        scope.commit(level, level.replaced(*nests, changed), [table.buffer for table in tables])
    return [self._block_handle(state.blocks_of(sref.function_name)[name]) for name in names]


def _costly_indices(
    block: Block, axes: dict[Var, IterVar], local: set[Var], known: Analyzer, threshold: int
) -> list[PrimExpr]:
    def is_costly(node: Node) -> bool:
        return (
            isinstance(node, PrimExpr)
            and node.dtype in ("int32", "int64")
            and not (tir.reads_memory(node) or tir.uses_any(node, local))
            and linear_coefficients(node, axes) is None
            # In a table it is a value, which wraps where an index would not.
            and (known.is_exact(node) or isinstance(node, tir.Cast) and node.value.dtype.is_float)
        )

    def parts(index: PrimExpr, *, repeated: bool) -> Iterator[PrimExpr]:
        def is_chosen(node: Node) -> bool:
            return is_costly(node) and (
                not repeated
                or sum(structural_equal(node, each) for each in everything) >= threshold
            )

        for node in walk(index, lambda node: not is_chosen(node)):
            if isinstance(node, PrimExpr) and is_chosen(node):
                yield node

    if next(find(block.body, Block), None) is not None:
        raise Refusal(f"block `{block.name_hint}` holds other blocks\nChoose one of those.", block)
    whole = [index for load in find(block.body, BufferLoad) for index in load.indices]
    everything = [node for index in whole for node in walk(index)]
    found: list[PrimExpr] = []
    for index in whole:
        repeats = list(parts(index, repeated=True)) if threshold > 0 else []
        for part in repeats or parts(index, repeated=False):
            if not any(structural_equal(part, each) for each in found):
                found.append(part)
    return found
