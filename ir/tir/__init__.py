"""TensorIR: the nodes of kernels, and the tools that all rewrites of them share."""

from . import buffer, expr, function, intrinsics, op, stmt, variables
from .buffer import *  # noqa: F403
from .expr import *  # noqa: F403
from .function import *  # noqa: F403
from .stmt import *  # noqa: F403
from .variables import *  # noqa: F403

__all__ = ["intrinsics", "op"]
__all__ += buffer.__all__
__all__ += expr.__all__
__all__ += function.__all__
__all__ += stmt.__all__
__all__ += variables.__all__
