"""Dataflow patterns."""

from ...ir.relax import pattern_shorthands, patterns
from ...ir.relax.pattern_shorthands import *  # noqa: F403
from ...ir.relax.patterns import *  # noqa: F403

__all__: list[str] = []
__all__ += patterns.__all__
__all__ += pattern_shorthands.__all__
