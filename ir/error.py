"""Every error that tirjit raises."""

from collections.abc import Iterable
from typing import Any

from .span import Span
from .terminal import printable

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


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Give a line to add to an error about an unknown name, if a known one is like it."""
    from difflib import get_close_matches  # Only an error pays for this import.

    return "".join(f"\nDid you mean `{n}`?" for n in get_close_matches(name, [*known], 1, cutoff))


class TirjitError(RuntimeError):
    """The base of all our errors.

    The first line of a message gives the cause, and later lines a way forward. With a span, the
    user's line is shown between the two.
    """

    def __init__(self, message: str = "", span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        return printable(self.span.render(self.message) if self.span else str(self.message))


TVMError = TirjitError


class InternalError(TirjitError):
    """A fault in tirjit itself."""


class DiagnosticError(TirjitError):
    """A mistake in a script."""


class VerificationError(TirjitError):
    """A malformed program."""


class LimitError(TirjitError):
    """A program that is too large or too deeply nested to compile."""


class ScheduleError(TirjitError):
    """A refused scheduling step. The schedule is as it was before."""


class PassError(TirjitError):
    """A pass that raised, or that broke the program."""


class ResultChangedError(PassError):
    """A pass after which a function gives another answer, with all that it takes to see that."""

    pass_name: str
    distribution: str | None
    function: str
    inputs: dict[str, Any]
    """The arguments, in order, by the names of the parameters."""
    expected: dict[str, Any]
    """Each array as the call left it, and `"result"`."""
    actual: dict[str, Any]
    """The same after the pass. It is empty if the function no longer runs."""
    before: Any
    after: Any
    """The module that the pass was given, and the one that it gave."""


class PluginError(TirjitError):
    """Plugins that cannot be assembled."""


class InvalidTypeError(TirjitError, TypeError):
    """An argument or operand of the wrong kind or dtype, or a wrong number of them."""


class InvalidValueError(TirjitError, ValueError):
    """An argument of the right kind with a wrong value, shape or place in memory."""


class MissingNameError(TirjitError, KeyError):
    """A lookup of a name that nothing has."""


class BoundsError(TirjitError, IndexError):
    """An access outside its buffer, found while building or while running."""


class KernelAssertionError(TirjitError, AssertionError):
    """An `assert` in a kernel that did not hold."""


class WorkspaceError(TirjitError, MemoryError):
    """A kernel's buffer that could not be allocated."""
