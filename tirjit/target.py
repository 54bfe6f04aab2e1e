"""What to build for."""

from .backends.target import Target, TargetKind

__all__ = ["Target", "TargetKind"]
