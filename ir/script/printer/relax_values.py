"""Relax's types and expressions as text."""

from __future__ import annotations

import base64
import keyword
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import relax, services, tir
from ...dtype import INT64, DataType
from ...expr import GlobalVar, Op
from ...relax import Call, Expr
from ..relax import language
from .core import Printer, call, spell
from .expressions import typed
from .layout import Text, quote

__all__ = ["relax_call", "value_text"]

_MOST_LITERALS = 32
_WITH_OUTPUTS = ("relax.call_tir", "relax.call_tir_inplace", "relax.call_dps_packed")
_ONE_ARGUMENT = ("relax.item", "relax.shape_of", "relax.tensor_to_shape", "relax.shape_to_tensor")


def relax_call(printer: Printer, name: str, /, *arguments: str, **keywords: str | None) -> str:
    return call(printer.qualified("relax", name), *arguments, **keywords)


def value_text(printer: Printer, value: Expr) -> str:
    """Format an expression inside a Relax function, where `cls` names the module."""
    if isinstance(value, GlobalVar) and value.name_hint in printer.members:
        printer.uses_module = True
        return printer.marked(f"cls.{printer.members[value.name_hint]}", value)
    return printer.text(value)


def _values(printer: Printer, values: Iterable[Expr]) -> list[str]:
    return [value_text(printer, value) for value in values]


def _parenthesized(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _size(printer: Printer, size: tir.PrimExpr) -> str:
    if isinstance(size, tir.IntImm) and size.dtype is INT64:
        return printer.marked(str(size.value), size)
    outer, printer.in_size = printer.in_size, True
    text = typed(printer, size, INT64)
    printer.in_size = outer
    is_literal = isinstance(size, tir.IntImm | tir.FloatImm)
    return text if is_literal else _deferred(printer, text)


def _deferred(printer: Printer, text: str) -> str:
    """Quote what Python would evaluate, in a signature, before its names exist."""
    if not printer.in_signature:
        return text
    return quote(text) if '"' in text else f'"{text}"'


def _sizes(printer: Printer, sizes: Iterable[tir.PrimExpr]) -> list[str]:
    return [_size(printer, size) for size in sizes]


def _type(printer: Printer, name: str, *arguments: str, **keywords: str | None) -> Text:
    return Text(relax_call(printer, name, *arguments, **keywords).removesuffix("()"))


@spell.register
def _object_type(held: relax.ObjectStructInfo, printer: Printer) -> Text:
    return _type(printer, "Object")


@spell.register
def _scalar_type(held: relax.PrimStructInfo, printer: Printer) -> Text:
    value = held.value
    dtype = [] if value is not None and value.dtype is held.dtype else [quote(held.dtype)]
    return _type(printer, "Prim", *dtype, value=None if value is None else _size(printer, value))


@spell.register
def _shape_type(held: relax.ShapeStructInfo, printer: Printer) -> Text:
    if held.values is None:
        return Text(relax_call(printer, "Shape", ndim=str(held.ndim)))
    return _type(printer, "Shape", f"[{', '.join(_sizes(printer, held.values))}]")


@spell.register
def _tensor_type(held: relax.TensorStructInfo, printer: Printer) -> Text:
    dtype = quote(held.dtype) if held.dtype else None
    if isinstance(held.shape, relax.ShapeExpr):
        return _type(printer, "Tensor", _parenthesized(_sizes(printer, held.shape)), dtype=dtype)
    if held.shape is None:
        return _type(printer, "Tensor", dtype=dtype, ndim=None if held.ndim < 0 else str(held.ndim))
    ndim = None if held.ndim == held.shape.struct_info.ndim else str(held.ndim)
    shape = _deferred(printer, printer.text(held.shape))
    return _type(printer, "Tensor", shape, dtype=dtype or '"void"', ndim=ndim)


@spell.register
def _tuple_type(held: relax.TupleStructInfo, printer: Printer) -> Text:
    return _type(printer, "Tuple", *printer.texts(held.fields))


@spell.register
def _function_type(held: relax.FuncStructInfo, printer: Printer) -> Text:
    if held == relax.FuncStructInfo.opaque_func():
        return _type(printer, "Callable")
    params = "None" if held.params is None else printer.tuple_text(held.params)
    return _type(printer, "Callable", params, printer.text(held.ret), str(bool(held.purity)))


@spell.register
def _variable(var: relax.Var, printer: Printer) -> Text:
    return Text(printer.names.get(var) or printer.names.define(var, var.name_hint, free=True))


@spell.register
def _shape(shape: relax.ShapeExpr, printer: Printer) -> Text:
    return Text(relax_call(printer, "shape", f"[{', '.join(_sizes(printer, shape))}]"))


@spell.register
def _scalar(scalar: relax.PrimValue, printer: Printer) -> Text:
    return Text(relax_call(printer, "prim_value", _size(printer, scalar.value)))


@spell.register
def _string(string: relax.StringImm, printer: Printer) -> Text:
    return Text(relax_call(printer, "str", quote(string.value)))


@spell.register
def _dtype(dtype: relax.DataTypeImm, printer: Printer) -> Text:
    return Text(relax_call(printer, "dtype", quote(dtype.value)))


@spell.register
def _extern(function: relax.ExternFunc, printer: Printer) -> Text:
    return Text(relax_call(printer, "ExternFunc", quote(function.global_symbol)))


@spell.register
def _tuple(value: relax.Tuple, printer: Printer) -> Text:
    fields = _values(printer, value.fields)
    return Text(_parenthesized(fields) if fields else relax_call(printer, "tuple"))


@spell.register
def _field(item: relax.TupleGetItem, printer: Printer) -> Text:
    whole = value_text(printer, item.tuple_value)
    if isinstance(item.tuple_value, relax.Tuple):  # Python would pick the field itself.
        return Text(relax_call(printer, "TupleGetItem", whole, str(item.index)))
    return Text(f"{whole}[{item.index}]")


@spell.register
def _constant(constant: relax.Constant, printer: Printer) -> Text:
    data, dtype = np.asarray(constant.data), DataType(constant.data.dtype)
    if data.size <= _MOST_LITERALS:
        literal = _literal(data, dtype)
        again = relax.const(literal, dtype).data
        # No literal can express a NaN's payload, or a shape such as (0, 3).
        if again.shape == data.shape and again.tobytes() == data.tobytes():
            return Text(relax_call(printer, "const", printer.text(literal), quote(dtype)))
    encoded = "..."
    if printer.options.show_meta or data.size <= _MOST_LITERALS:
        words = data.view(f"=u{data.itemsize}").astype(f"<u{data.itemsize}")
        encoded = f'"{base64.b64encode(words.tobytes()).decode()}"'
    return Text(relax_call(printer, "encoded_const", str(data.shape), quote(dtype), encoded))


def _literal(data: Any, dtype: DataType) -> Any:
    if data.ndim:
        return [_literal(row, dtype) for row in data]
    if not dtype.is_float:
        return data.item()
    value = float(data)
    roundings = (float(f"{value:.{digits}e}") for digits in range(17))
    return next((short for short in roundings if dtype.round(short) == value), value)


@spell.register
def _call(node: Call, printer: Printer) -> Text:
    if isinstance(node.op, Op):
        text = _builtin_call(node, node.op.name, printer) or _operator(node, node.op.name, printer)
    elif isinstance(node.op, relax.ExternFunc):
        text = None if node.attrs else _packed("call_packed", node, (node.op, *node.args), printer)
    elif node.attrs or node.sinfo_args:
        text = None
    else:
        text = call(value_text(printer, node.op), *_values(printer, node.args))
    return Text(
        text
        or relax_call(
            printer,
            "Call",
            quote(node.op.name) if isinstance(node.op, Op) else value_text(printer, node.op),
            _parenthesized(_values(printer, node.args)),
            attrs=printer.text(node.attrs) if node.attrs else None,
            sinfo_args=printer.tuple_text(node.sinfo_args) if node.sinfo_args else None,
        )
    )


def _callee(printer: Printer, callee: Expr) -> str:
    if isinstance(callee, relax.ExternFunc):
        return printer.marked(quote(callee.global_symbol), callee)
    return value_text(printer, callee)


def _packed(name: str, node: Call, parts: tuple[Expr, ...], printer: Printer) -> str:
    arguments = _callee(printer, parts[0]), *_values(printer, parts[1:])
    types = printer.tuple_text(node.sinfo_args) if node.sinfo_args else None
    return relax_call(printer, name, *arguments, sinfo_args=types)


def _builtin_call(node: Call, name: str, printer: Printer) -> str | None:
    if [*node.attrs] != ["inplace_indices"] * (name == "relax.call_tir_inplace"):
        return None
    short = name.removeprefix("relax.")
    match name, node.args, node.sinfo_args:
        case _, [callee, relax.Tuple(), *sizes], [result] if name in _WITH_OUTPUTS:
            is_kernel = short != "call_dps_packed"
            if len(sizes) > is_kernel:
                return None
            outputs = result.fields if isinstance(result, relax.TupleStructInfo) else ()
            return relax_call(
                printer,
                short,
                (value_text if is_kernel else _callee)(printer, callee),
                printer.text(node.args[1]),
                inplace_indices=printer.text(node.attrs.inplace_indices) if node.attrs else None,
                out_sinfo=printer.text(outputs if len(outputs) > 1 else result),
                tir_vars=printer.text(sizes[0]) if sizes else None,
            )
        case "relax.call_pure_packed", [_, *_], _:
            return _packed(short, node, node.args, printer)
        case "relax.print", [text, *shown], []:
            return relax_call(printer, short, *_values(printer, shown), format=printer.text(text))
        case "relax.assert_op", [condition, text, *shown], []:
            listed = [f"[{', '.join(_values(printer, shown))}]"] * bool(shown)
            arguments = printer.text(condition), *listed
            return relax_call(printer, short, *arguments, format=printer.text(text))
        case _, arguments, [] if (name, len(arguments)) == ("relax.null_value", 0) or (
            name in _ONE_ARGUMENT and len(arguments) == 1
        ):
            return relax_call(printer, short, *_values(printer, arguments))
    return None


def _operator(node: Call, name: str, printer: Printer) -> str | None:
    operators, short = services.operators.get(), name.removeprefix("relax.")
    parts = short.split(".")
    is_hidden = parts[0] in vars(language) or short == name or short.startswith("_")
    is_spellable = all(part.isidentifier() and not keyword.iskeyword(part) for part in parts)
    if name not in operators or is_hidden or not is_spellable or node.sinfo_args:
        return None
    operands = operators[name].operands
    if len(node.args) > len(operands):
        return None
    named = dict(zip(operands, _values(printer, node.args), strict=False))
    named |= {key: printer.text(value) for key, value in node.attrs.items()}
    positional = []
    for parameter in operators[name].signature.parameters.values():
        is_given = parameter.name in operands and parameter.name in named
        if not is_given or parameter.kind is parameter.KEYWORD_ONLY:
            break
        positional.append(named.pop(parameter.name))
    return relax_call(printer, short, *positional, **named)
