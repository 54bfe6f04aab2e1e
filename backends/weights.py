"""Large constants, addressed by content, so that equal ones are stored once.

That goes for memory, and for the cache, where each is a file that any number of builds name and
any number of processes map. tirjit only ever unlinks such a file or renames another over it, and a
mapping outlives both.
"""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ir.arrays import aligned_empty
from ..ir.threads import in_threads
from .checksum import checksum
from .native import cache as disk

__all__ = ["Weights", "aligned", "all_shared", "shared", "weights_of"]

LEAST_BYTES = 64 << 10
"""A smaller array is not worth a file, or one of the 65,530 mappings that Linux allows."""

_LINE = 64

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]

_held: weakref.WeakValueDictionary[str, Weights] = weakref.WeakValueDictionary()


class Weights:
    """Read-only bytes. Each array that views them keeps them alive."""

    def __init__(self, key: str, address: int, size: int, owner: object = None) -> None:
        self.key, self.size, self._owner = key, size, owner
        self.file: tuple[int, int] | None = None
        """The device and the inode, if they are mapped."""
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1"}

    def array(self, shape: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.asarray(self).view(dtype).reshape(shape)

    @cached_property
    def checksum(self) -> int:
        return checksum(np.asarray(self))

    def store(self) -> None:
        """Write these bytes to the cache, unless it has them. It may raise `OSError`."""
        if _mapped(self.key, self.size, self.checksum) is None:
            with disk.writing(self.key) as file:
                file.write(self.key.encode())
                file.write(np.asarray(self).data)
                os.fchmod(file.fileno(), 0o400)  # A write would reach each process that maps it.

    @staticmethod
    def stored(key: str, size: int, expected: int) -> Weights | None:
        """Find bytes in memory, or else in the cache. None if they are missing or damaged."""
        if (found := _in_memory(key)) is not None:
            disk.note_use(key)
        elif (found := _mapped(key, size, expected)) is not None:
            _held[key] = found
        return found


def _in_memory(key: str) -> Weights | None:
    """A mapping is checked again, so that damage to its file spreads to no new module."""
    found = _held.get(key)
    if found is None or found.file is None:
        return found
    again = _mapped(key, found.size, found.checksum)
    return found if again and again.file == found.file else None


def _mapped(key: str, size: int, expected: int) -> Weights | None:
    """Python's `mmap` would keep a descriptor open for each of a model's hundreds of arrays."""
    if (file := disk.opened(key)) is None:
        return None
    with file:
        length, status = len(key) + size, os.fstat(descriptor := file.fileno())
        if status.st_size != length or os.pread(descriptor, len(key), 0) != key.encode():
            return None
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        return None
    weights = Weights(key, address + len(key), size)
    weights.file = status.st_dev, status.st_ino
    # Threads may still run kernels while Python shuts down.
    weakref.finalize(weights, _libc.munmap, address, length).atexit = False
    return weights if weights.checksum == expected else None


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """Give an array's contents at the start of a cache line, and read-only."""
    result = np.asarray(array).view()
    if result.ctypes.data % _LINE or not result.flags.c_contiguous:
        result = aligned_empty(array.shape, array.dtype)
        result[...] = array
    result.flags.writeable = False
    return result


def weights_of(array: NDArray[Any]) -> Weights | None:
    """Give the bytes behind an array that `shared` or `Weights.array` gave."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    is_whole = isinstance(base, Weights) and base.size == array.nbytes and array.flags.c_contiguous
    return base if is_whole else None


def shared(array: NDArray[Any]) -> NDArray[Any]:
    """Give an equal array, in memory that all equal ones share. The input must not change."""
    return _held_once(array, _key_of(array)) if _is_worth_sharing(array) else array


def all_shared(constants: Sequence[Any]) -> list[Any]:
    """Give some constants, with each array among them `shared`."""
    large = [each for each in constants if _is_worth_sharing(each)]
    keys = dict(zip(map(id, large), in_threads(_key_of, large), strict=True))
    return [_held_once(each, keys[id(each)]) if id(each) in keys else each for each in constants]


def _is_worth_sharing(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes >= LEAST_BYTES and not weights_of(value)


def _key_of(array: NDArray[Any]) -> str:
    digest = hashlib.sha256(b"tirjit weights\n")
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _held_once(array: NDArray[Any], key: str) -> NDArray[Any]:
    if (weights := _in_memory(key)) is None:
        own = aligned(array)
        weights = _held[key] = Weights(key, own.ctypes.data, own.nbytes, own)
    return weights.array(array.shape, array.dtype)
