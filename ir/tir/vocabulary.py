"""The operators under TVM's names, which `tir`, `T` and `te` all offer."""

from . import intrinsics, op
from .expr import const
from .intrinsics import (
    MATH_FUNCTIONS,
    address_of,
    assume,
    call_extern,
    call_intrin,
    call_packed,
    call_pure_extern,
    if_then_else,
    infinity,
    likely,
    max_value,
    min_value,
    reinterpret,
    ret,
    undef,
)
from .op import (
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    ceildiv,
    div,
    floordiv,
    floormod,
    multiply,
    power,
    shift_left,
    shift_right,
    subtract,
    truncdiv,
    truncmod,
)

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "address_of",
    "all",
    "any",
    "asin",
    "asinh",
    "assume",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "call_extern",
    "call_intrin",
    "call_packed",
    "call_pure_extern",
    "cast",
    "ceil",
    "ceildiv",
    "clz",
    "const",
    "copysign",
    "cos",
    "cosh",
    "div",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "expm1",
    "fabs",
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "infinity",
    "isfinite",
    "isinf",
    "isnan",
    "likely",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "multiply",
    "nearbyint",
    "nextafter",
    "popcount",
    "pow",
    "power",
    "reinterpret",
    "ret",
    "round",
    "rsqrt",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
    "undef",
]

abs = op.absolute
min = op.minimum
max = op.maximum
pow = op.power
indexdiv = op.floordiv
indexmod = op.floormod
all = intrinsics.all_of
any = intrinsics.any_of

exp = MATH_FUNCTIONS["exp"]
exp2 = MATH_FUNCTIONS["exp2"]
exp10 = MATH_FUNCTIONS["exp10"]
expm1 = MATH_FUNCTIONS["expm1"]
log = MATH_FUNCTIONS["log"]
log2 = MATH_FUNCTIONS["log2"]
log10 = MATH_FUNCTIONS["log10"]
log1p = MATH_FUNCTIONS["log1p"]
sqrt = MATH_FUNCTIONS["sqrt"]
rsqrt = MATH_FUNCTIONS["rsqrt"]
sin = MATH_FUNCTIONS["sin"]
cos = MATH_FUNCTIONS["cos"]
tan = MATH_FUNCTIONS["tan"]
asin = MATH_FUNCTIONS["asin"]
acos = MATH_FUNCTIONS["acos"]
atan = MATH_FUNCTIONS["atan"]
sinh = MATH_FUNCTIONS["sinh"]
cosh = MATH_FUNCTIONS["cosh"]
tanh = MATH_FUNCTIONS["tanh"]
asinh = MATH_FUNCTIONS["asinh"]
acosh = MATH_FUNCTIONS["acosh"]
atanh = MATH_FUNCTIONS["atanh"]
erf = MATH_FUNCTIONS["erf"]
sigmoid = MATH_FUNCTIONS["sigmoid"]
fabs = MATH_FUNCTIONS["fabs"]
floor = MATH_FUNCTIONS["floor"]
ceil = MATH_FUNCTIONS["ceil"]
trunc = MATH_FUNCTIONS["trunc"]
round = MATH_FUNCTIONS["round"]
nearbyint = MATH_FUNCTIONS["nearbyint"]
atan2 = MATH_FUNCTIONS["atan2"]
fmod = MATH_FUNCTIONS["fmod"]
hypot = MATH_FUNCTIONS["hypot"]
copysign = MATH_FUNCTIONS["copysign"]
nextafter = MATH_FUNCTIONS["nextafter"]
fma = MATH_FUNCTIONS["fma"]
isnan = MATH_FUNCTIONS["isnan"]
isinf = MATH_FUNCTIONS["isinf"]
isfinite = MATH_FUNCTIONS["isfinite"]
popcount = MATH_FUNCTIONS["popcount"]
clz = MATH_FUNCTIONS["clz"]
