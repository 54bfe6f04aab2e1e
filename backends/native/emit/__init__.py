"""A lowered PrimFunc as a module of Python source."""

from ....ir import tir
from ....ir.dtype import INT64
from ....ir.tir.variables import variables_in
from ....ir.traversal import deep_recursion
from ..source import HEADER_SLOTS, KernelSource
from .expressions import Binding, Expressions
from .statements import Statements
from .text import Text
from .writer import Writer

__all__ = ["emit_source"]


@deep_recursion()
def emit_source(function: tir.PrimFunc, name: str) -> KernelSource:
    """Write `name` as a function of pointers and scalars, and `kernel`, which unpacks its slots."""
    writer = Writer()
    expressions = Expressions(writer, function)
    statements = Statements(expressions, function)

    buffers = {buffer.data: buffer for buffer in function.buffer_map.values()}
    parameters = [
        function.buffer_map[each].data if each in function.buffer_map else each
        for each in function.params
    ]
    described = (variable for buffer in buffers.values() for variable in variables_in(buffer))
    sizes = dict.fromkeys(variable for variable in described if variable not in buffers)
    sizes.update(dict.fromkeys(expressions.array_sizes.values()))
    variables = {
        writer.names.fresh(each.name): each for each in dict.fromkeys([*parameters, *sizes])
    }
    for identifier, variable in variables.items():
        if variable in buffers:
            held = buffers[variable].dtype.element
        else:
            held = INT64 if variable in sizes else expressions.held_dtype(variable)
        expressions.bindings[variable] = Binding(identifier, held)
    expressions.accesses.counters.update(dict.fromkeys(sizes))

    with statements.outlined(name) as body:
        statements.emit(function.body)

    used = (variable for identifier, variable in variables.items() if identifier in body.captured)
    inputs = tuple(dict.fromkeys([*parameters, *used]))
    externs = list(expressions.externs.values())
    for slot, variable in enumerate(inputs, start=HEADER_SLOTS):
        identifier, held = expressions.bindings[variable]
        if identifier in body.captured:
            value = Text(f"slots[{slot}]", reads_memory=True)
            if variable.dtype == "handle":
                value = writer.call("pointer", value, expressions.dtype(held))
            else:
                value = expressions.from_slot(value, held)
            writer.line(f"{identifier} = {value}")
    for slot, extern in enumerate(externs, start=HEADER_SLOTS + len(inputs)):
        writer.line(f"{extern.variable} = slots[{slot}]")
    status = writer.invocation(body.name, *map(Text, ["slots", *body.captured]))
    writer.line(f"return max({status}, 0)" if expressions.has_returned else f"return {status}")
    writer.define(["slots"])

    return KernelSource(
        text=writer.module(f"The kernel {name}, as tirjit wrote it."),
        inputs=inputs,
        externs=tuple(extern.name for extern in externs),
        extern_signatures=tuple(extern.signature for extern in externs),
        written=frozenset(expressions.accesses.written.intersection(inputs)),
        failures=tuple(writer.failures),
        array_sizes=tuple(pair for pair in expressions.array_sizes.items() if pair[1] in inputs),
    )
