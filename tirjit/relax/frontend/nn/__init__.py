"""Models written as Python classes. The functions of `op` are here too."""

from ....ir.frontend.nn.layers import (
    GELU,
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    Embedding,
    GroupNorm,
    Identity,
    LayerNorm,
    Linear,
    ReLU,
    RMSNorm,
    SiLU,
)
from ....ir.frontend.nn.module import Module, ModuleDict, ModuleList
from ....ir.frontend.nn.tensor import Parameter, Tensor, get_default_dtype, set_default_dtype
from . import core, modules, op, spec

__all__ = [
    "GELU",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "Embedding",
    "GroupNorm",
    "Identity",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "SiLU",
    "Tensor",
    "core",
    "get_default_dtype",
    "modules",
    "op",
    "set_default_dtype",
    "spec",
]

globals().update({name: getattr(op, name) for name in op.__all__})
__all__ += op.__all__
