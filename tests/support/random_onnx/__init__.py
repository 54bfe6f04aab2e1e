"""Random ONNX graphs for `support.differential`, each as a program that checks itself."""

import random

from onnx import helper
from onnx.reference import ReferenceEvaluator

from support.random_onnx import elementwise, idioms, layers, movement
from support.random_onnx.checking import check, drawn
from support.random_onnx.graph import Graph

__all__ = ["FAMILIES", "check", "drawn", "graph_of", "program", "simpler", "warm_up"]

FAMILIES = {**elementwise.FAMILIES, **movement.FAMILIES, **layers.FAMILIES, **idioms.FAMILIES}
"""Functions that add a node or a few to a graph, and how often each is drawn."""

_MOST_TRIES = 60


def graph_of(seed, first=FAMILIES, fed_share=0):
    """`first` are the families of the first node."""
    draw = random.Random(seed)
    graph, count, tries = Graph(draw, fed_share), draw.choice([1, 1, 2, 2, 3, 3, 4, 5, 6]), 0
    while not graph.nodes or (len(graph.nodes) < count and tries < _MOST_TRIES):
        families = FAMILIES if graph.nodes else first
        (family,) = draw.choices(list(families), families.values())
        # Several tries, or families with many constraints would be rare.
        any(graph.extend(family) for _ in range(4 if graph.nodes else 12))
        tries += 1
    return graph


def program(seed):
    graph = graph_of(seed)
    return graph.program(graph.nodes)


def simpler(seed):
    """Give the programs of each node with those that it depends on."""
    graph = graph_of(seed)
    return map(graph.program, sorted(map(graph.ancestry, graph.nodes), key=len))


def warm_up():
    text = """<ir_version: 10, opset_import: ["": 18]>
        g (float[1, 2, n, 5] x) => (float[1, 2, ?, 3] y) { c = Conv(x, w) y = Softmax(c) }"""
    check(text, {"x": drawn("float32", (1, 2, 4, 5), 0)}, {"w": drawn("float32", (2, 2, 3, 3), 1)})
    ReferenceEvaluator(helper.make_node("Neg", ["x"], ["y"]))  # It loads all its operators.
