"""Pointers, and the loads and stores through them. An index counts elements."""

import operator
from typing import Any

from llvmlite import ir as llvm

from ...numerics import memory_type
from .kinds import (
    I32,
    I64,
    INTEGER,
    NOTHING,
    POINTER,
    Code,
    Number,
    Operand,
    Pointer,
    Primitive,
    primitive,
)
from .lanes import constants, pick
from .masks import masked_intrinsic, masked_load, masked_store, store_first

__all__ = [
    "SUBSCRIPTS",
    "address",
    "allocate",
    "atomic_add",
    "atomic_exchange",
    "atomic_load",
    "atomic_store",
    "byte_count",
    "gather",
    "load",
    "load_strided",
    "local",
    "local_zeros",
    "pointer",
    "prefetch",
    "release",
    "scatter",
    "store",
    "transpose",
]

_CACHE_LINE = 64
_SHUFFLE_BYTES = 16
_DENSEST_GATHER = 5
"""Below this stride, loading every element and dropping most of them beats a gather."""


@primitive(lambda source, dtype: Pointer(dtype.value.dtype))
def pointer(code: Code, source: Operand, dtype: Operand) -> Any:
    """View the memory at an address, or at another pointer, as elements of a dtype."""
    if isinstance(source.kind, Pointer):
        return source.raw
    return code.builder.inttoptr(source.raw, POINTER)


@primitive(INTEGER)
def address(code: Code, data: Operand, index: Operand | None = None) -> Any:
    place = data.raw if index is None else _place(code, data, index.raw)
    return code.builder.ptrtoint(place, I64)


@primitive(lambda dtype, count: Pointer(dtype.value.dtype))
def local(code: Code, dtype: Operand, count: Operand) -> Any:
    """Reserve a constant number of elements on the stack."""
    array = llvm.ArrayType(memory_type(dtype.kind.value.dtype), count.kind.literal)
    return code.on_stack(array, _CACHE_LINE)


@primitive(local.result)
def local_zeros(code: Code, dtype: Operand, count: Operand) -> Any:
    """Reserve elements on the stack, and clear them."""
    memory = local.generate(code, dtype, count)
    size = I64(count.kind.literal * dtype.kind.value.dtype.itemsize)
    zero, is_volatile = llvm.IntType(8)(0), llvm.IntType(1)(0)
    code.call("llvm.memset.p0.i64", llvm.VoidType(), memory, zero, size, is_volatile)
    return memory


@primitive(INTEGER)
def byte_count(code: Code, *factors: Operand) -> Any:
    """Multiply sizes. A negative one counts as 0, and the product stops at the largest int64."""
    product = I64(1)
    for factor in factors:
        size = code.numerics.apply("max", INTEGER.dtype, factor.raw, I64(0))
        product = code.call("llvm.smul.fix.sat.i64", I64, product, size, I32(0))
    return product


@primitive(lambda dtype, size: Pointer(dtype.value.dtype))
def allocate(code: Code, dtype: Operand, size: Operand) -> Any:
    """Take bytes from the heap. The address is 0 if there are not enough."""
    function = code.declare("tirjit.runtime.allocate", POINTER, I64)
    function.return_value.add_attribute("noalias")
    function.return_value.attributes.align = _CACHE_LINE
    return code.builder.call(function, [size.raw])


@primitive(NOTHING)
def release(code: Code, data: Operand) -> None:
    code.call("tirjit.runtime.release", I64, data.raw)


def _place(code: Code, data: Operand, index: Any, *, is_inside: bool = False) -> Any:
    place = code.element(data.raw, index, memory_type(data.kind.dtype))
    place.inbounds = is_inside
    if isinstance(index.type, llvm.VectorType):
        place.type = llvm.VectorType(POINTER, index.type.count)
    return place


def _or_every_lane(mask: Any, lanes: int) -> Any:
    return constants(llvm.IntType(1), [1] * lanes) if mask is None else mask


def _read(code: Code, data: Operand, index: Any, lanes: int, mask: Any = None) -> Any:
    """Load neighbouring elements, as they are in memory."""
    dtype = data.kind.dtype.with_lanes(lanes)
    place = _place(code, data, index, is_inside=mask is None)
    if mask is not None:
        return masked_load(code, place, dtype, mask)
    return code.builder.load(place, align=dtype.element.itemsize, typ=memory_type(dtype))


def _gather(code: Code, data: Operand, indices: Any, mask: Any) -> Any:
    dtype = data.kind.dtype.with_lanes(indices.type.count)
    mask = _or_every_lane(mask, dtype.lanes)
    return masked_intrinsic(code, "gather", _place(code, data, indices), dtype, mask)


def _raw(operand: Operand | None) -> Any:
    return None if operand is None else operand.raw


@primitive(lambda data, index: Number(data.dtype))
def _get_item(code: Code, data: Operand, index: Operand) -> Any:
    return code.numerics.from_memory(data.kind.dtype, _read(code, data, index.raw, 1))


@primitive(lambda data, index, lanes, mask=None: Number(data.dtype.with_lanes(lanes.literal)))
def load(
    code: Code, data: Operand, index: Operand, lanes: Operand, mask: Operand | None = None
) -> Any:
    """Load neighbouring elements. A lane that the mask denies is not read, and gives 0."""
    stored = _read(code, data, index.raw, lanes.kind.literal, _raw(mask))
    return code.numerics.from_memory(data.kind.dtype.with_lanes(lanes.kind.literal), stored)


@primitive(lambda data, index, stride, lanes, *_: Number(data.dtype.with_lanes(lanes.literal)))
def load_strided(
    code: Code,
    data: Operand,
    index: Operand,
    stride: Operand,
    lanes: Operand,
    mask: Operand | None = None,
) -> Any:
    """Load elements a constant distance apart, and nothing before the first or after the last."""
    builder, count, step = code.builder, lanes.kind.literal, stride.kind.literal
    offsets = [lane * step for lane in range(count)]
    if not 0 < abs(step) < _DENSEST_GATHER:
        first = Operand(data.kind, _place(code, data, index.raw))
        stored = _gather(code, first, constants(I64, offsets), _raw(mask))
    else:
        low, high = min(offsets), max(offsets)
        # The last vector is moved back, so that it ends where the access does.
        starts = [min(start, high + 1 - count) for start in range(low, high + 1, count)]
        covered = [start + lane for start in starts for lane in range(count)]
        picks = [covered.index(offset) for offset in offsets]
        lane_at = {position: lane for lane, position in enumerate(picks)}
        vectors = []
        for number, start in enumerate(starts):
            wanted = [lane_at.get(number * count + lane, count) for lane in range(count)]
            active = None if mask is None else pick(code, [mask.raw, mask.raw.type(None)], wanted)
            vectors.append(_read(code, data, builder.add(index.raw, I64(start)), count, active))
        stored = pick(code, vectors, picks)
    return code.numerics.from_memory(data.kind.dtype.with_lanes(count), stored)


@primitive(lambda data, indices, mask=None: Number(data.dtype.with_lanes(indices.dtype.lanes)))
def gather(code: Code, data: Operand, indices: Operand, mask: Operand | None = None) -> Any:
    dtype = data.kind.dtype.with_lanes(indices.kind.dtype.lanes)
    return code.numerics.from_memory(dtype, _gather(code, data, indices.raw, _raw(mask)))


@primitive(NOTHING)
def store(
    code: Code, data: Operand, index: Operand, value: Operand, mask: Operand | None = None
) -> None:
    """Store to neighbouring elements. An integer in place of the mask counts the first lanes."""
    dtype = value.kind.dtype
    assert dtype.element == data.kind.dtype, f"cannot store {dtype} as {data.kind.dtype}"
    stored = code.numerics.to_memory(dtype, value.raw)
    place = _place(code, data, index.raw, is_inside=mask is None)
    if mask is None:
        code.builder.store(stored, place, align=dtype.element.itemsize)
    elif mask.raw.type == I64:
        store_first(code, place, dtype, mask.raw, stored)
    else:
        masked_store(code, place, dtype, mask.raw, stored)


@primitive(NOTHING)
def scatter(
    code: Code, data: Operand, indices: Operand, value: Operand, mask: Operand | None = None
) -> None:
    """Store each lane at its own index, in the order of the lanes."""
    dtype, places = value.kind.dtype, _place(code, data, indices.raw)
    active, stored = (
        _or_every_lane(_raw(mask), dtype.lanes),
        code.numerics.to_memory(dtype, value.raw),
    )
    masked_intrinsic(code, "scatter", places, dtype, active, stored)


def _zipped(code: Code, rows: list[Any], unit: int) -> list[Any]:
    """Transpose each square that some rows hold side by side. A cell is `unit` lanes."""
    lanes, half = rows[0].type.count, len(rows) // 2
    zips = [
        [
            base + (start + cell // 2) * unit + lane + cell % 2 * lanes
            for base in range(0, lanes, len(rows) * unit)
            for cell in range(len(rows))
            for lane in range(unit)
        ]
        for start in (0, half)
    ]
    # Interleaving the two halves, once for each bit of the side, is a transposition.
    for _ in range(half.bit_length()):
        rows = [pick(code, rows[row::half], picks) for row in range(half) for picks in zips]
    return rows


@primitive(NOTHING)
def transpose(code: Code, data: Operand, side: Operand) -> None:
    """Transpose, in place, a square whose side is a power of two."""
    count = side.kind.literal
    rows = [_read(code, data, I64(row * count), count) for row in range(count)]
    # Shuffles are cheapest within 128 bits. So transpose the small squares of that width, and then
    # the square of those.
    small = min(max(_SHUFFLE_BYTES // data.kind.dtype.itemsize, 1), count)
    for start in range(0, count, small):
        rows[start : start + small] = _zipped(code, rows[start : start + small], 1)
    for start in range(small):
        rows[start::small] = _zipped(code, rows[start::small], small)
    for row, value in enumerate(rows):
        place = _place(code, data, I64(row * count), is_inside=True)
        code.builder.store(value, place, align=data.kind.dtype.itemsize)


@primitive(NOTHING)
def prefetch(code: Code, data: Operand, index: Operand, level: Operand) -> None:
    """Start to bring an element into L1 or L2. It may lie outside any buffer."""
    for_reading, locality, is_data = I32(0), I32(4 - level.kind.literal), I32(1)
    place = _place(code, data, index.raw)
    code.call("llvm.prefetch.p0", llvm.VoidType(), place, for_reading, locality, is_data)


@primitive(INTEGER)
def atomic_load(code: Code, data: Operand, index: Operand) -> Any:
    """Load an int64. Atomic loads and updates happen in one order, which all threads agree on."""
    return code.builder.load_atomic(_place(code, data, index.raw), "seq_cst", 8, typ=I64)


@primitive(NOTHING)
def atomic_store(code: Code, data: Operand, index: Operand, value: Operand) -> None:
    """Store an int64 after all that came before. Unlike an exchange, later loads may pass it."""
    place = _place(code, data, index.raw)
    place.type = I64.as_pointer()  # llvmlite takes no opaque pointer here.
    code.builder.store_atomic(value.raw, place, "release", 8)


def _atomic(operation: str) -> Primitive:
    """Define an update of an int64 that gives the value from before."""

    @primitive(INTEGER)
    def update(code: Code, data: Operand, index: Operand, value: Operand) -> Any:
        place = _place(code, data, index.raw)
        return code.builder.atomic_rmw(operation, place, value.raw, "seq_cst")

    return update


atomic_add, atomic_exchange = _atomic("add"), _atomic("xchg")

SUBSCRIPTS: dict[Any, Primitive] = {operator.getitem: _get_item, operator.setitem: store}
