"""The tensor intrinsics that plugins give."""

from collections.abc import Mapping

from .manager import Contribution, plugin_manager
from .specs import IntrinsicSpec

__all__ = ["contributed_intrinsics"]


def contributed_intrinsics() -> Mapping[str, Contribution[IntrinsicSpec]]:
    return plugin_manager().contributions(IntrinsicSpec)
