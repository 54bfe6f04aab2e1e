"""What a converter is given, and the table that the built-in ones go in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...ir import relax
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError
from ...ir.frontend.graph import GraphBuilder
from ...ir.frontend.needs import NeedsShapes, NeedsValue
from ...ir.frontend.sizes import Size, Sizes
from ...ir.frontend.values import dtype_of, shape_of
from ..registry.specs import ConverterSpec

__all__ = ["CONVERTERS", "NeedsShapes", "NeedsValue", "Node", "converts"]

Converter = Callable[["Node"], Any]
_REQUIRED = object()

CONVERTERS: list[ConverterSpec] = []


def converts(*op_types: str, since: int = 1) -> Callable[[Converter], Converter]:
    """Register a built-in converter for some operators, from an opset on."""

    def register(convert: Converter) -> Converter:
        CONVERTERS.extend(ConverterSpec(name, convert, since=since) for name in op_types)
        return convert

    return register


@dataclass(eq=False)
class Node:
    """One node of a model. A converter takes it, and gives its output or a list of them.

    An attribute that the converter does not read is an error, so none is ignored unseen. Where
    a method takes a `place`, that is the number of an input, or any tensor.
    """

    graph: GraphBuilder
    op_type: str
    opset: int
    inputs: list[Any]
    outputs: Sequence[str]
    """Their names. That of an optional output that is left out is empty."""
    attributes: Mapping[str, Any]
    """A subgraph is a function of its inputs, which emits it and gives its outputs."""
    expand: Callable[[Mapping[str, Converter]], list[Any]]
    asked: set[str] = field(default_factory=set)

    def __getitem__(self, place: Any) -> Any:
        """Give an input, or None for an optional one that is left out."""
        if not isinstance(place, int):
            return place
        return self.inputs[place] if place < len(self.inputs) else None

    @property
    def sizes(self) -> Sizes:
        return self.graph.sizes

    def wants(self, place: int) -> bool:
        """Tell whether the model names an output."""
        return any(self.outputs[place : place + 1])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.asked.add(name)
        if default is _REQUIRED and name not in self.attributes:
            raise InvalidValueError(f"it needs the attribute `{name}`")
        return self.attributes.get(name, default)

    def require(self, name: str, *supported: Any) -> Any:
        """Give an attribute that must have one of some values, the first being its default."""
        if (value := self.attribute(name, supported[0])) not in supported:
            raise InvalidValueError(f"`{name}` = {value!r} is not supported")
        return value

    def values(self, place: Any, default: Any = None) -> Any:
        """Give the contents of an input, as a number or a list, where they must be known now."""
        return default if self[place] is None else self.graph.evaluate(self[place]).tolist()

    def extents(self, place: Any, default: Any = None) -> Any:
        """Give the contents of an input as a flat list, which may hold symbolic sizes."""
        if self[place] is None:
            return default
        return list(self.graph.elements(self[place]).elements.flat)

    def setting(self, name: str, place: int, since: int, default: Any = None) -> Any:
        """Give a list that was an attribute before an opset, and is an input from then on."""
        return (
            self.extents(place, default) if self.opset >= since else self.attribute(name, default)
        )

    def shape(self, place: Any = 0) -> list[Size]:
        """Give an input's sizes, as ints where they are constant."""
        return shape_of(self[place])

    def dtype(self, place: Any = 0) -> DataType:
        return dtype_of(self[place])

    def axis(self, axis: Any, rank: int | None = None) -> int:
        """Count an axis from the front: of the first input, unless a rank is given."""
        rank = len(self.shape()) if rank is None else rank
        (number,) = self.known([axis])
        if not -rank <= number < rank:
            raise InvalidValueError(f"the axis {axis} is out of range for {rank} dimension(s)")
        return number % rank

    def known(self, sizes: Sequence[Size]) -> list[int]:
        """Give sizes as constants, or ask for the model to be specialized on them."""
        if not all(isinstance(size, int | float) for size in sizes):
            self.sizes.request_values(*sizes)
            raise NeedsShapes(f"it needs constants, not {list(sizes)}")
        return list(sizes)

    def call(self, operator: str, *arguments: Any, **attributes: Any) -> Any:
        """Emit a Relax operator, such as `add` or `nn.relu`. Several results come as a list."""
        return self.graph.call(operator, *arguments, **attributes)

    def number(self, value: float, place: Any = 0) -> Any:
        """Give a scalar of an input's dtype."""
        return relax.const(value, self.dtype(place))

    def cast(self, place: Any, dtype: Any) -> Any:
        """Give a tensor in a dtype, with no call if it has that one."""
        is_kept = self.dtype(place) is DataType(dtype)
        return self[place] if is_kept else self.call("astype", self[place], dtype)

    def as_scalar(self, place: Any) -> Any:
        """Give a tensor of one element with no dimensions."""
        return self.call("reshape", self[place], []) if self.shape(place) else self[place]

    def expanded(self, **converters: Converter) -> list[Any]:
        """Give the outputs by the function that ONNX defines the operator as.

        Within it, the converters that are given take the place of the usual ones.
        """
        self.asked.update(self.attributes)
        return self.expand(converters)
