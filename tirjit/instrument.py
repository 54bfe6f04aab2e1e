"""Instruments: objects that a `PassContext` tells of each pass that runs under it."""

from .ir import instrument as _instrument
from .ir.instrument import *  # noqa: F403
from .plugins.verification.instrument import UncheckedWarning, VerifyResults

__all__ = ["UncheckedWarning", "VerifyResults"]
__all__ += _instrument.__all__
