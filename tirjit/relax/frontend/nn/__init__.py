"""Models written as Python classes. The functions of `op` are here too."""

from ....ir.frontend.nn.layers import *  # noqa: F403
from . import core, modules, op, spec
from .core import *  # noqa: F403

__all__ = ["core", "modules", "op", "spec"]

globals().update({name: getattr(op, name) for name in op.__all__})
__all__ += op.__all__
__all__ += core.__all__
__all__ += modules.__all__
