"""The parts of `R` that act on the function being parsed, and those that construct values."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ... import relax
from ...dtype import DataType
from ...error import InvalidValueError
from ...expr import Op
from ...relax import Expr, Var
from . import types
from .entry import active_parser
from .parser import DATAFLOW

__all__ = [
    "Call",
    "call_te",
    "dataflow",
    "emit",
    "emit_te",
    "encoded_const",
    "func_attr",
    "make_tuple",
    "match_cast",
    "output",
    "shape",
]


def dataflow() -> object:
    """Open a block without effects. Its variables end with it, but for those of `R.output`."""
    active_parser("R.dataflow")
    return DATAFLOW


def output(*variables: Var) -> None:
    builder = active_parser("R.output").builder
    for var in variables:
        builder.mark_output(var)


def func_attr(attrs: Mapping[str, Any]) -> None:
    active_parser("R.func_attr").builder.attributes.update(attrs)


def emit(value: Any, annotate_struct_info: Any = None) -> Var:
    """Bind a value to a variable, as an assignment does. A Python helper can call this."""
    declared = None if annotate_struct_info is None else types.as_type(annotate_struct_info)
    return active_parser("R.emit").builder.named(value, "", declared)


def call_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> relax.Call:
    """Add the kernel of a `te` function to the module, and give a call of it."""
    return active_parser("R.call_te").builder.call_te(func, *args, **kwargs)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
    return active_parser("R.emit_te").builder.emit_te(func, *args, **kwargs)


def match_cast(value: Any, struct_info: Any) -> Var:
    """Check a value's type when the program runs, and define the sizes that are new in it."""
    return active_parser("R.match_cast").builder.match_cast(value, types.as_type(struct_info))


def shape(values: Any) -> relax.ShapeExpr:
    return relax.ShapeExpr(types.dimensions(values))


def make_tuple(*fields: Any) -> relax.Tuple:
    return relax.Tuple(fields)


def encoded_const(shape: tuple[int, ...], dtype: str, data: Any) -> relax.Constant:
    """Give a constant from its elements' little-endian bytes, in row-major order and base64."""
    if data is ...:
        raise InvalidValueError(
            "the data of this constant was left out\n"
            "`show()` and `print` elide large constants. `script()` keeps them."
        )
    element = DataType(dtype).numpy
    words = np.frombuffer(base64.b64decode(data, validate=True), f"<u{element.itemsize}")
    return relax.const(words.astype(f"=u{element.itemsize}").view(element).reshape(shape))


def Call(op: Expr | str, args: Any, attrs: Any = None, sinfo_args: Any = ()) -> relax.Call:
    """Build any call from its fields. A string names an operator."""
    callee = Op.get(op) if isinstance(op, str) else op
    return relax.Call(callee, args, attrs, tuple(map(types.as_type, sinfo_args)))
