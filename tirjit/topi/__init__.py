"""The operators as functions of `te` tensors, under the names that TVM's `topi` gives them."""

from typing import TYPE_CHECKING, Any

from ..ir.operators.topi import VIEWS
from ..ir.te.operators import for_users
from . import image, nn

globals().update(for_users(VIEWS))
__all__ = ["image", "nn"]
__all__ += VIEWS

if TYPE_CHECKING:  # The names come from a table.

    def __getattr__(name: str) -> Any: ...
