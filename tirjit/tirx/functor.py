"""`tirjit.tir.functor` under its newer name."""

from ..tir import functor as _classic
from ..tir.functor import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
