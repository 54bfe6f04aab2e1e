"""`tirjit.tir.stmt_functor` under its newer name."""

from ..tir import stmt_functor as _classic
from ..tir.stmt_functor import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
