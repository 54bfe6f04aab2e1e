"""Relax's bindings and functions as lines."""

from __future__ import annotations

from ... import relax
from ...relax import Expr, Var
from ...relax.relations import without_value
from .core import Printer, call, write
from .layout import quote
from .names import identifier
from .relax_values import relax_call, value_text

__all__: list[str] = []


@write.register
def _fragment(
    node: relax.Binding | relax.BindingBlock | relax.SeqExpr | relax.If | relax.Loop,
    printer: Printer,
    name: str | None = None,
) -> None:
    match node:
        case relax.Binding():
            _binding(printer, node)
        case relax.BindingBlock():
            _block(printer, node)
        case relax.If():
            _branches(printer, node, "")
        case relax.Loop():
            _loop(printer, node, "")
        case _:
            _sequence(printer, node, "")
    printer.declare_at(0)
    printer.imports.clear()


@write.register
def _global_function(function: relax.Function, printer: Printer, name: str | None = None) -> None:
    symbol = function.get_attr("global_symbol")
    if name is None:
        name = spelled = identifier(printer.options.name or str(symbol or "main"))
    else:
        spelled = printer.members[name]
    options = {
        "private": "True" if symbol is None else None,
        "name": quote(name) if name != spelled else None,
    }
    printer.uses_module = False
    top = _function(printer, function, spelled, options, symbol=name)
    if printer.uses_module:
        printer.declarations.append(f"cls = {printer.module_name}")
    # Sizes are declared once, for the branches and the local functions too.
    with printer.indented():
        printer.declare_at(top)


def _function(
    printer: Printer,
    function: relax.Function,
    name: str,
    options: dict[str, str | None],
    symbol: str | None = None,
) -> int:
    """Write a function, and give the place of its body's first line."""
    options = {"pure": None if function.is_pure else "False", **options}
    decorator = printer.qualified("relax", "function")
    printer.line(f"@{call(decorator, **options) if any(options.values()) else decorator}")
    with printer.names.scope():
        printer.in_signature = symbol is not None
        params = ", ".join(_annotated(printer, param) for param in function.params)
        declared = function.ret_struct_info
        result = "" if declared is None else f" -> {printer.text(declared)}"
        printer.in_signature = False
        printer.line(f"def {name}({params}){result}:", function)
        top = len(printer.lines)
        with printer.indented():
            attributes = function.attrs
            if symbol and function.get_attr("global_symbol") == symbol:
                attributes = attributes.without("global_symbol")
            if attributes:
                printer.line(relax_call(printer, "func_attr", printer.text(attributes)))
            _sequence(printer, function.body, "return ")
    return top


def _defined(printer: Printer, var: Var) -> str:
    return printer.marked(printer.names.define(var, var.name_hint), var)


def _annotated(printer: Printer, var: Var) -> str:
    annotation = "" if var.struct_info is None else f": {printer.text(var.struct_info)}"
    return _defined(printer, var) + annotation


def _sequence(printer: Printer, sequence: relax.SeqExpr, ending: str) -> None:
    for block in sequence.blocks:
        _block(printer, block)
    _result(printer, sequence.body, ending)


def _result(printer: Printer, value: Expr, ending: str) -> None:
    if isinstance(value, relax.If):
        _branches(printer, value, ending)
    elif isinstance(value, relax.Loop):
        _loop(printer, value, ending)
    elif isinstance(value, relax.SeqExpr):
        _sequence(printer, value, ending)
    else:
        printer.line(ending + value_text(printer, value))


def _branches(printer: Printer, choice: relax.If, ending: str) -> None:
    printer.line(f"if {printer.text(choice.cond)}:", choice)
    with printer.indented():
        _sequence(printer, choice.true_branch, ending)
    printer.line("else:")
    with printer.indented():
        _sequence(printer, choice.false_branch, ending)


def _loop(printer: Printer, loop: relax.Loop, ending: str) -> None:
    count = "None" if loop.count is None else value_text(printer, loop.count)
    initial = f"[{', '.join(value_text(printer, each) for each in loop.initial)}]"
    types = [var.struct_info for var in loop.carried]
    is_implied = types == [without_value(each.struct_info) for each in loop.initial]
    header = relax_call(
        printer, "loop", count, initial, types=None if is_implied else printer.text(types)
    )
    with printer.names.scope():
        counter = printer.marked(
            printer.names.define(loop.counter, loop.counter.name), loop.counter
        )
        names = [counter, *(_defined(printer, var) for var in loop.carried)]
        printer.line(f"for {', '.join(names)} in {header}:", loop)
        if loop.condition is not None:
            with printer.indented():
                for block in loop.condition.blocks:
                    _block(printer, block)
                printer.line(f"if not {printer.text(loop.condition.body)}:")
                with printer.indented():
                    printer.line("break")
        with printer.indented():
            _sequence(printer, loop.body, ending)


def _block(printer: Printer, block: relax.BindingBlock) -> None:
    is_dataflow = isinstance(block, relax.DataflowBlock)
    if is_dataflow:
        printer.line(f"with {relax_call(printer, 'dataflow')}:", block)
    printer.depth += is_dataflow  # It opens no scope of names, since its outputs are used after it.
    for binding in block.bindings:
        _binding(printer, binding)
    if is_dataflow:
        outputs = [each.var for each in block.bindings if type(each.var) is not relax.DataflowVar]
        printer.line(relax_call(printer, "output", *printer.texts(outputs)))
    printer.depth -= is_dataflow


def _binding(printer: Printer, binding: relax.Binding) -> None:
    var, value = binding.var, binding.value
    if isinstance(binding, relax.MatchCast):
        parts = value_text(printer, value), printer.text(binding.struct_info)
        text = relax_call(printer, "match_cast", *parts)
    elif isinstance(value, relax.Function):
        _function(printer, value, _defined(printer, var), {})
        return
    elif isinstance(value, relax.If | relax.Loop | relax.SeqExpr):
        _result(printer, value, f"{_annotated(printer, var)} = ")
        return
    else:
        text = value_text(printer, value)
    states_type = relax.is_call(
        value, "relax.call_tir", "relax.call_tir_inplace", "relax.call_dps_packed"
    )
    is_plain = states_type and getattr(value, "sinfo_args", None) == (var.struct_info,)
    printer.line(f"{(_defined if is_plain else _annotated)(printer, var)} = {text}", binding)
