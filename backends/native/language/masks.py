"""Masked loads and stores, in the forms that LLVM's x86 back end selects correctly.

Two forms are faulty in LLVM 22, and neither is ever emitted:

- An access that is not one register wide. The legalizer splits it into halves whose memory operands
  have no size, and if a half then becomes a plain load, `X86AvoidStoreForwardingBlocks` aborts.
- Without AVX-512, a mask that turns out constant only during instruction selection. Its false
  lanes may be undefined by then, they count as true, and the load reads all of them.

Gathers and scatters never become plain loads, and CPUs without masks get a branch for each lane.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm

from ....ir.dtype import BOOL, DataType
from ...numerics import stored_as
from ...numerics.value import Emitter, Value, concatenate, register_type
from .kinds import I32, I64, Code
from .lanes import first_lanes, pick

__all__ = ["masked_intrinsic", "masked_load", "masked_store", "store_first"]

_NARROWEST = 16
"""The bytes of the smallest vector register."""


def masked_intrinsic(
    code: Code, name: str, place: Any, dtype: DataType, mask: Any, value: Any = None
) -> Any:
    """Call `llvm.masked.<name>`, which reads if there is no value to write."""
    vector, alignment = register_type(stored_as(dtype)), I32(dtype.element.itemsize)
    places = f"v{dtype.lanes}p0" if isinstance(place.type, llvm.VectorType) else "p0"
    name = f"llvm.masked.{name}.v{dtype.lanes}{vector.element.intrinsic_name}.{places}"
    if value is None:
        return code.call(name, vector, place, alignment, mask, vector(None))
    return code.call(name, llvm.VoidType(), value, place, alignment, mask)


def masked_load(code: Code, place: Any, dtype: DataType, mask: Any) -> Any:
    """Load neighbouring elements as they are in memory. A lane that the mask denies gives 0."""
    if not _register_lanes(code, dtype):
        return masked_intrinsic(code, "load", place, dtype, mask)
    parts = []
    for _, address, active in _registers(code, place, dtype, mask):
        part = stored_as(dtype).with_lanes(active.dtype.lanes)
        loaded = masked_intrinsic(code, "load", address, part, active.raw)
        parts.append(Value(active.emitter, part, loaded))
    return concatenate(parts).resized(dtype.lanes).raw


def masked_store(code: Code, place: Any, dtype: DataType, mask: Any, stored: Any) -> None:
    if not _register_lanes(code, dtype):
        masked_intrinsic(code, "store", place, dtype, mask, stored)
        return
    for start, address, active in _registers(code, place, dtype, mask):
        part = Value(active.emitter, stored_as(dtype), stored).resized(active.dtype.lanes, start)
        masked_intrinsic(code, "store", address, part.dtype, active.raw, part.raw)


def store_first(code: Code, place: Any, dtype: DataType, count: Any, stored: Any) -> None:
    """Store the first `count` lanes. Without mask registers, only a partial register is masked.

    A masked store takes a dozen cycles on AMD's cores, and a branch for each lane on NEON.
    """
    builder, element = code.builder, stored_as(dtype).element
    step = _register_lanes(code, dtype)
    if step and "avx512f" in code.features:
        masked_store(code, place, dtype, first_lanes(code, count, dtype.lanes), stored)
        return
    step = step or (2 if "avx2" in code.features else 1) * _NARROWEST // element.itemsize
    for start in range(0, dtype.lanes, step):
        lanes = min(step, dtype.lanes - start)
        part = pick(code, [stored], range(start, start + lanes))
        address = code.element(place, I64(start), register_type(element))
        with builder.if_else(builder.icmp_signed(">=", count, I64(start + lanes))) as (whole, rest):
            with whole:
                written = builder.extract_element(part, I32(0)) if lanes == 1 else part
                builder.store(written, address, align=element.itemsize)
            with rest:
                if lanes > 1:
                    with builder.if_then(builder.icmp_signed(">", count, I64(start))):
                        mask = first_lanes(code, builder.sub(count, I64(start)), lanes)
                        masked_store(code, address, dtype.with_lanes(lanes), mask, part)


def _register_lanes(code: Code, dtype: DataType) -> int:
    """Give the lanes of the widest masked instruction for a dtype, or 0 if there is none."""
    size, has = dtype.element.itemsize, code.features.__contains__
    if has("avx512f") and (size >= 4 or has("avx512bw")):
        return 64 // size
    return 32 // size if has("avx") and size >= 4 else 0


def _registers(
    code: Code, place: Any, dtype: DataType, mask: Any
) -> Iterator[tuple[int, Any, Value]]:
    """Give the first lane, address and mask of each register of an access."""
    element, step = stored_as(dtype).element, _register_lanes(code, dtype)
    parts = []
    for start in range(0, dtype.lanes, step):
        used = min(step, dtype.lanes - start)
        parts.append((start, max(1 << (used - 1).bit_length(), _NARROWEST // element.itemsize)))
    whole = Value(Emitter(code.builder, code.features), BOOL.with_lanes(dtype.lanes), mask)
    signs = None if whole.has("avx512f") else _opaque_signs(whole, element.bits, sum(parts[-1]))
    for start, lanes in parts:
        active = _part(whole, start, lanes)
        if signs is not None:
            active = (signs.resized(lanes, start) < 0).unless(active.is_constant(), active)
        address = code.element(place, I64(start), register_type(element)) if start else place
        yield start, address, active


def _part(vector: Value, start: int, lanes: int) -> Value:
    """Take consecutive lanes. Those past the end are 0."""
    count = vector.dtype.lanes
    if (start, lanes) == (0, count):
        return vector
    return vector.shuffle([min(start + lane, count) for lane in range(lanes)], vector.like(0))


def _opaque_signs(mask: Value, bits: int, lanes: int) -> Value:
    """Give a mask as the sign bits that `vmaskmov` reads, behind a fence that costs nothing."""
    signs = _part(-mask.to(DataType(f"int{bits}")), 0, lanes)
    return signs.view(DataType(f"float{bits}")).intrinsic("arithmetic.fence").bits
