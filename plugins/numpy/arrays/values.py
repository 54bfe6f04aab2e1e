"""Symbolic arrays and scalars. Python's operators and NumPy's functions work on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ....ir import tir
from ....ir.tir import Buffer, PrimExpr, op
from ..errors import Unsupported, Varies
from ..program.builder import current, index
from ..sources import Recipe, Source
from .elements import Dtype, Element, cast, element_of

__all__ = [
    "NUMBERS",
    "Array",
    "Indices",
    "Scalar",
    "Storage",
    "Value",
    "attribute_of",
    "size_value",
]

Indices = Sequence[PrimExpr]
NUMBERS = (bool, int, float, complex, np.generic)
_MOST_LISTED = 64
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")
    if reflected:
        return lambda self, other: current().call(function, other, self)
    return lambda self, *others: current().call(function, self, *others)


class Value:
    """Something that exists only when the kernel runs."""

    recipe: Recipe | None = None


class _Numeric(Value):
    dtype: Dtype
    kind: type
    """The type of the real value."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return current().call(function, *inputs, **options)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return current().call(function, *arguments, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise Varies("NumPy needs the contents of an array that is known only at run time")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return attribute_of(self, name)

    def __bool__(self) -> bool:
        truth = current().call(bool, self)
        if isinstance(truth, Scalar) and (truth := current().decide(truth.element)) is None:
            raise Varies("a condition that is known only at run time must be constant here")
        return bool(truth)

    def __index__(self) -> int:
        number = current().call(operator.index, self)
        return current().constant(number.element) if isinstance(number, Scalar) else int(number)

    def __float__(self) -> float:
        if self.dtype.kind not in "iu":
            raise Varies("a number that is known only at run time must be constant here")
        return float(operator.index(self))

    def __hash__(self) -> int:
        return hash(operator.index(self) if self.dtype.kind in "iu" else float(self))

    def __repr__(self) -> str:
        raise Varies("the text of a value is known only at run time")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rshift__, __matmul__ = map(_operator, ("lshift", "rshift", "matmul"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __invert__, __abs__ = map(_operator, ("neg", "invert", "abs"))
    __getitem__, __setitem__ = _operator("getitem"), _operator("setitem")


def attribute_of(value: _Numeric, name: str) -> Any:
    """Give one of an array's attributes or methods. A scalar has those of an array."""
    if not hasattr(value.kind, name):
        raise AttributeError(f"'{value.kind.__name__}' object has no attribute '{name}'")
    if name == "dtype":
        return value.dtype
    member = getattr(np.ndarray, name, None) or getattr(value.kind, name)
    applied = partial(current().call, member, value)
    return applied if callable(member) else applied()


class Scalar(_Numeric):
    """A NumPy scalar, or one of Python's numbers in 64 bits. `scalars.scalar` makes one."""

    def __init__(self, element: Element, dtype: Dtype, is_python: bool = False) -> None:
        self.element, self.dtype, self.is_python = element, dtype, is_python
        self.kind = _PYTHON_TYPES[dtype.kind] if is_python else dtype.type
        self.literals: frozenset[int] = frozenset()
        """Python's ints that it may be instead, as `0` may be in `max(0, pixel)`."""
        self.origin: Source | None = None
        """How Python could compute it before the kernel runs, from float arguments."""


def size_value(size: PrimExpr) -> Any:
    """Give index arithmetic as the Python int that a user's code sees."""
    if isinstance(size := current().simplified(size), tir.IntImm):
        return size.value
    return Scalar(index(size), np.dtype(np.int64), is_python=True)


@dataclass(eq=False)
class Storage:
    """The memory of an array and of its views."""

    planes: Sequence[Buffer]
    """One buffer, or one for each part of a complex number. A caller's has a last axis for them."""
    dtype: Dtype
    created_at: int
    ranks: Sequence[int] | None = None
    """For each axis, its place among them in order of falling strides. None is C order."""
    written_at: int = 0
    slot: Any = None
    has_own_layout: bool = True
    """Otherwise it holds a contiguous copy of an array that may not be so."""

    @property
    def is_input(self) -> bool:
        """Whether it is the caller's memory."""
        return not self.created_at

    @property
    def is_interleaved(self) -> bool:
        return self.dtype.kind == "c" and len(self.planes) == 1

    def places(self, indices: Indices) -> list[tuple[Buffer, tuple[PrimExpr, ...]]]:
        at = tuple(e if tir.reads_memory(e) else current().simplified(e) for e in indices)
        if self.is_interleaved:
            return [(self.planes[0], (*at, index(part))) for part in (0, 1)]
        return [(plane, at) for plane in self.planes]


class Array(_Numeric):
    """A view of a storage."""

    kind = np.ndarray

    def __init__(
        self, storage: Storage, extents: Indices, locate: Callable[[Indices], Indices] = tuple
    ) -> None:
        self.storage, self.locate, self.dtype = storage, locate, storage.dtype
        self.extents = tuple(index(current().simplified(index(each))) for each in extents)
        self.part: int | None = None
        """Which half of a complex storage it views, if only one."""
        self.is_writable = True
        self.label: str | None = None
        """The first variable that held it, for messages."""
        self.source: Source | None = None
        self.selection: Any = None
        self.selected: Any = None
        """For `masks`: what it selects as a mask, and what it was selected from."""
        self.tensor: Any = None
        """For `tensors`: its form in `te`."""

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(size_value, self.extents))

    @property
    def count(self) -> PrimExpr:
        """The number of elements."""
        return current().simplified(math.prod(self.extents, start=index(1)))

    def places(self, indices: Indices) -> list[tuple[Buffer, tuple[PrimExpr, ...]]]:
        found = self.storage.places(self.locate([index(each) for each in indices]))
        return found if self.part is None else found[self.part : self.part + 1]

    def at(self, *indices: Any, dtype: Dtype | None = None) -> Element:
        """Load an element. The indices must be in bounds."""
        element = element_of([tir.BufferLoad(*place) for place in self.places(indices)])
        return element if dtype is None else cast(element, dtype)

    def viewed(self, extents: Indices, indices: Callable[..., Sequence[Any]]) -> Array:
        """Give a view, by a function from its indices to this array's."""
        view = Array(self.storage, extents, lambda at: self.locate([*map(index, indices(*at))]))
        view.part, view.dtype, view.is_writable = self.part, self.dtype, self.is_writable
        view.label = self.label
        return view

    def __len__(self) -> int:
        if not self.extents:
            raise TypeError("len() of unsized object")
        return current().constant(self.extents[0])

    def __iter__(self) -> Iterator[Any]:
        if (count := len(self)) > _MOST_LISTED:
            raise Unsupported("a long array cannot be taken apart into Python's objects")
        return (self[place] for place in range(count))

    def has_extent(self, axis: int, size: int) -> bool:
        return op.is_constant(self.extents[axis], size)
