"""Converting the nodes of a graph, of its subgraphs and of the functions that they call."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from ...ir import relax
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError, TirjitError
from ...ir.frontend.control import split_on
from ...ir.frontend.graph import GraphBuilder
from ...ir.frontend.needs import NeedsValue, Undecided
from ...ir.frontend.values import TensorSequence
from .definitions import (
    Definitions,
    check_against,
    missing_error,
    opsets_of,
    schema_body,
    schema_of,
)
from .halves import COMPOSITE, rounded_once
from .node import Converter, Node
from .ordering import in_order
from .reading import array_of, constant_of

__all__ = ["Scope"]

_MAX_DEPTH = 40
_MAX_SPLITS = 10
_MAX_NODES = 200_000
"""Functions that each call the next twice make a small file into an endless graph."""
_MALFORMED_NODE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    TypeError,
    ValueError,
)
"""What a converter raises by accident when a node's inputs or attributes make no sense."""


@dataclass
class Scope:
    """The names that a node can see."""

    graph: GraphBuilder
    definitions: Definitions
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    arguments: Mapping[str, tuple[Any, Scope]] = field(default_factory=dict)
    """In a function, the attributes of its call, each with the scope that it was written in."""
    overrides: Mapping[str, Converter] = field(default_factory=dict)
    node_count: Iterator[int] = field(default_factory=count)
    depth: int = 0
    is_in_function: bool = False
    """If so, the names of nodes mean nothing to the model's user."""

    def outputs_of(self, graph: Any, given: Mapping[str, Any] | None = None) -> list[Any]:
        """Convert a graph. What is `given` takes the place of initializers of the same names."""
        stored = {each.name: each for each in graph.initializer}
        stored |= {each.values.name: each for each in graph.sparse_initializer}
        inner = replace(self, values=self.values.new_child({**stored, **(given or {})}))
        return inner._run(graph.node, [each.name for each in graph.output])

    def _run(self, nodes: Sequence[Any], outputs: Iterable[str]) -> list[Any]:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise InvalidValueError(
                f"functions and subgraphs are nested more than {_MAX_DEPTH} deep"
            )
        for proto in in_order(nodes, self.values):
            if next(self.node_count) >= _MAX_NODES:
                raise InvalidValueError(f"the model expands to more than {_MAX_NODES} nodes")
            name = proto.name or next(iter(proto.output), "")
            label = str(next(filter(None, proto.output), proto.op_type))
            with self.graph.located(label, None if self.is_in_function else str(name)):
                self._convert(proto)
        return list(map(self._value, outputs))

    def _value(self, name: str) -> Any:
        owner = next((names for names in self.values.maps if name in names), None)
        if owner is None:
            raise MissingNameError(f"nothing in the model defines `{name}`")
        # A weight is read at its first use.
        if not isinstance(owner[name], relax.Expr | TensorSequence | None):
            owner[name] = constant_of(array_of(owner[name]))
        return owner[name]

    def _convert(self, proto: Any) -> None:
        try:
            try:
                outputs = self._in_every_case(proto)
            except TirjitError:
                raise
            except _MALFORMED_NODE_ERRORS as error:
                raise InvalidValueError(
                    f"its inputs or attributes do not fit it ({type(error).__name__}: {error})"
                ) from error
            if any(proto.output[len(outputs) :]):
                raise InvalidValueError(f"only {len(outputs)} of its outputs can be given")
        except NeedsValue:
            raise
        except TirjitError as error:
            place = f"the {proto.op_type} node `{proto.name or next(iter(proto.output), '')}`"
            raise type(error)(f"in {place}: {error.message}") from error
        self.values.update(pair for pair in zip(proto.output, outputs, strict=False) if pair[0])

    def _in_every_case(self, proto: Any, splits: int = 0) -> list[Any]:
        """Convert a node for each outcome of its converter's tests of data-dependent sizes."""
        try:
            return self._results(proto)
        except Undecided as undecided:
            condition = undecided.condition
        if splits == _MAX_SPLITS:
            raise InvalidTypeError("too much of it depends on sizes that come from data")
        return split_on(self.graph, condition, partial(self._in_every_case, proto, splits + 1))

    def _results(self, proto: Any) -> list[Any]:
        opset = self.opsets.get(proto.domain, 0)
        inputs = [self._value(name) if name else None for name in proto.input]
        attributes = self._attributes(proto)
        convert = self.overrides.get(proto.op_type) or self.definitions.converter(proto, opset)
        if convert is None and (function := self.definitions.function(proto)) is not None:
            declared = {*function.attribute, *(each.name for each in function.attribute_proto)}
            if unknown := attributes.keys() - declared:
                raise InvalidValueError(f"the function has no attribute `{min(unknown)}`")
            return self._called(function, inputs, attributes, function.attribute_proto)
        if (schema := schema_of(proto, opset)) is not None:
            check_against(schema, proto)
        converted = partial(self._converted, proto, schema, convert, attributes)
        if convert is None or proto.op_type in COMPOSITE:
            return rounded_once(self.graph, proto.op_type, inputs, converted)
        return converted(inputs)

    def _converted(
        self,
        proto: Any,
        schema: Any,
        convert: Converter | None,
        attributes: Mapping[str, Any],
        inputs: list[Any],
    ) -> list[Any]:
        opset = self.opsets.get(proto.domain, 0)
        expand = partial(self._expanded, schema, proto, inputs, attributes)
        if convert is None:
            return expand({})
        plain = {name: scope._plain(each) for name, (each, scope) in attributes.items()}
        node = Node(self.graph, proto.op_type, opset, inputs, list(proto.output), plain, expand)
        given = convert(node)
        if unread := plain.keys() - node.asked:
            raise InvalidValueError(f"the attribute `{min(unread)}` is not supported")
        return [self._tensor(each) for each in (given if isinstance(given, list) else [given])]

    def _tensor(self, output: Any) -> Any:
        if isinstance(output, relax.Var | relax.Constant | TensorSequence | None):
            return output
        if not isinstance(output, relax.Expr):
            raise InvalidTypeError(f"its converter gave {type(output).__name__}, not a tensor")
        return self.graph.bind(output)

    def _attributes(self, proto: Any) -> dict[str, tuple[Any, Scope]]:
        """Give a node's attributes. One that refers to what the call left out is left out."""
        return {
            each.name: self.arguments[each.ref_attr_name] if each.ref_attr_name else (each, self)
            for each in proto.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.arguments
        }

    def _plain(self, attribute: Any) -> Any:
        from onnx import GraphProto, SparseTensorProto, TensorProto
        from onnx.helper import get_attribute_value

        def plain(value: Any) -> Any:
            match value:
                case list():
                    return list(map(plain, value))
                case TensorProto() | SparseTensorProto():
                    return array_of(value)
                case GraphProto():
                    return partial(self._subgraph, value)
            return value.decode() if isinstance(value, bytes) else value

        return plain(get_attribute_value(attribute))

    def _subgraph(self, graph: Any, *inputs: Any) -> list[Any]:
        names = [each.name for each in graph.input]
        required = set(names) - {each.name for each in graph.initializer}
        if len(inputs) > len(names) or required - set(names[: len(inputs)]):
            raise InvalidValueError(f"its subgraph has {len(names)} input(s), not {len(inputs)}")
        return self.outputs_of(graph, dict(zip(names, inputs, strict=False)))

    def _expanded(
        self,
        schema: Any,
        proto: Any,
        inputs: list[Any],
        attributes: Mapping[str, Any],
        overrides: Mapping[str, Converter],
    ) -> list[Any]:
        # ONNX writes a body for the node as it is here, with no references left in it.
        names = [name * (each is not None) for name, each in zip(proto.input, inputs, strict=True)]
        settled = type(proto)(op_type=proto.op_type, input=names, output=proto.output)
        for name, (attribute, _) in attributes.items():
            settled.attribute.append(attribute)
            settled.attribute[-1].name = name
        body = schema and schema_body(schema, settled, self.opsets[proto.domain], inputs)
        if body is None:
            raise missing_error([proto.op_type])
        defaults = [each.default_value for each in schema.attributes.values()]
        wanted = [place for place, name in enumerate(proto.output) if name]
        return replace(self, overrides=overrides)._called(
            body, inputs, attributes, defaults, wanted
        )

    def _called(
        self,
        function: Any,
        inputs: list[Any],
        attributes: Mapping[str, Any],
        defaults: Iterable[Any],
        wanted: list[int] | None = None,
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise InvalidValueError(f"it cannot take {len(inputs)} input(s)")
        given = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **opsets_of(function)}
        inner = replace(self, opsets=opsets, values=ChainMap(given), is_in_function=True)
        inner.arguments = {
            **{each.name: (each, inner) for each in defaults if each.name},
            **attributes,
        }
        inner._run(function.node, [])
        return [
            inner._value(name) if wanted is None or place in wanted else None
            for place, name in enumerate(function.output)
        ]
