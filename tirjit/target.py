"""What to build for."""

from .ir.target import Target, TargetKind

__all__ = ["Target", "TargetKind"]
