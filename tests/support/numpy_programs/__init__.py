"""Programs as scientists write them for NumPy, each with a version in plain loops for Numba.

They are written with no thought for the compiler: do not reword one to make it compile or run fast.
"""

from . import (
    bits,
    dynamic_programming,
    fluids,
    fractals,
    histograms,
    images,
    linear_algebra,
    n_body,
    neural_networks,
    recurrences,
    sparse,
    statistics,
    stencils,
)
from .registry import FULL, PROGRAMS, TINY, Program

__all__ = [
    "FULL",
    "PROGRAMS",
    "TINY",
    "Program",
    "bits",
    "dynamic_programming",
    "fluids",
    "fractals",
    "histograms",
    "images",
    "linear_algebra",
    "n_body",
    "neural_networks",
    "recurrences",
    "sparse",
    "statistics",
    "stencils",
]
