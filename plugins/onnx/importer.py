"""From an ONNX model to a Relax module."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from ...ir import relax, tir
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError, TirjitError
from ...ir.module import IRModule
from ..converters import find_converter
from .limits import Limits
from .node import Graph, NeedsShapes, NeedsValue, Node

__all__ = [
    "Imported",
    "NeedsShapes",
    "NeedsValue",
    "declared_type",
    "from_onnx",
    "imported",
    "loaded",
    "real_inputs",
]


class Imported(NamedTuple):
    module: IRModule
    limits: Limits
    """The input shapes for which it is right, which `limits.within` tests."""


def loaded(model: Any) -> Any:
    """Give a model from a path, bytes or a `ModelProto`, with its own functions inlined."""
    if find_spec("onnx") is None:
        raise MissingNameError('reading a model needs onnx\nIn the clone: pip install ".[onnx]"')
    import onnx.inliner
    from google.protobuf.message import DecodeError

    try:
        if isinstance(model, bytes | str | os.PathLike):
            model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise InvalidValueError(f"this is not a whole ONNX model: {error}") from error
    if not isinstance(model, onnx.ModelProto):
        raise InvalidTypeError(
            f"expected a path, bytes or a ModelProto, not {type(model).__name__}"
        )
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    versions, missing = _opsets(model), set()
    for node in model.graph.node:
        try:
            find_converter(node.op_type, versions.get(node.domain, 0), node.domain)
        except MissingNameError:
            missing.add(f"{node.domain}.{node.op_type}".lstrip("."))
    if missing:
        raise MissingNameError(
            f"these operators have no converter: {', '.join(sorted(missing))}\n"
            "A plugin can add them through the `tirjit_onnx_converters` hook."
        )
    return model


def _opsets(model: Any) -> dict[str, int]:
    versions = {each.domain: each.version for each in model.opset_import}
    standard = versions.get("", versions.get("ai.onnx", 0))
    return {**versions, "": standard, "ai.onnx": standard}


def real_inputs(model: Any) -> list[Any]:
    """List the graph's inputs, without the weights that older models list there too."""
    weights = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in weights]


def declared_type(value: Any) -> tuple[list[int | str | None] | None, Any]:
    """Give the shape, with a name or None for an open size, and NumPy's dtype."""
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise InvalidTypeError(f"`{value.name}` is not a tensor, and only tensors are supported")
    sizes = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    return sizes if tensor.HasField("shape") else None, tensor_dtype_to_np_dtype(tensor.elem_type)


def from_onnx(model: Any, shape_dict: Mapping[str, Sequence[int]] | None = None) -> IRModule:
    """Give a module whose `main` takes the model's inputs. Its weights become constants.

    `shape_dict` gives the shapes of some inputs. Sizes that are left open become symbolic.
    """
    return imported(loaded(model), shape_dict or {}, {}).module


def imported(model: Any, shapes: Mapping[str, Sequence[int]], fixed: Mapping[str, Any]) -> Imported:
    """Convert a loaded model. The `fixed` inputs become constants, and are no parameters."""
    from onnx.numpy_helper import to_array

    graph, inputs, versions = Graph(), real_inputs(model), _opsets(model)
    if unknown := shapes.keys() - {each.name for each in inputs}:
        raise MissingNameError(f"the model has no input `{min(unknown)}`")
    sizes: dict[Any, tir.Var] = {}
    params = [_parameter(each, shapes, sizes) for each in inputs if each.name not in fixed]
    values: dict[str, Any] = {"": None, **{param.name_hint: param for param in params}}
    values |= {each.name: relax.const(to_array(each)) for each in model.graph.initializer}
    values |= {name: relax.const(array) for name, array in fixed.items()}
    with graph.builder.function("main", params):
        with graph.builder.dataflow():
            for proto in model.graph.node:
                values |= _converted(graph, proto, versions[proto.domain], values)
            results = [_value(values, each.name) for each in model.graph.output]
            result = graph.builder.emit_output(results[0] if len(results) == 1 else results)
        graph.builder.emit_func_output(result)
    names = {var: f"size{place}" for place, var in enumerate(sizes.values())}
    declared = {
        param.name_hint: [names.get(size) or int(size) for size in param.struct_info.sizes]
        for param in params
    }
    return Imported(graph.builder.get(), {"inputs": declared, "conditions": []})


def _parameter(
    value: Any, shapes: Mapping[str, Sequence[int]], sizes: dict[Any, tir.Var]
) -> relax.Var:
    declared, dtype = declared_type(value)
    if (shape := shapes.get(value.name, declared)) is None:
        raise NeedsShapes(f"the rank of `{value.name}` is unknown")
    extents = [
        size
        if not isinstance(size, str | None)
        else sizes.setdefault(size or object(), tir.Var(size or "size", "int64"))
        for size in shape
    ]
    return relax.Var(value.name, relax.TensorStructInfo(extents, dtype))


def _value(values: Mapping[str, Any], name: str) -> Any:
    if name not in values:
        raise MissingNameError(f"nothing in the model defines `{name}` before it is used")
    return values[name]


def _plain(value: Any) -> Any:
    from onnx import TensorProto
    from onnx.numpy_helper import to_array

    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, TensorProto):
        return to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _converted(graph: Graph, proto: Any, opset: int, values: Mapping[str, Any]) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    attributes = {each.name: _plain(get_attribute_value(each)) for each in proto.attribute}
    try:
        inputs = [_value(values, name) for name in proto.input]
        node = Node(graph, proto.op_type, opset, inputs, attributes, len(proto.output))
        given = find_converter(proto.op_type, opset, proto.domain).spec.convert(node)
        outputs = given if isinstance(given, list) else [given]
        if node.unread:
            raise InvalidValueError(f"the attribute `{min(node.unread)}` is not supported")
        if any(proto.output[len(outputs) :]):
            raise InvalidValueError(f"only {len(outputs)} of its outputs can be given")
    except NeedsValue:
        raise
    except TirjitError as error:
        place = f"the {proto.op_type} node `{proto.name or proto.output[0]}`"
        raise type(error)(f"in {place}: {error.message}") from error
    pairs = zip(proto.output, outputs, strict=False)
    return {name: graph.builder.normalize(output) for name, output in pairs if name}
