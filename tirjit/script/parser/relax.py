"""The Relax dialect, under its longer name."""

from ...ir.relax.builtins import *  # noqa: F403
from ...ir.script.relax import language
from ...ir.script.relax.language import *  # noqa: F403

__all__ = language.__all__
__getattr__ = language.__getattr__
