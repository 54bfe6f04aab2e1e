"""Layers over plain Relax variables."""

from ...ir.frontend.nn import testing as _testing
from ...ir.frontend.nn.testing import *  # noqa: F403

__all__ = _testing.__all__
