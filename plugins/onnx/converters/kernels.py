"""For converters of operators that no Relax operators express well."""

from collections.abc import Callable
from typing import Any

from ..node import Node

__all__ = ["computed"]


def computed(node: Node, compute: Callable[..., Any], *tensors: Any) -> Any:
    """Emit a `te` function of some tensors as a kernel. It may close over symbolic sizes."""
    graph = node.graph
    return graph.bind(graph.call_te(compute, *map(graph.materialized, tensors)))
