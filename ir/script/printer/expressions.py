"""TIR's expressions, buffers and regions as text.

The parser converts operands and folds constants. So an operator or a short form is printed only
if building it again gives the same node, and otherwise the node's own constructor is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ... import tir
from ...arith import simplify_index
from ...base import structural_equal
from ...dtype import INT32, INT64, DataType
from ...error import TirjitError
from ...expr import GlobalVar, Op
from ...tir import Buffer, IntImm, PrimExpr, Range, Var, op, vocabulary
from ...type import PointerType, PrimType
from ..tir import values
from .core import Printer, call, spell
from .layout import Level, Text, quote

__all__ = [
    "bounds",
    "define_buffer",
    "domain_text",
    "element",
    "has_own_pointer",
    "region_text",
    "tir_call",
    "type_text",
    "typed",
]

_OPERATORS: dict[type, tuple[str, Level]] = {
    tir.Add: ("+", Level.SUM),
    tir.Sub: ("-", Level.SUM),
    tir.Mul: ("*", Level.PRODUCT),
    tir.Div: ("/", Level.PRODUCT),
    tir.FloorDiv: ("//", Level.PRODUCT),
    tir.FloorMod: ("%", Level.PRODUCT),
    tir.EQ: ("==", Level.COMPARISON),
    tir.NE: ("!=", Level.COMPARISON),
    tir.LT: ("<", Level.COMPARISON),
    tir.LE: ("<=", Level.COMPARISON),
    tir.GT: (">", Level.COMPARISON),
    tir.GE: (">=", Level.COMPARISON),
    tir.And: ("and", Level.AND),
    tir.Or: ("or", Level.OR),
}
_FUNCTIONS: dict[type, str] = {tir.Min: "min", tir.Max: "max", tir.Mod: "truncmod"}
_DTYPE_FIRST = {"reinterpret", "undef", "call_extern", "call_pure_extern"}


def tir_call(printer: Printer, name: str, /, *arguments: str, **keywords: str | None) -> str:
    return call(printer.qualified("tir", name), *arguments, **keywords)


def typed(printer: Printer, value: PrimExpr, context: DataType) -> str:
    """Format a value for a place where a bare number would take the given dtype."""
    if isinstance(value, IntImm) and value.dtype is INT32 and context.element is not INT32:
        return printer.marked(tir_call(printer, "int32", str(value.value)), value)
    return printer.text(value)


def _pair(printer: Printer, a: PrimExpr, b: PrimExpr) -> tuple[str, str]:
    return typed(printer, a, b.dtype), typed(printer, b, a.dtype)


@spell.register
def _integer(literal: IntImm, printer: Printer) -> Text:
    text = str(literal.as_attribute())
    return Text(text if literal.dtype is INT32 else tir_call(printer, literal.dtype, text))


@spell.register
def _float(literal: tir.FloatImm, printer: Printer) -> Text:
    value, dtype = literal.value, literal.dtype
    text = quote(str(value))
    if math.isfinite(value):
        roundings = (float(f"{value:.{digits}e}") for digits in range(17))
        text = repr(next(short for short in roundings if dtype.round(short) == value))
    return Text(tir_call(printer, dtype, text))


@spell.register
def _string(literal: tir.StringImm, printer: Printer) -> Text:
    return Text(quote(literal.value))


def type_text(printer: Printer, variable: Var, *, declaring: bool = False) -> str:
    """Format a variable's type as an annotation, or as the call that makes such a variable."""
    if variable.type_annotation:
        return printer.text(variable.type_annotation)
    if isinstance(variable, tir.SizeVar):
        return tir_call(printer, variable.dtype, is_size_var="True")
    return printer.qualified("tir", variable.dtype) + "()" * declaring


@spell.register
def _pointer(pointer: PointerType, printer: Printer) -> Text:
    parts = pointer.element_type.dtype, pointer.storage_scope
    return Text(tir_call(printer, "handle", *map(quote, parts)))


@spell.register
def _scalar_type(scalar: PrimType, printer: Printer) -> Text:
    return Text(printer.qualified("tir", scalar.dtype))


@spell.register
def _variable(variable: Var, printer: Printer) -> Text:
    name = printer.names.get(variable)
    if name is None:
        name = printer.names.define(variable, variable.name, free=True)
        printer.declarations.append(f"{name} = {type_text(printer, variable, declaring=True)}")
    return Text(name)


@spell.register
def _binary(node: tir.BinaryExpr, printer: Printer) -> Text:
    kind, a, b = type(node), node.a, node.b
    is_logical = kind in (tir.And, tir.Or)

    def operand(value: PrimExpr, level: int = Level.OR) -> str:
        if printer.in_size and isinstance(value, IntImm) and value.dtype is INT64:
            return str(value.value)
        return printer.text(value, level)

    if a.dtype is b.dtype and a.dtype.kind not in ("handle", "void"):
        plain = isinstance(a, IntImm) and isinstance(b, IntImm)
        plain |= (is_logical and not a.dtype.is_bool) or (kind is tir.Div and not a.dtype.is_float)
        if not plain and _is_same(op.rebuilt(kind, a, b), node):
            if kind in _FUNCTIONS:
                return Text(tir_call(printer, _FUNCTIONS[kind], *map(operand, (a, b))))
            symbol, level = _OPERATORS[kind]
            left = operand(a, level + (level is Level.COMPARISON))
            return Text(f"{left} {symbol} {operand(b, level + 1)}", level)
    return Text(tir_call(printer, kind.__name__, *_pair(printer, a, b)))


def _is_same(rebuilt: PrimExpr, node: PrimExpr) -> bool:
    if type(rebuilt) is not type(node) or rebuilt.dtype is not node.dtype:
        return False
    return list(map(id, rebuilt.children())) == list(map(id, node.children()))


@spell.register
def _not(node: tir.Not, printer: Printer) -> Text:
    if node.a.dtype.is_bool and not isinstance(node.a, IntImm):
        return Text(f"not {printer.text(node.a, Level.ATOM)}", Level.NOT)
    return Text(tir_call(printer, "Not", printer.text(node.a)))


@spell.register
def _cast(node: tir.Cast, printer: Printer) -> Text:
    return Text(tir_call(printer, "Cast", quote(node.dtype), printer.text(node.value)))


@spell.register
def _select(node: tir.Select, printer: Printer) -> Text:
    condition = printer.text(node.condition)
    choices = _pair(printer, node.true_value, node.false_value)
    return Text(tir_call(printer, "Select", condition, *choices))


@spell.register
def _ramp(node: tir.Ramp, printer: Printer) -> Text:
    return Text(tir_call(printer, "Ramp", *_pair(printer, node.base, node.stride), str(node.lanes)))


@spell.register
def _broadcast(node: tir.Broadcast, printer: Printer) -> Text:
    return Text(tir_call(printer, "Broadcast", printer.text(node.value), str(node.lanes)))


@spell.register
def _shuffle(node: tir.Shuffle, printer: Printer) -> Text:
    return Text(tir_call(printer, "Shuffle", *printer.texts((node.vectors, node.indices))))


@spell.register
def _let(node: tir.Let, printer: Printer) -> Text:
    # A chain is one call, since Python reads only 200 nested parentheses.
    bindings, body = {node.var: node.value}, node.body
    while isinstance(body, tir.Let) and body.var not in bindings and not printer.is_marked(body):
        bindings[body.var], body = body.value, body.body
    where = printer.text(bindings)
    return Text(tir_call(printer, "Let", printer.text(body), where=where))


@spell.register
def _call(node: tir.Call, printer: Printer) -> Text:
    name, dtype = node.intrinsic, quote(node.dtype)
    if isinstance(node.op, GlobalVar) and _matches_callee(node, node.op.name_hint, printer):
        callee = f"{printer.module_name}.{printer.members[node.op.name_hint]}"
        return Text(call(callee, *printer.texts(node.args)))
    arguments = printer.texts(node.args)
    if name in vocabulary.__all__ and _rebuilds(node, name):
        return Text(tir_call(printer, name, *[dtype] * (name in _DTYPE_FIRST), *arguments))
    target = quote(node.op.name) if isinstance(node.op, Op) else printer.text(node.op)
    if name in tir.intrinsics.INTRINSICS and node.op == Op.get(f"tir.{name}"):
        return Text(tir_call(printer, "call_intrin", dtype, target, *arguments))
    return Text(tir_call(printer, "Call", dtype, target, f"[{', '.join(arguments)}]"))


def _rebuilds(node: tir.Call, name: str) -> bool:
    leading = [node.dtype] * (name in _DTYPE_FIRST)
    try:
        return _is_same(getattr(vocabulary, name)(*leading, *node.args), node)
    except (TirjitError, TypeError):
        return False


def _matches_callee(node: tir.Call, name: str, printer: Printer) -> bool:
    callee = printer.module[name] if printer.module and name in printer.members else None
    if not isinstance(callee, tir.PrimFunc) or values.result_dtype(callee) is not node.dtype:
        return False
    return [item.dtype for item in node.args] == [item.dtype for item in callee.params]


def has_own_pointer(buffer: Buffer) -> bool:
    """Tell whether `data` is the kind of variable that a buffer makes for itself."""
    pointer = buffer.data.type_annotation
    return pointer is not None and pointer.element_type.dtype is buffer.dtype


def define_buffer(
    printer: Printer,
    buffer: Buffer,
    *,
    show_dtype: bool = False,
    show_data: bool = False,
    usual_scope: str = "global",
    free: bool = False,
) -> tuple[str, str]:
    """Name a buffer, and give that name with the arguments that describe it."""
    names, offset = printer.names, buffer.elem_offset
    arguments = [printer.tuple_text(buffer.shape)]
    if show_dtype or buffer.dtype != "float32":
        arguments.append(quote(buffer.dtype))
    show_data = show_data or bool(names.get(buffer.data)) or not has_own_pointer(buffer)
    if show_data:
        arguments.append(f"data={printer.text(buffer.data)}")
    if buffer.strides:
        arguments.append(f"strides={printer.tuple_text(buffer.strides)}")
    usual_offset = offset.dtype is (buffer.shape[0].dtype if buffer.shape else INT32)
    own_offset = usual_offset and type(offset) is Var and not names.get(offset)
    has_factor = own_offset or buffer.offset_factor != 1
    if not own_offset and (has_factor or not (usual_offset and op.is_constant(offset, 0))):
        arguments.append(f"elem_offset={printer.text(offset)}")
    if not show_data and buffer.scope() != usual_scope:
        arguments.append(f"scope={quote(buffer.scope())}")
    if buffer.data_alignment != 64:
        arguments.append(f"align={buffer.data_alignment}")
    if has_factor:
        arguments.append(f"offset_factor={buffer.offset_factor}")
    name = names.define(buffer, buffer.name or "buffer", free=free)
    if not show_data:
        names.alias(buffer.data, f"{name}.data", free=free)
    if own_offset and isinstance(offset, Var):
        names.alias(offset, f"{name}.elem_offset", free=free)
    return printer.marked(name, buffer), ", ".join(arguments)


@spell.register
def _buffer(buffer: Buffer, printer: Printer) -> Text:
    if name := printer.names.get(buffer):
        return Text(name)
    at_top = not any(map(printer.names.is_local, tir.variables_in(buffer)))
    name, description = define_buffer(printer, buffer, free=at_top)
    declaration = f"{name} = {tir_call(printer, 'Buffer', description)}"
    (printer.declarations.append if at_top else printer.line)(declaration)
    return Text(name)


def element(printer: Printer, buffer: Buffer, indices: Iterable[str]) -> str:
    return f"{printer.text(buffer)}[{', '.join(indices) or '()'}]"


@spell.register
def _load(load: tir.BufferLoad, printer: Printer) -> Text:
    if load.predicate is None:
        return Text(element(printer, load.buffer, printer.texts(load.indices)))
    method, indices = f"{printer.text(load.buffer)}.vload", printer.text(load.indices)
    return Text(call(method, indices, predicate=printer.text(load.predicate)))


def bounds(printer: Printer, start: PrimExpr, extent: PrimExpr) -> list[str] | None:
    """Give the arguments of a `range` from which the parser gets this start and extent back."""
    if start.dtype is not extent.dtype or not start.dtype.is_integer or start.dtype.lanes > 1:
        return None
    if op.is_constant(start, 0):
        return [printer.text(extent)]
    for stop in (simplify_index(start + extent), start + extent):
        if structural_equal(values.as_range((start, stop)).extent, extent):
            return printer.texts((start, stop))
    return None


def _exact(printer: Printer, interval: Range) -> str:
    return tir_call(printer, "min_extent", *printer.texts((interval.min, interval.extent)))


def domain_text(printer: Printer, domain: Range) -> str:
    limits = bounds(printer, domain.min, domain.extent)
    if limits is None:
        return _exact(printer, domain)
    return limits[0] if len(limits) == 1 else f"({', '.join(limits)})"


@spell.register
def _range(interval: Range, printer: Printer) -> Text:
    start, extent = interval.min, interval.extent
    if start.dtype is extent.dtype and start.dtype.is_integer:
        if structural_equal(Range(start, stop := interval.end), interval):
            return Text(tir_call(printer, "Range", *printer.texts((start, stop))))
    return Text(_exact(printer, interval))


def _slice(printer: Printer, interval: Range, *, points: bool) -> str:
    start, extent = interval.min, interval.extent
    if points and op.is_constant(extent, 1) and start.dtype is extent.dtype:
        return printer.text(start)
    limits = bounds(printer, start, extent)
    if limits is None:
        return _exact(printer, interval)
    return ":".join(limits if len(limits) == 2 else [printer.text(start), *limits])


def region_text(printer: Printer, region: tir.BufferRegion, *, points: bool = True) -> str:
    """Format a region. With `points`, one of a single element looks like that element."""
    parts = [_slice(printer, interval, points=points) for interval in region.region]
    return printer.marked(element(printer, region.buffer, parts), region)


@spell.register
def _region(region: tir.BufferRegion, printer: Printer) -> Text:
    is_point = all(op.is_constant(interval.extent, 1) for interval in region.region)
    return Text(region_text(printer, region, points=not is_point))


@spell.register
def _iterator(iterator: tir.IterVar, printer: Printer) -> Text:
    domain: Any = iterator.dom
    parts = iterator.var, domain, values.ITERATOR_TYPES[iterator.iter_type], iterator.thread_tag
    return Text(tir_call(printer, "iter_var", *printer.texts(parts)))
