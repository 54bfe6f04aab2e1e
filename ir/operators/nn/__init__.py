"""The operators of neural networks: `relax.nn` and `relax.image`."""

from . import activations, attention, convolution, losses, normalization, padding, pooling, resize

__all__ = ["OPERATORS"]

OPERATORS = (
    *activations.OPERATORS,
    *attention.OPERATORS,
    *convolution.OPERATORS,
    *losses.OPERATORS,
    *normalization.OPERATORS,
    *padding.OPERATORS,
    *pooling.OPERATORS,
    *resize.OPERATORS,
)
