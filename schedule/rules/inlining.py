"""Deciding which elementwise stages are cheaper to recompute than to store."""

from __future__ import annotations

from contextlib import suppress

from ...ir import tir
from ...ir.error import ScheduleError
from ...ir.tir.limits import measure
from ...ir.traversal import find, walk
from ..primitives.cache_padded import padded_reads
from ..schedule import Schedule
from ..sref import StmtSRef
from .contraction_plan import is_contraction
from .graph import consumers_of, is_plain, nest_of
from .nest import Nest, cost_of, points
from .rule import Choices

__all__ = ["inline_cheap_stages", "separate_padding"]

_CHEAP = 2
_MOST_REPEATS = 3
_LARGEST_BODY = 600
_FEWEST_LANES = 16


def inline_cheap_stages(sch: Schedule, blocks: list[StmtSRef], choices: Choices) -> None:
    """Inline, producers first, each stage whose consumers do little or no work twice."""
    doubtful = []
    for block in blocks:
        pays = _should_inline(sch, block)
        if pays is None and not choices.pick(f"{block.block.name_hint}.inline", [False, True]):
            doubtful.append((block, len(consumers_of(sch, block))))
        elif pays is not False:
            _inline(sch, block)
    # The consumers of `x` in `x * (1 - x)` have since become one, which reads it once.
    for block, count in doubtful:
        if len(consumers_of(sch, block)) < count and _should_inline(sch, block):
            _inline(sch, block)


def _should_inline(sch: Schedule, block: StmtSRef) -> bool | None:
    consumers = consumers_of(sch, block)
    owned = block.scope_root().block.alloc_buffers  # type: ignore[union-attr]
    if not consumers or not all(map(is_plain, (block, *consumers))):
        return False
    nest = nest_of(sch, block)
    if nest.reduced or not nest.is_single_store or nest.output.buffer not in owned:
        return False
    return _pays(nest, [nest_of(sch, each) for each in consumers])


def _inline(sch: Schedule, block: StmtSRef) -> None:
    with suppress(ScheduleError):
        sch.compute_inline(sch.get_block(block.block.name_hint))


def separate_padding(sch: Schedule, blocks: list[StmtSRef]) -> None:
    """Take the conditions out of reductions that pad as they read, as a convolution may."""
    for block in blocks:
        reads = padded_reads(block.block) if is_plain(block) else []
        if reads and (nest := nest_of(sch, block)).reduced:
            if all(_pads_whole_vectors(read, nest) for read in reads) and not is_contraction(nest):
                continue
            for buffer in dict.fromkeys(next(find(read.args[1], tir.Buffer)) for read in reads):
                with suppress(ScheduleError):
                    sch.cache_padded(block.block.name_hint, buffer)


def _pads_whole_vectors(value: tir.PrimExpr, nest: Nest) -> bool:
    """Tell whether a value is a load or a constant, by a test that all of its lanes agree on."""
    match value:
        case tir.Call(intrinsic="if_then_else", args=(test, tir.BufferLoad(), other)):
            lanes = nest.spatial[-1:]
            bound = tir.substitute(test, nest.realize.bindings)
            is_wide = any(
                a.extent >= _FEWEST_LANES and not tir.uses_any(bound, {a.var}) for a in lanes
            )
            return is_wide and not tir.reads_memory(test) and not tir.reads_memory(other)
    return False


def _pays(nest: Nest, consumers: list[Nest]) -> bool | None:
    """Tell whether inlining pays. None means that it probably does not."""
    body = nest.realize.block.body
    assert isinstance(body, tir.BufferStore)
    size, uses, repeats = measure(body).nodes, 0, 0.0
    is_view = isinstance(body.value, tir.BufferLoad)
    is_regular = all(each.step(axis) is not None for each in nest.inputs for axis in nest.axes)
    for consumer in consumers:
        reads = [each for each in consumer.inputs if each.buffer is nest.output.buffer]
        if is_contraction(consumer) and not is_view:
            return False
        uses += sum(node is nest.output.buffer for node in walk(consumer.realize.block.body))
        repeats += len(reads) * points(consumer.axes) / max(points(nest.axes), 1)
    if size * uses > _LARGEST_BODY:
        return False
    is_windowed = all(each.reduced and each.spatial for each in consumers)
    if is_windowed and _pads_whole_vectors(body.value, nest):
        if all(each.spatial[-1].size == nest.spatial[-1].size for each in consumers):
            return True  # A test for each tap costs less than a padded copy.
    if repeats <= 1.1 or (is_view and is_regular):
        return True
    is_cheap = cost_of(body.value) <= _CHEAP and is_regular and repeats <= _MOST_REPEATS
    return is_cheap or None
