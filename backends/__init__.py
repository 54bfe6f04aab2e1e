"""From lowered IR to something callable."""

from ..ir.target import CPU_KINDS, Target
from .build import build_interpreted, build_native
from .module import Module

__all__ = ["CPU_KINDS", "Module", "Target", "build_interpreted", "build_native"]
