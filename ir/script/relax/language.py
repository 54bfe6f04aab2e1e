"""Everything that a script can write after `R.`. The operators come from their registry."""

from difflib import get_close_matches
from typing import Any

from ... import services
from ...relax import DataTypeImm, ExternFunc, PrimValue, StringImm, TupleGetItem, builtins, const
from ...relax.builtins import *  # noqa: F403
from ...relax.operator_functions import linear, registered_function
from ..parser import meta_var
from .constructs import (
    Call,
    call_te,
    dataflow,
    emit,
    emit_te,
    encoded_const,
    func_attr,
    make_tuple,
    match_cast,
    output,
    shape,
)
from .entry import function, macro
from .loops import RunTimeRange, SpeltLoop
from .types import Callable, Object, Prim, Shape, Tensor, Tuple

__all__ = [
    "Call",
    "Callable",
    "ExternFunc",
    "Object",
    "Prim",
    "Shape",
    "Tensor",
    "Tuple",
    "TupleGetItem",
    "call_te",
    "const",
    "dataflow",
    "dtype",
    "emit",
    "emit_te",
    "encoded_const",
    "func_attr",
    "function",
    "linear",
    "loop",
    "macro",
    "match_cast",
    "meta_var",
    "output",
    "prim_value",
    "range",
    "shape",
    "str",
    "tuple",
]
__all__ += builtins.__all__

dtype = DataTypeImm
loop = SpeltLoop
range = RunTimeRange
prim_value = PrimValue
str = StringImm
tuple = make_tuple


def __getattr__(name: Any) -> Any:
    if name.startswith("_"):  # The import system asks for these, and must not start the plugins.
        raise AttributeError(name)
    try:
        return registered_function("relax", name)
    except AttributeError:
        known = [operator.removeprefix("relax.") for operator in services.operators.get()]
    close = [each for each in known if each.endswith(f".{name}")]
    close = close or get_close_matches(name, [*known, *__all__], 1)
    advice = f"\nDid you mean `R.{close[0]}`?" if close else ""
    raise AttributeError(f"there is no `R.{name}`{advice}")
