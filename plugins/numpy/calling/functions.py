"""Dispatchers for whole functions: the one under `jit`, and those that Python calls for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ....backends.tensor import as_numpy
from ....ir import te
from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.frontend.tracing import leaves, map_leaves
from ...registry.manager import plugin_manager
from ...registry.specs import ScheduleStoreSpec
from ..errors import UnsupportedSyntax
from ..layouts import is_array
from ..python.bytecode import FUNCTION
from ..python.evaluator import RESULT, Frame
from ..python.flow import flow_of
from ..python.inputs import History, Plan, is_library
from ..python.objects import External, Function, bind
from ..python.protocols import contents
from ..sources import Known, Source
from .dispatch import Dispatcher, InPython, Options
from .partition import Partition
from .tracing import Trace, traced
from .variant import Compiled

__all__ = ["Outermost"]

_MOST_VARIANTS = 64
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _split(values: Sequence[Any], keywords: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    count = len(values) - len(keywords)
    return list(values[:count]), dict(zip(keywords, values[count:], strict=True))


def _evaluated(
    trace: Trace, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]
) -> tuple[bool, Any]:
    """Give whether a call returns, and what."""
    if not isinstance(function, Function):
        return True, trace.builder.call(function, *arguments, **keywords)
    if function.code.co_flags & _SUSPENDS:
        failure = UnsupportedSyntax("a generator or a coroutine cannot be compiled")
        failure.span = flow_of(function.code).span(0, function.scope)
        raise failure
    registers = bind(function.code, arguments, keywords, function.part) | {FUNCTION: function}
    end = trace.evaluator.run(Frame(function, flow_of(function.code), registers))
    return end is not None, registers.get(RESULT)


class _Whole(Dispatcher):
    def forget(self) -> None:
        super().forget()
        self.partition: Partition | None = None

    def in_parts(self, trace: Trace, code: CodeType | None) -> Callable[..., Any]:
        """Give a function of the Python function and its arguments, for a trace that has failed."""
        assert trace.failure
        if code is None or trace.failure.is_final or not flow_of(code).is_resumable:
            return _called
        options = self.options
        partition = self.partition = self.partition or Partition(
            flow_of(code), options, partial(_helper, options)
        )
        is_useless = False

        def run(function: FunctionType, /, *arguments: Any, **keywords: Any) -> Any:
            nonlocal is_useless
            if is_useless:
                return function(*arguments, **keywords)
            registers = bind(code, arguments, keywords, partial(getattr, function))
            result = partition.run(registers | {FUNCTION: function})
            is_useless = not options.kernels  # Python runs its own code fastest.
            return result

        return run


def _called(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def _helper(options: Options, callee: Any) -> Any:
    """Give what to call for a function of the user's, so that its parts are compiled too."""
    function = callee.__func__ if isinstance(callee, MethodType) else callee
    if not isinstance(function, FunctionType) or is_library(function):
        return callee
    code = function.__code__
    if (helper := options.helpers.get(code)) is None:
        if code.co_flags & _SUSPENDS or "site-packages" in Path(code.co_filename).parts:
            return callee
        helper = options.helpers.setdefault(code, _Helper(options, code))
    return partial(helper, function, *([callee.__self__] if callee is not function else []))


class _Helper(_Whole):
    """Its first argument is the function, whose closure may be new at each call."""

    in_python = staticmethod(_called)  # type: ignore[assignment]

    def __init__(self, options: Options, code: CodeType) -> None:
        super().__init__(options)
        self.code = code

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Compiled | InPython:
        def start(trace: Trace) -> Source:
            (function, *arguments), named = _split(
                [*map(trace.inputs.value, trace.arguments)], keywords
            )
            returns, result = _evaluated(trace, function, arguments, named)
            return (
                trace.outputs.after_assignments(trace.outputs.source(result))
                if returns
                else Known(None)
            )

        trace = traced(start, self.code.co_name.strip("<>"), values, history, Plan(is_segment=True))
        if trace.failure:
            return InPython(trace, self.in_parts(trace, self.code))
        return self.compiled(trace, keywords)


class Outermost(_Whole):
    """Its results own their memory, and it takes `out` unless the function does."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(options)
        name = getattr(function, "__name__", "")
        self.function, self.name = function, name if name.isidentifier() else "main"
        is_followed = isinstance(function, FunctionType) and not is_library(function)
        self._code = function.__code__ if is_followed else None
        named = (
            self._code.co_varnames[: self._code.co_argcount + self._code.co_kwonlyargcount]
            if self._code
            else ()
        )
        self._takes_out = "out" not in named

    def trace(
        self, values: Sequence[Any], keywords: Sequence[str], history: History, plan: Plan
    ) -> Trace:
        return traced(partial(self._start, keywords), self.name, values, history, plan)

    def _start(self, keywords: Sequence[str], trace: Trace) -> Source:
        inputs, outputs, evaluator = trace.inputs, trace.outputs, trace.evaluator
        count = len(trace.arguments) - len(keywords)
        own = self._code.co_varnames[: self._code.co_argcount] if self._code else ()
        names = [*(own[k] if k < len(own) else "x" for k in range(count)), *keywords]
        values = [inputs.value(*pair) for pair in zip(trace.arguments, names, strict=True)]
        for value in values:  # The kernel takes a list's arrays in the order of the call.
            if (
                isinstance(value, External)
                and type(value.example) is list
                and any(map(is_array, leaves(value.example[:1])))
            ):
                inputs.items(value.source)
        arguments, named = _split(values, keywords)
        out = contents(evaluator, named.pop("out", None)) if self._takes_out else None
        known = inputs.known(self.function)
        function = inputs.function(known) if self._code else inputs.value(known)
        if self._code:
            try:
                bind(self._code, arguments, named, function.part)
            except TypeError as error:
                shown = f"{self.name}{inspect.signature(self.function)}"
                raise InvalidTypeError(f"cannot call `{shown}`: {error}") from None
        returns, result = _evaluated(trace, function, arguments, named)
        if not returns:
            return Known(None)
        source = (
            outputs.source(result, owns=True)
            if out is None
            else outputs.into(out, result, self.name)
        )
        return outputs.after_assignments(source)

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Compiled | InPython:
        trace = self.trace(values, keywords, history, Plan())
        if failure := trace.failure:
            if self.options.strict or isinstance(failure, UnsupportedSyntax):
                raise failure.refusal() from failure.__cause__
            return InPython(trace, partial(self._finished, self.in_parts(trace, self._code)))
        is_endless = sum(map(len, self.variants.values())) >= _MOST_VARIANTS
        if is_endless and not (self.options.strict or trace.builder.uses_te):
            return InPython(trace, self.in_python)
        stores = [each for each in plugin_manager().by_priority(ScheduleStoreSpec) if each.digest()]
        if stores and (trace.builder.examples or trace.inputs.scalars):  # The tuner sees constants.
            exact = self.trace(values, keywords, History(), Plan(is_exact=True))
            trace = (
                exact if not exact.failure and any(e.find(exact.kernel) for e in stores) else trace
            )
        return self.compiled(trace, keywords)

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(each, te.Tensor) for each in arguments):
            return self.function(*arguments, **keywords)  # It joins a kernel that `te` describes.
        return super()._call(*arguments, **keywords)

    def in_python(self, *arguments: Any, **keywords: Any) -> Any:
        return self._finished(_called, *arguments, **keywords)

    def _finished(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Make a call that Python has a part in, and treat its result as a kernel's."""
        out = keywords.pop("out", None) if self._takes_out else None
        given = [_plain(each) for each in arguments]
        named = {name: _plain(each) for name, each in keywords.items()}
        result = run(self.function, *given, **named)
        if out is not None:
            return _stored(result, out, self.name)
        seen = (
            [each for each in leaves([*given, *named.values()]) if isinstance(each, np.ndarray)]
            if _has_arrays(result)
            else []
        )

        def owned(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                value = (
                    value.copy("K")
                    if any(np.may_share_memory(value, each) for each in seen)
                    else value
                )
                seen.append(value)
            return value

        return map_leaves(owned, result) if type(result) is not list else result


def _has_arrays(result: Any) -> bool:
    return isinstance(result, np.ndarray | tuple)


def _plain(value: Any) -> Any:
    return (
        as_numpy(value, "an argument")
        if not isinstance(value, np.ndarray) and is_array(value)
        else value
    )


def _stored(result: Any, out: Any, name: str) -> Any:
    values = [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]
    given = out if isinstance(out, tuple | list) else [out]
    if len(given) != len(values):
        raise InvalidTypeError(f"`{name}` has {len(values)} result(s), but `out` has {len(given)}")
    targets = [as_numpy(each, f"`out` of `{name}`", written=True) for each in given]
    for value, target in zip(values, targets, strict=True):
        if (value.dtype, value.shape) != (target.dtype, target.shape):
            kind = InvalidValueError if value.dtype == target.dtype else InvalidTypeError
            raise kind(f"`out` of `{name}` must be {value.dtype} of shape {value.shape}")
    for value, target in zip(values, targets, strict=True):
        target[...] = value
    return tuple(given) if isinstance(result, tuple | list) else out
