"""Functions that build calls of operators. Those of plugins appear here too."""

from typing import Any

from ...ir.relax.builtins import (
    assert_op,
    call_dps_packed,
    call_packed,
    call_pure_packed,
    call_tir,
    call_tir_inplace,
    item,
    null_value,
    print_op as print,
    shape_of,
    shape_to_tensor,
    tensor_to_shape,
)
from ...ir.relax.operator_functions import builtin_functions, linear, registered_function
from . import image, nn

__all__ = [
    "assert_op",
    "call_dps_packed",
    "call_packed",
    "call_pure_packed",
    "call_tir",
    "call_tir_inplace",
    "image",
    "item",
    "linear",
    "nn",
    "null_value",
    "print",
    "shape_of",
    "shape_to_tensor",
    "tensor_to_shape",
]

globals().update(_functions := builtin_functions("relax"))
__all__ += _functions


def __getattr__(name: str) -> Any:
    return registered_function("relax", name)
