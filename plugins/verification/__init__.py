"""Finding the pass that changes a program's answer, by running the program on both sides of it."""

from .instrument import UncheckedWarning, VerifyResults

__all__ = ["UncheckedWarning", "VerifyResults"]
