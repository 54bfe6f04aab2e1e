"""Registering an operator that has no schema in `onnx`, and defining it by standard ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .....ir.error import InvalidValueError
from .....ir.frontend.sizes import Size
from ....registry.converters import find_converter
from ....registry.specs import ConverterSpec
from ...halves import rounded_once
from ...node import CONVERTERS, Converter, Node

__all__ = ["contributed", "forwarded", "plus", "refuse_inputs", "shaped", "standard"]

_OPSET = 23
"""The version of the standard operators that the definitions are written in."""


def contributed(
    op_type: str, inputs: str, *, domain: str = "com.microsoft", widens: bool = True
) -> Callable[[Converter], Converter]:
    """Register a converter. `inputs` has their names: `a?` is optional, and `...` is any more.

    With `widens`, half precision is computed in float32, and rounds once.
    """
    names = inputs.split()

    def register(convert: Converter) -> Converter:
        def checked(node: Node) -> Any:
            if len(node.inputs) > len(names) and names[-1] != "...":
                raise InvalidValueError(f"it cannot take {len(node.inputs)} input(s)")
            for place, name in enumerate(names):
                if node[place] is None and not name.endswith(("?", "...")):
                    raise InvalidValueError(f"its input `{name}` is left out")

            def outputs(given: list[Any]) -> list[Any]:
                result = convert(replace(node, inputs=given))
                return result if isinstance(result, list) else [result]

            if widens:
                return rounded_once(node.graph, op_type, node.inputs, outputs)
            return outputs(node.inputs)

        CONVERTERS.append(ConverterSpec(op_type, checked, domain=domain))
        return convert

    return register


def standard(node: Node, op_type: str, *inputs: Any, **attributes: Any) -> Any:
    """Emit a standard operator, by its converter."""
    return forwarded(replace(node, attributes=attributes, asked=set()), op_type, *inputs)


def forwarded(node: Node, op_type: str, *inputs: Any) -> Any:
    """Emit a standard operator that reads the node's own attributes."""
    inner = replace(node, op_type=op_type, opset=_OPSET, inputs=list(inputs), outputs=["result"])
    return find_converter(op_type, _OPSET).spec.convert(inner)


def refuse_inputs(node: Node, **places: int) -> None:
    for name, place in places.items():
        if node[place] is not None:
            raise InvalidValueError(f"its input `{name}` is not supported")


def plus(node: Node, x: Any, term: Any) -> Any:
    """Add a term, unless it is left out."""
    return x if term is None else node.call("add", x, term)


def shaped(node: Node, place: Any, name: str, *wanted: Size | None) -> list[Size]:
    """Give the shape of an input, which must have the wanted sizes. None allows any."""
    shape = node.shape(place)
    pairs = zip(shape, wanted, strict=False)
    if len(shape) != len(wanted) or not all(b is None or node.sizes.unify(a, b) for a, b in pairs):
        sizes = ", ".join("any" if size is None else str(size) for size in wanted)
        raise InvalidValueError(f"`{name}` must have the shape [{sizes}], not {shape}")
    return shape
