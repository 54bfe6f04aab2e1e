"""Memory for the buffers that are too large for the stack."""

from typing import Any

from ..language import address, call_symbol, int64, pointer, symbol

__all__ = ["allocate", "free_blocks", "release"]

# A heap block has a header of one cache line. Each thread keeps a list of its free blocks.
CAPACITY, FOLLOWING, BYTES_KEPT = range(3)
BLOCK_HEADER = 64
MOST_BYTES_KEPT = 256 << 20
LARGEST_BLOCK = 1 << 56


def allocate(size: int) -> Any:
    """Give the address of some bytes at the start of a cache line, or 0.

    Kernels release in the reverse order, so a repeated call gets the same blocks back. `malloc`
    would return large ones to the system, and each call would fault their pages in anew.
    """
    if size > LARGEST_BLOCK:
        return 0
    key = symbol("tirjit.blocks_key")[0]
    block = pointer(call_symbol("pthread_getspecific", key), int64)
    if address(block) != 0:
        call_symbol("pthread_setspecific", key, block[FOLLOWING])
        if block[CAPACITY] >= size:
            return address(block) + BLOCK_HEADER
        call_symbol("free", block)
    capacity = (size + BLOCK_HEADER - 1) // BLOCK_HEADER * BLOCK_HEADER
    block = pointer(call_symbol("aligned_alloc", BLOCK_HEADER, BLOCK_HEADER + capacity), int64)
    if address(block) == 0:
        return 0
    block[CAPACITY] = capacity
    return address(block) + BLOCK_HEADER


def release(data: int) -> Any:
    if data == 0:
        return 0
    key = symbol("tirjit.blocks_key")[0]
    block = pointer(data - BLOCK_HEADER, int64)
    block[FOLLOWING] = call_symbol("pthread_getspecific", key)
    block[BYTES_KEPT] = block[CAPACITY]
    if block[FOLLOWING] != 0:
        block[BYTES_KEPT] = block[CAPACITY] + pointer(block[FOLLOWING], int64)[BYTES_KEPT]
    if block[BYTES_KEPT] > MOST_BYTES_KEPT:
        call_symbol("free", block)
    else:
        call_symbol("pthread_setspecific", key, block)
    return 0


def free_blocks(block: Any) -> Any:
    """Free the list of a thread that ends."""
    while address(block) != 0:
        following = block[FOLLOWING]
        call_symbol("free", block)
        block = pointer(following, int64)
    return 0
