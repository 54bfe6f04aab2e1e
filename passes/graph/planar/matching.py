"""Finding a convolution or a pool with its channels first in a fused kernel, by its accesses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer, conjuncts
from ....ir.arith.analyzer import linear_coefficients
from ....ir.base import structural_equal
from ....ir.operators.nn.common import Window
from ....ir.tir import Buffer, BufferLoad, PrimExpr, Stmt, Var, op
from ....ir.tir.intrinsics import all_of
from ....ir.traversal import find, rewrite
from ..nests import is_size_check, root_parts
from ..op_patterns import traits_of
from ..stages import Map, as_map, can_move, epilogue_of, store_of
from .plan import Layer

__all__ = ["DTYPES", "Sliding", "sliding_in"]

DTYPES = ("float32", "float64")
_ZERO, _ONE = tir.const(0, "int64"), tir.const(1, "int64")


class Sliding(NamedTuple):
    """`result[n, k, y...] = reduce(padded[n, k // outputs * inputs + c, y * s + i * d...] * w)`"""

    layer: Layer
    result: Buffer
    is_sum: bool
    """Otherwise it is a maximum."""
    image: Map
    """Before its padding."""
    fill: PrimExpr
    weight: Map | None
    """Its indices are the output channel, the input channel within a group, and the taps."""
    epilogue: Sequence[Map]
    checks: Sequence[Stmt]


def sliding_in(kernel: tir.PrimFunc) -> Sliding | None:
    """Find one if all else in the kernel can be computed where it reads and writes."""
    if (traits := traits_of(kernel)) is None or not traits.is_anchor:
        return None
    owned, statements = root_parts(kernel)
    checks = list(filter(is_size_check, statements))
    stages = [each for each in statements if each not in checks]
    maps = list(map(as_map, stages))
    others = [place for place, each in enumerate(maps) if each is None]
    if (reduction := _reduction([stages[place] for place in others], owned)) is None:
        return None
    (extents, store, operands), later = reduction, stages[others[-1] + 1 :]
    earlier = {each.buffer: each for each in maps[: others[-1]] if each}
    epilogue = epilogue_of(result := store.buffer, later, owned)
    if len(epilogue) < len(later) or not (earlier.keys() <= {*owned} and can_move(stages)):
        return None
    if (epilogue[-1].buffer if epilogue else result) in owned:
        return None
    ones = {var: _ZERO for var, extent in extents.items() if op.is_constant(extent, 1)}
    reduced = {var: extents[var] for var in extents if var not in {*store.indices, *ones}}
    pixel, *weights = (
        tir.substitute(each, dict.fromkeys(ones.keys() - {*store.indices}, _ZERO))
        for each in operands
    )
    if (axes := _axes(pixel, store.indices[2:], reduced)) is None:
        return None
    windows, taps = axes
    member, *rest = [*(var for var in reduced if var not in taps), Var("member", "int64")]
    inputs = op.constant_of(reduced.get(member, _ONE))
    if rest[1:] or not inputs or (groups := _groups(pixel, store, member, inputs)) is None:
        return None
    if any(tir.uses_any(each, {store.indices[0], *store.indices[2:]}) for each in weights):
        return None
    if (padding := _padding(pixel.buffer, earlier)) is None:
        return None
    source, befores, fill = padding
    batch, channels, *positions = (op.cast(each, "int64") for each in result.shape)
    layer = Layer(
        batch,
        groups[0],
        inputs,
        groups[1],
        [op.cast(each, "int64") for each in source.shape[2:]],
        positions,
        [each._replace(before=before) for each, before in zip(windows, befores, strict=True)],
        result.dtype.itemsize,
        bool(weights),
    )

    def inlined(value: PrimExpr) -> PrimExpr:
        def computed(node: Any) -> Any:
            is_earlier = isinstance(node, BufferLoad) and node.buffer in earlier
            return inlined(earlier[node.buffer].at(node.indices)) if is_earlier else None

        return rewrite(value, computed)

    image = Map(store, source, store.indices, inlined(source[store.indices]))
    view = image.value
    if not isinstance(view, BufferLoad) or view.dtype != result.dtype:
        return None  # It would be computed again in each band, and cannot be prefetched.
    if any(map(tir.reads_memory, view.indices)):
        return None  # A prefetch beyond the image would read beyond the table of its indices.
    if any(tir.uses_any(index, {store.indices[-1]}) for index in view.indices[:-1]):
        return None  # A transposition is faster as a stage of its own.
    indices = (store.indices[1], member, *taps)
    weight = Map(store, weights[0].buffer, indices, inlined(weights[0])) if weights else None
    epilogue = [each._replace(value=inlined(each.value)) for each in epilogue]
    # Nothing may read a buffer that will no longer be filled.
    dropped = {each.data for each in owned} - {result.data, *(e.buffer.data for e in epilogue)}
    if any(tir.uses_any(each.value, dropped) for each in (image, weight, *epilogue) if each):
        return None
    return Sliding(
        layer, result, isinstance(store.value, tir.Add), image, fill, weight, epilogue, checks
    )


def _reduction(
    stages: Sequence[Stmt], owned: Sequence[Buffer]
) -> tuple[dict[Any, PrimExpr], Any, list[Any]] | None:
    """Give the extents, the store and the operands of one reduction, or of a maximum of maxima."""
    parts = [each for each in map(store_of, stages) if each]
    operands = [each for each in (_operands(store, init) for _, store, init in parts) if each]
    if not 1 <= len(operands) == len(stages) <= 2:
        return None
    extents, store, _ = parts[-1]
    if not stages[1:]:
        return extents, store, operands[0]
    (inner, first, _), (pixel, *_), (maximum, *_) = parts[0], *operands
    if not all(isinstance(each.value, tir.Max) for each in (first, store)):
        return None
    if maximum.buffer is not first.buffer or first.buffer not in owned:
        return None
    taps = {var: extent for var, extent in inner.items() if var not in {*first.indices}}
    pixel = tir.substitute(pixel, dict(zip(first.indices, maximum.indices, strict=True)))
    return extents | taps, store, [pixel]


def _operands(store: Any, init: Stmt | None) -> list[Any] | None:
    """Give the loads of the pixel and of any weight, if they are summed or the greatest is kept."""
    total, dtype = store.buffer[store.indices], store.buffer.dtype
    if store.buffer.ndim < 3 or dtype not in DTYPES:
        return None
    loads = [each for each in find(store.value, BufferLoad) if each.buffer is not store.buffer]
    if any((each.buffer.ndim, each.dtype) != (total.buffer.ndim, dtype) for each in loads):
        return None
    match loads:
        case [pixel, weight]:
            forms = [(0.0, total + pixel * weight)]
        case [pixel]:
            forms = [(0.0, total + pixel), (float("-inf"), op.maximum(total, pixel))]
        case _:
            forms = []
    for start, update in forms:
        if structural_equal(
            (init, store.value), (store.replace(value=tir.const(start, dtype)), update)
        ):
            return loads
    return None


def _axes(
    pixel: BufferLoad, places: Sequence[Any], reduced: dict[Any, PrimExpr]
) -> tuple[list[Window], list[Var]] | None:
    """Give the window along each spatial axis, and the variable that counts its taps."""
    windows, taps = [], []
    for index, place in zip(pixel.indices[2:], places, strict=True):
        tap = next((var for var in reduced if tir.uses_any(index, {var})), Var("tap", "int64"))
        if tap in taps or (linear := linear_coefficients(index, [place, tap])) is None:
            return None
        stride, dilation = map(op.constant_of, linear[0])
        count, dilation = op.constant_of(reduced.get(tap, _ONE)), dilation if tap in reduced else 1
        if not (count and stride and dilation and op.is_constant(linear[1], 0)):
            return None
        if min(count, stride, dilation) < 0:
            return None
        windows.append(Window(count, stride, dilation, 0, 0))
        taps.append(tap)
    return windows, taps


def _groups(pixel: BufferLoad, store: Any, member: Var, inputs: int) -> tuple[PrimExpr, int] | None:
    """Give the number of groups, and the output channels in each."""
    (image, output, *_), channels = store.indices, op.cast(store.buffer.shape[1], "int64")
    given, made = op.constant_of(pixel.buffer.shape[1]), op.constant_of(channels)
    outputs = made * inputs // given if given and made else 1
    analyzer = Analyzer()
    analyzer.bind(output, tir.Range(store.buffer.shape[1]))
    analyzer.bind(member, tir.Range(tir.const(inputs, member.dtype)))
    if not outputs or not analyzer.can_prove(op.equal(channels % outputs, 0)):
        return None
    expected = image, output // outputs * inputs + member
    is_same = all(map(analyzer.can_prove, map(op.equal, pixel.indices, expected)))
    return (channels // outputs, outputs) if is_same else None


def _padding(
    padded: Buffer, earlier: dict[Buffer, Map]
) -> tuple[Buffer, list[int], PrimExpr] | None:
    """Give the image before its padding, the widths before its spatial axes, and their value."""
    match stage := earlier.get(padded):
        case Map(
            value=tir.Call(
                intrinsic="if_then_else", args=(test, BufferLoad() as load, tir.FloatImm() as fill)
            )
        ) if load.buffer.ndim == padded.ndim:
            analyzer = Analyzer()
            for var, size in zip(stage.indices, padded.shape, strict=True):
                analyzer.bind(var, tir.Range(size))
            shifts = map(op.subtract, stage.indices, load.indices)
            widths: list[Any] = [analyzer.polynomial(each).constant for each in shifts]
            pairs = zip(load.indices, load.buffer.shape, strict=True)
            inside = all_of(*(each for at, size in pairs for each in (at >= 0, at < size)))

            def implies(fact: PrimExpr, claim: PrimExpr) -> bool:
                with analyzer.constraint_scope(fact):
                    return all(map(analyzer.can_prove, conjuncts(claim)))

            is_spatial = structural_equal(load.buffer.shape[:2], padded.shape[:2])
            if is_spatial and None not in widths and not any(widths[:2]) and min(widths) >= 0:
                if implies(test, inside) and implies(inside, test):
                    return load.buffer, widths[2:], fill
            return None
        case None | Map(value=BufferLoad()):
            return padded, [0] * (padded.ndim - 2), tir.const(0, padded.dtype)
    return None
