"""A kernel's source, and what a caller must know to use it.

Every kernel is the C function `int32 kernel(int64 *slots)`, and returns 0 or the number of a
failure. In a slot an integer or a bool is extended, a float is the bits of a float64, and a pointer
is an address.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.dtype import DataType
from ...ir.error import TirjitError
from ...ir.span import Span
from ...ir.tir import StringImm, Var
from ...ir.type import PointerType, PrimType

__all__ = ["HEADER_SLOTS", "ExternSignature", "Failure", "KernelSource"]

HEADER_SLOTS = 3
"""The first slot takes the value of `ret`, and the next two the details of a failure."""


@dataclass(frozen=True)
class Failure:
    """A way in which a kernel can stop early."""

    error_type: type[TirjitError]
    message: tuple[str | int, ...]
    """Pieces of text, and the numbers of the slots whose values go between them."""
    span: Span | None = None

    def error(self, slots: Sequence[int]) -> TirjitError:
        pieces = (each if isinstance(each, str) else str(slots[each]) for each in self.message)
        return self.error_type("".join(pieces), self.span)


@dataclass(frozen=True)
class ExternSignature:
    """How a kernel calls `int32 extern(int64 *slots)`.

    The arguments follow the header, and the result goes in the first slot. A status other than 0
    stops the kernel. A string's slot holds 0, since its text is here.
    """

    result: DataType
    arguments: tuple[PrimType | PointerType | StringImm, ...]


@dataclass(frozen=True)
class KernelSource:
    text: str
    """A whole Python module, whose entry is `kernel`."""
    inputs: tuple[Var, ...]
    """What the slots after the header hold: each parameter or its buffer's data, then sizes."""
    externs: tuple[str, ...]
    """The functions whose addresses follow the inputs, once for each of their signatures."""
    extern_signatures: tuple[ExternSignature, ...]
    written: frozenset[Var]
    """The inputs through which the kernel may write."""
    failures: tuple[Failure, ...]
    """A status of k means `failures[k - 1]`."""
    array_sizes: tuple[tuple[Var, Var], ...]
    """Pairs of a handle with no buffer, and the input that takes the bytes in its array."""
