"""Instruments: objects that a `PassContext` tells of each pass that runs under it."""

from .ir.instrument import *  # noqa: F403
from .plugins.verification.instrument import UncheckedWarning, VerifyResults

# ruff: noqa: F405
__all__ = [
    "DumpIR",
    "PassInstrument",
    "PassObserver",
    "PassPrintingInstrument",
    "PassRecord",
    "PassRecorder",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "PrintDiffs",
    "UncheckedWarning",
    "VerifyResults",
    "VerifyWellFormed",
    "pass_instrument",
    "script_diff",
]
