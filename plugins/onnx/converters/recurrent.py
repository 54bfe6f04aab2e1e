"""Converters for `RNN`, `GRU` and `LSTM`.

The inputs of all steps are multiplied by their weights at once. Only the products with the
hidden state are left in the loop.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ....ir.error import InvalidValueError
from ....ir.frontend.control import loop
from ....ir.frontend.sizes import Size
from ....ir.relax import const
from ..node import Node, converts
from .indexing import sliced
from .layout import reshaped

__all__: list[str] = []

_Activation = Callable[[Any], Any]
_Step = Callable[[Any, list[Any]], list[Any]]
"""From the projected input of a step and the states, to the next states."""

_PARAMETERS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(("relu", "tanh", "sigmoid", "softsign", "softplus"), ()),
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (None, None),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
}
"""The defaults of each activation's alpha and beta, as far as it takes them."""


def _activated(node: Node, name: str, parameters: list[float], x: Any) -> Any:
    call, numbers = node.call, list(map(node.number, parameters))
    match name:
        case "tanh" | "sigmoid":
            return call(name, x)
        case "softsign":
            return call("divide", x, call("add", call("abs", x), node.number(1)))
        case "affine":
            return call("add", call("multiply", x, numbers[0]), numbers[1])
        case "scaledtanh":
            return call("multiply", call("tanh", call("multiply", x, numbers[1])), numbers[0])
        case "thresholdedrelu":
            return call("where", call("less", x, numbers[0]), node.number(0), x)
    return call(f"nn.{name}", x, *parameters)


def _activations(node: Node, defaults: list[str], directions: int) -> Iterator[_Activation]:
    """Give those of each direction in turn. Each takes the next alpha and beta, if it has any."""
    names, count = node.attribute("activations", defaults * directions), len(defaults) * directions
    if len(names) not in (count, 2 * len(defaults)):
        raise InvalidValueError(f"it takes {count} activation(s), not {names}")
    given = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    for name in names[:count]:
        if name.lower() not in _PARAMETERS:
            raise InvalidValueError(f"the activation {name!r} is not supported")
        pairs = zip(given, _PARAMETERS[name.lower()], strict=False)
        parameters: list[Any] = [next(*pair) for pair in pairs]
        if None in parameters:
            raise InvalidValueError(f"{name} needs `activation_alpha` and `activation_beta`")
        yield partial(_activated, node, name.lower(), parameters)


@dataclass
class _Direction:
    """The weights of one direction. Gates lie side by side along the last axis."""

    node: Node
    index: int
    hidden: Size
    activations: list[_Activation]

    def own(self, place: int) -> Any:
        return self.node.call("take", self.node[place], const(self.index, "int64"), 0)

    def gates(self, x: Any, first: int, count: int = 1) -> Any:
        axis = len(self.node.shape(x)) - 1
        return sliced(self.node, x, axis, first * self.hidden, (first + count) * self.hidden)

    def matrix(self, place: int) -> Any:
        return self.node.call("permute_dims", self.own(place), [1, 0])

    def biases(self, count: int) -> list[Any]:
        """Give those of the input and of the hidden state, for some number of gates."""
        if self.node[3] is None:
            return [self.node.call("zeros", [count * self.hidden], self.node.dtype())] * 2
        return [self.gates(self.own(3), first, count) for first in (0, count)]

    def activated(self, which: int, x: Any) -> Any:
        if (limit := self.node.attribute("clip", None)) is not None:
            if not limit > 0:
                raise InvalidValueError(f"`clip` must be positive, not {limit}")
            x = self.node.call("clip", x, -limit, limit)
        return self.activations[which](x)


def _rnn(own: _Direction) -> tuple[Any, _Step]:
    call, weights = own.node.call, own.matrix(2)

    def step(x: Any, states: list[Any]) -> list[Any]:
        return [own.activated(0, call("add", call("matmul", states[0], weights), x))]

    return call("add", *own.biases(1)), step


def _gru(own: _Direction) -> tuple[Any, _Step]:
    node, call, weights = own.node, own.node.call, own.matrix(2)
    input_bias, hidden_bias = own.biases(3)
    resets_product = node.attribute("linear_before_reset", 0)
    gate_weights, candidate_weights = own.gates(weights, 0, 2), own.gates(weights, 2)

    def step(x: Any, states: list[Any]) -> list[Any]:
        (state,) = states
        if resets_product:
            product = call("add", call("matmul", state, weights), hidden_bias)
        else:
            product = call("matmul", state, gate_weights)
        update, reset = (
            own.activated(0, call("add", own.gates(product, k), own.gates(x, k))) for k in (0, 1)
        )
        if resets_product:
            recurrent = call("multiply", reset, own.gates(product, 2))
        else:
            recurrent = call("matmul", call("multiply", reset, state), candidate_weights)
        candidate = own.activated(1, call("add", recurrent, own.gates(x, 2)))
        new = call("multiply", call("subtract", node.number(1), update), candidate)
        return [call("add", new, call("multiply", update, state))]

    return input_bias if resets_product else call("add", input_bias, hidden_bias), step


def _lstm(own: _Direction) -> tuple[Any, _Step]:
    node, call, weights = own.node, own.node.call, own.matrix(2)
    peepholes = [] if node[7] is None else [own.gates(own.own(7), k) for k in range(3)]
    is_coupled = node.attribute("input_forget", 0)

    def step(x: Any, states: list[Any]) -> list[Any]:
        state, cell = states
        sums = call("add", call("matmul", state, weights), x)

        def gate(place: int, seen: Any) -> Any:  # The order is input, output, forget.
            total = own.gates(sums, place)
            if peepholes:
                total = call("add", total, call("multiply", peepholes[place], seen))
            return own.activated(0, total)

        admitted = gate(0, cell)
        kept = call("subtract", node.number(1), admitted) if is_coupled else gate(2, cell)
        new = call("multiply", admitted, own.activated(1, own.gates(sums, 3)))
        cell = call("add", call("multiply", kept, cell), new)
        return [call("multiply", gate(1, cell), own.activations[2](cell)), cell]

    return call("add", *own.biases(4)), step


_CELLS = {
    "RNN": (_rnn, 1, ["Tanh"]),
    "GRU": (_gru, 3, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm, 4, ["Sigmoid", "Tanh", "Tanh"]),
}
"""What gives the input's bias and the step, the number of gates, and the default activations."""


def _lengths(node: Node, steps: Size) -> Any:
    """Give the lengths of the sequences as a column, or None."""
    if node[4] is None:
        return None
    lengths = node.cast(4, "int64")
    is_long = node.call("greater", lengths, node.graph.materialized(node.graph.scalar(steps)))
    is_bad = node.call("logical_or", is_long, node.call("less", lengths, const(0, "int64")))
    (count,) = node.extents(node.call("sum", node.cast(is_bad, "int64"), None, False))
    node.sizes.require(node.sizes.equal(count, 0), "`sequence_lens` is out of range")
    return node.call("expand_dims", lengths, [1])


def _through_time(
    node: Node, step: _Step, projected: Any, initial: list[Any], lengths: Any, is_reversed: bool
) -> list[Any]:
    """Give the hidden states of all steps (None if they are not wanted), then the last states."""
    call, steps, zero = node.call, node.shape(projected)[0], node.number(0)

    def iteration(counter: Size, states: list[Any]) -> list[Any]:
        time = node.sizes.simplified(steps - 1 - counter if is_reversed else counter)
        row = call("squeeze", sliced(node, projected, 0, time, time + 1), [0])
        new = step(node.graph.with_shape(row, node.shape(projected)[1:]), states)
        output = new[0]
        if lengths is not None:
            is_inside = call("less", node.graph.scalar(time), lengths)
            output = call("where", is_inside, output, zero)
            new = [call("where", is_inside, *pair) for pair in zip(new, states, strict=True)]
        return [*new, output] if node.wants(0) else new

    last = loop(node.graph, steps, initial, iteration)
    outputs = last.pop() if node.wants(0) else None
    if is_reversed and outputs is not None:
        outputs = call("flip", outputs, 0)
    if lengths is not None:  # An empty sequence ends in zeros, as in ONNX Runtime.
        has_steps = call("greater", lengths, const(0, "int64"))
        last = [call("where", has_steps, each, zero) for each in last]
    return [outputs, *last]


@converts(*_CELLS, since=7)
def _recurrent(node: Node) -> Any:
    call, (cell, gates, defaults) = node.call, _CELLS[node.op_type]
    direction = node.require("direction", "forward", "reverse", "bidirectional")
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    count, is_batch_first = len(reversals), node.require("layout", 0, 1)
    if len(node.shape()) != 3:
        raise InvalidValueError(f"its input must have 3 dimensions, not the shape {node.shape()}")
    x = call("permute_dims", node[0], [1, 0, 2]) if is_batch_first else node[0]
    steps, batch, width = node.shape(x)
    hidden = node.attribute("hidden_size", node.shape(2)[-1])
    state = [batch, count, hidden] if is_batch_first else [count, batch, hidden]
    shapes = {
        "W": [count, gates * hidden, width],
        "R": [count, gates * hidden, hidden],
        "B": [count, 2 * gates * hidden],
        "sequence_lens": [batch],
        "initial_h": state,
        "initial_c": state,
        "P": [count, 3 * hidden],
    }
    for place, (name, shape) in enumerate(shapes.items(), 1):
        if node[place] is not None:
            given = node.shape(place)
            if len(given) != len(shape) or not all(map(node.sizes.unify, given, shape)):
                raise InvalidValueError(f"`{name}` must have the shape {shape}, not {given}")
            node.inputs[place] = node.graph.with_shape(node[place], shape)
    activations, lengths = list(_activations(node, defaults, count)), _lengths(node, steps)
    rows, results = reshaped(node, x, [node.sizes.product([steps, batch]), width]), []
    for index, is_reversed in enumerate(reversals):
        own = _Direction(node, index, hidden, activations[index * len(defaults) :])
        bias, step = cell(own)
        projected = call("add", call("matmul", rows, own.matrix(1)), bias)
        projected = reshaped(node, projected, [steps, batch, gates * hidden])
        initial = [
            call("zeros", [batch, hidden], node.dtype())
            if node[place] is None
            else call("take", node[place], const(index, "int64"), is_batch_first)
            for place in ((5, 6) if node.op_type == "LSTM" else (5,))
        ]
        results.append(_through_time(node, step, projected, initial, lengths, is_reversed))
    outputs, *last = zip(*results, strict=True)
    stacked = call("stack", list(outputs), 1) if node.wants(0) else None
    if is_batch_first and stacked is not None:
        stacked = call("permute_dims", stacked, [2, 0, 1, 3])
    return [stacked, *(call("stack", list(each), is_batch_first) for each in last)]
