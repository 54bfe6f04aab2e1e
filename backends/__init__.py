"""From lowered IR to something callable."""

from ..ir.target import CPU_KINDS, Target
from .build import build_interpreted, build_native
from .module import Library, Module, library as _library

__all__ = ["CPU_KINDS", "Module", "Target", "build_interpreted", "build_native"]


@_library.install
def _load_library() -> Library:
    from . import library

    return library
