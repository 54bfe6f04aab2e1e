"""Python builtins whose code we compile, each steered by a table of integers."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native import load

__all__ = [
    "HEAD",
    "MethodDefinition",
    "bound_method",
    "compile_method",
    "fast_method",
    "new_builtin",
    "word_at",
]

HEAD = object.__basicsize__ // 8
"""The words that every Python object starts with."""

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x2


class MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


class _Table(np.ndarray[Any, Any]):
    kept: object


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def word_at(address: int, position: int) -> int:
    return ctypes.c_int64.from_address(address + 8 * position).value


def compile_method(
    source: str, entry: str, constants: Mapping[str, int], *, keywords: bool = False
) -> MethodDefinition:
    """Compile `entry(table_array, arguments, count)`, with `keywords` last if it takes them."""
    text = (
        "from tirjit.backends.native.language import (\n"
        "    address, call_address, call_symbol, float64, int32, int64, local, pointer,\n)\n\n"
        + "".join(f"{name} = {value}\n" for name, value in constants.items())
        + f"\n{source}"
    )
    return fast_method(entry, load(text, entry).address, keywords=keywords)


def fast_method(name: str, address: int, *, keywords: bool = False) -> MethodDefinition:
    """Describe a C function of `self`, an array of arguments, and their count."""
    flags = _METH_FASTCALL | (_METH_KEYWORDS if keywords else 0)
    method = MethodDefinition(name.encode(), address, flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # Builtins point at it until the very end.
    return method


def new_builtin(
    method: MethodDefinition, words: NDArray[np.int64], kept: object
) -> Callable[..., Any]:
    """Bind a method to its table. It keeps alive `kept`, the objects whose addresses it holds."""
    table = words.view(_Table)
    table.kept = kept
    return bound_method(method, table)


def bound_method(method: MethodDefinition, own: object) -> Callable[..., Any]:
    builtin: Callable[..., Any] = _new_function(ctypes.addressof(method), own, None)
    return builtin
