"""`tirjit.tir.transform` under its newer name."""

from ..tir import transform as _classic
from ..tir.transform import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
