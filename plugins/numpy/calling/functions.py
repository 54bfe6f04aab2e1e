"""Dispatchers for whole functions: the one under `jit`, and those that Python calls for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ....ir import te
from ....ir.error import InvalidTypeError
from ....ir.frontend.tracing import leaves
from ...registry.manager import plugin_manager
from ...registry.specs import ScheduleStoreSpec
from ..errors import UnsupportedSyntax
from ..layouts import is_array
from ..python.bytecode import FUNCTION
from ..python.evaluator import RESULT, Frame
from ..python.flow import flow_of
from ..python.inputs import History, Plan, is_library
from ..python.objects import External, Function, bind
from ..python.primitives import make_tuple
from ..python.protocols import contents
from ..sources import Applied, Known, Source
from .dispatch import Dispatcher, Options
from .ownership import as_given, owned, stored
from .partition import Partition, is_worth_a_kernel
from .tracing import Trace, traced
from .variant import InPython, Variant, split

__all__ = ["Outermost"]

_MOST_VARIANTS = 64
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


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


def _called(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


class _Whole(Dispatcher):
    uses_te = False
    """Then Python cannot make a call by itself."""

    def forget(self) -> None:
        super().forget()
        self.partitions: dict[Any, Partition] = {}
        """By the code and the arguments' types, on which it depends what is handed back."""

    @property
    def has_kernels(self) -> bool:
        return super().has_kernels or any(e.has_kernels for e in [*self.partitions.values()])

    @property
    def is_full(self) -> bool:
        """Whether so many kinds of call have come that a new one is not worth its compile."""
        is_optional = not (self.options.strict or self.uses_te)
        return is_optional and sum(map(len, self.variants.values())) >= _MOST_VARIANTS

    def in_parts(
        self, trace: Trace, code: CodeType | None, values: Sequence[Any]
    ) -> Callable[..., Any]:
        """Give a function of the Python function and its arguments, for a trace that has failed."""
        options, failure = self.options, trace.failure
        assert failure
        options.note(failure)
        if code is None or failure.is_final or not flow_of(code).is_resumable:
            return _called
        if (key := (code, *map(type, values))) not in self.partitions:
            self.partitions[key] = Partition(flow_of(code), options, partial(_helper_for, options))
        self.partitions[key].learn_from(trace)
        return self.partitions[key].call


def _helper_for(options: Options, function: Any) -> Dispatcher | None:
    """Give the dispatcher for a function of the user's, so that its parts are compiled too."""
    if not isinstance(function, FunctionType):
        return None
    if (code := function.__code__) not in options.helpers:
        is_foreign = is_library(function) or "site-packages" in Path(code.co_filename).parts
        helper = None if is_foreign or code.co_flags & _SUSPENDS else _Helper(options, code)
        options.helpers.setdefault(code, helper)
    found: Dispatcher | None = options.helpers.get(code)
    return found


class _Helper(_Whole):
    """Its first argument is the function, whose closure may be new at each call."""

    def __init__(self, options: Options, code: CodeType) -> None:
        super().__init__(options)
        self.code = code

    def in_python(self, /, *arguments: Any, **keywords: Any) -> Any:
        return _called(*arguments, **keywords)

    def _start(self, keywords: Sequence[str], trace: Trace) -> Source:
        (function, *arguments), named = split([*map(trace.inputs.value, trace.arguments)], keywords)
        returns, result = _evaluated(trace, function, arguments, named)
        if not returns:
            return Known(None)
        return trace.outputs.after_assignments(trace.outputs.source(result))

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Variant:
        start, name = partial(self._start, keywords), self.code.co_name.strip("<>")
        trace = traced(start, name, values, history, Plan(may_hand_back=True, is_segment=True))
        self.uses_te |= trace.builder.uses_te
        if trace.failure:
            return InPython(trace, self.in_parts(trace, self.code, values))
        if not is_worth_a_kernel(trace):
            return InPython(trace, _called)
        return self.compiled(trace, keywords)


class Outermost(_Whole):
    """Its results own their memory, and it takes `out` unless the function does."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(options)
        name = getattr(function, "__name__", "")
        self.function, self.name = function, name if name.isidentifier() else "main"
        self._is_followed = isinstance(function, FunctionType) and not is_library(function)

    @property
    def _code(self) -> CodeType | None:
        """A tool that reloads a module replaces the code of its functions."""
        return self.function.__code__ if self._is_followed else None

    @property
    def _takes_out(self) -> bool:
        code = self._code
        return (
            not code or "out" not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        )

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
            is_list = isinstance(value, External) and type(value.example) is list
            if is_list and any(map(is_array, leaves(value.example[:1]))):
                inputs.items(value.source)
        arguments, named = split(values, keywords)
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
        trace.value, trace.never_returns = result, not returns
        if not returns:
            return Known(None)
        if out is None:
            return outputs.after_assignments(outputs.source(result, owns=True))
        outputs.store(result, out, self.name)
        return outputs.after_assignments(trace.arguments[count + keywords.index("out")])

    def new_variant(
        self, values: Sequence[Any], keywords: Sequence[str], history: History
    ) -> Variant:
        trace = self.trace(values, keywords, history, Plan(may_hand_back=not self.options.strict))
        self.uses_te |= trace.builder.uses_te
        if failure := trace.failure:
            if self.options.strict or isinstance(failure, UnsupportedSyntax):
                raise failure.refusal() from failure.__cause__
            run = self.in_parts(trace, self._code, values)
            steps = None
            if not keywords and as_given(values) is values:
                result = Applied(run, [Known(self.function), *trace.arguments])
                steps = Applied(owned, [result, Applied(make_tuple, trace.arguments)])
            return InPython(trace, partial(self._finished, run), steps)
        stores = [each for each in plugin_manager().by_priority(ScheduleStoreSpec) if each.digest()]
        if stores and (trace.builder.examples or trace.inputs.scalars):  # The tuner sees constants.
            exact = self.trace(values, keywords, History(), Plan(is_exact=True))
            if not exact.failure and any(each.find(exact.kernel) for each in stores):
                trace = exact
        return self.compiled(trace, keywords)

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        if any(isinstance(each, te.Tensor) for each in arguments):
            return self.function(*arguments, **keywords)  # It joins a kernel that `te` describes.
        return super()._call(*arguments, **keywords)

    def in_python(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._finished(_called, *arguments, **keywords)

    def _finished(self, run: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Make a call that Python has a part in, and treat its result as a kernel's."""
        out = keywords.pop("out") if "out" in keywords and self._takes_out else None
        if keywords:
            keywords = dict(zip(keywords, as_given([*keywords.values()]), strict=True))
        result = run(self.function, *(given := as_given(arguments)), **keywords)
        if out is not None:
            return stored(result, out, self.name)
        return owned(result, [*given, *keywords.values()])
