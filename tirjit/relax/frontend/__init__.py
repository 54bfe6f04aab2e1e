"""Ways into Relax."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...ir.frontend.nn import detach_params
from . import nn

if TYPE_CHECKING:
    from . import builder, onnx

__all__ = ["builder", "detach_params", "nn", "onnx"]


def __getattr__(name: str) -> Any:
    """Load a submodule only for a program that uses it."""
    if name not in ("builder", "onnx"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f".{name}", __name__)
