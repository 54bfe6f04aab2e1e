"""The built-in converters. Each gives plain operators in ONNX's layout, and optimizes nothing."""

from ..node import CONVERTERS
from . import (  # noqa: F401  (They fill the table.)
    arithmetic,
    attention,
    control,
    creation,
    determinant,
    fourier,
    indexing,
    layout,
    microsoft,
    neural,
    quantization,
    randomness,
    recurrent,
    reductions,
    regions,
    resize,
    sampling,
    sequences,
    windows,
)

__all__ = ["CONVERTERS"]
