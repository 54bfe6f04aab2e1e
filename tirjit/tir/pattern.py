"""Recognizing pieces of TIR, and putting intrinsics in their place."""

from ..ir.tir import pattern
from ..ir.tir.masks import without_masks
from ..ir.tir.pattern import *  # noqa: F403
from ..passes.micro_kernels import call_intrinsic

__all__ = ["call_intrinsic", "without_masks"]
__all__ += pattern.__all__
