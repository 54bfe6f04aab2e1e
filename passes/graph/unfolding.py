"""A convolution with its channels last and short rows, as a product of unfolded windows (im2col).

    for each chunk of pixels:
        for each pixel:
            copy its window into a row of a matrix
        products = windows @ weights
        for each pixel:
            apply the epilogue, and store

A register tile of the plain convolution lies within one row of the image, so a row of 7 or 9 pixels
leaves much of its last tile idle. Here the tiles run on across rows and images.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import simplify_index
from ...ir.base import structural_equal
from ...ir.machine import Machine
from ...ir.module import IRModule
from ...ir.target import Target
from ...ir.tir import Buffer, BufferLoad, PrimExpr, Stmt, Var, op
from ...ir.transform import pass_factory
from ...ir.traversal import find
from ...schedule.rules.contraction_plan import copy_cycles
from .chunks import chunks_for
from .nests import root_parts
from .op_patterns import traits_of
from .stages import (
    StageWriter,
    assigned,
    can_move,
    digits,
    epilogue_of,
    finished,
    padding_of,
    serial,
    store_of,
    with_replaced,
)
from .weights import constant_places, private_calls

__all__ = ["IDLE_PIXELS", "UnfoldWindows"]

_WRITER = StageWriter("unfolded")
IDLE_PIXELS = 1.5
"""What the end of a row costs: a quarter of a tile of 6, as lowering narrows the last one."""
_OPEN_WIDTH = 16
"""What an open width is taken to be. Short rows lose more than long ones pay for the copy."""


class _Convolution(NamedTuple):
    """`result[pixel..., k] = sum(image[...] * weights[k, depth...])`"""

    result: Buffer
    places: Sequence[Var]
    pixel: BufferLoad
    weights: Buffer
    depth: Sequence[Var]


@pass_factory(1)
def UnfoldWindows(module: IRModule) -> IRModule:
    """Copy the windows of a convolution into rows, where that costs less than its ragged tiles."""
    machine = Target.of(None).machine
    for name, calls in private_calls(module).items():
        kernel: tir.PrimFunc = module[name]
        places = constant_places(kernel, calls)
        constants = {kernel.buffer_map[kernel.params[place]] for place in places}
        if not any(each.ndim > 3 for each in constants) or traits_of(kernel) is None:
            continue
        stages = root_parts(kernel)[1]
        for place, found in enumerate(map(_convolution, stages)):
            if found and found.weights in constants and _pays(found, machine) and can_move(stages):
                module[name] = _unfolded(kernel, place, found, machine)
                break
    return module


def _convolution(stage: Stmt) -> _Convolution | None:
    if (parts := store_of(stage)) is None:
        return None
    extents, store, init = parts
    if len(loads := list(find(store.value, BufferLoad))) != 3 or store.buffer.ndim < 3:
        return None
    (*places, channel), (_, pixel, weight), total = (
        store.indices,
        loads,
        store.buffer[store.indices],
    )
    if {each.dtype for each in loads} != {total.dtype} or total.dtype not in ("float32", "float64"):
        return None
    axes = (*store.indices, *(depth := weight.indices[1:]))
    if not depth or len(extents) != len(axes) or {*extents} != {*axes}:
        return None
    is_same = structural_equal(
        (init, store.value, [extents[each] for each in (channel, *depth)], pixel.indices[-1:]),
        (
            store.replace(value=tir.const(0, total.dtype)),
            total + pixel * weight.buffer[(channel, *depth)],
            [*weight.buffer.shape],
            depth[-1:],
        ),
    )
    is_dense = is_same and not tir.uses_any(pixel, {channel})
    return _Convolution(store.buffer, places, pixel, weight.buffer, depth) if is_dense else None  # type: ignore[arg-type]


def _pays(found: _Convolution, machine: Machine) -> bool:
    *others, width, _ = map(op.constant_of, found.result.shape)
    shape: Any = found.weights.shape
    outputs, *taps, inputs = map(int, shape)
    is_pointwise = {*taps} == {1} and structural_equal(
        found.pixel.buffer.shape[:-1], found.result.shape[:-1]
    )
    if is_pointwise or {*others} == {1} or 0 in (*others, width):
        return False  # Its pixels are one axis already.
    lanes = machine.vector_bytes // found.result.dtype.itemsize
    fma = machine.costs.fma * machine.vector_bytes / machine.unit_bytes
    copy = (
        -(-inputs // lanes) * (copy_cycles(machine) + machine.costs.store) + machine.costs.loop_step
    )
    work = inputs * -(-outputs // lanes) * fma
    return bool(copy < work * IDLE_PIXELS / (width or _OPEN_WIDTH))


def _unfolded(
    kernel: tir.PrimFunc, place: int, found: _Convolution, machine: Machine
) -> tir.PrimFunc:
    owned, stages = root_parts(kernel)
    image, result, (outputs, *depth) = found.pixel.buffer, found.result, found.weights.shape
    padding = padding_of(image, stages[:place], stages[place + 1 :]) if image in owned else None
    epilogue = epilogue_of(result, stages[place + 1 :], owned)
    sizes = [op.cast(each, "int64") for each in result.shape[:-1]]
    pixels: Any = simplify_index(math.prod(sizes))  # type: ignore[arg-type]
    weight_bytes = int(simplify_index(found.weights.size)) * result.dtype.itemsize  # type: ignore[call-overload]
    chunks, dtype = chunks_for(op.constant_of(pixels), weight_bytes, machine), str(result.dtype)
    windows = _WRITER.buffer("windows", chunks.size, *depth, dtype=dtype)
    products = _WRITER.buffer("products", chunks.size, outputs, dtype=dtype)

    def gathered(first: PrimExpr, row: PrimExpr) -> Stmt:
        def copy(*at: Var) -> Stmt:
            values = zip(
                (*found.places, *found.depth), (*digits(first + row, sizes), *at), strict=True
            )
            pixel = tir.substitute(found.pixel, {var: op.cast(e, var.dtype) for var, e in values})
            return assigned(windows[(row, *at)], padding.at(pixel.indices) if padding else pixel)

        return _WRITER.stage("gather", depth, copy)

    def stored(first: PrimExpr, row: PrimExpr) -> Stmt:
        at = digits(first + row, sizes)
        return _WRITER.stage(
            "finish", [outputs], lambda k: finished(result, epilogue, products[row, k], [*at, k])
        )

    def product(row: Var, k: Var, *at: Var) -> Stmt:
        return assigned(products[row, k], windows[(row, *at)] * found.weights[(k, *at)])

    def chunk(first: PrimExpr, rows: PrimExpr) -> Stmt:
        return _WRITER.scope(
            "chunk",
            (windows, products),
            serial("pixel", rows, lambda row: gathered(first, row)),
            _WRITER.stage("product", (rows, outputs, *depth), product, sums=len(depth)),
            serial("pixel", rows, lambda row: stored(first, row)),
        )

    return with_replaced(
        kernel, stages[place], chunks.over(pixels, chunk), result, padding, epilogue
    )
