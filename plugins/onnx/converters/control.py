"""Converters for `If`, `Loop` and `Scan`."""

from typing import Any

from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.frontend.control import branch, loop
from ....ir.frontend.sizes import Size
from ....ir.frontend.values import TensorSequence
from ....ir.relax import const
from ..node import Node, converts

__all__: list[str] = []

_MAX_UNROLLED = 1024


@converts("If")
def _if(node: Node) -> Any:
    return branch(node.graph, node[0], *map(node.attribute, ("then_branch", "else_branch")))


def _truth(node: Node, value: Any) -> Any:
    if not node.dtype(value).is_bool:
        raise InvalidTypeError(f"the condition must be bool, not {node.dtype(value)}")
    return node.as_scalar(value)


def _unrolled(node: Node, count: Size, carried: list[Any], body: Any) -> list[Any]:
    """A sequence exists only while importing, so a loop that carries one is unrolled."""
    refusal = InvalidValueError(
        f"a loop that carries a sequence must have a constant count of at most {_MAX_UNROLLED}, "
        "a constant condition and no scan outputs"
    )
    if not isinstance(count, int) or count > _MAX_UNROLLED or len(node.outputs) >= len(carried):
        raise refusal
    for iteration in range(count):
        if not node.graph.is_constant(carried[0]):
            raise refusal
        if not node.graph.is_true(carried[0]):
            break
        carried = body(node.graph.scalar(iteration), *carried)
    return carried[1:]


@converts("Loop")
def _loop(node: Node) -> Any:
    (count,), body = node.extents(0, [None]), node.attribute("body")
    initial = [const(True) if node[1] is None else _truth(node, node[1]), *node.inputs[2:]]
    if any(isinstance(each, TensorSequence) for each in initial):
        return _unrolled(node, count, initial, body)

    def iteration(counter: Size, carried: list[Any]) -> list[Any]:
        continues, *others = body(node.graph.scalar(counter), *carried)
        return [_truth(node, continues), *others]

    return loop(node.graph, count, initial, iteration, has_condition=True)[1:]


def _for_each(node: Node, name: str, count: int) -> list[int]:
    if len(values := node.attribute(name, [0] * count)) != count:
        raise InvalidValueError(f"`{name}` must have {count} value(s), not {values}")
    return list(values)


@converts("Scan", since=9)
def _scan(node: Node) -> Any:
    body, width = node.attribute("body"), len(node.inputs) - node.attribute("num_scan_inputs")
    if not 0 <= width < len(node.inputs):
        raise InvalidValueError(f"`num_scan_inputs` does not fit its {len(node.inputs)} input(s)")
    scanned = node.inputs[width:]
    ranks = [len(node.shape(each)) for each in scanned]
    axes = list(map(node.axis, _for_each(node, "scan_input_axes", len(scanned)), ranks))
    count, *lengths = (node.shape(each)[axis] for each, axis in zip(scanned, axes, strict=True))
    if not all(node.sizes.unify(count, length) for length in lengths):
        raise InvalidValueError(f"its scan inputs have the lengths {[count, *lengths]}")
    backwards = _for_each(node, "scan_input_directions", len(scanned))

    def iteration(counter: Size, carried: list[Any]) -> Any:
        indices = (node.graph.scalar(count - 1 - counter if b else counter) for b in backwards)
        rows = [node.call("take", *each) for each in zip(scanned, indices, axes, strict=True)]
        return body(*carried, *rows)

    results = loop(node.graph, count, node.inputs[:width], iteration, has_condition=False)
    names = ("scan_output_axes", "scan_output_directions")
    settings = zip(*(_for_each(node, name, len(results) - width) for name in names), strict=True)
    for place, (axis, is_backwards) in enumerate(settings, width):
        stack = node.call("flip", results[place], 0) if is_backwards else results[place]
        order = list(range(1, len(node.shape(stack))))
        order.insert(node.axis(axis, len(order) + 1), 0)
        results[place] = node.call("permute_dims", stack, order) if order[0] else stack
    return results
