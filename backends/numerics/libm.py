"""Calls to C's math library, a lane at a time."""

from ...ir.dtype import INT32
from .value import Value

__all__ = ["call_libm"]


def call_libm(name: str, *operands: Value) -> Value:
    """Apply a C function, named as for float64, to each lane."""
    first = operands[0]
    emitter, builder, element = first.emitter, first.builder, first.dtype.element
    symbol = name if element.bits == 64 else f"{name}f"
    if first.dtype.lanes == 1:
        return emitter.call(symbol, element, *operands)

    # A loop, so that the code does not grow with the lanes.
    before = builder.block
    loop, after = builder.append_basic_block("lane"), builder.append_basic_block("lanes.done")
    builder.branch(loop)
    builder.position_at_end(loop)
    start = emitter.constant(INT32, 0)
    lane, partial = start.holding(builder.phi(start.raw.type)), builder.phi(first.raw.type)
    scalars = (Value(emitter, element, builder.extract_element(o.raw, lane.raw)) for o in operands)
    result = builder.insert_element(partial, emitter.call(symbol, element, *scalars).raw, lane.raw)
    following = lane + 1
    for phi, initial, updated in ((lane.raw, start, following.raw), (partial, first, result)):
        phi.add_incoming(initial.raw, before)
        phi.add_incoming(updated, loop)
    builder.cbranch((following < first.dtype.lanes).raw, loop, after)
    builder.position_at_end(after)
    return first.holding(result)
