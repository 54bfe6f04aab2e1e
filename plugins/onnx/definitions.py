"""Where an operator's meaning comes from: a converter, a model's function, or ONNX's own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.frontend.needs import NeedsShapes
from ...ir.frontend.values import dtype_of, shape_of
from ..registry.converters import find_converter
from .node import Converter
from .reading import nodes_in

__all__ = ["Definitions", "check_against", "missing_error", "opsets_of", "schema_body", "schema_of"]


def opsets_of(owner: Any) -> dict[str, int]:
    """Give the opset of each domain that a model or a function imports."""
    versions = {each.domain: each.version for each in owner.opset_import}
    if standard := versions.get("", versions.get("ai.onnx")):
        versions |= {"": standard, "ai.onnx": standard}
    return versions


def schema_of(proto: Any, opset: int) -> Any:
    """Give ONNX's description of a node's operator, or None."""
    from onnx import defs

    with suppress(defs.SchemaError, TypeError):
        return defs.get_schema(
            proto.op_type, opset, "" if proto.domain == "ai.onnx" else proto.domain
        )
    return None


def check_against(schema: Any, proto: Any) -> None:
    """Check the number of a node's inputs, and the names and kinds of its attributes."""
    if not schema.min_input <= len(proto.input) <= schema.max_input:
        raise InvalidValueError(f"it cannot take {len(proto.input)} input(s)")
    for name, formal in zip(proto.input, schema.inputs, strict=False):
        if not name and formal.option != formal.option.Optional:
            raise InvalidValueError(f"its input `{formal.name}` is left out")
    declared = schema.attributes if proto.attribute else {}
    for attribute in proto.attribute:
        if attribute.name not in declared:
            raise InvalidValueError(
                f"version {schema.since_version} of it has no attribute `{attribute.name}`"
            )
        if attribute.type != int(kind := declared[attribute.name].type):
            raise InvalidTypeError(f"its attribute `{attribute.name}` must be {kind.name}")


def _body_version(versions: Iterable[int], opset: int) -> int | None:
    """A body may be written for a later opset than its operator's."""
    listed = sorted(versions)
    return max((each for each in listed if each <= opset), default=listed[0] if listed else None)


def _fixed_body(schema: Any, opset: int) -> Any:
    from onnx import FunctionProto

    if (version := _body_version(schema.function_opset_versions, opset)) is None:
        return None
    return FunctionProto.FromString(schema.get_function_with_opset_version(version))


def schema_body(schema: Any, proto: Any, opset: int, inputs: Sequence[Any] | None) -> Any:
    """Give the function that ONNX defines a node as. Without inputs, they are taken for floats."""
    from onnx import FunctionProto, TensorProto, TypeProto, helper

    version = _body_version(schema.context_dependent_function_opset_versions, opset)
    if version is None:
        return _fixed_body(schema, opset)

    def type_of(value: Any) -> Any:
        if value is None:
            return TypeProto()
        shape = [size if isinstance(size, int) else None for size in shape_of(value)]
        code = helper.np_dtype_to_tensor_dtype(dtype_of(value).numpy)
        return helper.make_tensor_type_proto(code, shape)

    floats = [helper.make_tensor_type_proto(TensorProto.FLOAT, None)] * len(proto.input)
    types = [each.SerializeToString() for each in (map(type_of, inputs) if inputs else floats)]
    body = FunctionProto()
    with suppress(Exception):  # The classes of its errors are not documented.
        write = schema.get_context_dependent_function_with_opset_version
        body = FunctionProto.FromString(write(version, proto.SerializeToString(), types))
    if body.node:
        return body
    sizes = (size for each in inputs or () if each is not None for size in shape_of(each))
    error = InvalidValueError if all(isinstance(size, int) for size in sizes) else NeedsShapes
    raise error("ONNX does not define it for these inputs and attributes")


def missing_error(names: Iterable[str]) -> MissingNameError:
    return MissingNameError(
        f"these operators have no converter: {', '.join(sorted(names))}\n"
        "A plugin can add them through the `tirjit_onnx_converters` hook."
    )


class Definitions:
    """The operators that one model can use."""

    def __init__(self, model: Any) -> None:
        self._functions = {
            (each.domain, each.name, each.overload): each for each in model.functions
        }
        self._converters: dict[tuple[str, int, str], Converter | None] = {}

    def converter(self, proto: Any, opset: int) -> Converter | None:
        if (key := (proto.op_type, opset, proto.domain)) not in self._converters:
            self._converters[key] = None
            with suppress(MissingNameError):
                self._converters[key] = find_converter(*key).spec.convert
        return self._converters[key]

    def function(self, proto: Any) -> Any:
        return self._functions.get((proto.domain, proto.op_type, proto.overload))

    def missing(self, nodes: Iterable[Any], opsets: Mapping[str, int]) -> set[str]:
        """Name the operators that have no meaning here, in subgraphs and functions too."""
        names, seen, pending = set(), set(), [(nodes, opsets)]
        while pending:
            nodes, opsets = pending.pop()
            for proto in nodes_in(nodes):
                opset = opsets.get(proto.domain, 0)
                key = (proto.domain, proto.op_type, proto.overload, opset)
                if key in seen or self.converter(proto, opset):
                    continue
                seen.add(key)
                if (function := self.function(proto)) is not None:
                    pending.append((function.node, {**opsets, **opsets_of(function)}))
                    continue
                schema, name = (
                    schema_of(proto, opset),
                    f"{proto.domain}.{proto.op_type}".lstrip("."),
                )
                if schema is None or not self._has_body(schema, proto, opsets):
                    names.add(name)
        return names

    def _has_body(self, schema: Any, proto: Any, opsets: Mapping[str, int]) -> bool:
        try:
            body = schema_body(schema, proto, opsets[proto.domain], None)
        except InvalidValueError:
            return True  # The real types may do.
        return body is not None and not self.missing(body.node, {**opsets, **opsets_of(body)})
