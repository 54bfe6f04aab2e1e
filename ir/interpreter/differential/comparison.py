"""Distinguishing a wrong result from a difference in rounding."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dtype import DataType

__all__ = ["difference"]

Array = NDArray[Any]
Values = Mapping[str, Array]


def difference(
    expected: Values, actual: Values, rounding: float, neighbours: Iterable[Values]
) -> str | None:
    """Describe the first difference that a relative error of `rounding` does not explain.

    Cancellation magnifies an error, and a comparison can turn it into a jump. So an element may
    also move as far as it does among `neighbours`: the old program's results on inputs that are
    off by just that error. They are computed only as they are needed.
    """
    if expected.keys() != actual.keys():
        return f"it gives {', '.join(actual)} in place of {', '.join(expected)}"
    for name, old in expected.items():
        if (new := actual[name]).shape != old.shape or new.dtype != old.dtype:
            return f"`{name}` was {old.dtype}{list(old.shape)}, and is {new.dtype}{list(new.shape)}"
    wrong = {
        name: mask
        for name, old in expected.items()
        if (mask := _beyond(old, actual[name], rounding)).any()
    }
    for values in neighbours if wrong and rounding else ():
        for name in list(wrong):
            if name in values and values[name].shape == wrong[name].shape:
                wrong[name] &= _beyond(expected[name], actual[name], rounding, values[name])
            if not wrong[name].any():
                del wrong[name]
        if not wrong:
            break
    for name, mask in wrong.items():
        place = tuple(np.argwhere(mask)[0].tolist())
        element = f"{name}{list(place)}" if place else name
        return (
            f"`{element}` was {expected[name][place]!s}, and is {actual[name][place]!s} "
            f"({mask.sum()} of {mask.size} elements differ)"
        )
    return None


def _beyond(old: Array, new: Array, rounding: float, neighbour: Array | None = None) -> Array:
    if old.dtype.kind in "OSU" or not DataType(old.dtype).is_float:
        return np.array((old != new) & (neighbour is None or old == neighbour))
    old, new = old.astype(np.float64), new.astype(np.float64)
    with np.errstate(all="ignore"):
        finite = np.isfinite(old)
        # A sum that cancels has the error of its terms, so the typical magnitude counts too.
        typical = np.median(np.abs(old[finite])) if finite.any() else 0.0
        allowed = rounding * (np.abs(old) + typical)
        close = _same(old, new)
        if neighbour is not None:
            neighbour = neighbour.astype(np.float64)
            allowed = allowed + 2 * np.abs(neighbour - old)
            close |= _same(neighbour, new) | (finite != np.isfinite(neighbour))
        return np.array(~(close | (finite & (np.abs(new - old) <= allowed))))


def _same(first: Array, second: Array) -> Array:
    return np.array((first == second) | (np.isnan(first) & np.isnan(second)))
