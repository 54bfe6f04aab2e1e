"""TensorIR under TVM's newer name for it."""

from typing import TYPE_CHECKING

from . import tir
from ._aliases import register_aliases
from .tir import *  # noqa: F403

if TYPE_CHECKING:  # mypy's `import *` misses the names that a module adds to `__all__` by `+=`.
    from .ir.tir.vocabulary import *  # noqa: F403
    from .tir.expr import *  # noqa: F403
    from .tir.function import *  # noqa: F403
    from .tir.stmt import *  # noqa: F403

__all__: list[str] = []
__all__ += tir.__all__

register_aliases(__name__)
