"""A checksum that detects accidental corruption, and runs at memory bandwidth."""

import zlib
from typing import Any

import numpy as np

__all__ = ["BLOCK_BYTES", "checksum"]

_ROWS, _COLUMNS = 64, 512

BLOCK_BYTES = 8 * _ROWS * _COLUMNS
"""A block is summed twice, so it fits the L2 cache."""


def checksum(content: Any, start: int = 0) -> int:
    """Give a CRC of the row and column sums of each block of words, in a third of a CRC's time.

    Errors cancel only if four or more words change, as at a rectangle's corners. `start` is
    the checksum of the whole blocks that came before.
    """
    data = np.frombuffer(content, np.uint8)
    whole = data.size - data.size % BLOCK_BYTES
    for block in data[:whole].view(np.uint64).reshape(-1, _ROWS, _COLUMNS):
        start = zlib.crc32(block.sum(0), zlib.crc32(block.sum(1), start))
    return zlib.crc32(data[whole:].data, start)
