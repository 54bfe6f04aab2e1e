"""Whether arrays have elements in common."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["overlap", "overlaps_itself"]

# The exact question is NP-complete. Views that slicing makes need a few candidates at most.
_MAX_CANDIDATES: Any = 1_000_000  # NumPy's stubs admit only -1 and 0.


def overlap(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Tell whether two arrays share a byte. Interleaved views, such as two columns, do not."""
    try:
        return bool(np.shares_memory(first, second, max_work=_MAX_CANDIDATES))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Tell whether two elements share a byte, as those of a broadcast or a sliding window do."""
    if array.flags.forc:
        return False
    # Two such elements first differ along some axis. Shift them so that one is at 0 on that axis.
    while array.ndim:
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
