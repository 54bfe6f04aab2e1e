"""Instruments: objects that a `PassContext` tells of each pass that runs under it."""

from .ir.instrument import (
    DumpIR,
    PassInstrument,
    PassObserver,
    PassPrintingInstrument,
    PassRecord,
    PassRecorder,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
    PrintDiffs,
    VerifyWellFormed,
    pass_instrument,
    script_diff,
)
from .plugins.verification.instrument import UncheckedWarning, VerifyResults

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
