"""Dataflow patterns, and rewriting with them."""

from ...ir.relax.rewriting import rewrite_call
from . import pattern
from .pattern import *  # noqa: F403

__all__ = ["pattern", "rewrite_call"]
__all__ += pattern.__all__
