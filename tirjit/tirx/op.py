"""`tirjit.tir.op` under its newer name."""

from ..tir import op as _classic
from ..tir.op import *  # noqa: F403

__all__: list[str] = []
__all__ += _classic.__all__
