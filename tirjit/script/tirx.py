"""The newer name of the TIR dialect."""

from ..ir.script.tir import language
from ..ir.script.tir.language import *  # noqa: F403

__all__ = language.__all__
__getattr__ = language.__getattr__
