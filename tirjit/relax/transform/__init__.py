"""The Relax passes."""

from . import transform
from .transform import *  # noqa: F403

__all__ = ["transform"]
__all__ += transform.__all__
