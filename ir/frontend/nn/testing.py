"""Layers over plain Relax variables, for use inside a `BlockBuilder`'s function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ... import relax, services
from ...dtype import DataType
from ...error import InvalidValueError
from ...module import IRModule
from .tensor import current_builder

__all__ = [
    "Linear",
    "LogSoftmax",
    "Module",
    "Parameter",
    "Placeholder",
    "ReLU",
    "Sequential",
    "emit",
    "emit_te",
    "init_params",
]


def emit(expr: relax.Expr, name_hint: str = "") -> relax.Var:
    return current_builder().emit(expr, name_hint)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> relax.Var:
    return current_builder().emit_te(func, *args, **kwargs)


def _emit_kernel(operator: str, *arguments: Any) -> relax.Var:
    compute = services.operators.get()[f"relax.{operator}"].compute
    return emit_te(compute, *arguments, primfunc_name_hint=operator.rpartition(".")[2])


class _ParameterId(relax.Id):
    """Marks a weight. The variable itself stays a plain one, as the rest of Relax expects."""


def Placeholder(shape: Sequence[Any], dtype: Any = "float32", name: str = "data") -> relax.Var:
    """Give a variable for an input."""
    return relax.Var(name, relax.TensorStructInfo(shape, dtype))


def Parameter(shape: Sequence[Any], dtype: Any = "float32", name: str = "param") -> relax.Var:
    """Give a variable that `Module.parameters` finds."""
    return relax.Var(_ParameterId(name), relax.TensorStructInfo(shape, dtype))


def _parameters_in(value: Any) -> Iterator[relax.Var]:
    if isinstance(value, relax.Var) and isinstance(value.vid, _ParameterId):
        yield value
    elif isinstance(value, Module):
        yield from value.parameters()
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parameters_in(each)


class Module:
    forward: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def parameters(self) -> list[relax.Var]:
        return list(dict.fromkeys(_parameters_in(vars(self))))


class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        self.modules = modules

    def forward(self, input: relax.Expr) -> relax.Expr:
        for module in self.modules:
            input = module(input)
        return input


class ReLU(Module):
    def forward(self, input: relax.Expr) -> relax.Var:
        return _emit_kernel("nn.relu", input)


class LogSoftmax(Module):
    def forward(self, input: relax.Expr) -> relax.Var:
        return _emit_kernel("nn.log_softmax", input)


class Linear(Module):
    """`input @ weight + bias`."""

    def __init__(self, in_features: Any, out_features: Any, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: relax.Expr) -> relax.Var:
        product = _emit_kernel("matmul", input, self.weight)
        return product if self.bias is None else _emit_kernel("add", product, self.bias)


def init_params(mod: IRModule) -> list[relax.ConstantData]:
    """Give zeros for each parameter of `main` whose name does not start with "data"."""
    main: Any = mod["main"]
    arrays = []
    for param in main.params:
        if not param.name_hint.startswith("data"):
            shape = [size.as_attribute() for size in param.struct_info.sizes]
            if not all(isinstance(size, int) for size in shape):
                raise InvalidValueError(f"`{param.name_hint}` has the symbolic shape {shape}")
            arrays.append(
                relax.const(np.zeros(shape, DataType(param.struct_info.dtype).numpy)).data
            )
    return arrays
