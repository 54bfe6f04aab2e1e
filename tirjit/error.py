"""The errors that tirjit raises."""

from .ir.error import (
    BoundsError,
    DiagnosticError,
    InternalError,
    InvalidTypeError,
    InvalidValueError,
    KernelAssertionError,
    LimitError,
    MissingNameError,
    PassError,
    PluginError,
    ResultChangedError,
    ScheduleError,
    TirjitError,
    TVMError,
    VerificationError,
    WorkspaceError,
)

__all__ = [
    "BoundsError",
    "DiagnosticError",
    "InternalError",
    "InvalidTypeError",
    "InvalidValueError",
    "KernelAssertionError",
    "LimitError",
    "MissingNameError",
    "PassError",
    "PluginError",
    "ResultChangedError",
    "ScheduleError",
    "TVMError",
    "TirjitError",
    "VerificationError",
    "WorkspaceError",
]
