"""Reference-counted blocks of memory, and the slots that refer to them."""

from typing import Any

from ...native.language import (
    address,
    atomic_add,
    atomic_load,
    byte_count,
    call_symbol,
    inlined,
    int64,
    pointer,
    symbol,
)
from .layout import (
    ALIGNMENT,
    BAD_SHAPE,
    BLOCK,
    BLOCK_HEADER,
    CAPACITY,
    DATA,
    EXPORTS,
    HUGE_BLOCK,
    HUGE_PAGES,
    IS_PUBLISHED,
    IS_READ_ONLY,
    LARGEST_BLOCK,
    OBJECT,
    OLDER_SPARE,
    PAGE,
    REFERENCES,
    ROOT,
    SCRATCH,
    SLOT_SIZE,
    SPARE,
    STATUS,
)


def new_block(capacity: int) -> Any:
    """Python's raw allocator needs no GIL, and `tracemalloc` sees it."""
    if capacity > LARGEST_BLOCK:
        return 0
    block = pointer(call_symbol("PyMem_RawMalloc", BLOCK_HEADER + ALIGNMENT + capacity), int64)
    if address(block) != 0:
        block[REFERENCES] = 1
        block[EXPORTS] = 0
        block[CAPACITY] = capacity
        block[OBJECT] = 0
        block[IS_READ_ONLY] = 0
        block[IS_PUBLISHED] = 0
        advice = symbol("tirjit.process")[HUGE_PAGES]
        if capacity >= HUGE_BLOCK and advice != 0:  # As NumPy does.
            call_symbol("madvise", (address(block) + PAGE) & -PAGE, capacity - PAGE, advice)
    return address(block)


@inlined
def data_of(block: int) -> Any:
    return (block + BLOCK_HEADER + ALIGNMENT - 1) & -ALIGNMENT


@inlined
def add_references(header: Any, count: int) -> Any:
    """Give the new count. No other thread can reach a block that Python has never been given."""
    if header[IS_PUBLISHED] != 0:
        return atomic_add(header, REFERENCES, count) + count
    header[REFERENCES] = header[REFERENCES] + count
    return header[REFERENCES]


def release_block(block: int) -> Any:
    header = pointer(block, int64)
    if block != 0 and add_references(header, -1) == 0:
        if header[OBJECT] != 0:
            state = call_symbol("PyGILState_Ensure")
            call_symbol("Py_DecRef", header[OBJECT])
            call_symbol("PyGILState_Release", state)
        call_symbol("PyMem_RawFree", block)
    return 0


@inlined
def bytes_of(frame: Any, operands: Any, first: int) -> Any:
    """Multiply an item size and the extents after it. Give -1 if one is negative."""
    size = operands[first]
    for index in range(first + 1, operands[0] + 1):
        if frame[operands[index]] < 0:
            return -1
        size = byte_count(size, frame[operands[index]])
    return size


def record_bad_shape(frame: Any, operands: Any, first: int) -> Any:
    """Record the rank, the item size and the extents of a tensor that cannot be made."""
    root = pointer(frame[ROOT], int64)
    scratch = pointer(address(root, root[SCRATCH]), int64)
    root[STATUS] = BAD_SHAPE
    scratch[0] = operands[0] - first
    scratch[1] = operands[first]
    for axis in range(scratch[0]):
        scratch[2 + axis] = frame[operands[first + 1 + axis]]
    return 0


@inlined
def is_shared(block: int) -> Any:
    return int64(block != 0 and atomic_load(pointer(block, int64), REFERENCES) > 1)


def reserve(frame: Any, operands: Any) -> Any:
    """Give a slot memory that nothing else refers to. Operands: slot, item size, extents."""
    if pointer(frame[ROOT], int64)[STATUS] != 0:
        return 0
    size = bytes_of(frame, operands, 2)
    if size < 0:
        return record_bad_shape(frame, operands, 2)
    slot = pointer(address(frame, operands[1]), int64)
    block = slot[BLOCK]
    rotations = int64(0)
    while rotations < 3 and is_shared(block) != 0:
        rotations += 1
        if slot[OLDER_SPARE] == 0 and slot[SPARE] != 0 and is_shared(slot[SPARE]) == 0:
            slot[BLOCK] = slot[SPARE]
        else:
            slot[BLOCK] = slot[OLDER_SPARE]
            slot[OLDER_SPARE] = slot[SPARE]
        slot[SPARE] = block
        block = slot[BLOCK]
    header = pointer(block, int64)
    is_outgrown = block != 0 and header[CAPACITY] < size
    # A small result that Python keeps must not hold a large block.
    is_wasteful = block != 0 and header[IS_PUBLISHED] != 0 and header[CAPACITY] > 2 * size
    if block == 0 or rotations == 3 or is_outgrown or is_wasteful:
        release_block(block)
        # Over-allocate: a tensor that has grown, such as a KV cache, is likely to grow again.
        slot[BLOCK] = new_block(size + min(size // 8, HUGE_BLOCK) if is_outgrown else size)
        if slot[BLOCK] == 0:
            return record_bad_shape(frame, operands, 2)
    slot[DATA] = data_of(slot[BLOCK])
    return 0


def hold(frame: Any, operands: Any) -> Any:
    """Make the first slot refer to what the second does."""
    slot = pointer(address(frame, operands[1]), int64)
    source = pointer(address(frame, operands[2]), int64)
    if source[BLOCK] != slot[BLOCK]:
        if source[BLOCK] != 0:
            add_references(pointer(source[BLOCK], int64), 1)
        release_block(slot[BLOCK])
        slot[BLOCK] = source[BLOCK]
    slot[DATA] = source[DATA]
    return 0


def clear(slot: Any) -> Any:
    for index in range(BLOCK, SLOT_SIZE):
        if slot[index] != 0:
            release_block(slot[index])
            slot[index] = 0
    return 0


def drop(frame: Any, operands: Any) -> Any:
    for index in range(1, operands[0] + 1):
        clear(pointer(address(frame, operands[index]), int64))
    return 0


def copied_block(frame: Any, operands: Any, first: int) -> Any:
    """Copy the slot that is the first operand. An item size and extents start at `first`."""
    size = bytes_of(frame, operands, first)
    block = new_block(size)
    if block == 0:
        return record_bad_shape(frame, operands, first)
    call_symbol("memcpy", data_of(block), frame[operands[1]], size)
    return block


def make_writable(frame: Any, operands: Any) -> Any:
    """Prepare a slot to be overwritten. Operands: slot, item size, extents."""
    if pointer(frame[ROOT], int64)[STATUS] != 0:
        return 0
    slot = pointer(address(frame, operands[1]), int64)
    header = pointer(slot[BLOCK], int64)
    if header[IS_READ_ONLY] != 0:
        slot[BLOCK] = copied_block(frame, operands, 2)
        slot[DATA] = data_of(slot[BLOCK])
        release_block(address(header))
    elif header[OBJECT] != 0:  # The caller lets it be overwritten, so a result needs no copy.
        header[EXPORTS] = 0
    return 0
