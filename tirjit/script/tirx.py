"""The newer name of the TIR dialect."""

from typing import TYPE_CHECKING

from ..ir.script.tir import language
from ..ir.script.tir.language import *  # noqa: F403

if TYPE_CHECKING:  # mypy's `import *` misses the names that a module adds to `__all__` by `+=`.
    from ..ir.tir.vocabulary import *  # noqa: F403

__all__ = language.__all__
__getattr__ = language.__getattr__
