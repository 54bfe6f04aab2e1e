"""The functions of a model's tensors."""

from ....ir.frontend.nn import op as _functions

globals().update({name: getattr(_functions, name) for name in _functions.__all__})
__all__ = list(_functions.__all__)
