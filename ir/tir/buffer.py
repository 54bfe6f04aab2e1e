"""Buffers, their elements and their regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from .. import services
from ..dtype import HANDLE, INT32, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..expr import Op
from ..node import Node, Symbol, as_integer, binds, converted, derived, ignored, node
from ..span import Span
from ..type import PointerType, PrimType
from . import op
from .expr import Call, PrimExpr, Ramp, Range, Var, as_expr, as_exprs, const, optional_expr

__all__ = [
    "Buffer",
    "BufferLoad",
    "BufferRegion",
    "MatchBufferRegion",
    "access_dtype",
    "decl_buffer",
]

_ACCESS_MASKS = {"r": 1, "w": 2, "rw": 3, "wr": 3}


@node
class Buffer(Symbol):
    """A view of the memory at `data`. Without strides it is row-major and contiguous.

    Buffers with one `data` variable alias each other. Make one with `decl_buffer`.
    """

    data: Var
    dtype: DataType = converted(DataType)
    shape: tuple[PrimExpr, ...] = converted(as_exprs)
    strides: tuple[PrimExpr, ...] = converted(as_exprs)
    elem_offset: PrimExpr = converted(as_expr)
    name: str = ignored()
    data_alignment: int = converted(as_integer, default=64)
    offset_factor: int = converted(as_integer, default=1)

    def scope(self) -> str:
        pointer = self.data.type_annotation
        return pointer.storage_scope if pointer else "global"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> PrimExpr:
        """The number of elements, as index arithmetic."""
        return reduce(op.multiply, self.shape, const(1))

    def element_strides(self) -> tuple[PrimExpr, ...]:
        """Give the strides, worked out from the shape if it has none of its own."""
        if self.strides or not self.shape:
            return self.strides
        strides = [const(1, self.shape[-1].dtype)]
        for extent in reversed(self.shape[1:]):
            strides.append(strides[-1] * extent)
        return tuple(reversed(strides))

    def flat_index(self, indices: Sequence[Any]) -> PrimExpr:
        """Give an element's distance from `data`, as index arithmetic."""
        terms = map(op.multiply, indices, self.element_strides())
        return reduce(op.add, terms, self.elem_offset)

    def offset_of(self, indices: Sequence[Any]) -> list[PrimExpr]:
        return [self.flat_index(indices)]

    def with_new_storage(self, name: str, scope: str | None = None, **changes: Any) -> Buffer:
        """Give a contiguous buffer like this one, in memory of its own."""
        shape, dtype = changes.pop("shape", self.shape), changes.pop("dtype", self.dtype)
        return decl_buffer(shape, dtype, name, scope=scope or self.scope(), **changes)

    def access_ptr(
        self, access_mask: str | int, ptr_type: Any = HANDLE, offset: Any = 0, extent: Any = None
    ) -> PrimExpr:
        """Give a pointer through which a callee may read (`"r"`) or write (`"w"`) elements.

        The call's arguments are a zero of the element type, `data`, the first element's distance
        from it, the number of elements, and the mask: 1 to read, plus 2 to write.
        """
        mask = _ACCESS_MASKS.get(access_mask) if isinstance(access_mask, str) else access_mask
        if mask not in _ACCESS_MASKS.values():
            raise InvalidValueError(f"the access mask is 'r', 'w' or 'rw', not {access_mask!r}")
        if extent is None:
            extent = self.flat_index([size - 1 for size in self.shape])
            extent = extent - self.elem_offset + 1 - offset if self.strides else self.size - offset
        arguments = (const(0, self.dtype), self.data, self.elem_offset + offset, extent, mask)
        return Call(DataType(ptr_type), Op.get("tir.tvm_access_ptr"), as_exprs(arguments))

    def __getitem__(self, key: Any) -> Any:
        """Give an element, or a region if an index is a slice. A slice with a step is a vector."""
        indices = list(key) if isinstance(key, tuple | list) else [key]
        if len(indices) != self.ndim:
            raise InvalidValueError(
                f"`{self.name}` has {self.ndim} dimension(s), but {len(indices)} indices are given"
            )
        slices = [index for index in indices if isinstance(index, slice)]
        if slices and all(index.step is None for index in slices):
            return BufferRegion(self, tuple(map(_range, indices, self.shape)))
        return BufferLoad(self, tuple(map(_index, indices, self.shape)))

    __iter__ = None  # Python would otherwise index it forever.


def _range(index: Any, extent: PrimExpr) -> Range:
    if not isinstance(index, slice):
        return Range.from_min_extent(index, 1)
    start = 0 if index.start is None else index.start
    stop = extent if index.stop is None else index.stop
    start, stop = op.matched_operands(start, stop)
    return Range.from_min_extent(start, services.index_simplifier.get()(stop - start))


def _index(index: Any, extent: PrimExpr) -> PrimExpr:
    if not isinstance(index, slice):
        return as_expr(index)
    return _ramp(_range(index, extent), 1 if index.step is None else index.step)


def _ramp(interval: Range, step: Any = 1) -> PrimExpr:
    lanes = op.constant_of(op.ceildiv(interval.extent, step))
    if lanes is None or lanes < 1:
        raise InvalidValueError(
            f"a vector needs a constant, positive length, not {interval.extent}"
        )
    return interval.min if lanes == 1 else Ramp(*op.matched_operands(interval.min, step), lanes)


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Var | None = None,
    strides: Iterable[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    span: Span | None = None,
) -> Buffer:
    """Describe a buffer. With an `offset_factor`, its offset is a variable to be matched."""
    extents = as_exprs(shape if isinstance(shape, Iterable) else [shape])
    dtype = DataType(dtype or "float32")
    for extent in extents:
        if not extent.dtype.is_integer:
            raise InvalidTypeError(f"the extent `{extent}` of `{name}` is not an integer")
    index_dtype = extents[0].dtype if extents else INT32
    if elem_offset is None:
        variable = Var(f"{name}_elem_offset", index_dtype)
        elem_offset = variable if offset_factor else const(0, index_dtype)
    if data is None:
        data = Var(name, PointerType(PrimType(dtype), scope))
    alignment = data_alignment if data_alignment > 0 else 64
    steps = as_exprs(strides or ())
    return Buffer(
        data, dtype, extents, steps, elem_offset, name, alignment, offset_factor or 1, span=span
    )


def access_dtype(buffer: Buffer, indices: Sequence[PrimExpr]) -> DataType:
    """Give the type of what is loaded or stored. Vector indices go lane by lane."""
    lanes = max((index.dtype.lanes for index in indices), default=1)
    return buffer.dtype if lanes == 1 else buffer.dtype.with_lanes(buffer.dtype.lanes * lanes)


@node
class BufferLoad(PrimExpr):
    """An element, or a vector of them. Lanes where `predicate` fails are not read, and give 0."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...] = converted(as_exprs)
    predicate: PrimExpr | None = converted(optional_expr, default=None)
    dtype: DataType = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["dtype"] = access_dtype(self.buffer, self.indices)


@node
class BufferRegion(Node):
    """A box of a buffer's elements."""

    buffer: Buffer
    region: tuple[Range, ...] = converted(tuple)

    @staticmethod
    def full(buffer: Buffer) -> BufferRegion:
        return BufferRegion(buffer, tuple(map(Range, buffer.shape)))

    @staticmethod
    def point(buffer: Buffer, indices: Iterable[PrimExpr]) -> BufferRegion:
        return BufferRegion(buffer, tuple(Range.from_min_extent(index, 1) for index in indices))

    def as_load(self) -> BufferLoad:
        """Give the elements as a vector, which is what a slice means among values."""
        return BufferLoad(self.buffer, tuple(map(_ramp, self.region)), span=self.span)


@node
class MatchBufferRegion(Node):
    """A buffer that is a window on a region of another. It may leave out leading unit extents."""

    visited_first = ("source",)

    buffer: Buffer = binds()
    source: BufferRegion
