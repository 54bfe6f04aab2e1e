"""Everything that a script can write after `T.`."""

from difflib import get_close_matches
from typing import Any

from ...dtype import SCALAR_NAMES
from ...tir import (
    EQ,
    GE,
    GT,
    LE,
    LT,
    NE,
    Add,
    And,
    Broadcast,
    BufferLoad,
    BufferRegion,
    Call,
    Cast,
    Div,
    FloatImm,
    FloorDiv,
    FloorMod,
    IntImm,
    IterVar,
    Max,
    Min,
    Mod,
    Mul,
    Not,
    Or,
    Ramp,
    Range,
    Select,
    Shuffle,
    SizeVar,
    StringImm,
    Sub,
    Var,
    vocabulary,
)
from ...tir.intrinsics import prefetch, swap_buffers
from ...tir.vocabulary import *  # noqa: F403
from ..parser import meta_var
from .constructs import (
    Assert,
    LetStmt,
    alloc_buffer,
    allocate,
    allocate_const,
    attr,
    axis,
    block,
    block_attr,
    buffer_store,
    decl_buffer,
    evaluate,
    func_attr,
    grid,
    init,
    let,
    match_buffer,
    parallel,
    reads,
    sequence,
    serial,
    thread_binding,
    unroll,
    vectorized,
    where,
    writes,
)
from .entry import macro, prim_func
from .values import (
    Buffer,
    Let,
    ScalarType,
    get_active_lane_mask,
    handle,
    iter_var,
    min_extent,
    target,
    tvm_access_ptr,
    type_annotation,
    var,
)

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Assert",
    "Broadcast",
    "Buffer",
    "BufferLoad",
    "BufferRegion",
    "Call",
    "Cast",
    "Div",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "IterVar",
    "Let",
    "LetStmt",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "Ptr",
    "Ramp",
    "Range",
    "Select",
    "Shuffle",
    "SizeVar",
    "StringImm",
    "Sub",
    "Var",
    "alloc_buffer",
    "allocate",
    "allocate_const",
    "attr",
    "axis",
    "bfloat16",
    "block",
    "block_attr",
    "bool",
    "boolean",
    "broadcast",
    "buffer",
    "buffer_decl",
    "buffer_store",
    "decl_buffer",
    "evaluate",
    "float16",
    "float32",
    "float64",
    "func_attr",
    "get_active_lane_mask",
    "grid",
    "handle",
    "init",
    "inline",
    "int8",
    "int16",
    "int32",
    "int64",
    "iter_var",
    "let",
    "macro",
    "match_buffer",
    "meta_var",
    "min_extent",
    "parallel",
    "prefetch",
    "prim_func",
    "ramp",
    "reads",
    "sblock",
    "sblock_alloc_buffer",
    "sblock_attr",
    "sequence",
    "serial",
    "swap_buffers",
    "target",
    "thread_binding",
    "tvm_access_ptr",
    "type_annotation",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unroll",
    "var",
    "vectorized",
    "void",
    "where",
    "writes",
]
__all__ += vocabulary.__all__

bool = ScalarType("bool")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
float16 = ScalarType("float16")
bfloat16 = ScalarType("bfloat16")
float32 = ScalarType("float32")
float64 = ScalarType("float64")
void = ScalarType("void")

# Older and newer spellings.
sblock = block
sblock_attr = block_attr
sblock_alloc_buffer = alloc_buffer
boolean = bool
buffer = Buffer
buffer_decl = Buffer
Ptr = handle
ramp = Ramp
broadcast = Broadcast
inline = macro


def __getattr__(name: str) -> Any:
    """Give a vector type such as `float32x4`. Any number of lanes is allowed."""
    element, _, lanes = name.rpartition("x")
    if element in SCALAR_NAMES and lanes.isdecimal() and not lanes.startswith("0"):
        return ScalarType(name)
    close = get_close_matches(name, __all__, 1)
    advice = f"\nDid you mean `T.{close[0]}`?" if close else ""
    raise AttributeError(f"there is no `T.{name}`{advice}")
