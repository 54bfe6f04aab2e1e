"""From an ONNX model to a Relax module."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from ...ir import relax, tir
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.frontend.graph import GraphBuilder
from ...ir.frontend.needs import NeedsShapes, NeedsValue
from ...ir.frontend.sizes import Size
from ...ir.frontend.specialization import Specialized, build_module
from ...ir.module import IRModule
from .definitions import Definitions, missing_error, opsets_of
from .reading import element_type, numpy_type, read_model
from .scope import Scope

__all__ = [
    "NeedsShapes",
    "NeedsValue",
    "declared_type",
    "from_onnx",
    "imported",
    "loaded",
    "output_types",
    "real_inputs",
]

_ADVICE = "Give the inputs' shapes in `shape_dict`, or use `tirjit.onnx.InferenceSession`."


def loaded(model: Any) -> Any:
    """Give a model from a path, bytes or a `ModelProto`, if all its operators are known."""
    model = read_model(model)
    from onnx.defs import onnx_opset_version

    opsets = opsets_of(model)
    if opsets.get("", 0) > (newest := onnx_opset_version()):
        raise InvalidValueError(
            f"the model has opset {opsets['']}, and the newest that is known is {newest}"
        )
    if missing := Definitions(model).missing(model.graph.node, opsets):
        raise missing_error(missing)
    return model


def real_inputs(model: Any) -> list[Any]:
    """List the graph's inputs, without those that an initializer gives a value."""
    weights = {each.name for each in model.graph.initializer}
    weights |= {each.values.name for each in model.graph.sparse_initializer}
    return [each for each in model.graph.input if each.name not in weights]


def declared_type(value: Any) -> tuple[list[int | str | None] | None, Any]:
    """Give the shape, with a name or None for an open size, and NumPy's dtype."""
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise InvalidTypeError(f"`{value.name}` is not a tensor, and only tensors are supported")
    sizes = [  # Some exporters write an open size as -1.
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else each.dim_param or None
        for each in tensor.shape.dim
    ]
    return sizes if tensor.HasField("shape") else None, numpy_type(tensor.elem_type)


def output_types(model: Any) -> list[tuple[list[int | str | None] | None, str]]:
    """Give each output's shape and NumPy's name for its dtype: as declared, or else as inferred.

    The dtype is "undefined" if inferring it takes the inputs' values or shapes.
    """

    def is_declared(value: Any) -> bool:
        kind = value.type.WhichOneof("value")
        return bool(value.type.tensor_type.elem_type) or kind not in (None, "tensor_type")

    def stated(size: Size) -> int | str | None:
        if isinstance(size, tir.Var):
            return size.name if size.name in names else None
        return size.value if isinstance(size, tir.IntImm) else None

    outputs = model.graph.output
    inferred: Sequence[Any] = ()
    names = {
        size.dim_param for each in model.graph.input for size in each.type.tensor_type.shape.dim
    }
    if not all(map(is_declared, outputs)):
        with suppress(NeedsShapes, NeedsValue):
            result: Any = imported(model, {}, {}).module["main"].ret_struct_info
            inferred = result.fields if len(outputs) > 1 else [result]
    types = []
    for value, held in zip_longest(outputs, inferred):
        if is_declared(value):
            shape, dtype = declared_type(value)
            types.append((shape, dtype.name))
        elif held is None:
            types.append((None, "undefined"))
        else:
            sizes = [None] * held.ndim if held.sizes is None else held.sizes
            types.append((list(map(stated, sizes)), str(held.dtype)))
    return types


def from_onnx(model: Any, shape_dict: Mapping[str, Sequence[Any]] | None = None) -> IRModule:
    """Give a module whose `main` takes the model's inputs. Its weights become constants.

    `shape_dict` gives the shapes of some inputs. Sizes that are left open, or given as names or
    as `tir.Var`, become symbolic. An initializer that is also an input is a parameter if it is
    named there.
    """
    return imported(loaded(model), shape_dict or {}, {}).module


def imported(
    model: Any,
    shapes: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
    answers: Mapping[str, Any] | None = None,
    refuted: Collection[str] = (),
) -> Specialized:
    """Convert a loaded model. The `fixed` inputs become constants, and are no parameters.

    It raises `NeedsValue` and `NeedsShapes` as `build_module` does. `answers` are the values to
    specialize on, and `refuted` the conditions not to assume.
    """
    if unknown := {*shapes, *fixed} - {each.name for each in model.graph.input}:
        raise MissingNameError(f"the model has no input `{min(unknown)}`")
    taken = {*shapes, *(each.name for each in real_inputs(model))} - {*fixed}
    inputs = {
        each.name: _input_type(each, shapes) for each in model.graph.input if each.name in taken
    }
    constants = {name: relax.const(np.asarray(array)) for name, array in fixed.items()}

    def convert(graph: GraphBuilder, *params: relax.Var) -> Any:
        scope = Scope(graph, Definitions(model), opsets_of(model))
        results = scope.outputs_of(model.graph, dict(zip(inputs, params, strict=True)) | constants)
        if any(result is None for result in results):
            raise InvalidValueError("an output of the model has no value")
        return results[0] if len(results) == 1 else results

    try:
        return build_module(inputs, convert, answers, refuted)
    except NeedsShapes as error:
        raise NeedsShapes(f"{error.message}\n{_ADVICE}") from error
    except NeedsValue as error:
        error.message += "\nUse an initializer for them, or use `tirjit.onnx.InferenceSession`."
        raise


def _input_type(value: Any, shapes: Mapping[str, Sequence[Any]]) -> tuple[Sequence[Any], str]:
    if (shape := shapes.get(value.name, declared_type(value)[0])) is None:
        raise NeedsShapes(f"the rank of `{value.name}` is unknown\n{_ADVICE}")
    if not value.name or not isinstance(value.name, str):
        raise InvalidValueError(f"an input of the model has the name {value.name!r}")
    return shape, element_type(value.type.tensor_type.elem_type)
