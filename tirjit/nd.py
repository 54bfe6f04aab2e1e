"""Arrays for kernels. NumPy's own arrays serve as well."""

from .backends.target import Device, cpu, device
from .backends.tensor import NDArray, array, empty, from_dlpack

__all__ = ["Device", "NDArray", "array", "cpu", "device", "empty", "from_dlpack"]
