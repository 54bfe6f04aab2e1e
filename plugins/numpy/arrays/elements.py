"""One element of any of NumPy's numeric dtypes, as TIR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ....ir import tir
from ....ir.dtype import SCALAR_NAMES, DataType
from ....ir.tir import PrimExpr, op
from ....ir.tir.intrinsics import MATH_FUNCTIONS, if_then_else, select
from ..errors import Unsupported

__all__ = [
    "Complex",
    "Dtype",
    "Element",
    "cast",
    "choose",
    "constant",
    "element_of",
    "is_supported",
    "lazily",
    "part_dtype",
    "parts_of",
]

Dtype: TypeAlias = np.dtype[Any]
_PARTS = {"complex64": "float32", "complex128": "float64"}


def is_supported(dtype: Dtype) -> bool:
    return dtype.name in SCALAR_NAMES or dtype.name in _PARTS


def part_dtype(dtype: Dtype) -> DataType:
    """Give the TIR type of an element, or of each half of a complex one."""
    if not is_supported(dtype):
        raise Unsupported(f"the dtype {dtype} cannot be compiled")
    return DataType(_PARTS.get(name := dtype.name, name))


@dataclass(frozen=True, eq=False)
class Complex:
    real: PrimExpr
    imag: PrimExpr

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's way, which scales by the larger part so that no square overflows."""
        is_flat = abs(other.real) >= abs(other.imag)
        large, small = (
            select(is_flat, other.real, other.imag),
            select(is_flat, other.imag, other.real),
        )
        first, second = select(is_flat, self.real, self.imag), select(is_flat, self.imag, self.real)
        ratio = select(op.equal(large, 0), 0, small / large)
        scale = 1 / (large + small * ratio)
        imag = (second - first * ratio) * scale
        return Complex((first + second * ratio) * scale, select(is_flat, imag, -imag))

    def __abs__(self) -> PrimExpr:
        return MATH_FUNCTIONS["hypot"](self.real, self.imag)


Element: TypeAlias = Any
"""A `PrimExpr` or a `Complex`. Both have Python's arithmetic operators."""


def parts_of(element: Element) -> tuple[PrimExpr, ...]:
    return (element.real, element.imag) if isinstance(element, Complex) else (element,)


def element_of(parts: Sequence[PrimExpr]) -> Element:
    return Complex(*parts) if len(parts) > 1 else parts[0]


def constant(number: Any, dtype: Dtype) -> Element:
    """Convert as NumPy does, with its error for a Python integer that does not fit."""
    part = part_dtype(dtype)
    with np.errstate(all="ignore"):
        value = np.array(number, dtype).item()
    parts = (value.real, value.imag) if dtype.kind == "c" else (value,)
    return element_of([tir.const(each, part) for each in parts])


def cast(element: Element, dtype: Dtype) -> Element:
    """Convert as `astype` does."""
    part, (real, *imag) = part_dtype(dtype), parts_of(element)
    if dtype.kind == "c":
        return Complex(op.cast(real, part), op.cast(imag[0] if imag else 0, part))
    if imag and dtype.kind == "b":
        return op.cast(real, part) | op.cast(imag[0], part)
    return op.cast(real, part)


def _by_parts(choice: Callable[..., PrimExpr]) -> Callable[[PrimExpr, Element, Element], Element]:
    def chosen(condition: PrimExpr, first: Element, second: Element) -> Element:
        pairs = zip(parts_of(first), parts_of(second), strict=True)
        return element_of([choice(condition, *pair) for pair in pairs])

    return chosen


choose = _by_parts(select)
"""Pick one of two elements of one dtype. Both are evaluated."""
lazily = _by_parts(if_then_else)
"""The same, but only the chosen one is evaluated, so the other may be out of bounds."""
