"""TensorIR under TVM's newer name for it."""

from . import tir
from ._aliases import register_aliases
from .tir import *  # noqa: F403

__all__: list[str] = []
__all__ += tir.__all__

register_aliases(__name__)
