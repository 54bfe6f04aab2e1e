"""A library's bytes: a line with the version, a header, a JSON manifest, and aligned arrays."""

import json
import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ...ir.arrays import aligned_empty
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError

__all__ = ["VERSION", "DamagedError", "pack", "parsing", "unpack"]

VERSION = 2

_FIRST_LINE = re.compile(rb"tirjit library ([1-9][0-9]*)\n")
_HEADER = struct.Struct("<QQI")
"""The bytes in the manifest, the bytes in all that follows the header, and the CRC-32 of those."""
_ALIGNMENT = 64
_ADVICE = "\nExport or copy it again."


class DamagedError(InvalidValueError):
    """A file that this release cannot read as a library."""


@contextmanager
def parsing() -> Iterator[None]:
    """Word the errors that come of a manifest with a right checksum and wrong contents."""
    try:
        yield
    except Exception as error:  # It holds code, which may raise anything.
        raise DamagedError(f"its manifest is malformed ({error!r}){_ADVICE}") from error


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def pack(file: BinaryIO, manifest: dict[str, Any], arrays: Sequence[NDArray[Any]]) -> None:
    listed = [[array.dtype.name, array.shape] for array in arrays]
    text = json.dumps({**manifest, "arrays": listed}).encode()
    pieces: list[Any] = []
    for piece in (text, *(array.reshape(-1).view(np.uint8) for array in arrays)):
        pieces += [piece, bytes(-len(piece) % _ALIGNMENT)]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    file.write(f"tirjit library {VERSION}\n".encode())
    file.write(_HEADER.pack(len(text), sum(map(len, pieces)), checksum))
    file.writelines(pieces)


def unpack(file: BinaryIO) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """Read the rest of a file once. A mapping would crash if the file were then overwritten."""
    if not (line := _FIRST_LINE.fullmatch(file.readline(32))):
        raise DamagedError("it is not a tirjit library\nWrite one with `export_library`.")
    if int(line[1]) > VERSION:
        raise DamagedError(
            f"it has format version {int(line[1])}, and this tirjit reads up to version {VERSION}\n"
            "Upgrade tirjit, or export it again with this one."
        )
    if len(header := file.read(_HEADER.size)) < _HEADER.size:
        raise DamagedError(f"it is truncated{_ADVICE}")
    text_size, size, checksum = _HEADER.unpack(header)
    start = file.tell()
    left = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    if left != size:
        raise DamagedError(f"it is {'truncated' if left < size else 'damaged'}{_ADVICE}")
    memory = aligned_empty((size,), np.dtype(np.uint8))
    if file.readinto(memory) != size or zlib.crc32(memory.data) != checksum:  # type: ignore[attr-defined]
        raise DamagedError(f"it is damaged{_ADVICE}")
    memory.flags.writeable = False
    with parsing():
        manifest, start = json.loads(memory[:text_size].tobytes()), _padded(text_size)
        arrays: list[NDArray[Any]] = []
        for dtype, shape in manifest.pop("arrays"):
            arrays.append(np.ndarray(shape, DataType(dtype).numpy, memory, start))
            start += _padded(arrays[-1].nbytes)
    return manifest, arrays
