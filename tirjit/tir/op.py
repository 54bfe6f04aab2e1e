"""Operators on TIR expressions."""

from ..ir.tir import vocabulary
from ..ir.tir.vocabulary import *  # noqa: F403

__all__ = vocabulary.__all__
