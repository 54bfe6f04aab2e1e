"""The checks of one argument, and their errors, which kernels and Relax functions share.

`subject` names the value in the error, such as "argument `A` of `main`".
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dtype import SCALAR_NAMES, DataType
from ...ir.error import InvalidTypeError, InvalidValueError

__all__ = [
    "checked_scalar",
    "negative_shape",
    "not_a_scalar",
    "out_of_range",
    "require_dtype",
    "wrong_count",
    "wrong_dtype",
]


def checked_scalar(
    value: Any, dtype: DataType, subject: str, limits: tuple[int, int] | None = None
) -> int | float:
    """Convert to a Python number. An integer must lie within `limits`, by default its dtype's."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    try:
        if dtype.is_float:
            real = value if isinstance(value, numbers.Real) else operator.index(value)
            return dtype.round(float(real))
        number = operator.index(value)
    except (TypeError, OverflowError):
        raise not_a_scalar(subject, dtype, type(value).__name__) from None
    least, greatest = limits = limits or dtype.limits
    if not least <= number <= greatest:
        raise out_of_range(subject, dtype, limits, number)
    return bool(number) if dtype.is_bool else number


def require_dtype(given: np.dtype[Any], name: str | None, subject: str) -> None:
    """Compare by name, which accepts either byte order. None stands for any scalar dtype."""
    if given.name not in ([name] if name else SCALAR_NAMES):
        raise wrong_dtype(subject, name or "bool, integer or float", given.name)


def wrong_count(function: str, parameters: Sequence[str], given: int) -> InvalidTypeError:
    return InvalidTypeError(
        f"`{function}` takes {len(parameters)} argument(s) ({', '.join(parameters)}), got {given}"
    )


def wrong_dtype(subject: str, expected: object, given: object) -> InvalidTypeError:
    return InvalidTypeError(f"{subject} must have dtype {expected}, got {given}")


def not_a_scalar(subject: str, dtype: DataType, given: object) -> InvalidTypeError:
    return InvalidTypeError(f"{subject} must be a scalar of dtype {dtype}, got {given}")


def out_of_range(
    subject: str, dtype: DataType, limits: tuple[int, int], given: int
) -> InvalidValueError:
    return InvalidValueError(
        f"{subject} must be {dtype} from {limits[0]} to {limits[1]}, got {given}"
    )


def negative_shape(shape: Sequence[int]) -> InvalidValueError:
    return InvalidValueError(f"with these arguments, a tensor would have the shape {tuple(shape)}")
