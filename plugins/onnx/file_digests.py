"""The SHA-256 of a model's file, which the cache remembers while the file is unchanged."""

import hashlib
import os
from collections.abc import Iterator
from io import BufferedReader

from ...backends.checksum import BLOCK_BYTES, checksum
from ...backends.native import cache as disk

__all__ = ["file_digest"]

_LEAST_BYTES = 4 << 20
"""A smaller file is hashed in a few milliseconds."""


def file_digest(file: BufferedReader) -> str:
    """A file is unchanged if its status and its checksum both are.

    The status alone would miss a write through a mapping, or within one tick of the clock.
    """
    status = os.fstat(file.fileno())
    if status.st_size < _LEAST_BYTES:
        return hashlib.file_digest(file, "sha256").hexdigest()
    facts = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    key = disk.key_of(repr(facts), ["the digest of a file"])
    if known := disk.read(key):
        total = 0
        for block in _blocks(file):
            total = checksum(block, total)
        if (fields := known.decode().split())[0] == str(total):
            return fields[1]
    digest, total = hashlib.sha256(), 0
    for block in _blocks(file):
        digest.update(block)
        total = checksum(block, total)
    disk.write(key, f"{total} {digest.hexdigest()}".encode())
    return digest.hexdigest()


def _blocks(file: BufferedReader) -> Iterator[memoryview]:
    file.seek(0)
    block = memoryview(bytearray(BLOCK_BYTES))
    while size := file.readinto(block):
        yield block[:size]
