"""Models and their tensors."""

from ....ir.frontend.nn.module import Module, ModuleDict, ModuleList
from ....ir.frontend.nn.tensor import Parameter, Tensor, get_default_dtype, set_default_dtype

__all__ = [
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "Tensor",
    "get_default_dtype",
    "set_default_dtype",
]
