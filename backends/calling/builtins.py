"""Python builtins whose code we compile, each steered by a table of integers."""

import ctypes
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native.loader import link_runtime, runtime_is_compiled
from .compiled import layouts

__all__ = [
    "MethodDefinition",
    "bound_method",
    "compile_method",
    "fast_method",
    "is_at_hand",
    "new_builtin",
]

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


_compiled: set[Callable[..., Any]] = set()


def is_at_hand(entry: Callable[..., Any]) -> bool:
    """Tell whether `compile_method` would have nothing to compile."""
    return entry in _compiled or runtime_is_compiled(entry.__module__, [entry.__name__])


@cache
def compile_method(entry: Callable[..., Any]) -> MethodDefinition | None:
    """Compile `entry(table_array, arguments, count)`, with `keywords` last if it takes them.

    Give None if this Python or NumPy does not lay its objects out as compiled code expects.
    """
    _compiled.add(entry)
    if not layouts.layouts_are_known():
        return None
    name, has_keywords = entry.__name__, "keywords" in inspect.signature(entry).parameters
    return fast_method(name, link_runtime(entry.__module__, [name])[name], keywords=has_keywords)


def fast_method(name: str, address: int, *, keywords: bool = False) -> MethodDefinition:
    """Describe a C function of `self`, an array of arguments, and their count."""
    flags = _METH_FASTCALL | (_METH_KEYWORDS if keywords else 0)
    method = MethodDefinition(name.encode(), address, flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # Builtins point at it until the very end.
    return method


def new_builtin(
    method: MethodDefinition, values: NDArray[np.int64], kept: object
) -> Callable[..., Any]:
    """Bind a method to its table. It keeps alive `kept`, the objects whose addresses it holds."""
    table = values.view(_Table)
    table.kept = kept
    return bound_method(method, table)


def bound_method(method: MethodDefinition, own: object) -> Callable[..., Any]:
    builtin: Callable[..., Any] = _new_function(ctypes.addressof(method), own, None)
    return builtin
