"""Sorting a graph's nodes. ONNX asks for sorted ones, but tools append theirs at the end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from ...ir.error import InvalidValueError
from .reading import subgraphs

__all__ = ["in_order"]


def _reads(node: Any) -> set[str]:
    """Name a node's inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in (graph for attribute in node.attribute for graph in subgraphs(attribute)):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(each.values.name for each in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        names |= {each.name for each in graph.output}.union(*map(_reads, graph.node)) - own
    return names


def in_order(nodes: Sequence[Any], defined: Container[str]) -> Iterator[Any]:
    """Yield the nodes as they are listed, but hold each back until its inputs have been made."""
    unmade = {name for node in nodes for name in node.output if name and name not in defined}
    waiting: defaultdict[str, list[Any]] = defaultdict(list)
    pending = [(node, _reads(node)) for node in reversed(nodes)]
    while pending:
        node, reads = pending.pop()
        if lacking := reads & unmade:
            waiting[min(lacking)].append((node, lacking))
            continue
        yield node
        unmade.difference_update(node.output)
        for name in node.output:
            pending += reversed(waiting.pop(name, []))
    if waiting:
        raise InvalidValueError(f"`{min(waiting)}` cannot be computed: the nodes form a cycle")
