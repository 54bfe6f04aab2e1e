"""Small helpers for building example graphs."""

from . import nn

__all__ = ["nn"]
