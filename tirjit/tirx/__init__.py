"""TensorIR under TVM's newer name for it."""

from .. import tir
from ..tir import *  # noqa: F403

__all__: list[str] = []
__all__ += tir.__all__
