"""Models written as Python classes, in the manner of PyTorch, and exported to Relax."""

from .exporter import detach_params

__all__ = ["detach_params"]
