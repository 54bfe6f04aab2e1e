"""A graph's call of a kernel by its address.

The kernel's `Signature` is evaluated on the graph's symbolic sizes, so most of its checks are
proven here and cost nothing. A call that fails one of the rest, or whose operands may
overlap, falls back on Python, which makes copies or raises the error.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ...ir import tir
from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.dtype import INT64
from ...ir.tir import PrimExpr
from ...ir.tir.size_terms import OPERATORS
from ..calling.native_kernel import NativeKernel
from ..calling.signature import ArrayParameter, Parameter, Signature
from ..native.emit.text import Branch, Text
from .boundary import Boundary
from .slots import Slot
from .values import Scalar, Tensor, Value

__all__ = ["write_kernel_call"]


def write_kernel_call(
    boundary: Boundary,
    name: str,
    kernel: Any,
    operands: Sequence[Value],
    outputs: Collection[int],
    result: str,
    own_names: Mapping[str, str],
) -> None:
    """`outputs` are the positions of the operands that the kernel is meant to write."""
    native, source = boundary.native, f"kernels[{name!r}]"

    def call_from_python() -> None:
        def call(*texts: str) -> str:
            return f"{source}.call_renamed({', '.join([repr(dict(own_names)), *texts])})"

        boundary.call_python(call, operands, hint=result, callee=name)

    if not _can_call_directly(kernel, operands, outputs):
        return call_from_python()
    registers = _Registers(kernel.signature, operands)
    inputs = [registers[each] for each in kernel.inputs]
    needs_python = list(dict.fromkeys(_mismatches(boundary, registers)))
    # A mismatch raises, so the calls that follow need not look for it again.
    native.scope.update(dict.fromkeys(needs_python))
    needs_python += _overlaps(boundary, registers)
    step, address = boundary.step(name, own_names), native.preset(f"{name}_kernel", source)
    passed = [_register(boundary, each) for each in inputs]
    if not needs_python:
        return native.run("run_kernel", step, address, *passed)
    with native.suite() as fallback:
        call_from_python()
    with native.suite() as direct:
        native.run("run_kernel", step, address, *passed)
    native.code.line(
        Branch(Text(" | ".join(f"({each})" for each in needs_python)), fallback, direct)
    )


def _can_call_directly(kernel: Any, operands: Sequence[Value], outputs: Collection[int]) -> bool:
    """Externs are looked up at each call, and only Python knows whether an input is writable."""
    if not isinstance(kernel, NativeKernel) or kernel.emitted.externs:
        return False

    def matches(place: int, parameter: Parameter, value: Value) -> bool:
        if not isinstance(parameter, ArrayParameter):
            is_float = parameter.variable.dtype.is_float
            return isinstance(value, Scalar) and (is_float or not value.expr.dtype.is_float)
        buffer = parameter.buffer
        return (
            isinstance(value, Tensor)
            and parameter.element in (None, value.dtype)
            and (buffer is None or parameter.rank == len(value.sizes))
            and (buffer is None or not tir.op.constant_of(buffer.elem_offset))
            and (buffer is None or isinstance(buffer.elem_offset, tir.IntImm | tir.Var))
            and (place in outputs or not parameter.written)
        )

    parameters = kernel.signature.parameters
    return len(parameters) == len(operands) and all(
        map(matches, range(len(operands)), parameters, operands)
    )


class _Registers(dict[int, Any]):
    """What each register of a signature would hold: a slot, a float scalar or a size."""

    def __init__(self, signature: Signature, operands: Sequence[Any]) -> None:
        self.signature, self.operands = (
            signature,
            dict(zip(signature.parameters, operands, strict=True)),
        )
        self._steps = {step.result: step for step in signature.steps}
        self._products: dict[int, Sequence[PrimExpr]] = {}
        for parameter, value in self.operands.items():
            if not isinstance(parameter, ArrayParameter):
                dtype = parameter.variable.dtype
                cast = tir.op.cast(value.expr, dtype if dtype.is_float else INT64)
                self[parameter.register] = Scalar(cast) if dtype.is_float else cast
                continue
            self[signature.pointers[parameter]] = value.slot
            self.update(zip(parameter.shape_registers, value.sizes, strict=False))
            self._products[parameter.size_register] = (_size(value.dtype.itemsize), *value.sizes)
            for axis, register in enumerate(parameter.stride_registers):
                self._products[register] = value.sizes[axis + 1 :]

    def __missing__(self, register: int) -> PrimExpr:
        if register in self._products:
            product = functools.partial(_applied, "*")
            self[register] = functools.reduce(product, self._products[register], _size(1))
        elif step := self._steps.get(register):
            self[register] = _applied(step.operation, self[step.left], self[step.right])
        else:
            self[register] = _size(self.signature.registers[register])
        return self[register]  # type: ignore[no-any-return]


def _size(number: int) -> PrimExpr:
    least, greatest = INT64.limits
    return tir.IntImm(INT64, max(least, min(int(number), greatest)))


def _applied(operation: str, left: PrimExpr, right: PrimExpr) -> PrimExpr:
    if isinstance(left, tir.IntImm) and isinstance(right, tir.IntImm):
        return _size(OPERATORS[operation].apply(left.value, right.value))
    result = OPERATORS[operation].node(left, right)
    return tir.Cast(INT64, result) if operation == "<" else result


def _register(boundary: Boundary, content: Any) -> str:
    native = boundary.native
    if isinstance(content, Slot):
        return native.use(content)
    return (
        native.scalar_register(content.expr)
        if isinstance(content, Scalar)
        else native.size_register(content)
    )


def _mismatches(boundary: Boundary, registers: _Registers) -> Iterator[str]:
    native, tests = boundary.native, []
    for check in registers.signature.checks:
        actual, expected = registers[check.actual], registers[check.expected]
        if not native.are_equal(actual, expected):
            tests.append((actual, "!=", expected))
    for parameter, value in registers.operands.items():
        if isinstance(parameter, ArrayParameter):
            # An empty tensor takes no memory, so nothing else bounds its other extents.
            extents = (_applied("max", size, _size(1)) for size in value.sizes)
            count = functools.reduce(functools.partial(_applied, "*"), extents, _size(1))
            if not isinstance(count, tir.IntImm):
                tests.append((count, ">", _size(LARGEST_COUNT)))
        elif not parameter.variable.dtype.is_float:
            given, (least, greatest) = registers[parameter.register], parameter.limits
            known = tir.op.constant_of(given)
            low, high = value.expr.dtype.limits if known is None else (known, known)
            tests += [(given, "<", _size(least))] * (low < least)
            tests += [(given, ">", _size(greatest))] * (high > greatest)
    for left, symbol, right in tests:
        test = f"frame[{native.size_register(left)}] {symbol} frame[{native.size_register(right)}]"
        if test not in native.scope:
            yield test


def _overlaps(boundary: Boundary, registers: _Registers) -> Iterator[str]:
    """Only a tensor that is overwritten can overlap another operand. A new one cannot."""
    native = boundary.native
    for pair in registers.signature.exclusive_pairs():
        one, other = (registers.operands[each].slot for each in pair)
        are_outputs = one.typical_bytes is not None and other.typical_bytes is not None
        if one is not other and (native.is_new(one) or native.is_new(other) or are_outputs):
            continue
        first, second = (f"frame[{native.size_register(registers[p.size_register])}]" for p in pair)
        a, b = f"frame[{one.name}]", f"frame[{other.name}]"
        yield f"({a} < {b} + {second}) & ({b} < {a} + {first})"
