"""Running ONNX models, through ONNX Runtime's interface: `import tirjit.onnx as ort`."""

from .plugins.onnx import environment as _environment
from .plugins.onnx.binding import IOBinding
from .plugins.onnx.environment import *  # noqa: F403
from .plugins.onnx.inference import InferenceSession
from .plugins.onnx.interface import ModelMetadata, NodeArg
from .plugins.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .plugins.onnx.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "install",
]
__all__ += _environment.__all__
__version__ = _environment.get_version_string()


def install() -> None:
    """Make libraries that import `onnxruntime` use tirjit, in this process and its forks.

    Call it before they are imported: a name taken by `from onnxruntime import` stays as it was.
    """
    from .plugins.onnx.installation import install_as_onnxruntime

    install_as_onnxruntime({name: globals()[name] for name in __all__ if name != "install"})
