"""Functions that build calls of operators. Those of plugins appear here too."""

from typing import Any

from ...ir.relax import builtins as _builtins
from ...ir.relax.builtins import *  # noqa: F403
from ...ir.relax.operator_functions import builtin_functions, linear, registered_function
from . import image, nn

__all__ = ["image", "linear", "nn"]
__all__ += _builtins.__all__

globals().update(_functions := builtin_functions("relax"))
__all__ += _functions


def __getattr__(name: str) -> Any:
    return registered_function("relax", name)
