"""The shapes and dtypes of the builder's values, and lists of tensors."""

from dataclasses import dataclass
from typing import Any

from ..dtype import DataType
from ..error import InvalidTypeError, InvalidValueError
from ..operators.shapes import number_of
from .sizes import Size

__all__ = ["NO_TENSOR", "TensorSequence", "dtype_of", "shape_of"]

NO_TENSOR = "a sequence stands where a tensor is needed"


@dataclass(frozen=True)
class TensorSequence:
    """A list of tensors as one value. It exists only at compile time, so its length is known."""

    tensors: tuple[Any, ...]


def shape_of(value: Any) -> list[Size]:
    """Give a tensor's sizes, as ints where they are constant."""
    if value is None:
        raise InvalidValueError("an input that it needs is left out")
    if isinstance(value, TensorSequence):
        raise InvalidTypeError(NO_TENSOR)
    return list(map(number_of, value.struct_info.sizes))


def dtype_of(value: Any) -> DataType:
    shape_of(value)
    return DataType(value.struct_info.dtype)
