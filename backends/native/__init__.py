"""Lowered PrimFuncs to machine code. Numba is imported only when code is first loaded.

`emit` writes Python with the intrinsics of `language`. `frontend` has Numba turn that into LLVM IR,
`compiler` makes object code of it, `cache` keeps that on disk, and `loader` links it to `runtime`.
"""

from .cpu import host_cpu
from .loader import link, link_runtime, listing, load, load_all
from .source import HEADER_SLOTS, ExternSignature, Failure, KernelSource

__all__ = [
    "HEADER_SLOTS",
    "ExternSignature",
    "Failure",
    "KernelSource",
    "host_cpu",
    "link",
    "link_runtime",
    "listing",
    "load",
    "load_all",
]
