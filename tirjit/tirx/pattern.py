"""`tirjit.tir.pattern` under its newer name."""

from ..tir import pattern as _classic
from ..tir.pattern import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
