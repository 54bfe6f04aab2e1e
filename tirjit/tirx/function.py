"""`tirjit.tir.function` under its newer name."""

from ..tir import function as _classic
from ..tir.function import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
