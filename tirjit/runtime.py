"""What a built program needs to run: modules, arrays and devices."""

from .backends.library import load_module
from .backends.module import Module
from .backends.tensor import NDArray, array, empty, from_dlpack
from .backends.timing import BenchmarkResult
from .ir.dtype import DataType
from .ir.relax import ShapeTuple
from .ir.target import Device, cpu, device

__all__ = [
    "BenchmarkResult",
    "DataType",
    "Device",
    "Executable",
    "Module",
    "NDArray",
    "ShapeTuple",
    "Tensor",
    "cpu",
    "device",
    "empty",
    "from_dlpack",
    "load_module",
    "tensor",
]

# TVM's newer spellings.
Executable = Module
Tensor = NDArray
tensor = array
