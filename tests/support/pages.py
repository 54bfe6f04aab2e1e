"""Arrays next to a protected page, so that an access out of bounds ends the process."""

import ctypes
import mmap

import numpy as np

_NO_ACCESS = 0  # PROT_NONE, which `mmap` does not export.
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array, side):
    """A contiguous copy of `array` whose `side`, "start" or "end", touches a protected page."""
    if side not in ("start", "end"):
        raise ValueError(f'side must be "start" or "end", not {side!r}')
    array = np.asarray(array)
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, page + room):
        if _mprotect(memory.ctypes.data + offset, page, _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    offset = page if side == "start" else page + room - array.nbytes
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy
