"""Running ONNX models, through ONNX Runtime's interface."""

from .plugins.onnx.inference import InferenceSession

__all__ = ["InferenceSession"]
