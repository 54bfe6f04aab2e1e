"""Checks that stop Python and NumPy from treating a symbolic value as a concrete one.

A comparison has two uses: `x == y` builds a program, and `var in variables` searches a list. Python
makes the same call for both, so they are told apart by the code that makes it.
"""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Mapping
from dis import get_instructions, opmap
from itertools import islice
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from .error import InvalidTypeError
from .span import Span

__all__ = [
    "Symbolic",
    "SymbolicTensor",
    "call_for_user",
    "is_lookup",
    "is_own_code",
    "refuse",
]

_PACKAGE = __name__.partition(".")[0]
_REFLECTED = {
    **{"add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv"},
    **{"floor_divide": "rfloordiv", "remainder": "rmod", "power": "rpow", "matmul": "rmatmul"},
    **{"bitwise_and": "rand", "bitwise_or": "ror", "bitwise_xor": "rxor"},
    **{"left_shift": "rlshift", "right_shift": "rrshift", "equal": "eq", "not_equal": "ne"},
    **{"less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le"},
}
"""For each ufunc behind one of Python's operators, the method of its right operand."""


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def call_for_user(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Make a call that a script wrote, so that a builtin such as `bool` acts as the user's code."""
    return function(*arguments, **keywords)


def is_own_code() -> bool:
    """Tell whether tirjit itself made the present call of a special method."""
    frame = sys._getframe(2)
    return _package(frame) == _PACKAGE and frame.f_code is not call_for_user.__code__


def is_lookup() -> bool:
    """Tell whether `in` or a method `get` made the present call of a special method."""
    frame = sys._getframe(2)
    code = frame.f_code
    if code is call_for_user.__code__:
        return getattr(frame.f_locals["function"], "__name__", None) == "get"
    if "get" not in code.co_names or code.co_code[frame.f_lasti] == opmap["CONTAINS_OP"]:
        return code.co_code[frame.f_lasti] == opmap["CONTAINS_OP"]
    # A call starts, in the source, where its method does.
    start = next(islice(code.co_positions(), frame.f_lasti // 2, None))[::2]
    methods = (each.positions for each in get_instructions(code) if each.argval == "get")
    return any(each and each[::2] == start for each in methods)


def _users_place() -> Span | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and _package(frame) in (_PACKAGE, "numpy"):
        frame = frame.f_back
    if frame is None:
        return None
    code = frame.f_code
    first, last, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    line = first or frame.f_lineno
    text = linecache.getline(code.co_filename, line, frame.f_globals)
    # Python counts bytes.
    columns = (
        len(text.encode()[:at].decode(errors="ignore"))
        for at in (start or 0, end if last == first else None)
    )
    return Span(code.co_filename, line, next(columns), next(columns), text)


def refuse(message: str) -> NoReturn:
    """Raise an error that shows the line of the user's that is running."""
    raise InvalidTypeError(message, _users_place())


def _refuse_numpy(subject: str) -> NoReturn:
    refuse(
        f"{subject} cannot take a symbolic value, which is known only when the program runs\n"
        "Use the function of that name from `te` or `T` on an element, from `topi` on a `te` "
        "tensor, or from `relax.op` or `nn.op` on tinheritors."
    )


class Symbolic:
    """A value that exists only when the program runs."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # NumPy turns `np.float32(2) * x` into a call of a ufunc.
        left = inputs[0]
        if method == "__call__" and not options and isinstance(left, np.generic | np.ndarray):
            if reflected := getattr(self, f"__{_REFLECTED.get(ufunc.__name__)}__", None):
                result = reflected(left[()] if isinstance(left, np.ndarray) else left)
                if result is not NotImplemented:
                    return result
        _refuse_numpy(f"`np.{ufunc.__name__}{'' if method == '__call__' else f'.{method}'}`")


class SymbolicTensor(Symbolic):
    """NumPy would wrap one in an array of one object, whose sum or mean is the tensor itself."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        _refuse_numpy("a NumPy array")

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], options: Mapping[str, Any]
    ) -> Any:
        if function in (np.shape, np.ndim) and hasattr(self, function.__name__):
            return getattr(self, function.__name__)
        _refuse_numpy(f"`np.{function.__name__}`")
