"""Layout rules: how to call an operator on a first operand whose axes have been permuted.

A rule takes a call's attributes and an `order`, where axis `i` of the permuted operand is axis
`order[i]` of the original. It gives the attributes to change so that the result comes out permuted
in the same way, or None if there are none. The other operands are passed as they are.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ..node import Attributes

__all__ = ["LayoutRule", "axis_attributes", "image_layout", "reduced_axes"]

LayoutRule: TypeAlias = Callable[[Attributes, Sequence[int]], Mapping[str, Any] | None]


def _moved(axes: Any, order: Sequence[int]) -> Any:
    if isinstance(axes, Iterable):
        return [_moved(axis, order) for axis in axes]
    return order.index(int(axes) % len(order))


def axis_attributes(*names: str) -> LayoutRule:
    """Give the rule for an operator that keeps its rank, and whose attributes name some axes."""

    def rule(attrs: Attributes, order: Sequence[int]) -> dict[str, Any] | None:
        if any(attrs[name] is None for name in names):
            return None  # None usually stands for the flattened tensor.
        return {name: _moved(attrs[name], order) for name in names}

    return rule


def reduced_axes(attrs: Attributes, order: Sequence[int]) -> dict[str, Any] | None:
    """The rule for a reduction over `axis`, which keeps its rank only with `keepdims`."""
    return {"axis": attrs.axis and sorted(_moved(attrs.axis, order))} if attrs.keepdims else None


def image_layout(attrs: Attributes, order: Sequence[int]) -> dict[str, Any] | None:
    """The rule for an operator with a `layout` such as NCHW, and perhaps an equal `out_layout`."""
    names = [name for name in ("layout", "out_layout") if name in attrs]
    permuted = "".join(attrs.layout[axis] for axis in order)
    is_channels_last = attrs.layout.startswith("NC") and permuted == f"N{attrs.layout[2:]}C"
    is_kept = all(attrs[name] == attrs.layout for name in names)
    return dict.fromkeys(names, permuted) if is_channels_last and is_kept else None
