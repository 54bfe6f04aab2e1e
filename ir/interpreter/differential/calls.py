"""Which functions of a module one function calls."""

from ... import relax
from ...expr import BaseFunc, GlobalVar
from ...module import IRModule
from ...traversal import walk

__all__ = ["callees", "needed_by"]


def callees(function: BaseFunc, module: IRModule) -> list[str]:
    names = (
        relax.linked_function(node, module) if isinstance(node, relax.ExternFunc) else node
        for node in walk(function)
    )
    return [each.name_hint for each in names if isinstance(each, GlobalVar) and each in module]


def needed_by(function: BaseFunc, module: IRModule) -> dict[str, BaseFunc]:
    """Give the functions that one calls, directly or not."""
    found: dict[str, BaseFunc] = {}
    pending = callees(function, module)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = module[name]
            pending += callees(found[name], module)
    return found
