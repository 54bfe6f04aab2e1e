"""From an ONNX model to a Relax module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ...ir import relax, tir
from ...ir.dtype import INT64
from ...ir.error import InvalidTypeError, InvalidValueError, MissingNameError
from ...ir.frontend.graph import Graph
from ...ir.frontend.limits import Limits
from ...ir.frontend.needs import NeedsShapes, NeedsValue
from ...ir.frontend.sizes import Size, Sizes, plain_size
from ...ir.module import IRModule
from ...ir.traversal import deep_recursion
from .definitions import Definitions, missing_error, opsets_of
from .reading import element_type, numpy_type, read_model
from .scope import Scope

__all__ = [
    "Imported",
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


class Imported(NamedTuple):
    module: IRModule
    limits: Limits
    """The input shapes for which it is right, which `limits.within` tests."""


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


@deep_recursion()
def imported(
    model: Any,
    shapes: Mapping[str, Sequence[Any]],
    fixed: Mapping[str, Any],
    answers: Mapping[str, Any] | None = None,
) -> Imported:
    """Convert a loaded model. The `fixed` inputs become constants, and are no parameters.

    It raises `NeedsValue` for an input that must be fixed, and `NeedsShapes` if `shapes` must
    give the sizes that are open. If the error has a `probe`, what that computes must be among the
    `answers`, under the error's name.
    """
    if unknown := {*shapes, *fixed} - {each.name for each in model.graph.input}:
        raise MissingNameError(f"the model has no input `{min(unknown)}`")
    taken = {*shapes, *(each.name for each in real_inputs(model))} - {*fixed}
    inputs = {each.name: each for each in model.graph.input if each.name in taken}
    variables: dict[Any, tir.Var] = {}
    declared = {name: _shape(each, shapes, variables) for name, each in inputs.items()}
    names = {var: f"{var.name}#{place}" for place, var in enumerate(variables.values())}
    constants = {name: relax.const(np.asarray(array)) for name, array in fixed.items()}
    replaced: dict[tir.Var, tir.PrimExpr] = {}
    while True:
        sizes = Sizes(names, replaced)
        params = {name: _parameter(inputs[name], declared[name], replaced) for name in inputs}
        graph = Graph(list(params.values()), sizes, answers or {})
        scope = Scope(graph, Definitions(model), opsets_of(model))
        try:
            results = scope.outputs_of(model.graph, {**params, **constants})
        except NeedsValue as error:
            if (value := error.value) is not None:
                is_size = isinstance(value, tir.PrimExpr)
                probed = graph.call("full", [], value, value.dtype) if is_size else value
                error.probe = _finished(graph, [probed], declared, replaced)
            raise
        except InvalidValueError as error:
            # What was assumed may be at fault, and not the model.
            if isinstance(error, NeedsShapes) or sizes.conditions or sizes.in_branches or replaced:
                raise NeedsShapes(f"{error.message}\n{_ADVICE}") from error
            raise
        if len(sizes.replaced) == len(replaced):
            break
        replaced = sizes.replaced  # Once more, with one name for sizes that proved equal.
    if any(result is None for result in results):
        raise InvalidValueError("an output of the model has no value")
    return _finished(graph, results, declared, replaced)


def _finished(
    graph: Graph,
    results: list[Any],
    declared: Mapping[str, list[Size]],
    replaced: Mapping[tir.Var, tir.PrimExpr],
) -> Imported:
    sizes = graph.sizes
    equalities = (tir.EQ(var, size) for var, size in replaced.items())
    limits = {
        "inputs": {name: list(map(sizes.term, shape)) for name, shape in declared.items()},
        "conditions": list(map(sizes.term, (*equalities, *sizes.conditions.values()))),
    }
    if sizes.in_branches:
        limits["in_branches"] = list(map(sizes.term, sizes.in_branches))
    return Imported(graph.finished(results), limits)


def _shape(value: Any, shapes: Mapping[str, Any], variables: dict[Any, tir.Var]) -> list[Size]:
    if (shape := shapes.get(value.name, declared_type(value)[0])) is None:
        raise NeedsShapes(f"the rank of `{value.name}` is unknown\n{_ADVICE}")

    def extent(size: Any) -> Size:
        if isinstance(size, str | None):
            return variables.setdefault(size or object(), tir.Var(size or "size", INT64))
        if isinstance(size, tir.Var) and size.dtype.is_integer:
            wide = size if size.dtype is INT64 else tir.Var(size.name, INT64)
            return variables.setdefault(size, wide)
        if not isinstance(size := plain_size(size), Integral) or int(size) < 0:
            raise InvalidValueError(f"`{value.name}` cannot have the shape {list(shape)}")
        return tir.const(int(size), INT64)

    return list(map(extent, shape))


def _parameter(value: Any, shape: list[Size], replaced: dict[tir.Var, tir.PrimExpr]) -> relax.Var:
    if not value.name or not isinstance(value.name, str):
        raise InvalidValueError(f"an input of the model has the name {value.name!r}")
    sizes = [tir.substitute(size, replaced) for size in shape]
    dtype = element_type(value.type.tensor_type.elem_type)
    return relax.Var(value.name, relax.TensorStructInfo(sizes, dtype))
