"""Calling Python from `@njit` code, on any thread, with the exceptions that it raises.

An exception that is set on a thread of a `prange` loop would be lost. So it is kept here, and
compiled code raises its number in Numba's own way, which `njit_prange` carries out of the loop.
"""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

__all__ = ["python_call", "python_test"]

_MOST_KEPT = 256
_raised: dict[int, BaseException] = {}
_numbers = itertools.count(1)
_callees: list[Any] = []
"""Machine code has their addresses, and is never freed."""


class _Raised(Exception):
    """Given a number, it is the exception of that number. Numba may ask for one more than once."""

    def __new__(cls, number: int) -> Any:
        return _raised.get(number) or RuntimeError("a call of Python from `@njit` code has failed")


def _kept(error: BaseException) -> int:
    traceback.clear_frames(error.__traceback__)  # Their arrays may be in memory that is freed soon.
    _raised[number := next(_numbers)] = error
    _raised.pop(number - _MOST_KEPT, None)
    return number


def _called(context: Any, builder: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    _callees.append(function)
    callee = context.add_dynamic_addr(builder, id(function), info="function")
    return context.get_python_api(builder).call_function_objargs(callee, arguments)


def python_call(function: Callable[[Any], Any], result_type: Any) -> Any:
    """Give a function of one value for compiled code. The result must be of exactly that type."""

    def guarded(value: Any) -> tuple[int, Any]:
        try:
            return 0, function(value)
        except BaseException as error:
            return _kept(error), None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        api, kind = context.get_python_api(builder), signature.args[0]
        number = cgutils.alloca_once(builder, cgutils.intp_t)
        result = cgutils.alloca_once(builder, context.get_value_type(result_type))
        builder.store(cgutils.intp_t(-1), number)
        builder.store(context.get_constant_null(result_type), result)
        state = api.gil_ensure()
        context.nrt.incref(builder, kind, arguments[0])  # Boxing takes a reference over.
        boxed = api.from_native_value(kind, arguments[0], context.get_env_manager(builder))
        with builder.if_then(cgutils.is_not_null(builder, boxed)):
            outcome = _called(context, builder, guarded, boxed)
            with builder.if_then(cgutils.is_not_null(builder, outcome)):
                builder.store(api.number_as_ssize_t(api.tuple_getitem(outcome, 0)), number)
                with builder.if_then(cgutils.is_null(builder, builder.load(number))):
                    native = api.to_native_value(result_type, api.tuple_getitem(outcome, 1))
                    builder.store(native.value, result)
                api.decref(outcome)
            api.decref(boxed)
        api.err_clear()
        api.gil_release(state)
        parts = builder.load(number), builder.load(result)
        return context.make_tuple(builder, signature.return_type, parts)

    call = intrinsic(
        lambda typing, value: (types.Tuple([types.intp, result_type])(value), generate)
    )

    def raising(value):  # type: ignore[no-untyped-def]  # Numba compiles it.
        number, result = call(value)
        if number:
            raise _Raised(number)
        return result

    return register_jitable(raising)


def python_test(function: Callable[[], Any]) -> Any:
    """Give a function for compiled code, which tells whether a call gives True."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        api = context.get_python_api(builder)
        state = api.gil_ensure()
        outcome = _called(context, builder, function)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, outcome)):
            api.err_clear()
        api.decref(outcome)
        api.gil_release(state)
        true = context.add_dynamic_addr(builder, id(True), info="True")
        return builder.icmp_unsigned("==", outcome, true)

    return intrinsic(lambda typing: (types.boolean(), generate))
