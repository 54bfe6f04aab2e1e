"""The types of Relax values. They hold shapes, and so expressions over size variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .. import services, tir
from ..base import structural_equal
from ..dtype import INT64, DataType
from ..error import InvalidTypeError, InvalidValueError
from ..expr import RelaxExpr
from ..node import Node, converted, derived, ignored, node
from ..tir import PrimExpr

__all__ = [
    "FuncStructInfo",
    "ObjectStructInfo",
    "PrimStructInfo",
    "ShapeExpr",
    "ShapeStructInfo",
    "StructInfo",
    "TensorStructInfo",
    "TupleStructInfo",
    "as_size",
    "as_sizes",
]


def as_size(value: Any) -> PrimExpr:
    """Give a dimension as Relax holds it, in int64."""
    if isinstance(value, str):
        raise InvalidTypeError(
            f"the dimension {value!r} is a string, which only a script can resolve\n"
            f"Use `tir.Var({value!r}, 'int64')`."
        )
    size = tir.as_expr(value)
    if not size.dtype.is_integer:
        raise InvalidTypeError(f"the dimension `{size}` is {size.dtype}, not an integer")
    return tir.op.cast(size, INT64)


def as_sizes(values: Iterable[Any]) -> tuple[PrimExpr, ...]:
    return tuple(map(as_size, values))


class StructInfo(Node):
    """The base of types. `==` compares them structurally, with size variables by identity."""

    def __eq__(self, other: object) -> bool:
        return structural_equal(self, other)

    def __hash__(self) -> int:
        return hash(type(self))

    def is_base_of(self, derived: StructInfo) -> bool:
        """Tell whether every value of the other type is sure to be of this one."""
        return services.relax.get().is_base_of(self, derived)


@node
class ObjectStructInfo(StructInfo):
    """Anything at all."""


@node
class PrimStructInfo(StructInfo):
    """A scalar, whose value may be known."""

    dtype: DataType = None  # type: ignore[assignment]
    value: PrimExpr | None = None

    def _complete(self, fields: dict[str, Any]) -> None:
        dtype, value = fields["dtype"], fields["value"]
        if isinstance(dtype, PrimExpr | int | float):
            dtype, value = None, dtype
        if value is not None and not isinstance(value, PrimExpr):
            value = tir.const(value, dtype or (INT64 if type(value) is int else None))
        if dtype is None and value is None:
            raise InvalidTypeError("the type of a scalar needs a dtype or a value")
        fields["dtype"], fields["value"] = DataType(dtype or value.dtype), value


def _rank(known: int | None, given: int) -> int:
    if known is not None and given not in (-1, known):
        raise InvalidValueError(f"the shape has {known} dimension(s), but `ndim` is {given}")
    return int(given) if known is None else known


@node
class ShapeStructInfo(StructInfo):
    """A tuple of sizes. `ndim` is -1 if their number is unknown."""

    values: tuple[PrimExpr, ...] | None = None
    ndim: int = -1

    def _complete(self, fields: dict[str, Any]) -> None:
        if self.values is not None:
            fields["values"] = as_sizes(self.values)
        fields["ndim"] = _rank(None if self.values is None else len(self.values), self.ndim)


@node
class ShapeExpr(RelaxExpr):
    """A shape as a value. It is also a sequence of its sizes."""

    values: tuple[PrimExpr, ...] = converted(as_sizes)
    struct_info: ShapeStructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["struct_info"] = ShapeStructInfo(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[PrimExpr]:
        return iter(self.values)

    def __bool__(self) -> bool:
        return True


@node
class TensorStructInfo(StructInfo):
    """A tensor. Where they are unknown, `shape` is None, `dtype` is "" and `ndim` is -1.

    `shape` is a `ShapeExpr`, or a variable that holds a shape.
    """

    shape: Any = None
    dtype: Any = "float32"
    vdevice: None = ignored(default=None)
    ndim: int = -1

    def _complete(self, fields: dict[str, Any]) -> None:
        if self.shape is not None and not isinstance(self.shape, RelaxExpr):
            fields["shape"] = ShapeExpr(self.shape)
        fields["dtype"] = "" if self.dtype in (None, "", "void") else DataType(self.dtype)
        held = getattr(self.shape, "struct_info", None)
        if self.shape is not None and not isinstance(held, ShapeStructInfo):
            raise InvalidTypeError(f"`{self.shape}` is not a shape")
        known = held.ndim if held is not None and held.ndim >= 0 else None
        fields["ndim"] = _rank(known, self.ndim)

    @property
    def sizes(self) -> tuple[PrimExpr, ...] | None:
        """The dimensions, if they are known."""
        if self.shape is None:
            return None if self.ndim else ()
        sizes: tuple[PrimExpr, ...] | None = self.shape.struct_info.values
        return sizes


@node
class TupleStructInfo(StructInfo):
    fields: tuple[StructInfo, ...] = converted(tuple)


def _optional_tuple(items: Iterable[Any] | None) -> tuple[Any, ...] | None:
    return None if items is None else tuple(items)


@node
class FuncStructInfo(StructInfo):
    """A function. Without `params` it is opaque, and takes anything."""

    params: tuple[StructInfo, ...] | None = converted(_optional_tuple)
    ret: StructInfo
    purity: bool = True

    @staticmethod
    def opaque_func(*, ret: StructInfo | None = None, purity: bool = False) -> FuncStructInfo:
        return FuncStructInfo(None, ret or ObjectStructInfo(), purity)
