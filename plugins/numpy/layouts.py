"""How real arrays lie in memory, so that a kernel can use them where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ...backends import dlpack
from ...backends.tensor import as_numpy

__all__ = [
    "as_complex",
    "as_pairs",
    "element_stride",
    "is_array",
    "is_like_fortran",
    "layout_of",
    "offset_in",
    "same_view",
    "span_of",
]

Plain = NDArray[Any]


def is_array(value: object) -> bool:
    """A subclass with arithmetic of its own, such as a masked array or a matrix, is none."""
    if isinstance(value, np.ndarray):
        is_plain = type(value).__array_ufunc__ is np.ndarray.__array_ufunc__
        return is_plain and value.__array_priority__ <= 0
    return dlpack.is_exporter(value) and not isinstance(value, type)


def layout_of(array: Plain) -> str:
    if array.flags.forc:
        return "C" if array.flags.c_contiguous else "F"
    is_usable = all(stride > 0 and not stride % array.itemsize for stride in array.strides)
    return "strided" if is_usable else "copied"


def as_pairs(array: Any) -> Plain:
    """View complex numbers as their parts, along one more axis."""
    plain = as_numpy(array, "an argument")
    if plain.dtype.kind != "c":
        raise TypeError("the array is not complex")
    return plain[..., None].view(plain.real.dtype)


def as_complex(pairs: Plain) -> Plain:
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


def same_view(first: Any, second: Any) -> bool:
    faces = [as_numpy(each, "an argument").__array_interface__ for each in (first, second)]
    return faces[0] == faces[1]


def span_of(*arrays: Any) -> Plain:
    """View all the memory from the first element of some overlapping arrays to the last."""
    plain = sorted((as_numpy(each, "an argument") for each in arrays), key=byte_bounds)
    first, (start, stop) = plain[0], byte_bounds(plain[0])
    for each in plain:
        low, high = byte_bounds(each)
        distances = (low - start, *each.strides)
        if each.dtype != first.dtype or low >= stop or any(e % first.itemsize for e in distances):
            raise TypeError("the arguments overlap, but not element by element")
        stop = max(stop, high)
    # It must be reached from a writable array, and so may start before that array does.
    owner = next((each for each in plain if each.flags.writeable), first)
    lead = (owner.ctypes.data - start) // owner.itemsize
    origin = as_strided(owner, (lead + 1,), (-owner.itemsize,))[-1:]
    return as_strided(origin, ((stop - start) // owner.itemsize,), (owner.itemsize,))


def offset_in(span: Plain, array: Any) -> int:
    return int(as_numpy(array, "an argument").ctypes.data - span.ctypes.data) // span.itemsize


def element_stride(array: Any, axis: int) -> int:
    plain = as_numpy(array, "an argument")
    return plain.strides[axis] // plain.itemsize


def is_like_fortran(shape: tuple[int, ...], inputs: Sequence[Plain]) -> bool:
    """Tell whether the inputs of a shape are all in Fortran order, or those that reduce to it."""
    alike = [each for each in inputs if each.shape == shape]
    if not alike and sum(size > 1 for size in shape) > 1:
        alike = [each for each in inputs if _may_reduce_to(each.shape, shape)]
    return bool(alike) and all(layout_of(each) == "F" for each in alike)


def _may_reduce_to(whole: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    sizes = iter(whole)
    return all(size in sizes for size in shape if size != 1)
