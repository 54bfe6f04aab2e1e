"""Finding a 3 x 3 convolution in a fused kernel, by its accesses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....ir import tir
from ....ir.base import structural_equal
from ....ir.tir import Buffer, BufferLoad, Stmt
from ....ir.traversal import find
from ..nests import root_parts
from ..op_patterns import traits_of
from ..stages import Map, can_move, epilogue_of, padding_of, store_of
from .transforms import TAPS

__all__ = ["Convolution", "convolution_in"]


class Convolution(NamedTuple):
    """`result[n, y, x, k] = sum(image[n, y + i, x + j, c] * weights[k, i, j, c])`"""

    statement: Stmt
    result: Buffer
    image: Buffer
    weights: Buffer
    place: int
    """Of the weights, among the parameters."""
    padding: Map | None
    """The stage that fills the image, if it can be computed where it is read."""
    epilogue: Sequence[Map]
    """The last stages of the kernel, if they can be computed with each element of the result."""


def convolution_in(kernel: tir.PrimFunc, constants: Sequence[int]) -> Convolution | None:
    """Find one whose weights are among the parameters at some places."""
    places = {kernel.buffer_map[kernel.params[place]]: place for place in constants}
    shapes = ([tir.op.constant_of(size) for size in each.shape] for each in places)
    if not any(shape[1:-1] == [TAPS, TAPS] for shape in shapes) or traits_of(kernel) is None:
        return None
    owned, stages = root_parts(kernel)
    if not can_move(stages):
        return None
    for at, stage in enumerate(stages):
        if (operands := _operands(stage)) and operands[2] in places:
            result, image, weights = operands
            padding = padding_of(image, stages[:at], stages[at + 1 :]) if image in owned else None
            epilogue = epilogue_of(result, stages[at + 1 :], owned)
            return Convolution(stage, *operands, places[weights], padding, epilogue)
    return None


def _operands(stage: Stmt) -> tuple[Buffer, Buffer, Buffer] | None:
    """Give the result, the image and the weights, if a stage is such a convolution."""
    if (parts := store_of(stage)) is None:
        return None
    extents, store, init = parts
    loads = list(find(store.value, BufferLoad))
    if [each.buffer.ndim for each in loads] != [4, 4, 4] or store.buffer.ndim != 4:
        return None
    result, image, weights = store.buffer, loads[1].buffer, loads[2].buffer
    (n, y, x, k), (_, i, j, c) = store.indices, loads[2].indices
    if len(extents) != 7 or extents.keys() != {n, y, x, k, i, j, c}:
        return None
    if any(each.dtype != "float32" for each in (result, image, weights)):
        return None
    term = image[n, y + i, x + j, c] * weights[k, i, j, c]
    is_same = structural_equal(
        (init, store.value, [extents[each] for each in (k, i, j, c)]),
        (store.replace(value=tir.const(0, "float32")), result[n, y, x, k] + term, [*weights.shape]),
    )
    is_3x3 = all(tir.op.is_constant(extents[each], TAPS) for each in (i, j))
    return (result, image, weights) if is_same and is_3x3 else None
