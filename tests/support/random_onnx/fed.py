"""Random graphs whose settings are mostly inputs, and whose first node has sizes from data."""

from support.random_onnx import graph_of, layers, movement, warm_up

__all__ = ["program", "simpler", "warm_up"]


def nonzero(g):
    g.add("NonZero", g.operand("NonZero", range(1, 4), dtypes=["bool", "int32", "uint8"]))


def unique(g):
    x = g.operand("Unique", range(1, 4), dtypes=["int64", "int8", "float32"], bounds=(0, 2))
    axis = g.maybe(g.axis(x.rank))
    g.add("Unique", x, axis=axis, sorted=g.flag(), outputs=g.draw.randint(1, 4))


def selection(g):
    x = g.operand("Compress", range(1, 5))
    axis = g.axis(x.rank)
    g.add("Compress", x, g.new("bool", [x.shape[axis]], fed=1), axis=axis)


_FIRST = {
    **{nonzero: 1, unique: 2, selection: 5, layers.resize: 2, movement.slicing: 5},
    **{movement.reshape: 3, movement.repetition: 2, movement.pad: 2, movement.split: 1},
    **{movement.crop: 0.5, movement.one_hot: 0.5, movement.sequence: 1},
}


def _graph(seed):
    return graph_of(seed, _FIRST, fed_share=0.7)


def program(seed):
    graph = _graph(seed)
    return graph.program(graph.nodes)


def simpler(seed):
    graph = _graph(seed)
    return map(graph.program, sorted(map(graph.ancestry, graph.nodes), key=len))
