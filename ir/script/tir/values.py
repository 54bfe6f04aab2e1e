"""The parts of `T` that only describe: dtypes, buffers, ranges and expressions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from ... import tir
from ...arith import simplify_index
from ...dtype import HANDLE, DataType
from ...error import InvalidTypeError, InvalidValueError
from ...tir import IterVar, PrimExpr, Range, SizeVar, Var, op
from ...type import PointerType, PrimType, TupleType, Type
from ..evaluator import as_value
from ..parser import current_parser

__all__ = [
    "ITERATOR_TYPES",
    "Buffer",
    "Let",
    "ScalarType",
    "as_range",
    "as_type",
    "describe_buffer",
    "get_active_lane_mask",
    "handle",
    "indexed",
    "iter_var",
    "max",
    "min",
    "min_extent",
    "result_dtype",
    "target",
    "tvm_access_ptr",
    "type_annotation",
    "var",
    "vector_load",
]

ITERATOR_TYPES = ("DataPar", "ThreadIndex", "CommReduce", "Ordered", "Opaque")
"""The names of `IterVar.iter_type`'s values."""


class ScalarType:
    """`T.float32` and its like: an annotation, and a maker of variables, literals and casts."""

    def __init__(self, dtype: str) -> None:
        self.dtype = DataType(dtype)

    def __call__(self, expr: Any = None, *, is_size_var: bool = False) -> PrimExpr:
        if expr is None:
            return (SizeVar if is_size_var else Var)("", self.dtype)
        value = as_value(expr)
        if isinstance(value, tir.ExprOperators):
            return op.cast(value, self.dtype)
        if self.dtype.is_bool and not isinstance(value, str):
            value = bool(value)
        elif self.dtype.is_integer and isinstance(value, float):
            return op.cast(tir.const(value, "float64"), self.dtype)
        return tir.const(value, self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


def _dtype(given: Any) -> DataType:
    return given.dtype if isinstance(given, ScalarType) else DataType(given)


def handle(dtype: Any = None, storage_scope: str = "global") -> Var:
    """Declare a pointer, to elements of one type if that is given."""
    if dtype is None and storage_scope == "global":
        return Var("", HANDLE)
    return Var("", PointerType(PrimType(_dtype(dtype or "void")), storage_scope))


def var(dtype: Any, name: str = "") -> Var:
    return Var(name, _dtype(dtype))


def as_type(annotation: Any) -> Type:
    """Give the type that an annotation such as `T.int32` or `T.handle("int8")` stands for."""
    if annotation is None:
        return TupleType()
    if isinstance(annotation, ScalarType) or annotation is handle:
        annotation = annotation()
    if isinstance(annotation, Var):
        is_void = annotation.dtype == "void"
        return annotation.type_annotation or (
            TupleType() if is_void else PrimType(annotation.dtype)
        )
    if isinstance(annotation, Type):
        return annotation
    raise InvalidTypeError(
        f"{annotation!r} is not a type\nUse one such as `T.int32`, `T.handle` or `T.Buffer(...)`."
    )


def result_dtype(function: tir.PrimFunc) -> DataType:
    """Give the dtype of a call of the function."""
    declared = function.ret_type
    if isinstance(declared, PrimType):
        return declared.dtype
    return HANDLE if isinstance(declared, PointerType) else DataType("void")


def _size(given: Any) -> Any:
    """Read a size. In a string, each name that means nothing yet is a new variable."""
    if not isinstance(given, str):
        return given
    parser = current_parser()
    # Python evaluates annotations before the parser, which then evaluates them again.
    return Var(given) if parser is None else parser.size(parser.quoted(given))


def describe_buffer(
    shape: Any,
    dtype: Any = "float32",
    data: Var | None = None,
    strides: Iterable[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "global",
    align: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Iterable[int] | None = None,
) -> tir.Buffer:
    """Give a buffer that takes its name from the assignment or parameter that it reaches."""
    if buffer_type not in ("", "default") or axis_separators:
        raise InvalidValueError("buffers have no `buffer_type` or `axis_separators` on a CPU")
    if data is not None and not (isinstance(data, Var) and data.dtype == HANDLE):
        raise InvalidTypeError(f"`data` must be a pointer such as `A.data`, not {data!r}")
    several = isinstance(shape, Iterable) and not isinstance(shape, str)
    extents = [_size(extent) for extent in (shape if several else [shape])]
    steps = [_size(stride) for stride in strides or ()]
    if steps and len(steps) != len(extents):
        raise InvalidValueError(f"{len(steps)} stride(s) are given for {len(extents)} dimension(s)")
    buffer = tir.decl_buffer(
        extents, _dtype(dtype), "", data, steps, _size(elem_offset), scope, align, offset_factor
    )
    if any((op.constant_of(extent) or 0) < 0 for extent in buffer.shape):
        raise InvalidValueError(f"a buffer cannot have the negative shape {buffer.shape}")
    return buffer


class _BufferType:
    """`T.Buffer(shape, dtype, ...)`, or the older `T.Buffer[shape, dtype]`."""

    __call__ = staticmethod(describe_buffer)

    def __getitem__(self, key: Any) -> tir.Buffer:
        has_dtype = isinstance(key, tuple) and len(key) > 1 and isinstance(key[1], str | ScalarType)
        return describe_buffer(*key) if has_dtype else describe_buffer(key)

    __iter__ = None  # Python would otherwise index it forever.


Buffer = _BufferType()


def min_extent(start: Any, extent: Any) -> Range:
    """Give the range with exactly this start and extent, converting neither."""
    return Range(0).replace(min=tir.as_expr(start), extent=tir.as_expr(extent))


def as_range(domain: Any) -> Range:
    """Read an extent, a `(start, stop)` pair or a `Range`."""
    if isinstance(domain, Range):
        return domain
    start, stop = op.matched_operands(*domain if isinstance(domain, tuple | list) else (0, domain))
    if not stop.dtype.is_integer or stop.dtype.lanes > 1:
        raise InvalidTypeError(f"a range needs integers, not {stop.dtype}")
    extent = stop if op.is_constant(start, 0) else simplify_index(stop - start)
    return Range.from_min_extent(start, extent)


def iter_var(v: Var | str, dom: Any, iter_type: str, thread_tag: str = "") -> IterVar:
    domain: Any = None if dom is None else as_range(dom)
    variable = Var(v) if isinstance(v, str) else v
    return IterVar(domain, variable, ITERATOR_TYPES.index(iter_type), thread_tag)


def Let(*parts: Any, where: Mapping[Var, Any] | None = None) -> PrimExpr:
    """Bind variables within an expression: `T.Let(body, where={x: value})`."""
    if where is None:
        if len(parts) == 2:
            return Let(parts[0], where=parts[1])
        variable, value, body = parts
        return Let(body, where={variable: value})
    (result,) = parts
    for variable, value in reversed(list(where.items())):
        if not isinstance(variable, Var):
            raise InvalidTypeError(f"`T.Let` binds variables, not {variable!r}")
        result = tir.Let(variable, op.cast(as_value(value), variable.dtype), as_value(result))
    return tir.as_expr(result)


def min(a: Any, b: Any, *more: Any, dtype: Any = None) -> PrimExpr:
    return reduce(op.minimum, map(as_value, more), op.minimum(as_value(a), as_value(b)))


def max(a: Any, b: Any, *more: Any, dtype: Any = None) -> PrimExpr:
    return reduce(op.maximum, map(as_value, more), op.maximum(as_value(a), as_value(b)))


def indexed(buffer: tir.Buffer, key: Any) -> Any:
    """Give `buffer[key]`, where an index may also be a `Range`, or a slice of an index buffer."""
    indices = list(map(as_value, key if isinstance(key, tuple | list) else [key]))
    stretches = [index for index in indices if isinstance(index, slice | Range)]
    is_vector = any(getattr(interval, "step", None) is not None for interval in stretches)
    if stretches and not is_vector and len(indices) == buffer.ndim:
        return tir.BufferRegion(buffer, tuple(map(_stretch, indices, buffer.shape)))
    load = buffer[indices]
    for index in load.indices:
        if not index.dtype.is_integer:
            raise InvalidTypeError(f"the index `{index}` is {index.dtype}, not an integer")
    return load


def _stretch(index: Any, extent: PrimExpr) -> Range:
    if isinstance(index, slice):
        start = 0 if index.start is None else index.start
        return as_range((start, extent if index.stop is None else index.stop))
    return index if isinstance(index, Range) else Range.from_min_extent(index, 1)


def vector_load(
    buffer: tir.Buffer, begin: Any, dtype: Any = None, predicate: Any = None
) -> tir.BufferLoad:
    """`A.vload(...)`. A dtype with more lanes than the indices reads that many from there on."""
    load = as_value(indexed(buffer, begin))
    indices = load.indices
    if dtype is not None and (dtype := _dtype(dtype)) != load.dtype:
        if dtype.element != buffer.dtype or load.dtype.lanes > 1 or not indices:
            raise InvalidTypeError(f"cannot load {dtype} where `{buffer.name}` gives {load.dtype}")
        indices = (*indices[:-1], tir.Ramp(*op.matched_operands(indices[-1], 1), dtype.lanes))
    return tir.BufferLoad(buffer, indices, predicate)


def type_annotation(dtype: Any) -> PrimExpr:
    """Give the value by which `tvm_access_ptr` knows its element type."""
    return tir.const(0, _dtype(dtype))


def tvm_access_ptr(ptype: Any, data: Var, offset: Any, extent: Any, rw_mask: int) -> PrimExpr:
    """Give what `Buffer.access_ptr` gives, from its parts."""
    element = type_annotation(ptype) if isinstance(ptype, str) else ptype
    parts = element, data, offset, extent, rw_mask
    return tir.intrinsics.call_intrin(HANDLE, "tvm_access_ptr", *parts)


def get_active_lane_mask(dtype: Any, base: Any, limit: Any) -> PrimExpr:
    """Give the mask of the lanes where `base + lane < limit`."""
    return op.less(tir.Ramp(*op.matched_operands(base, 1), _dtype(dtype).lanes), limit)


def target(config: Any, host: Any = None) -> Any:
    """Give a target as a function's attribute holds it, which is as it was written."""
    return config
