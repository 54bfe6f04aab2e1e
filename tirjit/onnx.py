"""Running ONNX models, through ONNX Runtime's interface: `import tirjit.onnx as ort`."""

from .plugins.onnx import options as _options
from .plugins.onnx.inference import InferenceSession
from .plugins.onnx.interface import ModelMetadata, NodeArg
from .plugins.onnx.options import *  # noqa: F403

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]
__all__ += _options.__all__
