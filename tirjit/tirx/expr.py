"""`tirjit.tir.expr` under its newer name."""

from ..tir import expr as _classic
from ..tir.expr import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
