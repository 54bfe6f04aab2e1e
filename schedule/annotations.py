"""The loop annotations that lowering acts on."""

__all__ = ["REDUCE_LANES"]

REDUCE_LANES = "tirjit.reduce_lanes"
"""On the innermost loop of a sum, product, minimum or maximum: a power of two.

The loop runs that many iterations at a time, each lane with a total of its own.
"""
