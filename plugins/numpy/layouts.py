"""Kernels that read and write arrays in the layouts that they have, without copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import tir
from ...ir.tir import PrimFunc

__all__ = ["Layout", "layout_of", "result_layout", "with_layouts"]

Layout = tuple[int, ...] | None
"""Strides in elements. None is for a C-contiguous array, and for any that is copied to one."""


def layout_of(array: Any) -> Layout:
    if not isinstance(array, np.ndarray) or array.flags.c_contiguous:
        return None
    if any(stride <= 0 or stride % array.itemsize for stride in array.strides):
        return None
    return tuple(stride // array.itemsize for stride in array.strides)


def result_layout(shape: tuple[int, ...], inputs: Sequence[Any]) -> Layout:
    """Give Fortran order if the inputs of the result's shape all have it, as a ufunc does.

    With none of that shape, those that it may be a reduction of decide.
    """
    alike = [each for each in inputs if each.shape == shape]
    if not alike and sum(size > 1 for size in shape) > 1:
        alike = [each for each in inputs if _may_reduce_to(each.shape, shape)]
    if not alike or not all(each.flags.f_contiguous and layout_of(each) for each in alike):
        return None
    return tuple(int(np.prod(shape[:axis])) for axis in range(len(shape)))


def _may_reduce_to(whole: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    sizes = iter(whole)
    return all(size in sizes for size in shape if size != 1)


def with_layouts(kernel: PrimFunc, layouts: Sequence[Layout]) -> PrimFunc:
    """Give each parameter's buffer its strides."""
    buffers = (kernel.buffer_map[param] for param in kernel.params)
    strided = {
        buffer: buffer.replace(strides=layout)
        for buffer, layout in zip(buffers, layouts, strict=True)
        if layout
    }
    return tir.substitute(kernel, strided)
