"""The intrinsics that generated source imports, each of which becomes a few LLVM instructions.

An integer literal is an int64, and a floating one a float64. The operands of an operator have one
dtype, which is also the result's: nothing is promoted. Every function returns an int64. Exported
libraries use them, so none may go or change its meaning.
"""

from math import inf, nan

from .arithmetic import DTYPES, FUNCTIONS, reinterpret, select
from .control import (
    brief,
    call_address,
    call_symbol,
    claim,
    distinct,
    group,
    inlined,
    parallel,
    parallel_if,
    rolled,
    symbol,
    unrolled,
)
from .lanes import broadcast, lanes_below, pinned, ramp, shuffle
from .memory import (
    address,
    allocate,
    atomic_add,
    atomic_exchange,
    atomic_load,
    atomic_store,
    byte_count,
    gather,
    load,
    load_strided,
    local,
    local_zeros,
    pointer,
    prefetch,
    release,
    scatter,
    store,
    transpose,
)

globals().update(DTYPES, **FUNCTIONS)
# Named for the type checker, since the runtime and the call path import them.
float64, int32, int64 = DTYPES["float64"], DTYPES["int32"], DTYPES["int64"]
popcount = FUNCTIONS["popcount"]

__all__ = [
    "address",
    "allocate",
    "atomic_add",
    "atomic_exchange",
    "atomic_load",
    "atomic_store",
    "brief",
    "broadcast",
    "byte_count",
    "call_address",
    "call_symbol",
    "claim",
    "distinct",
    "float64",
    "gather",
    "group",
    "inf",
    "inlined",
    "int32",
    "int64",
    "lanes_below",
    "load",
    "load_strided",
    "local",
    "local_zeros",
    "nan",
    "parallel",
    "parallel_if",
    "pinned",
    "pointer",
    "popcount",
    "prefetch",
    "ramp",
    "reinterpret",
    "release",
    "rolled",
    "scatter",
    "select",
    "shuffle",
    "store",
    "symbol",
    "transpose",
    "unrolled",
]
__all__ += [name for name in (*DTYPES, *FUNCTIONS) if name not in __all__]
