"""Running ONNX models, through ONNX Runtime's interface: `import tirjit.onnx as ort`."""

from .plugins.onnx.inference import InferenceSession
from .plugins.onnx.interface import ModelMetadata, NodeArg
from .plugins.onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
