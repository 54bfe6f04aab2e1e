"""`tirjit.tir.stmt` under its newer name."""

from ..tir import stmt as _classic
from ..tir.stmt import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
