"""The errors that tirjit raises."""

from .ir import error as _error
from .ir.error import *  # noqa: F403

__all__: list[str] = []
__all__ += _error.__all__
