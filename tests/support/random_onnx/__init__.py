"""Random ONNX graphs for `support.differential`, each as a program that checks itself."""

import random

from support.random_onnx import elementwise, layers, movement
from support.random_onnx.checking import check, drawn
from support.random_onnx.graph import Graph

__all__ = ["FAMILIES", "check", "drawn", "program", "simpler", "warm_up"]

FAMILIES = {**elementwise.FAMILIES, **movement.FAMILIES, **layers.FAMILIES}
"""Functions that add a node or a few to a graph, and how often each is drawn."""

_MOST_TRIES = 60


def _graph(seed):
    draw = random.Random(seed)
    graph, count, tries = Graph(draw), draw.choice([1, 1, 2, 2, 3, 3, 4, 5, 6]), 0
    while not graph.nodes or (len(graph.nodes) < count and tries < _MOST_TRIES):
        (family,) = draw.choices(list(FAMILIES), FAMILIES.values())
        # Several tries, or families with many constraints would be rare.
        any(graph.extend(family) for _ in range(4))
        tries += 1
    return graph


def program(seed):
    graph = _graph(seed)
    return graph.program(graph.nodes)


def simpler(seed):
    """Give the programs of each node with those that it depends on."""
    graph = _graph(seed)
    return map(graph.program, sorted(map(graph.ancestry, graph.nodes), key=len))


def warm_up():
    text = """<ir_version: 10, opset_import: ["": 18]>
        g (float[1, 2, n, 5] x) => (float[1, 2, ?, 3] y) { c = Conv(x, w) y = Softmax(c) }"""
    check(text, {"x": drawn("float32", (1, 2, 4, 5), 0)}, {"w": drawn("float32", (2, 2, 3, 3), 1)})
    from onnx.reference.ops import _op_list

    _op_list.load_op("", "Add", 18)
