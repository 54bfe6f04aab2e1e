"""Building Relax functions a binding at a time."""

from ..ir.relax import BlockBuilder

__all__ = ["BlockBuilder"]
