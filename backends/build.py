"""The built-in back ends."""

from collections.abc import Callable
from dataclasses import replace

from ..ir.module import IRModule
from ..ir.target import Target
from ..ir.tir import PrimFunc
from .module import BuiltFunction, Module

__all__ = ["build_interpreted", "build_native", "link_runtimes"]


def build_native(module: IRModule, target: Target | None = None) -> Module:
    """Compile lowered PrimFuncs for this CPU, and the Relax functions that call them."""
    from .calling.native_kernel import NativeKernel  # `tirjit.nd` should not load the compiler.
    from .native import load_all
    from .native.emit import emit_source

    kernels = [
        (function.get_attr("global_symbol") or variable.name_hint, function)
        for variable, function in module.functions.items()
        if isinstance(function, PrimFunc)
    ]
    sources = {(name, function): emit_source(function, name) for name, function in kernels}
    load_all(source.text for source in sources.values())
    return _assembled(module, lambda name, each: NativeKernel(name, each, sources[name, each]))


def link_runtimes() -> None:
    """Link the native code that every model needs, which leaves it in the disk cache."""
    from .calling.builtins import compile_method
    from .calling.compiled.launch import launch
    from .graph.program import graph_runtime
    from .native.loader import heap_functions, pool_functions

    pool_functions()
    heap_functions()
    compile_method(launch)
    graph_runtime()


def build_interpreted(module: IRModule, target: Target | None = None) -> Module:
    """Give functions of any form to the interpreter, behind the same argument checks."""
    from .calling.interpreted_kernel import InterpretedKernel

    snapshot = module.clone()
    return _assembled(
        snapshot,
        lambda name, function: InterpretedKernel(name, function, snapshot),
        interpreted=True,
    )


def _assembled(
    module: IRModule, build: Callable[[str, PrimFunc], BuiltFunction], *, interpreted: bool = False
) -> Module:
    """Build each kernel, and give them under their names and their symbols."""
    by_name, by_symbol, marked = {}, {}, []
    for variable, function in module.functions.items():
        name = variable.name_hint
        if not isinstance(function, PrimFunc):
            continue
        symbol = function.get_attr("global_symbol")
        by_name[name] = build(symbol or name, function)
        if symbol:
            by_symbol[symbol] = by_name[name]
        if function.has_nonzero_attr("tir.is_entry_func"):
            marked.append(name)
    functions = {**by_symbol, **by_name}
    if len(by_name) < len(module.functions):
        from .graph.emit import emit_graphs, emit_interpreted
        from .graph.executable import Executable
        from .weights import all_shared

        graph = emit_interpreted(module) if interpreted else emit_graphs(module, by_name)
        constants = all_shared(graph.constants)
        return Executable(replace(graph, constants=tuple(constants)), functions)
    if marked:
        entry = marked[0]
    elif "main" not in functions and len(candidates := by_symbol or by_name) == 1:
        (entry,) = candidates
    else:
        entry = "main"
    if entry in functions:
        functions.setdefault("main", functions[entry])
    return Module(functions, entry)
