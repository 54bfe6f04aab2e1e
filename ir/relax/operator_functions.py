"""The Python functions that build calls of operators, which `relax.op` offers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .. import services
from ..expr import Op
from ..operators import Operator, builtin_operators
from ..operators.shapes import accumulation_dtype
from .expr import Call, Expr, is_call
from .inference import BUILTINS, call_operator
from .struct_info import TensorStructInfo

__all__ = ["builtin_functions", "linear", "registered_function"]


def _dynamic_call(operator: Operator, arguments: Any, options: Any) -> Call | None:
    """Call `dynamic_tile` for `tile`, say, if it is given a tensor where only that takes one."""
    prefix, _, name = operator.name.rpartition(".")
    operators, other = services.operators.get(), f"{prefix}.dynamic_{name}"
    if other not in operators or len(arguments) > len(operator.signature.parameters):
        return None
    given = dict(zip(operator.signature.parameters, arguments, strict=False))
    for key in operators[other].operands:
        kind, value = operator.operands.get(key), given.get(key, options.get(key))
        if isinstance(value, Expr) and "tensor" not in (kind or ""):
            # A nested call has no type yet. Only those that the executor runs give no tensor.
            is_nested = isinstance(value, Call) and isinstance(value.op, Op)
            if isinstance(value.struct_info, TensorStructInfo) or (
                is_nested and not is_call(value, *BUILTINS)
            ):
                return call_operator(other, **given, **options)
    return None


@lru_cache(maxsize=1024)
def _function_of(operator: Operator) -> Callable[..., Call]:
    def build(*arguments: Any, **options: Any) -> Call:
        return _dynamic_call(operator, arguments, options) or call_operator(
            operator.name, *arguments, **options
        )

    parameters = [
        parameter.replace(annotation="Expr") if name in operator.operands else parameter
        for name, parameter in operator.signature.parameters.items()
    ]
    build.__name__ = build.__qualname__ = operator.name.rpartition(".")[2]
    build.__doc__ = operator.compute.__doc__
    vars(build)["__signature__"] = inspect.Signature(parameters, return_annotation="Call")
    return build


def builtin_functions(prefix: str) -> dict[str, Callable[..., Call]]:
    """Give, by short name, a function for each built-in operator of a family such as `relax.nn`."""
    members = (each for each in builtin_operators() if each.name.rpartition(".")[0] == prefix)
    return {function.__name__: function for function in map(_function_of, members)}


class _Namespace:
    """The operators that a plugin puts under a prefix of its own."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        return registered_function(self._prefix, name)


def registered_function(prefix: str, name: str) -> Any:
    """Give the function for any plugin's operator, as a module's `__getattr__` must."""
    full = f"{prefix}.{name}"
    operators = {} if name.startswith("_") else services.operators.get()
    if full in operators:
        return _function_of(operators[full])
    if any(other.startswith(f"{full}.") for other in operators):
        return _Namespace(full)
    raise AttributeError(f"there is no operator `{full}`")


def linear(data: Any, weight: Any, bias: Any = None, out_dtype: str | None = None) -> Call:
    """Give `data @ weight.T + bias`, as calls of `permute_dims`, `matmul` and `add`."""
    transposed = call_operator("relax.permute_dims", weight)
    dtype = getattr(getattr(bias, "struct_info", None), "dtype", None)
    if dtype and (wide := accumulation_dtype(dtype)) is not dtype and out_dtype in (None, dtype):
        # Half precision rounds once, after the bias.
        product = call_operator("relax.matmul", data, transposed, wide)
        total = call_operator("relax.add", product, call_operator("relax.astype", bias, wide))
        return call_operator("relax.astype", total, dtype)
    product = call_operator("relax.matmul", data, transposed, out_dtype)
    return product if bias is None else call_operator("relax.add", product, bias)
