"""A `jit` function for `@njit` code to call.

For each list of argument types it is traced with unknown sizes, which gives the result's type and a
kernel. A call enters that kernel directly if its guards hold. Any other goes through Python.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError, TypingError
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from ....backends.calling.compiled.shortcut import RETURN
from ....backends.calling.njit import DECLINED, make_attempt
from ....backends.calling.njit_prange import note_kernel_call
from ....backends.calling.njit_python import python_call, python_test
from ....backends.calling.shortcut import Step, make_shortcut
from ....ir import tir
from ....ir.error import InvalidTypeError, TirjitError
from ...driver.workers import compiling
from ..arrays.values import Array, Scalar
from ..python.bytecode import Constant, Kind
from ..python.flow import flow_of
from ..python.inputs import History, Plan
from ..python.objects import Maybe
from ..python.primitives import make_tuple
from ..sources import Applied, Argument, Known, Result, Source
from .functions import Outermost
from .steps import Steps
from .tracing import Trace
from .variant import Compiled, size_formulas, split

__all__ = ["dispatcher_for"]

_EXAMPLES = ((8, 2), (8, 8), (3, 0), (2, 1), (4, 1))
"""A size for each axis and a value for each integer, to try until the function takes them."""
_PYTHON_TYPES = {
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    complex: types.complex128,
}
_FORMS: dict[Any, str] = {
    **{operator.getitem: "{}[{}]", len: "len({})", np.asarray: "np.array({})"},
    **{int: "np.int64({}{})", float: "np.float64({}{})", bool: "bool({}{})"},
}
"""What Numba can do of the reads of arguments, and of the steps that build a result."""


class _NeedsPython(Exception):
    """Compiled code cannot take some step of a call."""


def dispatcher_for(function: Outermost) -> Any:
    """Give a Numba function with the same parameters. `...` stands for one that is left out."""
    parameters = list(inspect.signature(function.function).parameters.values())
    is_listed = all(e.kind not in (e.VAR_POSITIONAL, e.VAR_KEYWORD) for e in parameters)

    def call(arguments: Any) -> Any:
        raise AssertionError("only compiled code calls this")

    @overload(call, jit_options={"error_model": "numpy"})
    def choose(arguments):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        places = [k for k, each in enumerate(arguments) if each != types.ellipsis]
        keywords = [
            parameters[place].name
            for k, place in enumerate(places if is_listed else ())
            if place != k or parameters[place].kind is inspect.Parameter.KEYWORD_ONLY
        ]
        try:
            with compiling():
                return _Writer(function, [arguments[k] for k in places], keywords).written(places)
        except TirjitError as error:
            raise TypingError(str(error)) from None

    declared = ", ".join(f"{e.name}=..." for e in parameters) if is_listed else "*arguments"
    passed = "".join(f"{e.name}, " for e in parameters) if is_listed else "arguments"
    scope: dict[str, Any] = {"_tirjit_call": call, "__name__": __name__}
    exec(f"def jit_call({declared}): return _tirjit_call(({passed}))", scope)
    dispatcher = numba.njit(nogil=True)(scope["jit_call"])
    note_kernel_call(dispatcher)
    return dispatcher


class _Writer:
    """Writes the body of a call, for one list of argument types."""

    def __init__(self, function: Outermost, kinds: Sequence[Any], keywords: Sequence[str]) -> None:
        self.function, self.kinds, self.keywords = function, kinds, keywords
        self.trace = self._traced()
        self.result_type = self._guessed_type() if self.trace.failure else self._traced_type()
        self.scope: dict[str, Any] = {"np": np, "__name__": __name__}
        self.scope["in_python"] = python_call(self._in_python, self.result_type)

    def _traced(self) -> Trace:
        for size, number in _EXAMPLES:
            values = [_example(each, size, number) for each in self.kinds]
            trace = self.function.trace(values, self.keywords, History(changes=2), Plan())
            if not (trace.failure.__cause__ if trace.failure else trace.never_returns):
                break
        if trace.failure and self.function.options.strict:
            raise trace.failure.refusal()
        return trace

    def _traced_type(self) -> Any:
        is_in_order = all(each.order == "C" for each in self.trace.outputs.results)
        return _type_of(self.trace.value, "C" if is_in_order else "A")

    def _guessed_type(self) -> Any:
        """Ask the annotation, the code and then Numba. Each call checks the answer."""
        plain: Any = self.function.function
        declared = inspect.signature(plain).return_annotation
        if isinstance(declared, types.Type) or declared in _PYTHON_TYPES:
            return _PYTHON_TYPES.get(declared, declared)
        if declared is None or (inspect.isfunction(plain) and _gives_nothing(plain)):
            return types.none
        with suppress(NumbaError, TypeError):
            arguments, named = split(self.kinds, self.keywords)
            template = numba.njit(plain).get_call_template(tuple(arguments), named)[0]
            return types.unliteral(template.cases[0].return_type)
        assert self.trace.failure
        reason = self.trace.failure.reason.partition("\n")[0]
        raise InvalidTypeError(
            f"`@njit` code needs the type of the result of `{self.function.name}`, but {reason}\n"
            "Annotate the result with one of Numba's types, as in `-> numba.float64[:]`.",
            self.trace.failure.span,
        )

    def _as_given(self, values: Sequence[Any]) -> list[Any]:
        return [_converted(*pair) for pair in zip(values, self.kinds, strict=True)]

    def _checked(self, result: Any) -> Any:
        try:
            return _converted(result, self.result_type)
        except (TypeError, ValueError, OverflowError):
            got = getattr(result, "dtype", type(result).__name__)
        raise InvalidTypeError(
            f"`{self.function.name}` has given {got}, but its `@njit` caller was compiled for "
            f"{self.result_type}\nThere, the types of the arguments must decide that of the result."
        )

    def _in_python(self, values: Sequence[Any]) -> Any:
        arguments, named = split(self._as_given(values), self.keywords)
        return self._checked(self.function(*arguments, **named))

    def _reported(self, variant: Compiled, outcome: Sequence[Any]) -> Any:
        """Finish a call whose kernel has failed."""
        values, results, report = outcome
        match = variant.match(self._as_given(values))
        if match is None:
            raise InvalidTypeError(f"what `{self.function.name}` reads has changed during a call")
        result = variant.reported(*variant.registers(match, results, np.array(report).tobytes()))
        return self._in_python(values) if result is NotImplemented else self._checked(result)

    def written(self, places: Sequence[int]) -> Any:
        lines = [f"given = {_listed(f'arguments[{k}]' for k in places)}"]
        if not self.trace.failure:
            with suppress(_NeedsPython):
                lines += self._direct_call()
        lines.append("return in_python(given)")
        exec("\n    ".join(["def call(arguments):", *lines]), self.scope)
        return self.scope["call"]

    def _direct_call(self) -> list[str]:
        trace, inputs = self.trace, self.trace.inputs
        sources = [*(each.source for each in inputs.arrays), *(each for each, _ in inputs.scalars)]
        if not all(each.is_argument for each in sources):
            raise _NeedsPython
        reads = [f"p{k} = {self._expression(each)}" for k, each in enumerate(sources)]
        of_sizes, shapes = size_formulas(trace)
        tests, result = [of_sizes, *self._tests()], self._expression(trace.result)
        variant = self.function.compiled(trace, self.keywords)
        if not variant.is_native:
            raise _NeedsPython
        self.scope["attempt"] = make_attempt(variant.kernel)
        self.scope["reported"] = python_call(partial(self._reported, variant), self.result_type)
        body = []
        for k, (shape, each) in enumerate(zip(shapes, variant.results, strict=True)):
            self.scope[f"dtype{k}"] = each.buffer.dtype.numpy
            order, back = ("[::-1]", ".T") if each.order == "F" else ("", "")
            body.append(f"out{k} = np.empty({shape}{order}, dtype{k}){back}")
        results = [f"out{k}" for k in range(len(shapes))]
        body += [
            f"report = attempt({_listed([*(f'p{k}' for k in range(len(sources))), *results])})",
            f"if report[0] == 0: return {result}",
            f"if report[0] != {DECLINED}: return reported((given, {_listed(results)}, report))",
        ]
        return [*reads, f"if {' and '.join(tests)}:", *(f"    {each}" for each in body)]

    def _tests(self) -> list[str]:
        """Give the guards. Those on Python's objects need the GIL, and become one shortcut."""
        tests, steps, reads_objects = [], Steps(()), False
        own = [getattr(self.function.function, e, None) for e in ("__code__", "__globals__")]
        for source, value in self.trace.inputs.guards.items():
            if not source.is_argument:
                steps.expect(source, value)
                reads_objects |= not any(value is each for each in own)
            elif value is not None and getattr(source, "function", None) is not type:
                tests.append(f"{self._expression(source)} == {self._expression(Known(value))}")
        if reads_objects:
            steps.code.append(Step(RETURN, 0, [steps.constant(True)]))
            if not (shortcut := make_shortcut(steps.code, steps.constants, 0, (), None, None)):
                raise _NeedsPython
            self.scope["is_unchanged"] = python_test(shortcut)
            tests.append("is_unchanged()")
        return tests

    def _expression(self, source: Source) -> str:
        if isinstance(source, Argument):
            return f"given[{source.place}]"
        if isinstance(source, Result):
            return f"out{[each.source for each in self.trace.outputs.results].index(source)}"
        if isinstance(source, Known):
            if source.value is None or type(source.value) in (bool, int):
                return repr(source.value)
            if type(source.value) is tuple and not source.value:
                return "()"
            if isinstance(source.value, float | np.number):
                self.scope[name := f"constant{len(self.scope)}"] = source.value
                return name
        elif isinstance(source, Applied):
            operands = [self._expression(each) for each in source.operands]
            if source.function is make_tuple:
                return _listed(operands)
            if source.function in _FORMS:
                element = "[()]" if isinstance(source.operands[0], Result) else ""
                return _FORMS[source.function].format(*operands, element)
        raise _NeedsPython


def _listed(items: Any) -> str:
    return f"({''.join(f'{each}, ' for each in items)})"


def _gives_nothing(function: Callable[..., Any]) -> bool:
    steps = flow_of(function.__code__).instructions
    endings = (each for each in steps if each.kind in (Kind.RETURN, Kind.UNSUPPORTED))
    return all(each.operands[0] == Constant(None) for each in endings)


def _example(kind: Any, size: int, number: int) -> Any:
    if isinstance(kind, types.Array):
        step = 2 if kind.layout == "A" else 1
        whole = np.zeros([size * step] * kind.ndim, as_dtype(kind.dtype))
        whole = whole.T if kind.layout == "F" else whole
        return whole[(slice(None, None, step),) * kind.ndim + (...,)]
    if isinstance(kind, types.BaseTuple):
        return _converted([_example(each, size, number) for each in kind], kind)
    if isinstance(kind, types.Number | types.Boolean):
        return _converted(as_dtype(kind).type(number), kind)
    if kind != types.none:
        raise InvalidTypeError(
            f"`@njit` code passes arrays, numbers, None and tuples to a `jit` function, not {kind}"
        )
    return None


def _type_of(value: Any, layout: str) -> Any:
    """Give the type of what a function has returned in a trace."""
    if isinstance(value, Array):
        return types.Array(numba.from_dtype(value.dtype), value.ndim, layout)
    if isinstance(value, tir.ExprOperators):
        return types.Array(numba.from_dtype(value.as_expr().dtype.numpy), 0, "C")
    if isinstance(value, Scalar):
        return numba.from_dtype(value.dtype)
    if isinstance(value, Maybe):
        return types.Optional(_type_of(value.value, layout))
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(each, layout) for each in value], type(value))
    if value is None or isinstance(value, int | float | complex | np.number | np.bool_):
        return numba.typeof(value)
    raise InvalidTypeError(
        "a `jit` function can give `@njit` code arrays, numbers, None and tuples"
    )


def _converted(value: Any, kind: Any) -> Any:
    """Give the object for a value of one of Numba's types. Raise if that would change the value."""
    if isinstance(kind, types.Optional):
        return None if value is None else _converted(value, kind.type)
    if isinstance(kind, types.BaseTuple):
        items = [_converted(*pair) for pair in zip(value, kind, strict=True)]
        return getattr(getattr(kind, "instance_class", None), "_make", tuple)(items)
    if isinstance(kind, types.Array) and type(value) is np.ndarray:
        if (value.dtype, value.ndim) == (as_dtype(kind.dtype), kind.ndim):
            return np.asarray(value, order=kind.layout if kind.layout != "A" else None)
    elif isinstance(kind, types.Number | types.Boolean) and np.ndim(value) == 0:
        number = as_dtype(kind).type(value)
        if complex(number) == complex(value) or (number != number and value != value):
            return number.item() if kind in _PYTHON_TYPES.values() else number
    elif kind == types.none and value is None:
        return None
    raise TypeError(kind)
