"""The common layers."""

from ....ir.frontend.nn import layers as _layers
from ....ir.frontend.nn.layers import *  # noqa: F403

__all__ = _layers.__all__
