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
from . import spec
from .tensor import Parameter, Tensor, named_sizes, size_of, unwrapped

__all__ = ["detach_params", "export"]

Weights = Sequence[tuple[str, Parameter]]


def export(module: spec.ModuleSpec, weights: Weights, debug: bool) -> IRModule:
    """Trace each method. Its function takes the inputs, with `debug` an effect, then weights."""
    builder = relax.BlockBuilder()
    if debug:
        with builder.function("_initialize_effect", []):
            with builder.dataflow():
                effects = builder.emit_output(relax.Tuple((builder.emit(null_value(), "_io"),)))
            builder.emit_func_output(effects)
    for name, method in zip(module.method_names, module.method_specs, strict=True):
        with named_sizes(), _restored(weights):
            _export_method(builder, name, method, weights, debug)
    return builder.finalize()


@contextmanager
def _restored(weights: Weights) -> Iterator[None]:
    before = [(weight, weight._expr) for _, weight in weights]
    try:
        yield
    finally:
        for weight, expr in before:
            weight._expr = expr


def _export_method(
    builder: relax.BlockBuilder, name: str, method: spec.MethodSpec, weights: Weights, debug: bool
) -> None:
    specs = dict(zip(method.arg_names, method.arg_specs, strict=True))
    inputs = [relax.Var(label, _type_of(label, each)) for label, each in specs.items()]
    effect = {"_io": relax.ObjectStructInfo()} if debug else {}
    effects = _parameters(effect, method.effect_mode, "packed_effects")
    types = {label: _with_named_sizes(weight._type) for label, weight in weights}
    held = _parameters(types, method.param_mode, "packed_params")
    params = [*inputs, *effects, *held]
    with builder.function(name, params, {"num_input": len(inputs) + len(effects)}):
        with builder.dataflow():
            values: Sequence[relax.Expr] = held
            if method.param_mode == "packed" and held:
                values = [
                    builder.emit(held[0][place], label.replace(".", "_"))
                    for place, label in enumerate(types)
                ]
            for (_, weight), value in zip(weights, values, strict=False):
                weight._expr = value
            pairs = zip(specs.items(), inputs, strict=True)
            arguments = {label: _argument(builder, var, each) for (label, each), var in pairs}
            result = relax.as_relax(unwrapped(method.method(**arguments)))
            if effects:
                returned = effects[0] if method.effect_mode == "packed" else tuple(effects)
                result = relax.as_relax((result, returned))
            output = builder.emit_output(result)
        function = builder.emit_func_output(output)
    _require_closed(name, builder.lookup_function(function))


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
    elements = enumerate(argument.elements)
    return relax.TupleStructInfo(tuple(_type_of(f"{name}_{i}", each) for i, each in elements))


def _argument(builder: relax.BlockBuilder, var: relax.Var, argument: Any) -> Any:
    """Give what the method sees for a parameter of its function."""
    if isinstance(argument, spec.Int):
        return size_of(var.name_hint)
    if isinstance(argument, spec.Tensor):
        return Tensor(_expr=var)
    return type(argument.elements)(
        _argument(builder, builder.emit(var[place], f"{var.name_hint}_{place}"), each)
        for place, each in enumerate(argument.elements)
    )


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[Any]]]:
    """Take the arrays of each function's `params` attribute out of a copy of the module."""
    detached, arrays = mod.clone(), {}
    for name, function in mod.functions_items():
        if "params" in function.attrs:
            arrays[name.name_hint] = [relax.const(each).data for each in function.attrs["params"]]
            detached[name] = function.without_attr("params")
    return detached, arrays
