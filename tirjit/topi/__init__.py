"""The operators as functions of `te` tensors, under the names that TVM's `topi` gives them."""

from ..ir.operators import BUILTIN_OPERATORS

_definitions = {
    each.compute.__name__: each.compute for each in BUILTIN_OPERATORS if each.name.count(".") == 1
}
globals().update(_definitions)
__all__ = list(_definitions)
