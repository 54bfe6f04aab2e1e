"""The image operators as functions of `te` tensors."""

from typing import TYPE_CHECKING, Any

from ..ir.operators.nn.topi import IMAGE_VIEWS
from ..ir.te.operators import for_users

globals().update(for_users(IMAGE_VIEWS))
__all__ = list(IMAGE_VIEWS)

if TYPE_CHECKING:  # The names come from a table.

    def __getattr__(name: str) -> Any: ...
