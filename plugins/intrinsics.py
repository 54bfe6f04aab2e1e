"""The tensor intrinsics that plugins give."""

from .manager import Contribution, plugin_manager
from .specs import IntrinsicSpec

__all__ = ["contributed_intrinsics"]


def contributed_intrinsics() -> dict[str, Contribution[IntrinsicSpec]]:
    return plugin_manager().contributions(IntrinsicSpec)
