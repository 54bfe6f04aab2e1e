"""NumPy arrays that suit kernels."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from .error import WorkspaceError

__all__ = ["aligned_empty"]

_ALIGNMENT = 64


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Give an uninitialized NumPy array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    try:
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    except (MemoryError, ValueError):
        raise WorkspaceError(f"cannot allocate {size} bytes for a {dtype} array {shape}") from None
