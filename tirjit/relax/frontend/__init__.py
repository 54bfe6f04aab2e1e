"""Ways into Relax."""

from ...ir.frontend import detach_params
from . import nn

__all__ = ["detach_params", "nn"]
