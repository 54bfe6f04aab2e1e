"""Why some code cannot be part of a kernel."""

from ...ir.error import BoundsError, InvalidTypeError, InvalidValueError, TirjitError
from ...ir.span import Span

__all__ = ["Boundary", "TooLong", "Unsupported", "UnsupportedSyntax", "Varies"]


class Unsupported(Exception):
    """The code is to be handed back to Python, where it gives NumPy's result or NumPy's error."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.span: Span | None = None
        self.is_nested = False
        """It arose in a function that was followed, of which other parts may still compile."""
        self.is_in_te = False
        """It arose in a call of `te`, which Python cannot make on real arrays."""
        self.is_final = False
        """No part of that function is worth compiling by itself."""
        self.is_conditional = False
        """It arose in code that this call may never reach."""

    def refusal(self, advice: str = "Without `strict`, this runs in Python.") -> TirjitError:
        """Give the error for a caller that may not hand anything back."""
        if isinstance(self.__cause__, IndexError) and not self.is_conditional:
            return BoundsError(str(self.__cause__), self.span)
        if isinstance(self.__cause__, ValueError):
            return InvalidValueError(str(self.__cause__), self.span)
        return InvalidTypeError(
            self.reason if self.is_in_te else f"{self.reason}\n{advice}", self.span
        )


class Varies(Unsupported):
    """Something must be constant, and might be if a loop were unrolled or a branch decided."""


class Boundary(Unsupported):
    """The code belongs to a loop or a branch that Python runs, for a reason known already."""


class TooLong(Unsupported):
    """Evaluating the code takes far longer than running it would, so it is tried only once."""


class UnsupportedSyntax(Unsupported):
    """Python cannot take over in the middle of such a function."""

    def refusal(self, advice: str = "") -> TirjitError:
        advice = "Move it into a function of its own, whose call is then handed back."
        return InvalidTypeError(f"{self.reason}\n{advice}", self.span)
