"""What a PrimFunc accepts, compiled to checks on numbered integer registers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.arith.normalizer import LARGEST_COUNT
from ...ir.dtype import INT64, DataType
from ...ir.error import VerificationError
from ...ir.tir import Buffer, PrimExpr, PrimFunc, Var
from ...ir.tir.size_terms import OPERATORS
from ...ir.traversal import find

__all__ = [
    "STEP_OPERATORS",
    "ArrayParameter",
    "Check",
    "Parameter",
    "ScalarParameter",
    "Signature",
    "Step",
]

STEP_OPERATORS = ("+", "-", "*", "//", "min", "max", "<")
"""The symbols that a step may have. Other operators are rewritten in terms of these, which keeps
the launcher's compiled evaluator small."""

_STEP_SYMBOLS = {OPERATORS[each].node: each for each in STEP_OPERATORS}
_STEP_SYMBOLS |= {tir.And: "min", tir.Or: "max"}


@dataclass(frozen=True, eq=False)
class ScalarParameter:
    variable: Var
    register: int
    """Holds an integer's low 64 bits, or the bits of a float64."""
    is_size: bool = False

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def limits(self) -> tuple[int, int]:
        least, greatest = self.variable.dtype.limits
        if self.is_size:
            least, greatest = max(least, -LARGEST_COUNT), min(greatest, LARGEST_COUNT)
        return 0 if isinstance(self.variable, tir.SizeVar) else least, greatest


@dataclass(frozen=True, eq=False)
class ArrayParameter:
    """A buffer, or a bare handle, which takes an array of any shape.

    Its registers hold the address, the size in bytes, the shape, and the strides in elements.
    """

    name: str
    buffer: Buffer | None
    element: DataType | None
    """The dtype of one lane. None for a handle that may point at anything."""
    written: bool
    register: int

    @property
    def rank(self) -> int:
        """Of the array, in which the lanes of a vector dtype are the last dimension."""
        return self.buffer.ndim + (self.buffer.dtype.lanes > 1) if self.buffer else 0

    @property
    def size_register(self) -> int:
        return self.register + 1

    @property
    def shape_registers(self) -> range:
        return range(self.register + 2, self.register + 2 + self.rank)

    @property
    def stride_registers(self) -> range:
        return range(self.register + 2 + self.rank, self.register + 2 + 2 * self.rank)

    @property
    def takes_strides(self) -> bool:
        return bool(self.buffer and self.buffer.strides and self.buffer.dtype.lanes == 1)


Parameter = ArrayParameter | ScalarParameter


class Step(NamedTuple):
    result: int
    operation: str
    left: int
    right: int


class Check(NamedTuple):
    """Two registers that must be equal, and the parameter to blame if they differ."""

    actual: int
    expected: int
    parameter: ArrayParameter
    aspect: str
    """Either "shape", "strides" or, for a bare handle, "size"."""


class Signature:
    """To bind a call, put the arguments in `registers`, take the `steps`, and make the `checks`.

    `variables` then says which register holds each size, stride, offset, scalar and pointer.
    """

    def __init__(self, name: str, function: PrimFunc, written: Collection[Var]) -> None:
        self.name = name
        self.noalias = function.has_nonzero_attr("tir.noalias")
        self.registers: list[int] = []
        """Their initial values, which matter for constants alone."""
        self.steps: list[Step] = []
        self.checks: list[Check] = []
        self.variables: dict[Var, int] = {}
        self.origins: dict[Var, str] = {}
        """The name of the parameter that gives each variable its value."""
        self.expected: dict[tuple[ArrayParameter, str], list[int]] = {}
        """For messages: the registers that say what each aspect of an array should be."""
        self.pointers: dict[ArrayParameter, int] = {}
        """The register that the kernel is given for each array."""
        self.parameters = [self._declare(function, param, written) for param in function.params]
        self.arrays = [each for each in self.parameters if isinstance(each, ArrayParameter)]
        returns = (call for call in find(function.body, tir.Call) if call.intrinsic == "ret")
        self.result_dtype = next((call.args[0].dtype for call in returns), None)

        # Every definition comes before any check: `n + 1` may stand to the left of `n`.
        for array in self.arrays:
            self._define(array, "shape")
        for array in self.arrays:
            self._define(array, "strides")
            if array.buffer and isinstance(offset := _uncast(array.buffer.elem_offset), Var):
                self.variables.setdefault(offset, self._constant(0))
        for param, parameter in zip(function.params, self.parameters, strict=True):
            if not isinstance(parameter, ArrayParameter):
                continue
            if parameter.buffer:
                self._check_buffer(param, parameter, parameter.buffer)
            else:
                self._check_views(param, parameter, function)

    def exclusive_pairs(self) -> Iterator[tuple[ArrayParameter, ArrayParameter]]:
        """Yield each output with each other array, which the kernel assumes does not overlap it."""
        for position, output in enumerate(self.arrays):
            if output.written:
                yield from ((output, each) for each in self.arrays[:position] if not each.written)
                yield from ((output, each) for each in self.arrays[position + 1 :])

    def _declare(self, function: PrimFunc, param: Var, written: Collection[Var]) -> Parameter:
        register = len(self.registers)
        if param.dtype != "handle":
            if param.dtype.lanes > 1:
                raise VerificationError(
                    f"the parameter `{param.name}` is a vector\nPass it in a buffer.", param.span
                )
            self.variables[param], self.origins[param] = self._constant(0), param.name
            (analyzer := Analyzer()).enter(function)
            return ScalarParameter(param, register, analyzer.is_size(param))
        if buffer := function.buffer_map.get(param):
            is_output = buffer.data in written or param in written
            array = ArrayParameter(buffer.name, buffer, buffer.dtype.element, is_output, register)
        else:
            pointer = param.type_annotation
            element = pointer.element_type.dtype.element if pointer else None
            element = None if element in ("void", "handle") else element
            array = ArrayParameter(param.name, None, element, param in written, register)
        self.registers += [0] * (array.stride_registers.stop - register)
        return array

    def _declared(self, array: ArrayParameter, aspect: str) -> list[tuple[PrimExpr, int]]:
        """Pair each declared extent or stride with the register of the actual one."""
        if not array.buffer:
            return []
        lanes = array.buffer.dtype.lanes
        if aspect == "shape":
            extents = (*array.buffer.shape, tir.const(lanes))
            return list(zip(extents, array.shape_registers, strict=False))
        strides = zip(array.buffer.strides, array.stride_registers, strict=False)
        if lanes == 1:
            return list(strides)
        width = self._constant(lanes)
        return [(stride, self._step("//", actual, width)) for stride, actual in strides]

    def _define(self, array: ArrayParameter, aspect: str) -> None:
        for declared, actual in self._declared(array, aspect):
            if isinstance(variable := _uncast(declared), Var) and variable not in self.variables:
                self.variables[variable], self.origins[variable] = actual, array.name

    def _check_buffer(self, param: Var, array: ArrayParameter, buffer: Buffer) -> None:
        for aspect in ("shape", "strides"):
            wanted = self.expected[array, aspect] = []
            for axis, (declared, actual) in enumerate(self._declared(array, aspect)):
                wanted.append(expected := self._value(declared))
                if expected == actual:
                    continue
                if aspect == "strides":  # The stride of a unit or empty axis is never used.
                    extent = array.shape_registers[axis]
                    used = self._step("<", self._constant(1), extent)
                    used = self._step("min", used, array.size_register)
                    expected = self._choice(used, expected, actual)
                self.checks.append(Check(actual, expected, array, aspect))
        # The array starts at the buffer's first element, so `data` lies `elem_offset` before it.
        data = array.register
        if tir.op.constant_of(buffer.elem_offset) != 0:
            itemsize = self._constant(buffer.dtype.itemsize)
            skipped = self._step("*", self._value(buffer.elem_offset), itemsize)
            data = self._step("-", data, skipped)
        self.pointers[array] = self.variables[param] = self.variables[buffer.data] = data

    def _check_views(self, param: Var, array: ArrayParameter, function: PrimFunc) -> None:
        """A bare handle has no shape, but must hold the buffers that the body lays over it."""
        self.pointers[array] = self.variables[param] = array.register
        needed = array.size_register
        for view in dict.fromkeys(find(function.body, Buffer)):
            if view.data is not param:
                continue
            extents = [tir.Cast(INT64, extent) for extent in view.shape]
            end = (view.flat_index([extent - 1 for extent in extents]) + 1) * view.dtype.itemsize
            known = all(variable in self.variables for variable in tir.variables_in(end))
            if known and not tir.reads_memory(end):
                needed = self._step("max", needed, self._value(end))
        if needed != array.size_register:
            self.expected[array, "size"] = [needed]
            self.checks.append(Check(array.size_register, needed, array, "size"))

    def _constant(self, value: int) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _step(self, operation: str, left: int, right: int) -> int:
        self.steps.append(Step(self._constant(0), operation, left, right))
        return self.steps[-1].result

    def _choice(self, condition: int, chosen: int, other: int) -> int:
        difference = self._step("-", chosen, other)
        return self._step("+", other, self._step("*", condition, difference))

    def _value(self, expr: PrimExpr) -> int:
        """Give a register that holds an expression of index arithmetic."""
        match expr := _uncast(expr):
            case tir.IntImm():
                return self._constant(expr.value)
            case Var() if expr not in self.variables:
                raise VerificationError(
                    f"no argument of `{self.name}` gives the size `{expr.name}`\n"
                    "Use it alone as an extent of some buffer, or make it a parameter.",
                    expr.span,
                )
            case Var() if not expr.dtype.is_float:
                return self.variables[expr]
            case tir.BinaryExpr(a, b) if type(expr) in _STEP_SYMBOLS:
                return self._step(_STEP_SYMBOLS[type(expr)], self._value(a), self._value(b))
            case tir.Select(condition, chosen, other):
                return self._choice(*map(self._value, (condition, chosen, other)))
        return self._value(self._expanded(expr))

    def _expanded(self, expr: PrimExpr) -> PrimExpr:
        """Rewrite an expression with operators that are closer to `STEP_OPERATORS`."""
        zero = tir.const(0, INT64)
        match expr:
            case tir.FloorMod(a, b) | tir.Mod(a, b):
                quotient = tir.Div(a, b) if isinstance(expr, tir.Mod) else tir.FloorDiv(a, b)
                return tir.Select(tir.EQ(b, zero), b, tir.Sub(a, tir.Mul(quotient, b)))
            case tir.Div(a, b):
                upwards = tir.Sub(zero, tir.FloorDiv(tir.Sub(zero, a), b))
                return tir.Select(
                    tir.EQ(tir.LT(a, zero), tir.LT(b, zero)), tir.FloorDiv(a, b), upwards
                )
            case tir.GT(a, b):
                return tir.LT(b, a)
            case tir.LE(a, b):
                return tir.Not(tir.LT(b, a))
            case tir.GE(a, b):
                return tir.Not(tir.LT(a, b))
            case tir.NE(a, b):
                return tir.Or(tir.LT(a, b), tir.LT(b, a))
            case tir.EQ(a, b):
                return tir.Not(tir.NE(a, b))
            case tir.Not(a):
                return tir.LT(a, tir.const(True))
            case tir.Call(args=operands) if expr.intrinsic == "if_then_else":
                return tir.Select(*operands)
            case tir.Call(args=(a, tir.IntImm(value=bits))) if 0 <= bits < 63:
                if expr.intrinsic == "shift_left":
                    return tir.Mul(a, tir.const(1 << bits))
                if expr.intrinsic == "shift_right":
                    return tir.FloorDiv(a, tir.const(1 << bits))
        raise VerificationError(
            f"`{expr}` cannot be a size of a parameter of `{self.name}`\n"
            "Use integer arithmetic, comparisons, `min`, `max` and `if_then_else`.",
            expr.span,
        )


def _uncast(expr: PrimExpr) -> PrimExpr:
    """Drop the casts that change no size."""
    while (
        isinstance(expr, tir.Cast)
        and expr.dtype.is_integer
        and expr.dtype.bits >= min(32, expr.value.dtype.bits)
        and not expr.value.dtype.is_float
    ):
        expr = expr.value
    return expr
