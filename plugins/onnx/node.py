"""What a converter is given, and the table that the built-in ones go in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import relax, tir
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError
from ...ir.interpreter import run
from ...ir.providers import provided
from ...ir.relax.tensors import kernel_of
from ..specs import ConverterSpec

__all__ = ["CONVERTERS", "Graph", "NeedsShapes", "NeedsValue", "Node", "converts"]

Converter = Callable[["Node"], Any]
REQUIRED = object()

CONVERTERS: list[ConverterSpec] = []


def converts(*op_types: str, since: int = 1) -> Callable[[Converter], Converter]:
    """Register a built-in converter for some operators, from an opset on."""

    def register(convert: Converter) -> Converter:
        CONVERTERS.extend(ConverterSpec(name, convert, since=since) for name in op_types)
        return convert

    return register


class NeedsValue(InvalidValueError):
    """The contents of a model's input decide a shape."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"the values in the input `{name}` decide a shape\n"
            "Make it an initializer, or use `tirjit.onnx.InferenceSession`."
        )
        self.name = name


class NeedsShapes(InvalidValueError):
    """The model cannot be imported while sizes of its inputs are open."""


class Graph:
    """The function that is being built, and what is known of its values."""

    def __init__(self) -> None:
        self.builder = relax.BlockBuilder()
        self._known: dict[relax.Expr, Any] = {}

    def evaluate(self, value: relax.Expr) -> Any:
        """Work out a value that depends on constants alone, such as a shape."""
        match value:
            case relax.Constant():
                return np.asarray(value.data)
            case relax.Tuple():
                return [self.evaluate(field) for field in value.fields]
            case relax.TupleGetItem():
                return self.evaluate(value.tuple_value)[value.index]
            case relax.Var() if value not in self._known:
                if (bound := self.builder.lookup_binding(value)) is None:
                    raise NeedsValue(value.name_hint)
                self._known[value] = self.evaluate(bound)
            case relax.Call():
                return self._result_of(value)
        return self._known[value]

    def _result_of(self, call: relax.Call) -> Any:
        operator = provided("operators")[getattr(call.op, "name", "")]
        kernel = kernel_of(lambda *operands: operator.apply(operands, call.attrs), call.args, {})
        inputs = [self.evaluate(argument) for argument in kernel.arguments]
        outputs = [
            np.zeros([int(size) for size in buffer.shape], buffer.dtype.numpy)  # type: ignore[call-overload]
            for buffer in list(kernel.function.buffer_map.values())[len(inputs) :]
        ]
        run(kernel.function, *inputs, *outputs)
        return outputs if isinstance(call.struct_info, relax.TupleStructInfo) else outputs[0]


class Node:
    """One node of a model. A converter takes it, and gives its output or a list of them.

    An attribute that the converter does not ask for is an error, so none is ignored unseen.
    """

    def __init__(
        self,
        graph: Graph,
        op_type: str,
        opset: int,
        inputs: Sequence[relax.Expr | None],
        attributes: Mapping[str, Any],
        output_count: int,
    ) -> None:
        self.graph, self.op_type, self.opset = graph, op_type, opset
        self.inputs, self.output_count = list(inputs), output_count
        self.unread = dict(attributes)
        self._attributes = attributes

    def __getitem__(self, place: int) -> Any:
        """Give an input, or None for an optional one that is left out."""
        return self.inputs[place] if place < len(self.inputs) else None

    def attribute(self, name: str, default: Any = REQUIRED) -> Any:
        self.unread.pop(name, None)
        if default is REQUIRED and name not in self._attributes:
            raise InvalidValueError(f"it needs the attribute `{name}`")
        return self._attributes.get(name, default)

    def require(self, name: str, *supported: Any) -> Any:
        """Give an attribute that must have one of some values, the first being its default."""
        if (value := self.attribute(name, supported[0])) not in supported:
            raise InvalidValueError(f"`{name}` = {value!r} is not supported")
        return value

    def values(self, place: int, default: Any = None) -> Any:
        """Give the contents of an input, as a number or a list, where they must be known now."""
        return default if self[place] is None else self.graph.evaluate(self[place]).tolist()

    def setting(self, name: str, place: int, since: int, default: Any = None) -> Any:
        """Give what was an attribute before an opset, and is an input from then on."""
        return self.values(place, default) if self.opset >= since else self.attribute(name, default)

    def shape(self, place: int = 0) -> list[Any]:
        """Give an input's sizes, as ints where they are constant."""
        sizes = self[place].struct_info.sizes
        return [size.value if isinstance(size, tir.IntImm) else size for size in sizes]

    def dtype(self, place: int = 0) -> DataType:
        return DataType(self[place].struct_info.dtype)

    def call(self, operator: str, *arguments: Any, **attributes: Any) -> Any:
        """Emit a call of a Relax operator, such as `add` or `nn.relu`."""
        call = relax.call_operator(f"relax.{operator}", *arguments, **attributes)
        return self.graph.builder.emit(call)

    def number(self, value: float, place: int = 0) -> Any:
        """Give a scalar of an input's dtype."""
        return relax.const(value, self.dtype(place))
