"""Arrays for kernels. NumPy's own arrays serve as well."""

from .backends.tensor import NDArray, array, empty, from_dlpack
from .ir.target import Device, cpu, device

__all__ = ["Device", "NDArray", "array", "cpu", "device", "empty", "from_dlpack"]
