"""Which methods of a model to export, and with what arguments."""

from ....ir.frontend.nn.spec import Int, MethodSpec, ModuleSpec, Tensor, Tuple

__all__ = ["Int", "MethodSpec", "ModuleSpec", "Tensor", "Tuple"]
