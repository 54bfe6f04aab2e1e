"""How large a kernel may be. Past a limit, compiling would take hours or overflow the stack."""

from __future__ import annotations

from typing import NamedTuple

from ..error import LimitError
from ..node import Node
from ..traversal import summary
from .expr import PrimExpr
from .stmt import For, While

__all__ = ["MOST_COPIES", "MOST_NODES", "Measure", "check_limits", "measure"]

MOST_NODES = 200_000
MOST_COPIES = 10_000
"""Of one statement, by loops over Python sequences."""
DEEPEST_NODE = 2_500
DEEPEST_LOOP = 128
MOST_LANES = 1_024


class Measure(NamedTuple):
    nodes: int
    """A node counts each time that it is used, since it is compiled each time."""
    depth: int
    loops: int
    """The depth of the deepest nest."""
    lanes: int


_LIMITS = Measure(MOST_NODES, DEEPEST_NODE, DEEPEST_LOOP, MOST_LANES)
_COMPLAINTS = (
    "has {:,} operations and operands, and the limit is {:,}\n"
    "Use a loop for what repeats, and a variable or a stage for a value that is used twice.",
    "is nested {:,} levels deep, and the limit is {:,}\n"
    "Each operator of a chain, each `elif` and each variable of a body is a level. Use a loop.",
    "has {:,} nested loops, and the limit is {:,}\nFuse some of them.",
    "has a vector of {:,} lanes, and the limit is {:,}\nUse a loop over shorter vectors.",
)


def measure(root: Node) -> Measure:
    return summary(root, "_measure", _combined)


def _combined(node: Node, parts: list[Measure]) -> Measure:
    nodes = depth = loops = 0
    lanes = node.dtype.lanes if isinstance(node, PrimExpr) else 1
    for part in parts:
        nodes, depth = nodes + part.nodes, max(depth, part.depth)
        loops, lanes = max(loops, part.loops), max(lanes, part.lanes)
    return Measure(nodes + 1, depth + 1, loops + isinstance(node, For | While), lanes)


def check_limits(node: Node, subject: str, *, is_finished: bool = True) -> None:
    """Refuse what is too large. This must come before any walk, which might never end.

    The nodes of an unfinished value are not counted, since those that it shares have no names yet.
    """
    size = measure(node) if is_finished else measure(node)._replace(nodes=0)
    for amount, limit, complaint in zip(size, _LIMITS, _COMPLAINTS, strict=True):
        if amount > limit:
            shown = min(amount, 10**18)  # Doubling a few thousand times gives too many digits.
            raise LimitError(f"{subject} {complaint.format(shown, limit)}", node.span)
