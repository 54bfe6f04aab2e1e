"""What the emitter knows of a Relax value. A tuple is a Python tuple of these.

Sizes and scalars are TIR expressions over variables that each have a register.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ...ir import relax
from ...ir.dtype import DataType
from ...ir.tir import PrimExpr

if TYPE_CHECKING:
    from .slots import Slot

__all__ = [
    "Boxed",
    "Callee",
    "Closure",
    "Literal",
    "Scalar",
    "Shape",
    "Tensor",
    "Value",
    "is_boxed",
    "leaves",
]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A contiguous tensor. A view of it is another `Tensor` on the same slot."""

    slot: Slot
    sizes: tuple[PrimExpr, ...]
    dtype: DataType


@dataclass(frozen=True, eq=False)
class Shape:
    sizes: tuple[PrimExpr, ...]


@dataclass(frozen=True, eq=False)
class Scalar:
    expr: PrimExpr


@dataclass(frozen=True, eq=False)
class Boxed:
    """A Python object, for a value whose kind, rank or dtype is known only when it runs."""

    slot: Slot


@dataclass(frozen=True, eq=False)
class Literal:
    """The source of a value that only Python uses: a string, a kernel or a registered function."""

    source: str


@dataclass(frozen=True, eq=False)
class Closure:
    """A Relax function, with the value of each variable and size that it captures."""

    callee: Callee
    captured: dict[Any, Value]


@dataclass(eq=False)
class Callee:
    """A Relax function as native code, with the registers of its parameters and its result."""

    function: relax.Function
    name: str
    identifier: str
    own_var: relax.Var | None
    """The variable by which a local function calls itself."""
    captured: dict[Any, Value]
    params: tuple[Value, ...]
    result: Value
    entry: str | None = None
    """The Python function that calls it, once there is need of one."""


Value: TypeAlias = "Tensor | Shape | Scalar | Boxed | Literal | Closure | tuple[Value, ...]"


def leaves(value: Value) -> Iterator[Tensor | Shape | Scalar | Boxed]:
    """Yield the parts that are in registers."""
    if isinstance(value, tuple | Closure):
        for part in value if isinstance(value, tuple) else value.captured.values():
            yield from leaves(part)
    elif not isinstance(value, Literal):
        yield value


def is_boxed(sinfo: Any) -> bool:
    """Tell whether a type leaves open the register layout of its values."""
    match sinfo:
        case relax.TensorStructInfo():
            return sinfo.ndim < 0 or not sinfo.dtype
        case relax.ShapeStructInfo():
            return sinfo.ndim < 0
    return not isinstance(sinfo, relax.PrimStructInfo | relax.TupleStructInfo)
