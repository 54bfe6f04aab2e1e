"""The operators that the executor runs itself, with no kernel."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...ir import relax, tir
from ...ir.dtype import BOOL, INT64
from .boundary import Boundary
from .values import Literal, Scalar, Shape, Tensor, Value

__all__ = ["IN_PYTHON", "in_native_code", "truth"]

IN_PYTHON: dict[str, Callable[..., str]] = {
    "reshape": lambda tensor, shape: f"reshaped({tensor}, {shape})",
    "shape_of": lambda tensor: f"{tensor}.shape",
    "tensor_to_shape": lambda tensor: (
        f"as_shape({tensor}, -1, 'the argument of `tensor_to_shape`')"
    ),
    "shape_to_tensor": lambda sizes: f"shape_as_tensor({sizes})",
    "item": lambda tensor: f"only_element({tensor})",
    "print": lambda *texts: f"show({', '.join(texts)})",
}
"""The Python source of each, for operands that native code cannot handle."""


def truth(boundary: Boundary, value: Value) -> tir.PrimExpr:
    if isinstance(value, Tensor) and all(tir.op.constant_of(s) == 1 for s in value.sizes):
        value = Scalar(boundary.native.element(value, 0, "condition"))
    elif not isinstance(value, Scalar):
        value = boundary.call_python(lambda v: f"bool({v})", [value], relax.PrimStructInfo(BOOL))
    assert isinstance(value, Scalar)
    return tir.op.cast(value.expr, BOOL)


def in_native_code(boundary: Boundary, name: str, values: list[Value], hint: str) -> Value | None:
    """Give an operator's value, or None if it needs Python."""
    native = boundary.native
    match name, values:
        case "reshape", [Tensor() as tensor, Shape() as shape]:
            return _reshaped(boundary, tensor, shape)
        case "shape_of", [Tensor(sizes=sizes)]:
            return Shape(sizes)
        case "tensor_to_shape", [Tensor(sizes=(tir.IntImm(_, rank),)) as tensor]:
            elements = (native.element(tensor, axis, hint) for axis in range(rank))
            shape = Shape(tuple(tir.op.cast(each, INT64) for each in elements))
            with native.when(native.index(_has_negative(shape.sizes))):
                boundary.call_python(IN_PYTHON[name], [shape])
            return shape
        case "shape_to_tensor", [Shape(sizes)]:
            tensor = native.new_tensor(hint, [tir.const(len(sizes), INT64)], INT64)
            native.store_integers(tensor, sizes)
            return tensor
        case "item", [Tensor() as tensor] if all(tir.op.constant_of(s) == 1 for s in tensor.sizes):
            return Scalar(native.element(tensor, 0, hint))
        case "null_value", []:
            return Literal("None")
        case "assert_op", [condition, *shown]:
            with native.when(native.index(tir.Not(truth(boundary, condition)))):
                boundary.call_python(lambda *texts: f"fail_assertion({', '.join(texts)})", shown)
            return ()
    return None


def _reshaped(boundary: Boundary, tensor: Tensor, shape: Shape) -> Tensor:
    """A negative extent could give the right count, so each is checked too."""
    native = boundary.native
    before, after = (
        functools.reduce(operator.mul, each.sizes, tir.const(1, INT64)) for each in (tensor, shape)
    )
    known = {native.size_register(each) for each in tensor.sizes}
    unknown = [each for each in shape.sizes if native.size_register(each) not in known]
    wrong = _has_negative(unknown)
    if not native.are_equal(before, after):
        wrong = tir.Or(wrong, tir.NE(before, after))
    if tir.op.constant_of(wrong) != 0 and (test := native.index(wrong)) not in native.scope:
        native.scope[test] = None
        with native.when(test):
            boundary.call_python(
                lambda a, b: f"refuse_reshape({a}, {b})", [Shape(tensor.sizes), shape]
            )
    return replace(tensor, sizes=shape.sizes)


def _has_negative(sizes: Sequence[tir.PrimExpr]) -> tir.PrimExpr:
    unproven = [each for each in sizes if not (isinstance(each, tir.IntImm) and each.value >= 0)]
    if not unproven:
        return tir.const(False)
    return tir.LT(functools.reduce(tir.Min, unproven), tir.const(0, INT64))
