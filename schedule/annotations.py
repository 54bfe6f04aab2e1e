"""The loop annotations that lowering acts on."""

__all__ = ["LONE_ROW_SUMS", "REDUCE_LANES"]

LONE_ROW_SUMS = "tirjit.lone_row_sums"
"""On the depth loop of a product's register tile, if the product may have just one row: 1 or 2.

A symbolic number of rows gets a copy of the tile for that case. With 2, such a tile adds up its
even and its odd steps apart, so that it does not wait for each multiply-add before the next.
"""

REDUCE_LANES = "tirjit.reduce_lanes"
"""On the innermost loop of a sum, product, minimum or maximum: a power of two.

The loop runs that many iterations at a time, each lane with a total of its own.
"""
