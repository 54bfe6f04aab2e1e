"""Loops and calls."""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir as llvm

from .kinds import (
    BOOLEAN,
    I64,
    INTEGER,
    POINTER,
    Code,
    Counter,
    Group,
    Operand,
    Pointer,
    Primitive,
    primitive,
)

__all__ = [
    "LOOPS",
    "SLOTS",
    "brief",
    "call_address",
    "call_function",
    "call_symbol",
    "claim",
    "distinct",
    "group",
    "inlined",
    "parallel",
    "parallel_if",
    "rolled",
    "symbol",
    "unrolled",
]

Function = TypeVar("Function", bound=Callable[..., Any])

SLOTS = Pointer(INTEGER.dtype)


def distinct(function: Function) -> Function:
    """Promise that what is written through one pointer parameter is reached through no other."""
    function.__dict__["is_distinct"] = True
    return function


def inlined(function: Function) -> Function:
    """Have a small function's body take the place of each call."""
    function.__dict__["is_inlined"] = True
    return function


def _counter(advice: str) -> Primitive:
    @primitive(Counter(advice))
    def count(code: Code, first: Operand, second: Operand | None = None) -> Any:
        start, stop = (I64(0), first.raw) if second is None else (first.raw, second.raw)
        state = code.on_stack(llvm.ArrayType(I64, 2))
        code.builder.store(start, state)
        code.builder.store(stop, code.element(state, I64(1)))
        return state

    return count


@primitive(Group((INTEGER, BOOLEAN)))
def _advance(code: Code, counter: Operand) -> Any:
    builder = code.builder
    current = builder.load(counter.raw, typ=I64)
    stop = builder.load(code.element(counter.raw, I64(1)), typ=I64)
    builder.store(builder.add(current, I64(1), flags=["nsw"]), counter.raw)
    return code.pack([current, builder.icmp_signed("<", current, stop)])


unrolled = _counter("llvm.loop.unroll.full")
rolled = _counter("llvm.loop.unroll.disable")
brief = _counter("llvm.loop.disable_nonforced")
"""For a few iterations, which would be over before the tests that vectorizing them needs."""

LOOPS: dict[Any, Primitive] = {
    # Unrolling a loop of unknown length doubles the time to compile it, for next to no gain.
    range: _counter("llvm.loop.unroll.runtime.disable"),
    "getiter": Primitive(lambda counter: counter, lambda code, counter: counter.raw),
    "iternext": _advance,
}


@primitive(lambda *items: Group(items))
def group(code: Code, *items: Operand) -> Any:
    """Pass several arguments as one, since CPython compiles a long call as a list."""
    return code.pack([item.raw for item in items])


@primitive(INTEGER)
def call_function(code: Code, function: Operand, *arguments: Operand) -> Any:
    """Call another function of the source."""
    callee = code.define(function.kind.value, [argument.kind for argument in arguments])
    return code.builder.call(callee, [argument.raw for argument in arguments])


@primitive(INTEGER)
def call_address(code: Code, address: Operand, *arguments: Operand) -> Any:
    """Call a C function of 64-bit integers and pointers."""
    signature = llvm.FunctionType(I64, [argument.raw.type for argument in arguments])
    callee = code.builder.inttoptr(address.raw, signature.as_pointer())
    return code.builder.call(callee, [argument.raw for argument in arguments])


@primitive(INTEGER)
def call_symbol(code: Code, name: Operand, *arguments: Operand) -> Any:
    """Call a C function of 64-bit integers and pointers, which the linker finds by name."""
    words = [
        code.builder.ptrtoint(each.raw, I64) if isinstance(each.kind, Pointer) else each.raw
        for each in arguments
    ]
    return code.call(name.kind.value, I64, *words)


@primitive(SLOTS)
def symbol(code: Code, name: Operand) -> Any:
    """Point at integers that the linker finds by name."""
    module, text = code.builder.module, name.kind.value
    variable = module.globals.get(text) or llvm.GlobalVariable(module, llvm.ArrayType(I64, 0), text)
    variable.type = POINTER
    return variable


@primitive(INTEGER)
def parallel(code: Code, *operands: Operand) -> Any:
    """Run `worker(slots, chunk, *shared)` on each thread, and give the status of a failed one.

    The operands are `worker, first, count, slots, *shared`. A worker runs the iterations
    `range(chunk[0], chunk[1])` for as long as `claim(chunk)` holds.
    """
    return code.call("tirjit.runtime.launch", I64, *_launch_arguments(code, *operands))


@primitive(INTEGER)
def parallel_if(code: Code, condition: Operand, *operands: Operand) -> Any:
    """Do as `parallel` does, but on this thread alone unless the condition holds."""
    arguments = _launch_arguments(code, *operands)
    shared, alone = (
        code.declare(f"tirjit.runtime.{name}", I64, *(each.type for each in arguments))
        for name in ("launch", "launch_alone")
    )
    return code.builder.call(code.builder.select(condition.raw, shared, alone), arguments)


def _launch_arguments(
    code: Code, worker: Operand, first: Operand, count: Operand, slots: Operand, *shared: Operand
) -> list[Any]:
    module = code.builder.module
    callee = code.define(worker.kind.value, [SLOTS, SLOTS, *(each.kind for each in shared)])
    values = code.pack([each.raw for each in shared])
    closure = code.on_stack(values.type)
    code.builder.store(values, closure, align=8)

    signature = llvm.FunctionType(I64, [POINTER] * 3)
    start = llvm.Function(module, signature, module.get_unique_name(f"{callee.name}.start"))
    start.linkage = "internal"
    start.attributes.add("nounwind")
    inside = llvm.IRBuilder(start.append_basic_block())
    received = inside.load(start.args[0], align=8, typ=values.type)
    arguments = [inside.extract_value(received, position) for position in range(len(shared))]
    inside.ret(inside.call(callee, [*start.args[1:], *arguments]))

    return [start, closure, first.raw, count.raw, slots.raw]


@primitive(BOOLEAN)
def claim(code: Code, chunk: Operand) -> Any:
    """Ask for more iterations of a parallel loop."""
    found = code.call("tirjit.runtime.claim", I64, chunk.raw)
    return code.builder.icmp_signed("!=", found, I64(0))
