"""From a model's methods to Relax functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ... import relax, tir
from ...error import InvalidValueError
from ...module import IRModule
from ...relax.builtins import null_value
from ...traversal import find
from ..graph import GraphBuilder
from ..tracing import leaves, trace
from . import spec
from .tensor import Parameter, Tensor, named_sizes, size_of, unwrapped

__all__ = ["detach_params", "export"]

Weights = Sequence[tuple[str, Parameter]]


def export(module: spec.ModuleSpec, weights: Weights, debug: bool) -> IRModule:
    """Trace each method. Its function takes the inputs, with `debug` an effect, then weights."""
    # An exported function cannot be built again for other sizes, so nothing is assumed of them.
    graph = GraphBuilder(assumes=False)
    if debug:
        with graph.function("_initialize_effect", []):
            graph.emit_func_output([graph.emit(null_value(), "_io")])
    for name, method in zip(module.method_names, module.method_specs, strict=True):
        with named_sizes(), _restored(weights):
            _export_method(graph, name, method, weights, debug)
    return graph.finalize()


@contextmanager
def _restored(weights: Weights) -> Iterator[None]:
    before = [(weight, weight._expr) for _, weight in weights]
    try:
        yield
    finally:
        for weight, expr in before:
            weight._expr = expr


def _export_method(
    graph: GraphBuilder, name: str, method: spec.MethodSpec, weights: Weights, debug: bool
) -> None:
    specs = dict(zip(method.arg_names, map(_as_containers, method.arg_specs), strict=True))
    inputs = [relax.Var(label, _type_of(label, each)) for label, each in specs.items()]
    effect = {"_io": relax.ObjectStructInfo()} if debug else {}
    effects = _parameters(effect, method.effect_mode, "packed_effects")
    types = {label: _with_named_sizes(weight._type) for label, weight in weights}
    held = _parameters(types, method.param_mode, "packed_params")
    attrs = {"num_input": len(inputs) + len(effects)}
    with graph.function(name, [*inputs, *effects, *held], attrs):
        if method.param_mode == "packed" and held:
            held = [graph.emit(held[0][k], each.replace(".", "_")) for k, each in enumerate(types)]
        for (_, weight), value in zip(weights, held, strict=False):
            weight._expr = value
        fields = leaves([graph.unpacked(var, var.name_hint) for var in inputs])

        def symbolic(argument: spec.Int | spec.Tensor, label: str) -> Any:
            field = next(fields)
            return size_of(label) if isinstance(argument, spec.Int) else Tensor(_expr=field)

        result = unwrapped(trace(method.method, name, (), specs, symbolic))
        if effects:
            result = result, effects[0] if method.effect_mode == "packed" else effects
        function = graph.emit_func_output(result)
    _require_closed(name, graph.lookup_function(function))


def _require_closed(name: str, function: Any) -> None:
    defined = {*function.params, *(binding.var for binding in function.body.bindings)}
    for var in find(function, relax.Var):
        if var not in defined:
            raise InvalidValueError(
                f"`{name}` uses a tensor that is none of its arguments: {var.struct_info}\n"
                "Keep each parameter in an attribute of the model, and do not set `param_mode` "
                "to 'none' for a method that reads one."
            )


def _parameters(types: dict[str, Any], mode: str, packed_name: str) -> list[relax.Var]:
    if mode == "none" or not types:
        return []
    if mode == "packed":
        return [relax.Var(packed_name, relax.TupleStructInfo(tuple(types.values())))]
    return [relax.Var(name.replace(".", "_"), each) for name, each in types.items()]


def _with_named_sizes(held: relax.TensorStructInfo) -> relax.TensorStructInfo:
    return tir.substitute(held, {var: size_of(var.name) for var in find(held, tir.Var)})


def _type_of(name: str, argument: Any) -> relax.StructInfo:
    if isinstance(argument, spec.Int):
        return relax.ShapeStructInfo((size_of(name),))
    if isinstance(argument, spec.Tensor):
        return _with_named_sizes(Tensor.placeholder(argument.shape, argument.dtype)._type)
    elements = enumerate(argument)
    return relax.TupleStructInfo(tuple(_type_of(f"{name}_{i}", each) for i, each in elements))


def _as_containers(argument: Any) -> Any:
    """Replace each `spec.Tuple` by the tuple or list that the method will get."""
    if not isinstance(argument, spec.Tuple):
        return argument
    elements = list(map(_as_containers, argument.elements))
    return elements if isinstance(argument.elements, list) else tuple(elements)


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[Any]]]:
    """Take the arrays of each function's `params` attribute out of a copy of the module."""
    detached, arrays = mod.clone(), {}
    for name, function in mod.functions_items():
        if "params" in function.attrs:
            arrays[name.name_hint] = [relax.const(each).data for each in function.attrs["params"]]
            detached[name] = function.without_attr("params")
    return detached, arrays
