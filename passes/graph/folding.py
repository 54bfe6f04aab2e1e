"""Computing now what depends on no input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import relax, services, tir
from ...ir.arith import simplify_index
from ...ir.base import fingerprint
from ...ir.error import TirjitError
from ...ir.expr import GlobalVar, Op
from ...ir.interpreter import run
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.operators import Trait
from ...ir.relax import Call, Constant, Expr, ShapeExpr, StructInfo, Var
from ...ir.relax.analysis import remove_all_unused
from ...ir.relax.inference import BUILTINS, traits_of
from ...ir.relax.relations import fields_of
from ...ir.relax.tensors import kernel_of
from ...ir.relax.writes import Writes
from ...ir.tir.reductions import reduction_nests
from ...ir.transform import pass_factory
from ...ir.traversal import find, walk
from .cleanup import simplified
from .peephole import constant_of, permutation_of
from .reshapes import is_reshape

__all__ = ["FoldConstant"]

_ALWAYS_KEPT_ELEMENTS = 1 << 14
_MOST_GROWTH = 4
"""A larger result is kept only if it has at most this many times the elements of its arguments."""
_MOST_INTERPRETED_STORES = 1 << 14
"""Beyond this, compiling a kernel takes less time than interpreting it."""
_LONGEST_INTERPRETED_SUM = 128


@pass_factory(0)
def FoldConstant(module: IRModule) -> IRModule:
    """Replace operators and `call_tir`s of constants by their results, and known shapes by sizes.

    A call stays if it fails, if its result is far larger than its arguments, or if a call with
    effects may write to that result. Bindings that are then unused are dropped.
    """
    writable = Writes(module).writable
    kernels: dict[str, tir.PrimFunc] = {}

    def fold(function: relax.Function) -> relax.Function:
        folded: relax.Function = _Folder(module, writable, kernels).visit_expr(function)
        return remove_all_unused(folded, module)

    return simplified(module, fold)


class _Folder(relax.PyExprMutator):
    def __init__(self, module: IRModule, writable: set[relax.Id], kernels: dict[str, tir.PrimFunc]):
        super().__init__(module)
        self._module, self._writable, self._kernels = module, writable, kernels

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if binding.var.vid not in self._writable:
            value = value if (result := self._result(value)) is None else result
        self.re_emit_binding(binding, value)
        if isinstance(value, Constant | ShapeExpr):
            self.set_var_remap(binding.var, value)

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        value = self.visit_expr(binding.value)
        if isinstance(value, Constant) and relax.is_base_of(binding.struct_info, value.struct_info):
            self.set_var_remap(binding.var, value)
        else:
            super().visit_match_cast_(binding)

    def _known(self, value: Expr) -> Any:
        """Give a value as literals alone, or None if it depends on an input."""
        match value:
            case Var(struct_info=relax.ShapeStructInfo(values=tuple() as sizes)):
                return self._known(ShapeExpr(sizes))
            case Var(struct_info=relax.PrimStructInfo(value=tir.PrimExpr() as scalar)):
                return self._known(relax.PrimValue(scalar))
            case Var() if isinstance(packed := self.lookup_binding(value), relax.Tuple):
                return self._known(packed)
            case relax.Tuple():
                fields = list(map(self._known, value.fields))
                return None if None in fields else relax.Tuple(tuple(fields))
            case ShapeExpr() | relax.PrimValue():
                return None if any(True for _ in find(value, tir.Var)) else value
            case Constant() | relax.StringImm() | relax.DataTypeImm() | GlobalVar():
                return value
        return None

    def _result(self, value: Any) -> Expr | None:
        if isinstance(value, relax.TupleGetItem):
            source = value.tuple_value
            packed = self.lookup_binding(source) if isinstance(source, Var) else source
            field = packed.fields[value.index] if isinstance(packed, relax.Tuple) else None
            return field if isinstance(field, Constant | ShapeExpr) else None
        if not isinstance(value, Call) or not isinstance(value.op, Op):
            return None
        held: Any = value.struct_info
        if value.op.name == "relax.shape_of":
            return None if held.values is None else ShapeExpr(held.values)
        arguments = []
        for argument in value.args:
            arguments.append(self._known(argument))
            if arguments[-1] is None:
                return None
        try:
            return self._call_result(value.op.name, value, arguments)
        except (TirjitError, MemoryError):
            return None  # It fails again if it ever runs, and is reported then.

    def _call_result(self, name: str, call: Call, arguments: list[Any]) -> Expr | None:
        match name, arguments:
            case "relax.shape_to_tensor", [ShapeExpr() as shape]:
                sizes = _numbers(shape.values)
                return None if sizes is None else relax.const(sizes, "int64")
            case "relax.item", [Constant(data=data)] if data.size == 1:
                return relax.PrimValue(tir.const(data.item(), call.args[0].struct_info.dtype))
            case "relax.tensor_to_shape", [Constant(data=data)]:
                is_shape = data.ndim == 1 and data.dtype.kind in "iu" and (data >= 0).all()
                return ShapeExpr(data.tolist()) if is_shape else None
            # Models do little else to their weights, and this needs no kernel.
            case "relax.permute_dims", [Constant(data=data)]:
                return constant_of(data.transpose(permutation_of(call)))
            case _, [Constant(data=data), *_] if Trait.RESHAPE in traits_of(call.op):
                sizes = _numbers(call.struct_info.sizes)  # type: ignore[union-attr]
                fits = sizes is not None and math.prod(sizes) == data.size
                return constant_of(data.reshape(sizes)) if fits else None
            case "relax.call_tir", [callee, inputs, *more]:
                kernel = self._module[callee]
                if not _is_self_contained(kernel) or not _is_worth_keeping(call, inputs):
                    return None
                given = [*inputs.fields]
                return _evaluated(kernel, given, call.sinfo_args[0], more[0].values if more else ())
        if name in BUILTINS or not _is_worth_keeping(call, relax.Tuple(tuple(arguments))):
            return None
        return self._operator_result(name, call, arguments)

    def _operator_result(self, name: str, call: Call, arguments: list[Any]) -> Expr | None:
        if any(True for _ in find(Call(call.op, (), call.attrs), tir.Var)):
            return None
        # Models repeat their layers, and making a kernel costs far more than looking it up.
        key = fingerprint((name, call.attrs, list(map(_cache_key, arguments))))
        if key not in self._kernels:
            apply = services.operators.get()[name].apply
            made = kernel_of(lambda *operands: apply(operands, call.attrs), arguments, {})
            self._kernels[key] = made.function
        tensors = [each for argument in arguments for each in find(argument, Constant)]
        return _evaluated(self._kernels[key], tensors, call.struct_info, ())


def _cache_key(argument: Expr) -> Any:
    if isinstance(argument, relax.Tuple):
        return list(map(_cache_key, argument.fields))
    return argument.struct_info if isinstance(argument, Constant) else argument


def _numbers(sizes: Sequence[tir.PrimExpr] | None) -> Any:
    numbers = [tir.op.constant_of(simplify_index(size)) for size in sizes or ()]
    return None if sizes is None or None in numbers else numbers


def _is_worth_keeping(call: Call, inputs: Expr) -> bool:
    shapes = [_numbers(getattr(each, "sizes", None)) for each in fields_of(call.struct_info)]
    if any(shape is None or min(shape, default=0) < 0 for shape in shapes):
        return False
    given = sum(each.data.size for each in find(inputs, Constant))
    return sum(map(math.prod, shapes)) <= max(_ALWAYS_KEPT_ELEMENTS, _MOST_GROWTH * given)


def _is_self_contained(kernel: tir.PrimFunc) -> bool:
    """Tell whether a kernel calls no other function. One may not even be registered yet."""
    return not any(
        isinstance(node, GlobalVar) or (isinstance(node, Op) and "call_" in node.name)
        for node in walk(kernel.body)
    )


def _evaluated(
    kernel: tir.PrimFunc, inputs: Sequence[Any], held: StructInfo | None, sizes: Sequence[Any]
) -> Expr | None:
    given = [_runtime_value(each) for each in inputs]
    if any(each is None for each in given):
        return None
    outputs = [np.zeros(_numbers(each.sizes), each.dtype.numpy) for each in fields_of(held)]
    arguments = [*given, *outputs, *_numbers(sizes)]
    sizes_given = _sizes_of(kernel, arguments)
    is_small = _stores(kernel.body, sizes_given) <= _MOST_INTERPRETED_STORES
    if is_small and not _has_long_sum(kernel, sizes_given):
        run(kernel, *arguments)
    elif len(arguments) == 2 and is_reshape(kernel) and _fit(kernel, arguments, sizes_given):
        outputs = [arguments[0].reshape(outputs[0].shape)]
    else:
        services.compiler.get().evaluate(kernel, *arguments)
    constants = tuple(map(constant_of, outputs))
    return relax.Tuple(constants) if isinstance(held, relax.TupleStructInfo) else constants[0]


def _has_long_sum(kernel: tir.PrimFunc, sizes: dict[tir.Var, tir.PrimExpr]) -> bool:
    """The interpreter adds terms one by one, so its error grows with their number."""
    for nest in reduction_nests(kernel.body):
        extents = _numbers([tir.substitute(axis.dom.extent, sizes) for axis in nest.axes])
        is_float = any(each.buffer.dtype.is_float for each in nest.block.writes)
        if is_float and math.prod(extents or ()) > _LONGEST_INTERPRETED_SUM:
            return True
    return False


def _runtime_value(literal: Expr) -> Any:
    if isinstance(literal, Constant):
        return np.asarray(literal.data)
    return getattr(literal.value, "value", None) if isinstance(literal, relax.PrimValue) else None


def _fit(kernel: tir.PrimFunc, arrays: Sequence[Any], sizes: dict[tir.Var, tir.PrimExpr]) -> bool:
    """Tell whether a reshaping kernel would accept two arrays, and use all of both."""
    pairs = zip(kernel.buffer_map.values(), arrays, strict=True)
    return np.size(arrays[0]) == np.size(arrays[1]) and all(
        _numbers([tir.substitute(size, sizes) for size in buffer.shape]) == list(np.shape(array))
        and buffer.dtype.numpy == array.dtype == arrays[1].dtype
        for buffer, array in pairs
    )


def _sizes_of(kernel: tir.PrimFunc, arguments: Sequence[Any]) -> dict[tir.Var, tir.PrimExpr]:
    pairs: list[tuple[Any, Any]] = []
    for param, value in zip(kernel.params, arguments, strict=False):
        buffer = kernel.buffer_map.get(param)
        pairs += zip(buffer.shape, np.shape(value), strict=False) if buffer else [(param, value)]
    variables = (pair for pair in pairs if isinstance(pair[0], tir.Var) and type(pair[1]) is int)
    return {var: tir.const(value, "int64") for var, value in variables}


def _stores(node: Node, sizes: dict[tir.Var, tir.PrimExpr]) -> float:
    """Estimate how many stores a statement runs."""
    if isinstance(node, tir.BufferStore | tir.While):
        return math.inf if isinstance(node, tir.While) else 1
    inside = sum(_stores(child, sizes) for child in node.children() if isinstance(child, tir.Stmt))
    if not isinstance(node, tir.For) or not inside:
        return inside
    extent = _numbers([tir.substitute(node.extent, sizes)])
    return math.inf if extent is None else max(extent[0], 1) * inside
