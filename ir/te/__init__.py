"""Tensor expressions: kernels described by what each element is."""

from . import reduction, tensor
from .prim_func import create_prim_func
from .reduction import *  # noqa: F403
from .tensor import *  # noqa: F403

__all__ = ["create_prim_func"]
__all__ += reduction.__all__
__all__ += tensor.__all__
