"""Calling a PrimFunc: from Python, or from another PrimFunc."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import services, tir
from ..dtype import DataType
from ..error import InvalidTypeError, InvalidValueError
from ..expr import GlobalVar
from ..module import IRModule
from ..traversal import deep_recursion
from .expressions import Frame, Return
from .memory import Pointer, View, laid_out, row_major
from .scalars import scalar
from .statements import Statements

__all__ = ["array_layout", "run"]

Externs = Mapping[str, Callable[..., Any]]


def run(
    function: tir.PrimFunc,
    *arguments: Any,
    module: IRModule | None = None,
    externs: Externs | None = None,
) -> Any:
    """Run a well-formed function in place on NumPy arrays and scalars.

    The result is the value of `ret` as a Python number, or None. `module` holds the functions
    that it calls. `call_extern` looks in `externs`, then among the registered functions. It gives
    each scalar as a NumPy scalar, and each pointer as a flat array from that element on.
    """
    with deep_recursion(), np.errstate(all="ignore"):
        result = _Program(module or IRModule(), externs or {}).call(function, arguments)
    return result.item() if isinstance(result, np.generic) else result


class _Program:
    def __init__(self, module: IRModule, externs: Externs) -> None:
        self._module, self._externs = module, externs
        self._kernels: dict[tir.PrimFunc, _Kernel] = {}

    def call(self, function: tir.PrimFunc, arguments: Sequence[Any]) -> Any:
        if function not in self._kernels:
            self._kernels[function] = _Kernel(function, Statements(self._invoke))
        return self._kernels[function].call(arguments)

    def _invoke(self, call: tir.Call, arguments: list[Any]) -> Any:
        if isinstance(call.op, GlobalVar):
            return self.call(self._module[call.op], arguments)
        name, *values = (
            _exported(v, arg.dtype) for v, arg in zip(arguments, call.args, strict=True)
        )
        extern = (
            self._externs[name] if name in self._externs else services.extern_lookup.get()(name)
        )
        result = extern(*values)
        if call.dtype.kind in ("void", "handle"):
            return None if result is None else Pointer.to(np.asarray(result))
        return scalar(0 if result is None else result, call.dtype)


def _exported(value: Any, dtype: DataType) -> Any:
    if isinstance(value, Pointer):
        return value.array()
    return value if dtype.kind == "handle" else np.array(value, dtype.numpy)[()]


def array_layout(dtype: DataType, shape: list[int], strides: list[int]) -> tuple[list[int], ...]:
    """Give the shape and strides of a buffer's array, where lanes are one more dimension."""
    if dtype.lanes == 1:
        return shape, strides
    return [*shape, dtype.lanes], [*(stride * dtype.lanes for stride in strides), 1]


class _Kernel:
    def __init__(self, function: tir.PrimFunc, translator: Statements) -> None:
        self._function = function
        self._layouts = {each: translator.layout(each) for each in function.buffer_map.values()}
        translator.declared.update(self._layouts)
        self._body = translator.function(function.body)

    def call(self, arguments: Sequence[Any]) -> Any:
        params, buffer_map = self._function.params, self._function.buffer_map
        if len(arguments) != len(params):
            raise InvalidTypeError(f"expected {len(params)} argument(s), got {len(arguments)}")
        frame: Frame = {}
        given = dict(zip(params, arguments, strict=True))
        for param, argument in given.items():
            if param not in buffer_map:
                frame[param] = _plain_argument(param, argument)
        for param, buffer in buffer_map.items():
            _learn_sizes(buffer, given[param], frame)
        copies = []
        for param, buffer in buffer_map.items():
            offset, shape, strides = self._layouts[buffer](frame)
            data = given[param]
            if not isinstance(data, Pointer):
                array = _in_layout(buffer, data, *array_layout(buffer.dtype, shape, strides))
                if array is not data:
                    copies.append((data, array, array.tobytes()))
                data = Pointer.to(array).moved(-offset, buffer.dtype)
            frame[param] = frame[buffer.data] = data
            frame[buffer] = View(buffer, data, offset, shape, strides)
        try:
            self._body(frame)
        except Return as returned:
            return returned.args[0]
        finally:
            for original, copy, before in copies:
                if copy.tobytes() != before:
                    original[...] = copy
        return None


def _plain_argument(param: tir.Var, argument: Any) -> Any:
    if param.dtype.kind == "handle":
        return Pointer.to(argument) if isinstance(argument, np.ndarray) else argument
    if param.dtype.lanes > 1:
        return [scalar(lane, param.dtype.element) for lane in argument]
    return scalar(argument, param.dtype)


def _learn_sizes(buffer: tir.Buffer, argument: Any, frame: Frame) -> None:
    """Give a value to each variable that stands alone in the buffer's description."""
    pairs: list[tuple[tir.PrimExpr, int]] = [(buffer.elem_offset, 0)]
    if isinstance(argument, Pointer):
        sizes = (v for part in (*buffer.shape, *buffer.strides) for v in tir.variables_in(part))
        for size in sizes:
            if size not in frame:
                raise InvalidValueError(
                    f"a pointer does not tell the size `{size.name}` of `{buffer.name}`\n"
                    "Pass the size as a parameter."
                )
    else:
        _check_kind(buffer, argument)
        shape, steps = argument.shape[: buffer.ndim], argument.strides[: buffer.ndim]
        size_in_bytes = buffer.dtype.itemsize
        whole = all(step % size_in_bytes == 0 for step in steps)
        strides = [step // size_in_bytes for step in steps] if whole else row_major(shape)
        fixed = zip(buffer.strides, strides, strict=False)
        if any(isinstance(want, tir.IntImm) and want.value != have for want, have in fixed):
            strides = row_major(shape)  # The array will be copied, so its own strides do not count.
        pairs += zip(buffer.shape, shape, strict=True)
        pairs += zip(buffer.strides, strides, strict=False)
    for declared, actual in pairs:
        if isinstance(declared, tir.Var):
            frame.setdefault(declared, actual)


def _check_kind(buffer: tir.Buffer, argument: Any) -> None:
    if not isinstance(argument, np.ndarray):
        raise InvalidTypeError(f"`{buffer.name}` must be an array, not {type(argument).__name__}")
    if argument.dtype.name != buffer.dtype.element:
        raise InvalidTypeError(f"`{buffer.name}` must be {buffer.dtype}, not {argument.dtype.name}")
    rank = buffer.ndim + (buffer.dtype.lanes > 1)
    if argument.ndim != rank:
        raise InvalidValueError(
            f"`{buffer.name}` must have {rank} dimension(s), not {argument.ndim}"
        )


def _in_layout(
    buffer: tir.Buffer, array: NDArray[Any], shape: list[int], strides: list[int]
) -> NDArray[Any]:
    """Give the array itself if the buffer describes it, or else a copy that it describes."""
    if list(array.shape) != shape:
        raise InvalidValueError(
            f"`{buffer.name}` must have the shape {tuple(shape)}, not {array.shape}"
        )
    steps = zip(shape, strides, array.strides, strict=True)
    same = all(extent == 1 or stride * array.itemsize == step for extent, stride, step in steps)
    return array if same and array.dtype.isnative else laid_out(array, strides)
