"""From ONNX to Relax."""

from ...plugins.onnx.importer import from_onnx

__all__ = ["from_onnx"]
