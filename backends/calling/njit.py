"""`kernel.njit`: a kernel as a Numba function, with its signature's checks written out as source.

It takes the arrays that the kernel can use as they are, and refuses the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ...ir import error
from ...ir.arith.normalizer import LARGEST_COUNT
from ..native import HEADER_SLOTS, KernelSource
from .checks import not_a_scalar, out_of_range, wrong_dtype
from .externs import LinkedExterns
from .messages import Messages
from .njit_externs import element_type, scalar_text
from .njit_prange import note_kernel_call
from .signature import ArrayParameter, Parameter, ScalarParameter, Signature

if TYPE_CHECKING:
    from .native_kernel import NativeKernel

__all__ = ["DECLINED", "make_attempt", "make_dispatcher", "without_numba"]

DECLINED = -1
"""The status of an attempt whose arguments the kernel does not take."""

_explanations: list[Callable[..., error.TirjitError]] = []


def _deferred(kind: type[error.TirjitError]) -> type[error.TirjitError]:
    """Give a subclass for compiled code to raise, which can pass numbers but not format a message.

    Its arguments are an index into `_explanations`, and the numbers for the function there.
    """

    def initialize(self: error.TirjitError, place: int, *numbers: int) -> None:
        explained = _explanations[place](*numbers)
        kind.__init__(self, explained.message, explained.span)
        self.__cause__ = explained.__cause__

    def reduce(self: error.TirjitError) -> tuple[Any, ...]:
        return kind, (self.message, self.span)

    members = {"__init__": initialize, "__reduce__": reduce, "__module__": __name__}
    return type(kind.__name__, (kind,), members)


_DEFERRED = {name: _deferred(getattr(error, name)) for name in error.__all__}
_INT64 = numba.int64
_C_FUNCTIONS = {
    "malloc": numba.types.ExternalFunction("malloc", _INT64(_INT64)),
    "memmove": numba.types.ExternalFunction("memmove", _INT64(_INT64, _INT64, _INT64)),
    "free": numba.types.ExternalFunction("free", numba.void(_INT64)),
}


def __getattr__(name: str) -> type[error.TirjitError]:
    """Let pickle, by which Numba keeps an exception's class, find the deferred errors by name."""
    if name not in _DEFERRED:
        raise AttributeError(name)
    return _DEFERRED[name]


def make_dispatcher(
    signature: Signature, source: KernelSource, kernel: int, inputs: Sequence[int]
) -> Any:
    """Wrap the kernel at an address, whose slots take these registers."""
    externs = LinkedExterns(source)
    scope = {"np": np, "run": _runner(kernel, externs.addresses), **_DEFERRED, **_C_FUNCTIONS}

    def checked_call(*arguments: Any) -> Any:
        raise AssertionError("only compiled code calls this")

    @overload(checked_call, jit_options={"error_model": "numpy"})
    def choose(*arguments):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        writer = _Writer(signature)
        try:
            writer.take(arguments)
        except error.TirjitError as mismatch:
            writer = _Writer(signature)
            writer.refuse("True", mismatch)
        else:
            writer.check()
            writer.run(source, inputs, externs)
        names = dict(scope)
        exec("def call(*arguments):\n    " + "\n    ".join(writer.lines), names)
        return names["call"]

    def kernel_call(*arguments: Any) -> Any:
        return checked_call(*arguments)

    dispatcher = numba.njit(nogil=True)(kernel_call)
    note_kernel_call(dispatcher)
    return dispatcher


def make_attempt(kernel: NativeKernel) -> Any:
    """Give a function for compiled code, from a tuple of arguments to the status and the header.

    It raises nothing, and copies nothing. The kernel must have no externs.
    """

    def attempt(arguments: Any) -> Any:
        raise AssertionError("only compiled code calls this")

    @overload(attempt, jit_options={"error_model": "numpy"})
    def choose(arguments):  # type: ignore[no-untyped-def]
        writer = _AttemptWriter(kernel.signature)
        try:
            writer.take(arguments)
            writer.check()
            writer.enter(kernel.inputs)
        except error.TirjitError:
            writer.lines = [writer.DECLINE]
        names = {"np": np, "run": _runner(kernel.address, ())}
        exec("def call(arguments):\n    " + "\n    ".join(writer.lines), names)
        return names["call"]

    return attempt


def without_numba(signature: Signature, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Stand in for a dispatcher under NUMBA_DISABLE_JIT, where its callers run as Python."""

    def restored(value: Any, parameter: Parameter) -> Any:
        """A caller that was written for Numba passes half floats as their bits."""
        element = parameter.element if isinstance(parameter, ArrayParameter) else None
        if element and element_type(element) == numba.uint16:
            if isinstance(value, np.ndarray) and value.dtype == np.uint16:
                return value.view(element.numpy)
        return value

    def call(*arguments: Any) -> Any:
        surplus = arguments[len(signature.parameters) :]
        return kernel(*map(restored, arguments, signature.parameters), *surplus)

    return call


def _runner(kernel: int, externs: Sequence[int]) -> Any:
    """Give an intrinsic from a tuple of inputs to the kernel's status and header slots."""
    report = numba.types.UniTuple(_INT64, 1 + HEADER_SLOTS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        i64 = llvm.IntType(64)
        given = cgutils.unpack_tuple(builder, arguments[0])
        inputs = [
            context.cast(builder, value, kind, _INT64)
            for value, kind in zip(given, signature.args[0], strict=True)
        ]
        values = [*[i64(0)] * HEADER_SLOTS, *inputs, *map(i64, externs)]
        slots = cgutils.alloca_once(builder, i64, len(values))
        places = [builder.gep(slots, [i64(index)]) for index in range(len(values))]
        for value, place in zip(values, places, strict=True):
            builder.store(value, place)
        # A dynamic address keeps Numba from caching a caller, which no other process could run.
        address = context.add_dynamic_addr(builder, kernel, info="kernel")
        entry = llvm.FunctionType(llvm.IntType(32), [slots.type]).as_pointer()
        status = builder.sext(builder.call(builder.bitcast(address, entry), [slots]), i64)
        header = [builder.load(place) for place in places[:HEADER_SLOTS]]
        return context.make_tuple(builder, report, [status, *header])

    return intrinsic(lambda typing, inputs: (report(inputs), generate))


class _Writer:
    """Writes the body of a call, for one list of argument types. Register 3 is the name `r3`."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.messages = Messages(signature)
        self.lines: list[str] = []

    def refuse(self, condition: str, problem: error.TirjitError) -> None:
        self._raise_if(condition, type(problem), lambda: problem)

    def _raise_if(
        self, condition: str, kind: type, explain: Callable[..., error.TirjitError], *numbers: str
    ) -> None:
        operands = ", ".join((str(len(_explanations)), *numbers))
        _explanations.append(explain)  # Numba's lock on compiling is held.
        self.lines.append(f"if {condition}: raise {kind.__name__}({operands})")

    def take(self, types: Sequence[Any]) -> None:
        """Fill the registers. Raise if the types alone show that the call is wrong."""
        signature = self.signature
        if len(types) != len(signature.parameters):
            raise self.messages.count(len(types))
        self.lines += [f"r{at} = {value}" for at, value in enumerate(signature.registers)]
        for position, parameter in enumerate(signature.parameters):
            self.lines.append(f"a{position} = arguments[{position}]")
            if isinstance(parameter, ScalarParameter):
                self._take_scalar(parameter, f"a{position}", types[position])
            else:
                self._require_array(parameter, types[position])
                self._take_array(parameter, f"a{position}")

    def _take_scalar(self, parameter: ScalarParameter, name: str, given: Any) -> None:
        dtype, subject = parameter.variable.dtype, self.messages.subject(parameter)
        is_integer = isinstance(given, numba.types.Integer | numba.types.Boolean)
        if not (is_integer or (dtype.is_float and isinstance(given, numba.types.Float))):
            raise not_a_scalar(subject, dtype, given)
        register = f"r{parameter.register}"
        if dtype.is_float:
            self.lines.append(f"{register} = np.float64({name}).view(np.int64)")
            return
        self.lines.append(f"{register} = np.int64({name})")
        least, greatest = parameter.limits
        if not getattr(given, "signed", True):
            if dtype == "uint64":
                return
            least = 0  # A large uint64 has become negative.
        self._raise_if(
            f"not {least} <= {register} <= {min(greatest, 2**63 - 1)}",
            error.InvalidValueError,
            partial(out_of_range, subject, dtype, parameter.limits),
            name,
        )

    def _require_array(self, parameter: ArrayParameter, given: Any) -> None:
        messages, element = self.messages, parameter.element
        if not isinstance(given, numba.types.Array):
            raise error.InvalidTypeError(
                f"{messages.subject(parameter)} must be an array, got {given}"
            )
        if element and given.dtype != element_type(element):
            raise wrong_dtype(messages.subject(parameter), element_type(element), given.dtype)
        if parameter.buffer and given.ndim != parameter.rank:
            raise messages.rank(parameter, given.ndim)
        if parameter.written and not given.mutable:
            raise messages.read_only(parameter)

    def _take_array(self, parameter: ArrayParameter, name: str) -> None:
        address, size = f"r{parameter.register}", f"r{parameter.size_register}"
        self.lines += [f"{address} = np.int64({name}.ctypes.data)", f"{size} = {name}.nbytes"]
        axes = list(
            enumerate(zip(parameter.shape_registers, parameter.stride_registers, strict=True))
        )
        dense = "1"
        for axis, (extent, stride) in reversed(axes):
            self.lines += [f"r{extent} = {name}.shape[{axis}]", f"r{stride} = {dense}"]
            dense = f"r{stride} * r{extent}"
        if extents := [f"max(r{extent}, 1)" for extent in parameter.shape_registers]:
            too_large = self.messages.too_large(parameter)
            self.refuse(f"{' * '.join(extents)} > {LARGEST_COUNT}", too_large)
        self.lines.append(f"unusable = not {name}.flags.c_contiguous")
        if parameter.takes_strides:
            self.lines += ["if unusable:", f"    unusable, {size} = False, {name}.itemsize"]
            for axis, (extent, stride) in axes:
                step = f"{name}.strides[{axis}]"
                self.lines += [
                    f"    r{stride} = {step} // {name}.itemsize",
                    f"    {size} += (r{extent} - 1) * {step}",
                    f"    unusable |= r{extent} > 1 and "
                    f"({step} < {int(parameter.written)} or {step} % {name}.itemsize != 0)",
                ]
        layout = "have positive strides" if parameter.takes_strides else "C-contiguous"
        self.refuse(
            f"{name}.size != 0 and (unusable or {address} % {name}.itemsize != 0)",
            error.InvalidValueError(
                f"{self.messages.subject(parameter)} must be aligned and {layout} in a call "
                "from `@njit` code\nPass a copy, or call the kernel from Python."
            ),
        )

    def check(self) -> None:
        signature = self.signature
        too_large = error.InvalidValueError(
            f"a size of an argument of `{signature.name}` overflows"
        )
        for result, operation, left, right in signature.steps:
            if operation in ("+", "-", "*"):
                self.refuse(f"abs(float(r{left}) {operation} r{right}) > 2.0**62", too_large)
            infix, call = f"r{left} {operation} r{right}", f"{operation}(r{left}, r{right})"
            self.lines.append(f"r{result} = np.int64({call if operation.isalpha() else infix})")
        failures: dict[tuple[ArrayParameter, str], list[str]] = {}
        for actual, expected, parameter, aspect in signature.checks:
            failures.setdefault((parameter, aspect), []).append(f"r{actual} != r{expected}")
        for (parameter, aspect), conditions in failures.items():
            self._refuse_mismatch(parameter, aspect, " or ".join(conditions))

    def _refuse_mismatch(self, parameter: ArrayParameter, aspect: str, condition: str) -> None:
        registers = self.messages.mismatch_registers(parameter, aspect)

        def explain(*values: int) -> error.TirjitError:
            known = dict(zip(registers, values, strict=True))
            return self.messages.mismatch(parameter, aspect, known)

        self._raise_if(condition, error.InvalidValueError, explain, *(f"r{at}" for at in registers))

    def _overlapped_inputs(self) -> dict[ArrayParameter, str]:
        """Refuse the overlaps that a copy cannot resolve, and give the conditions of the others."""
        conditions: dict[ArrayParameter, list[str]] = {}
        for output, other in self.signature.exclusive_pairs():
            starts = ", ".join(f"r{each.register}" for each in (output, other))
            ends = ", ".join(
                f"r{each.register} + r{each.size_register}" for each in (output, other)
            )
            condition = f"max({starts}) < min({ends})"
            if self.signature.noalias or other.written:
                self.refuse(condition, self.messages.overlap(output, other))
            else:
                conditions.setdefault(other, []).append(condition)
        return {array: " or ".join(each) for array, each in conditions.items()}

    def run(self, source: KernelSource, inputs: Sequence[int], externs: LinkedExterns) -> None:
        signature = self.signature
        overwritten = self._overlapped_inputs()
        self.lines.append("needed = 0")
        for array, condition in overwritten.items():
            room = f"(r{array.size_register} + 15) & -16"
            self.lines += [
                f"room{array.register} = {room} if {condition} else 0",
                f"needed += room{array.register}",
            ]
        self.lines.append("copies = place = malloc(needed) if needed else 0")
        self.refuse(
            "needed and not copies",
            error.WorkspaceError(f"cannot allocate copies of the inputs of `{signature.name}`"),
        )
        for array in overwritten:
            self.lines += [
                f"if room{array.register}:",
                f"    memmove(place, r{array.register}, r{array.size_register})",
                f"    r{signature.pointers[array]} += place - r{array.register}",
                f"    place += room{array.register}",
            ]
        header = [f"slot{index}" for index in range(HEADER_SLOTS)]
        self.lines += [
            f"status, {', '.join(header)} = run(({''.join(f'r{at}, ' for at in inputs)}))",
            "if copies: free(copies)",
        ]

        def explain(status: int, *slots: int) -> error.TirjitError:
            problem = source.failures[status - 1].error(slots)
            problem.__cause__ = externs.raised.pop() if externs.raised else None
            return problem

        kinds: dict[type, list[str]] = {}
        for status, failure in enumerate(source.failures, 1):
            kinds.setdefault(failure.error_type, []).append(str(status))
        for kind, statuses in kinds.items():
            condition = " or ".join(f"status == {each}" for each in statuses)
            self._raise_if(condition, kind, explain, "status", *header)
        if signature.result_dtype:
            self.lines.append(f"return {scalar_text(header[0], signature.result_dtype)}")


class _AttemptWriter(_Writer):
    DECLINE = f"return {(DECLINED,) + (0,) * HEADER_SLOTS}"

    def _raise_if(
        self, condition: str, kind: type, explain: Callable[..., error.TirjitError], *numbers: str
    ) -> None:
        self.lines.append(f"if {condition}: {self.DECLINE}")

    def enter(self, inputs: Sequence[int]) -> None:
        self.lines += (f"if {each}: {self.DECLINE}" for each in self._overlapped_inputs().values())
        self.lines.append(f"return run(({''.join(f'r{at}, ' for at in inputs)}))")
