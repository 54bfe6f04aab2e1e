"""The operators. Each is one `te` function, which Relax and `topi` both offer."""

from importlib import import_module

from .definition import Family, Measured, Operator, Scalar, Shape, Trait

__all__ = [
    "GENERAL",
    "NEURAL",
    "Family",
    "Measured",
    "Operator",
    "Scalar",
    "Shape",
    "Trait",
    "builtin_operators",
]

# The files that define operators, each in a `Family` called `OPERATORS`.
GENERAL = (
    "elementwise",
    "linear_algebra",
    "statistical",
    "sorting",
    "manipulate",
    "indexing",
    "create",
)
"""`topi` offers these too."""
_RELAX_ONLY = ("dynamic", "quantization")
NEURAL = (
    "nn.activations",
    "nn.attention",
    "nn.convolution",
    "nn.losses",
    "nn.normalization",
    "nn.padding",
    "nn.pooling",
    "nn.resize",
)


def builtin_operators(files: tuple[str, ...] = GENERAL + _RELAX_ONLY + NEURAL) -> list[Operator]:
    """Load the definitions, which a program of kernels alone never needs."""
    return [each for file in files for each in import_module(f"{__name__}.{file}").OPERATORS]
