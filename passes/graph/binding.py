"""Fixing parameters and sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...ir import relax, tir
from ...ir.error import InvalidTypeError, MissingNameError
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.relax.analysis import mentioned
from ...ir.transform import Pass, PassContext, PassInfo

__all__ = ["BindParams", "BindSymbolicVars", "graphs_named"]


def graphs_named(module: IRModule, name: str | None) -> dict[GlobalVar, relax.Function]:
    """Give the Relax function that has a name or a global symbol, or for None all of them."""
    graphs = module.functions_of(relax.Function)
    if name is None:
        return graphs
    key = relax.linked_function(relax.ExternFunc(name), module) or module.get_global_var(name)
    if key not in graphs:
        raise InvalidTypeError(f"`{name}` is not a Relax function")
    return {key: graphs[key]}


def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    """Put constants in the place of a function's parameters, given as variables or by name."""

    def transform(module: IRModule, context: PassContext) -> IRModule:
        for name, function in graphs_named(module, func_name).items():
            module[name] = relax.bind_params(function, params)
        return module

    return Pass(transform, PassInfo(0, "BindParams"))


def BindSymbolicVars(binding_map: Mapping[Any, Any], func_name: str | None = None) -> Pass:
    """Put values in the place of some sizes, in one function or in all that have them."""

    def transform(module: IRModule, context: PassContext) -> IRModule:
        unused = dict(binding_map)
        for name, function in graphs_named(module, func_name).items():
            sizes = {each for each in mentioned(function) if isinstance(each, tir.Var)}
            keys = {*sizes, *(size.name for size in sizes)}
            own = {key: value for key, value in binding_map.items() if key in keys}
            module[name] = relax.bind_symbolic_vars(function, own)
            unused = {key: value for key, value in unused.items() if key not in own}
        for key in unused:
            owner = "the module" if func_name is None else f"`{func_name}`"
            raise MissingNameError(f"{owner} has no size `{getattr(key, 'name', key)}`")
        return module

    return Pass(transform, PassInfo(1, "BindSymbolicVars"))
