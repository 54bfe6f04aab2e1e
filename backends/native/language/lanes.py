"""Making vectors and masks, and moving their lanes."""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir as llvm

from ....ir.dtype import BOOL, INT64
from .kinds import I32, I64, Code, Number, Operand, primitive

__all__ = [
    "broadcast",
    "constants",
    "first_lanes",
    "lanes_below",
    "pick",
    "pinned",
    "ramp",
    "shuffle",
]


def constants(element_type: Any, values: Iterable[float]) -> Any:
    items = list(values)
    return llvm.Constant(llvm.VectorType(element_type, len(items)), items)


def splat(code: Code, scalar: Any, lanes: int) -> Any:
    vector_type = llvm.VectorType(scalar.type, 1)
    single = code.builder.insert_element(vector_type(llvm.Undefined), scalar, I32(0))
    return pick(code, [single], [0] * lanes)


def pick(code: Code, sources: Sequence[Any], picks: Sequence[int]) -> Any:
    """Choose lanes from scalars and vectors that are laid end to end."""
    builder, first, count = code.builder, sources[0], len(picks)
    is_vector = isinstance(first.type, llvm.VectorType)
    if is_vector and len(sources) <= 2 and sources[-1].type == first.type:
        return builder.shuffle_vector(first, sources[-1], constants(I32, picks))
    result = llvm.VectorType(first.type.element if is_vector else first.type, count)(None)
    start = 0
    for source in sources:
        lanes = getattr(source.type, "count", 0)
        end = start + max(lanes, 1)
        places = {place: lane - start for place, lane in enumerate(picks) if start <= lane < end}
        if not lanes:
            for place in places:
                result = builder.insert_element(result, source, I32(place))
        elif places:
            moved = pick(code, [source], [places.get(place, 0) for place in range(count)])
            blend = [place + count * (place in places) for place in range(count)]
            result = pick(code, [result, moved], blend)
        start = end
    return result


@primitive(lambda value, lanes: Number(value.dtype.with_lanes(lanes.literal)))
def broadcast(code: Code, value: Operand, lanes: Operand) -> Any:
    return splat(code, value.raw, lanes.kind.literal)


@primitive(lambda base, stride, lanes: Number(base.dtype.with_lanes(lanes.literal)))
def ramp(code: Code, base: Operand, stride: Operand, lanes: Operand) -> Any:
    count, numerics = lanes.kind.literal, code.numerics
    dtype = base.kind.dtype.with_lanes(count)
    steps = numerics.cast(INT64.with_lanes(count), dtype, constants(I64, range(count)))
    offsets = numerics.apply("mul", dtype, splat(code, stride.raw, count), steps)
    return numerics.apply("add", dtype, splat(code, base.raw, count), offsets)


@primitive(lambda picks, first, *others: Number(first.dtype.with_lanes(len(picks.value))))
def shuffle(code: Code, picks: Operand, *sources: Operand) -> Any:
    """Choose lanes by a tuple of constants, which must be a global of the source."""
    result = pick(code, [source.raw for source in sources], picks.kind.value)
    return result if result.type.count > 1 else code.builder.extract_element(result, I32(0))


@primitive(lambda value: value)
def pinned(code: Code, value: Operand) -> Any:
    """Give a vector of floats that LLVM computes here, and does not see through.

    Otherwise it moves an accumulator's update past the branches that follow, or keeps the update
    from before its mask as well, and the tile no longer fits in the registers.
    """
    vector = value.raw.type
    name = f"llvm.arithmetic.fence.v{vector.count}{vector.element.intrinsic_name}"
    result = code.call(name, vector, value.raw)
    module = code.builder.module
    signature = llvm.FunctionType(llvm.VoidType(), [], var_arg=True)
    use = module.globals.get("llvm.fake.use") or llvm.Function(module, signature, "llvm.fake.use")
    code.builder.call(use, [result])
    return result


@primitive(lambda count, lanes: Number(BOOL.with_lanes(lanes.literal)))
def lanes_below(code: Code, count: Operand, lanes: Operand) -> Any:
    """Give a mask of the first `count` lanes. The count may be negative, or above `lanes`."""
    return first_lanes(code, count.raw, lanes.kind.literal)


def first_lanes(code: Code, count: Any, total: int) -> Any:
    builder = code.builder
    active = code.numerics.apply("max", INT64, count, I64(0))
    active = code.numerics.apply("min", INT64, active, I64(total))
    if "avx512f" in code.features and total in (8, 16, 32, 64):
        # Here a mask is an integer in a register of its own.
        ones = builder.not_(code.numerics.apply("shift_left", INT64, I64(-1), active))
        bits = builder.trunc(ones, llvm.IntType(total))
        return builder.bitcast(bits, llvm.VectorType(llvm.IntType(1), total))
    limit = splat(code, builder.trunc(active, I32), total)
    return builder.icmp_signed("<", constants(I32, range(total)), limit)
