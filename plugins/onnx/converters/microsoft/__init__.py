"""Converters for the `com.microsoft` operators that ONNX Runtime's own tools write.

They are defined by standard operators, and so reach the same kernels as the graphs they replace.
"""

from . import attention, blocks, fused, quantization, rotary  # noqa: F401  (They fill the table.)

__all__: list[str] = []
