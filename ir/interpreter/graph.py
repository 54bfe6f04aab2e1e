"""Running a Relax function as it is written, a binding at a time.

An operator runs through its `te` definition, traced for the very shapes that it is given.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import relax, services, tir
from ..base import fingerprint
from ..dtype import DataType
from ..error import InvalidTypeError, InvalidValueError, KernelAssertionError
from ..expr import GlobalVar, Op
from ..module import IRModule
from ..relax import Expr, ShapeTuple, StructInfo, TensorStructInfo, TupleStructInfo
from ..relax.tensors import Kernel, kernel_of
from ..traversal import deep_recursion, find
from .expressions import Expressions, Frame
from .kernel import run

__all__ = ["run_graph"]


def run_graph(
    function: relax.Function,
    *arguments: Any,
    module: IRModule | None = None,
    run_kernel: Callable[..., Any] = run,
    name: str = "",
) -> Any:
    """Give the result of a well-formed function. `module` holds the functions that it calls.

    Tensors are NumPy arrays, shapes are `ShapeTuple`s, and scalars are Python's numbers.
    Every kernel, an operator's too, goes to `run_kernel`, which is called as `run` is.
    """
    with deep_recursion():
        return _Graphs(module or IRModule(), run_kernel).call(function, {}, *arguments, name=name)


def _scalar(expr: tir.PrimExpr, frame: Frame) -> Any:
    value = Expressions().value(expr)(frame)
    return value.item() if isinstance(value, np.generic) else value


def _shape(sizes: Sequence[tir.PrimExpr], frame: Frame) -> ShapeTuple:
    return ShapeTuple(Expressions().indices(sizes)(frame))


def _kind_fits(held: StructInfo, value: Any) -> bool:
    match held:
        case TensorStructInfo():
            is_tensor = isinstance(value, np.ndarray) and held.dtype in ("", value.dtype.name)
            return is_tensor and held.ndim in (-1, value.ndim)
        case relax.ShapeStructInfo():
            return isinstance(value, tuple) and held.ndim in (-1, len(value))
        case TupleStructInfo():
            return isinstance(value, tuple) and len(value) == len(held.fields)
        case relax.PrimStructInfo():
            return isinstance(value, int | float)
    return not isinstance(held, relax.FuncStructInfo) or callable(value)


def _declared_and_actual(name: str, held: Any, value: Any, frame: Frame) -> list[tuple[Any, Any]]:
    if not _kind_fits(held, value):
        raise InvalidTypeError(f"`{name}` must be {held}, got {value!r}")
    match held:
        case TupleStructInfo():
            pairs = zip(held.fields, value, strict=True)
            return [each for pair in pairs for each in _declared_and_actual(name, *pair, frame)]
        case TensorStructInfo(shape=relax.Var() as shape):
            return [(shape, value.shape)]
        case TensorStructInfo():
            return list(zip(held.sizes or (), value.shape, strict=False))
        case relax.ShapeStructInfo():
            return list(zip(held.values or (), value, strict=False))
        case relax.PrimStructInfo() if held.value is not None and not held.dtype.is_float:
            return [(held.value, value)]
        case relax.PrimStructInfo(value=tir.Var() as variable):
            frame.setdefault(variable, held.dtype.numpy.type(value))
    return []


def _match(matches: Sequence[tuple[relax.Var, Any, Any]], frame: Frame, owner: str = "") -> None:
    """Bind variables to values of some types. Every size is defined before any is checked."""
    pairs = []
    for var, held, value in matches:
        frame[var] = value
        pairs += [(var, *pair) for pair in _declared_and_actual(var.name, held, value, frame)]
    for _, declared, actual in pairs:
        if isinstance(declared, tir.Var):
            frame.setdefault(declared, actual)
    for var, declared, actual in pairs:
        wanted = frame[declared] if isinstance(declared, relax.Var) else _scalar(declared, frame)
        if wanted != actual:
            subject = f"argument `{var.name}` of `{owner}`" if owner else f"`{var.name}`"
            raise InvalidValueError(f"{subject} has the size {actual} where {wanted} is declared")


def _outputs(held: Any, frame: Frame) -> Any:
    if isinstance(held, TupleStructInfo):
        return tuple(_outputs(field, frame) for field in held.fields)
    shape = frame[held.shape] if isinstance(held.shape, relax.Var) else _shape(held.sizes, frame)
    if min(shape, default=0) < 0:
        raise InvalidValueError(f"the shape {tuple(shape)} has a negative extent")
    return np.zeros(shape, held.dtype.numpy)


def _spread(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _in_place(
    call: relax.Call, kernel: Callable[..., Any], inputs: list[Any], sizes: Any, frame: Frame
) -> Any:
    held = call.sinfo_args[0]
    types = held.fields if isinstance(held, TupleStructInfo) else (held,)
    outputs, new = [], []
    for index, output in zip(call.attrs["inplace_indices"], types, strict=True):
        if index < 0:
            new.append(_outputs(output, frame))
        elif not inputs[index].flags.writeable:
            inputs[index] = inputs[index].copy()
        outputs.append(new[-1] if index < 0 else inputs[index])
    kernel(*inputs, *new, *sizes)
    return tuple(outputs) if isinstance(held, TupleStructInfo) else outputs[0]


def _described(held: Any, value: Any, arrays: dict[Expr, NDArray[Any]]) -> Expr:
    """Give an expression whose type says all that there is to know of a value but its elements."""
    match value:
        case np.ndarray():
            var = relax.Var("operand", TensorStructInfo(value.shape, DataType(value.dtype)))
            arrays[var] = value
            return var
        case tuple() if isinstance(held, TupleStructInfo):
            pairs = zip(held.fields, value, strict=True)
            return relax.Tuple(tuple(_described(*pair, arrays) for pair in pairs))
        case tuple():
            return relax.ShapeExpr(value)
        case int() | float():
            return relax.PrimValue(tir.const(value, getattr(held, "dtype", None)))
    return relax.as_relax(value)


def _formatted(text: str, values: Sequence[Any]) -> str:
    return text.format(*values) if text else ", ".join(map(str, values))


class _Graphs:
    def __init__(self, module: IRModule, run_kernel: Callable[..., Any]) -> None:
        self._module, self._run_kernel = module, run_kernel
        self._traced: dict[str, tuple[Kernel, list[int]]] = {}

    def call(
        self, function: relax.Function, captured: Frame, *arguments: Any, name: str = ""
    ) -> Any:
        if len(arguments) != len(function.params):
            counts = f"{len(function.params)} argument(s), got {len(arguments)}"
            raise InvalidTypeError(f"expected {counts}")
        frame = dict(captured)
        given = zip(function.params, arguments, strict=True)
        _match([(param, param.struct_info, value) for param, value in given], frame, name)
        return self._value(function.body, frame)

    def _value(self, expr: Expr, frame: Frame) -> Any:
        match expr:
            case relax.Var():
                return frame[expr]
            case relax.Constant():
                return np.asarray(expr.data)
            case relax.Tuple():
                return tuple(self._value(field, frame) for field in expr.fields)
            case relax.TupleGetItem():
                return self._value(expr.tuple_value, frame)[expr.index]
            case relax.ShapeExpr():
                return _shape(expr.values, frame)
            case relax.PrimValue():
                return _scalar(expr.value, frame)
            case relax.StringImm() | relax.DataTypeImm():
                return expr.value
            case relax.If():
                chosen = expr.true_branch if self._value(expr.cond, frame) else expr.false_branch
                return self._value(chosen, dict(frame))
            case relax.Loop():
                return self._loop(expr, frame)
            case relax.SeqExpr():
                for binding in expr.bindings:
                    self._bind(binding, frame)
                return self._value(expr.body, frame)
            case relax.Call(op=Op(name)):
                return self._operator(name, expr, frame)
            case relax.Call():
                callee, *values = (self._value(each, frame) for each in (expr.op, *expr.args))
                return callee(*values)
        return self._callable(expr, frame)

    def _loop(self, loop: relax.Loop, frame: Frame) -> tuple[Any, ...]:
        values = tuple(self._value(each, frame) for each in loop.initial)
        counts = itertools.count() if loop.count is None else range(self._value(loop.count, frame))
        for iteration in counts:
            inner: Frame = {**frame, loop.counter: iteration}
            inner.update(zip(loop.carried, values, strict=True))
            if loop.condition is not None and not self._value(loop.condition, dict(inner)):
                break
            values = self._value(loop.body, inner)
        return values

    def _bind(self, binding: relax.Binding, frame: Frame) -> None:
        if isinstance(binding.value, relax.Function):
            captured = dict(frame)
            captured[binding.var] = frame[binding.var] = self._callable(binding.value, captured)
        elif isinstance(binding, relax.MatchCast):
            _match([(binding.var, binding.struct_info, self._value(binding.value, frame))], frame)
        else:
            frame[binding.var] = self._value(binding.value, frame)

    def _callable(self, expr: Expr, frame: Frame) -> Callable[..., Any]:
        if isinstance(expr, GlobalVar):
            return self._callable(self._module[expr], {})
        if isinstance(expr, relax.Function):
            return partial(self.call, expr, frame)
        if isinstance(expr, tir.PrimFunc):
            return partial(self._run_kernel, expr, module=self._module)
        assert isinstance(expr, relax.ExternFunc)
        if own := relax.linked_function(expr, self._module):
            return self._callable(own, {})
        return partial(services.packed_caller.get(), expr.global_symbol)

    def _operator(self, name: str, call: relax.Call, frame: Frame) -> Any:
        values = [self._value(argument, frame) for argument in call.args]
        match name.removeprefix("relax."), values:
            case "call_tir" | "call_dps_packed", [callee, inputs, *sizes]:
                outputs = _outputs(call.sinfo_args[0], frame)
                callee(*inputs, *_spread(outputs), *(sizes[0] if sizes else ()))
                return outputs
            case "call_tir_inplace", [callee, inputs, *sizes]:
                return _in_place(call, callee, list(inputs), sizes[0] if sizes else (), frame)
            case "item", [tensor]:
                if tensor.size != 1:
                    cause = f"`item` takes a tensor of one element, not of shape {tensor.shape}"
                    raise InvalidValueError(cause)
                return tensor.item()
            case "call_pure_packed", [callee, *inputs]:
                return callee(*inputs)
            case "shape_of", [tensor]:
                return ShapeTuple(tensor.shape)
            case "tensor_to_shape", [tensor]:
                return ShapeTuple(tensor)
            case "shape_to_tensor", [shape]:
                return np.array(shape, np.int64)
            case "null_value", []:
                return None
            case "print", [text, *shown]:
                print(_formatted(text, shown))
                return ()
            case "assert_op", [condition, text, *shown]:
                if not condition:
                    raise KernelAssertionError(_formatted(text, shown) or "an assertion failed")
                return ()
        return self._computed(name, call, values, frame)

    def _computed(self, name: str, call: relax.Call, values: list[Any], frame: Frame) -> Any:
        arrays: dict[Expr, NDArray[Any]] = {}
        pairs = zip(call.args, values, strict=True)
        operands = [_described(each.struct_info, value, arrays) for each, value in pairs]
        bare = relax.Call(call.op, (), call.attrs)
        attrs = tir.substitute(bare, {size: frame[size] for size in find(bare, tir.Var)}).attrs
        key = fingerprint((name, operands, attrs), map_free_vars=True)
        given = list(arrays.values())
        if key not in self._traced:
            apply = partial(services.operators.get()[name].apply, attributes=attrs)
            measured: list[Kernel] = []

            def measure(kernel: Kernel) -> list[Expr]:
                measured.append(kernel)
                sizes, *kept = self._outputs_of(kernel, [arrays[each] for each in kernel.arguments])
                if (sizes < 0).any():
                    raise InvalidValueError(f"the shape {sizes.tolist()} has a negative extent")
                shape = relax.ShapeExpr(sizes.tolist())
                return [shape, *(_described(None, each, arrays) for each in kept)]

            kernel = kernel_of(lambda *tensors: apply(tensors), operands, {}, measure)
            if measured:  # Its sizes came from this call's data.
                return self._outputs_of(kernel, [arrays[each] for each in kernel.arguments])
            self._traced[key] = kernel, [list(arrays).index(each) for each in kernel.arguments]
        kernel, places = self._traced[key]
        return self._outputs_of(kernel, [given[place] for place in places])

    def _outputs_of(self, kernel: Kernel, inputs: Sequence[NDArray[Any]]) -> Any:
        outputs = _outputs(kernel.struct_info, {})
        self._run_kernel(kernel.function, *inputs, *_spread(outputs))
        return outputs
