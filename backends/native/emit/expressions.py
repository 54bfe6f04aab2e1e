"""TIR expressions as Python expressions, with lines before them where they need control flow.

An expression is translated either as a value, in its own dtype, or as index arithmetic, in int64.
A handle is an int64 address, except in a variable, where it is a pointer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ....ir import tir
from ....ir.base import structural_equal
from ....ir.dtype import BOOL, FLOAT64, INT64, DataType
from ....ir.error import BoundsError, TirjitError, VerificationError
from ....ir.tir.dot_products import DOT_PRODUCTS
from ....ir.tir.intrinsics import has_call
from ....ir.tir.op import constant_of
from ....ir.tir.size_terms import SYMBOLS
from ....ir.traversal import walk
from ....ir.type import PointerType, PrimType
from ..language.arithmetic import FUNCTIONS, dtype_name
from ..source import HEADER_SLOTS, ExternSignature, Failure
from .accesses import Accesses
from .products import Products
from .text import Branch, Line, Text
from .writer import Writer

__all__ = ["Binding", "Expressions"]

_RETURNED = -1
"""The status with which `ret` leaves each function up to the entry."""

_BYTE = DataType("uint8")
_INDEX_TYPES = ("int32", "int64")
_SYMBOLS = SYMBOLS | {tir.And: "&", tir.Or: "|"}
_FUNCTIONS: dict[type, str] = {tir.Div: "div", tir.Mod: "mod", tir.Min: "min", tir.Max: "max"}
_HARMLESS = (
    *(tir.Var, tir.IntImm, tir.Add, tir.Sub, tir.Mul, tir.Min, tir.Max),
    *(tir.Comparison, tir.And, tir.Or),
)
"""What may be evaluated even where `and` or `or` would skip it."""


class Binding(NamedTuple):
    name: str
    dtype: DataType
    """What the variable holds, which is int64 for a counter, or what it points to."""


class Extern(NamedTuple):
    name: str
    signature: ExternSignature
    variable: str
    """The name of its address."""


class Expressions:
    def __init__(self, writer: Writer, function: tir.PrimFunc) -> None:
        self.writer = writer
        self.accesses = Accesses(self)
        self.bindings: dict[tir.Var, Binding] = {}
        self.array_sizes = {
            param: tir.Var(f"{param.name}_bytes", INT64)
            for param in function.params
            if param.dtype == "handle" and param not in function.buffer_map
        }
        self.externs: dict[tuple[object, ...], Extern] = {}
        self.has_returned = False
        self._products = Products(function.body)
        # An extern may write memory between a load and the line that uses it.
        self._loads_at_once = has_call(function.body, "call_extern")

    def value(self, expr: tir.PrimExpr) -> Text:
        return self._translate(expr, exact=False)

    def index(self, expr: tir.PrimExpr) -> Text:
        if expr.dtype.is_integer:
            return self._translate(expr, exact=True)
        return self.convert(self.value(expr), expr.dtype, INT64)

    def dtype(self, dtype: DataType) -> Text:
        return self.writer.intrinsic(dtype_name(dtype))

    def convert(self, text: Text, source: DataType, target: DataType) -> Text:
        name = dtype_name(target)
        return text if name == dtype_name(source) else self.writer.call(name, text)

    def to_slot(self, text: Text, dtype: DataType) -> Text:
        if not dtype.is_float:
            return self.convert(text, dtype, INT64)
        wide = self.convert(text, dtype, FLOAT64)
        return self.writer.call("reinterpret", wide, self.dtype(INT64))

    def from_slot(self, text: Text, dtype: DataType) -> Text:
        if not dtype.is_float:
            return self.convert(text, INT64, dtype)
        wide = self.writer.call("reinterpret", text, self.dtype(FLOAT64))
        return self.convert(wide, FLOAT64, dtype)

    @staticmethod
    def held_dtype(variable: tir.Var) -> DataType:
        """Give a variable's dtype, or for a handle that of what it points to."""
        declared = variable.type_annotation
        dtype = declared.element_type.dtype.element if declared else variable.dtype
        return _BYTE if dtype in ("void", "handle") else dtype

    def let(self, variable: tir.Var, value: tir.PrimExpr) -> None:
        text, dtype = self.value(value), self.held_dtype(variable)
        if variable.dtype == "handle":
            text = self.writer.call("pointer", text, self.dtype(dtype))
        elif self.accesses.is_small(value):
            self.accesses.counters[variable] = None
        if text.source not in self.writer.function.defined:
            text = self.writer.assign(variable.name, text)
        self.bindings[variable] = Binding(text.source, dtype)

    def binding(self, variable: tir.Var) -> Binding:
        if variable not in self.bindings:
            raise VerificationError(f"`{variable.name}` is used but not defined", variable.span)
        self.writer.use(self.bindings[variable].name)
        return self.bindings[variable]

    def _translate(self, expr: tir.PrimExpr, exact: bool) -> Text:
        writer, dtype = self.writer, expr.dtype
        held = INT64 if exact and dtype.is_integer else dtype
        match expr:
            case tir.IntImm() | tir.FloatImm():
                return self.literal(expr.value, held)
            case tir.Var() if dtype == "handle":
                return self.accesses.address(expr, None, None, may_write=True)
            case tir.Var():
                name, stored = self.binding(expr)
                return self.convert(Text(name), stored, held)
            case tir.BufferLoad():
                loaded = self.accesses.load(expr)
                loaded = writer.named(loaded) if self._loads_at_once else loaded
                return self.convert(loaded, dtype, held)
            case tir.BinaryExpr():
                return self._binary(expr, exact)
            case tir.Not():
                return writer.negation(self._translate(expr.a, exact))
            case tir.Cast(_, source):
                if exact and source.dtype.element in _INDEX_TYPES and dtype.element in _INDEX_TYPES:
                    return self.index(source)
                return self.convert(
                    self.convert(self.value(source), source.dtype, dtype), dtype, held
                )
            case tir.Select():
                operands = (expr.condition, expr.true_value, expr.false_value)
                return writer.call("select", *(self._translate(each, exact) for each in operands))
            case tir.Ramp() | tir.Broadcast():
                parts = [expr.base, expr.stride] if isinstance(expr, tir.Ramp) else [expr.value]
                texts = [self._translate(part, exact) for part in parts]
                intrinsic = type(expr).__name__.lower()
                return writer.call(intrinsic, *texts, expr.lanes) if expr.lanes > 1 else texts[0]
            case tir.Shuffle():
                picks = writer.numbers(tuple(self._constant(index) for index in expr.indices))
                vectors = (self._translate(vector, exact) for vector in expr.vectors)
                return writer.call("shuffle", picks, *vectors)
            case tir.Let():
                self.let(expr.var, expr.value)
                return self._translate(expr.body, exact)
            case tir.Call() if expr.intrinsic == "checked_index":
                return self.convert(self._checked_index(expr), INT64, held)
            case tir.Call():
                return self.convert(self._call(expr), dtype, held)
        raise VerificationError(f"`{expr}` cannot be used as a value in a kernel", expr.span)

    @staticmethod
    def _constant(expr: tir.PrimExpr) -> int:
        if (value := constant_of(expr)) is None:
            raise VerificationError(f"`{expr}` must be a constant", expr.span)
        return value

    def literal(self, value: float, dtype: DataType) -> Text:
        if dtype.is_bool:
            scalar = Text(str(bool(value)))
        elif not dtype.is_float:
            scalar = self.convert(Text(str(INT64.wrap(int(value)))), INT64, dtype)
        elif math.isfinite(value):
            # The shortest digits that give the same value back.
            digits = float(str(dtype.numpy.type(value))) if dtype.element == "float32" else value
            digits = digits if dtype.round(digits) == value else value
            scalar = self.convert(Text(repr(float(digits))), FLOAT64, dtype)
        else:
            intrinsic = self.writer.intrinsic("nan" if math.isnan(value) else "inf")
            special = self.writer.minus(intrinsic) if value < 0 else intrinsic
            scalar = self.convert(special, FLOAT64, dtype)
        return scalar if dtype.lanes == 1 else self.writer.call("broadcast", scalar, dtype.lanes)

    def _binary(self, expr: tir.BinaryExpr, exact: bool) -> Text:
        writer, kind = self.writer, type(expr)
        if isinstance(expr, tir.And | tir.Or) and expr.dtype.lanes == 1:
            return self._short_circuit(expr, exact)
        if isinstance(expr, tir.Comparison) and (mask := self.accesses.edge_mask(expr)):
            return mask
        if isinstance(expr, tir.Add | tir.Sub):
            if (product := self._products.fused_into(expr)) is not None:
                return self._multiply_add(expr, product)
        match expr:
            case tir.Add(total, tir.Call(intrinsic=str(name), args=words)):
                if name in DOT_PRODUCTS and not exact:  # The instruction adds to a total too.
                    addend = self.value(total)
                    return writer.call(name, *map(self.value, words), addend)
        left, right = self._translate(expr.a, exact), self._translate(expr.b, exact)
        if kind is tir.Div and expr.dtype.is_float:
            if (
                isinstance(expr.b, tir.Broadcast)
                and expr.dtype.bits >= 32
                and expr.dtype.itemsize >= 64
            ):
                return writer.call("divide_all", left, right)
            return writer.operator(left, "/", right)
        if kind in _FUNCTIONS:
            return writer.call(_FUNCTIONS[kind], left, right)
        return writer.operator(left, _SYMBOLS[kind], right)

    def _multiply_add(self, total: tir.Add | tir.Sub, product: tir.Mul) -> Text:
        is_second = product is total.b
        if is_second:  # Operands are evaluated in the order of the program.
            addend, left, right = map(self.value, (total.a, product.a, product.b))
        else:
            left, right, addend = map(self.value, (product.a, product.b, total.b))
        if isinstance(total, tir.Sub) and is_second:
            left = self.writer.minus(left)
        elif isinstance(total, tir.Sub):
            addend = self.writer.minus(addend)
        return self.writer.call("multiply_add", left, right, addend)

    def _short_circuit(self, expr: tir.BinaryExpr, exact: bool) -> Text:
        writer, left = self.writer, self._translate(expr.a, exact)
        if all(isinstance(node, _HARMLESS) for node in walk(expr.b)):
            return writer.operator(left, _SYMBOLS[type(expr)], self._translate(expr.b, exact))
        with writer.suite() as lines:
            right = self._translate(expr.b, exact)
        if not lines and not right.reads_memory:
            return writer.operator(left, _SYMBOLS[type(expr)], right)
        result = writer.assign("holds", left)
        undecided = result if isinstance(expr, tir.And) else Text(f"not {result}")
        writer.line(Branch(undecided, [*lines, f"{result} = {right}"]))
        return result

    def choose(
        self, condition: Text, chosen: Callable[[], Text], other: Callable[[], Text]
    ) -> Text:
        """Evaluate only one of two expressions, unless it is harmless to evaluate both."""
        writer = self.writer
        with writer.suite() as body:
            first = chosen()
        with writer.suite() as otherwise:
            second = other()
        if not (body or otherwise or first.reads_memory or second.reads_memory):
            return writer.call("select", condition, first, second)
        name = writer.variable("choice")
        writer.line(Branch(condition, _ending(body, name, first), _ending(otherwise, name, second)))
        return Text(name)

    def _call(self, call: tir.Call) -> Text:
        writer, arguments, name = self.writer, call.args, call.intrinsic
        match name, arguments:
            case "if_then_else", (test, chosen, other) if test.dtype.lanes == 1:
                condition = self.value(test)
                return self.choose(condition, lambda: self.value(chosen), lambda: self.value(other))
            case "if_then_else", _:
                return writer.call("select", *map(self.value, arguments))
            case "likely", (condition,):
                return self.value(condition)
            case "assume", _:
                return self.literal(True, BOOL)
            case "undef", _:
                return self.literal(0, call.dtype)
            case "reinterpret", (source,):
                return writer.call("reinterpret", self.value(source), self.dtype(call.dtype))
            case "prefetch", (tir.BufferLoad() as element, level):
                return self.accesses.prefetch(element, self._constant(level))
            case "array_bytes", (tir.Var() as handle,) if handle in self.array_sizes:
                return self.value(self.array_sizes[handle])
            case "address_of", (tir.BufferLoad() as element,):
                return self.accesses.address_of(element)
            case "tvm_access_ptr", (sample, tir.Var() as data, offset, _, mask):
                may_write = constant_of(mask) != 1
                return self.accesses.address(data, sample.dtype, offset, may_write=may_write)
            case "call_extern" | "call_pure_extern", (tir.StringImm(function), *_):
                return self._extern(call, function)
            case "ret", (result,):
                return self._return(result)
            case str(), _ if name in FUNCTIONS:
                return writer.call(name, *map(self.value, arguments))
        raise VerificationError(f"the back end cannot call `{call}`\nLower it first.", call.span)

    def _is_outside(self, index: Text, extent: Text) -> Text:
        operator = self.writer.operator
        return operator(operator(index, "<", Text("0")), "|", operator(index, ">=", extent))

    def _checked_index(self, call: tir.Call) -> Text:
        """An index that counts from the end if it is negative passes one test if it is not."""
        writer, (position, size, *_) = self.writer, call.args
        match position:
            case tir.Select(tir.LT(tested, tir.IntImm(value=0)), _, plain) if (
                structural_equal(tested, plain)
                and plain.dtype == INT64
                and not tir.has_effect(plain)
            ):
                index = writer.assign("index", self.value(plain))
                with writer.when(self._is_outside(index, writer.named(self.index(size), "extent"))):
                    writer.line(f"{index} = {self._checked_in_full(call)}")
                return index
        return self._checked_in_full(call)

    def _checked_in_full(self, call: tir.Call) -> Text:
        writer, (position, size, buffer_name, dimension) = self.writer, call.args
        assert isinstance(buffer_name, tir.StringImm)
        index = writer.named(self.index(position), "index")
        extent = writer.named(self.index(size), "extent")
        place = f" is out of bounds for dimension {dimension} of `{buffer_name.value}`"
        failure = Failure(BoundsError, ("index ", 1, place, ", whose extent is ", 2), call.span)
        writer.fail(self._is_outside(index, extent), failure, index, extent)
        return index

    def _return(self, result: tir.PrimExpr) -> Text:
        value = self.writer.named(self.value(result), "result")
        self.has_returned = True
        self.writer.line(f"slots[0] = {self.to_slot(value, result.dtype)}")
        self.writer.leave(_RETURNED)
        return value

    def _extern(self, call: tir.Call, name: str) -> Text:
        writer, arguments = self.writer, call.args[1:]
        signature = ExternSignature(call.dtype, tuple(map(self._parameter_type, arguments)))
        key = (name, call.dtype, *map(_parameter_key, signature.arguments))
        if key not in self.externs:
            self.externs[key] = Extern(name, signature, writer.names.fresh(name))
        values = [
            Text("0")
            if isinstance(each, tir.StringImm)
            else self.to_slot(self.value(each), each.dtype)
            for each in arguments
        ]
        size = HEADER_SLOTS + len(values)
        slots = writer.assign("arguments", writer.invocation("local", self.dtype(INT64), size))
        for position, value in enumerate(values, start=HEADER_SLOTS):
            writer.line(f"{slots}[{position}] = {value}")
        callee = writer.use(self.externs[key].variable)
        returned = writer.assign("returned", writer.invocation("call_address", callee, slots))
        status = writer.call("int64", writer.call("int32", returned))
        message = (f"the call of `{name}` failed with the status ", 1)
        failure = Failure(TirjitError, message, call.span)
        writer.fail(writer.operator(status, "!=", Text("0")), failure, status)
        if call.dtype == "void":
            return Text("0")
        return writer.named(self.from_slot(Text(f"{slots}[0]", reads_memory=True), call.dtype))

    @staticmethod
    def _parameter_type(argument: tir.PrimExpr) -> PrimType | PointerType | tir.StringImm:
        match argument:
            case tir.StringImm():
                return argument
            case tir.Var() if argument.type_annotation is not None:
                return PointerType(argument.type_annotation.element_type)
            case tir.Call(args=(first, *_)) if argument.intrinsic in (
                "address_of",
                "tvm_access_ptr",
            ):
                return PointerType(PrimType(first.dtype.element))
        if argument.dtype.lanes > 1:
            raise VerificationError(f"an extern cannot take the vector `{argument}`", argument.span)
        return PrimType(argument.dtype)


def _parameter_key(parameter: PrimType | PointerType | tir.StringImm) -> tuple[type, str]:
    """Give a key that is equal for equal parameters."""
    match parameter:
        case PointerType(PrimType(text)) | PrimType(text) | tir.StringImm(text):
            return type(parameter), text


def _ending(lines: list[Line], name: str, value: Text) -> list[Line]:
    """End a branch by naming its value. A temporary that its last line makes is not needed."""
    if lines and isinstance(lines[-1], str) and lines[-1].startswith(made := f"{value} = "):
        return [*lines[:-1], f"{name} = {lines[-1].removeprefix(made)}"]
    return [*lines, f"{name} = {value}"]
