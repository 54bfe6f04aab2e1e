"""From lowered IR to something callable."""

from .build import build_interpreted, build_native
from .module import Module
from .target import CPU_KINDS, Target

__all__ = ["CPU_KINDS", "Module", "Target", "build_interpreted", "build_native"]
