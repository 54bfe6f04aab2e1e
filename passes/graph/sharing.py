"""Leaving one of each kernel that is used, so that nothing is scheduled or compiled in vain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from ...ir import relax, tir
from ...ir.base import fingerprint
from ...ir.expr import GlobalVar, Op
from ...ir.module import IRModule
from ...ir.relax.analysis import callees, needed_by
from ...ir.relax.transform import with_calls_replaced
from ...ir.transform import pass_factory
from ...ir.traversal import walk

__all__ = ["OWN_NAMES", "ShareKernels", "with_only_needed"]

OWN_NAMES = "own_names"
"""The attribute of a `call_tir` that was redirected to an equal kernel. It pairs each name in that
kernel with the one in the kernel that the program calls, for the sake of errors."""


@pass_factory(0)
def ShareKernels(module: IRModule) -> IRModule:
    """Call the first of each set of equal kernels, and drop what no public function reaches."""
    graphs = module.functions_of(relax.Function)
    if not graphs:
        return module
    firsts: dict[str, GlobalVar] = {}

    @cache
    def twin_of(name: GlobalVar) -> tuple[GlobalVar, tuple[tuple[str, str], ...]]:
        first = firsts.setdefault(fingerprint(module[name].without_attr("global_symbol")), name)
        if first == name:
            return name, ()
        pairs = zip(_names(first, module[first]), _names(name, module[name]), strict=False)
        return first, tuple(dict.fromkeys(pair for pair in pairs if pair[0] != pair[1]))

    def redirected(call: relax.Call) -> relax.Call:
        if not relax.is_call(
            call, "relax.call_tir", "relax.call_tir_inplace", "relax.call_dps_packed"
        ):
            return call
        callee = call.args[0]
        is_named = isinstance(callee, GlobalVar | relax.ExternFunc)
        name = next(callees(callee, module), None) if is_named else None
        if name is None or not isinstance(module[name], tir.PrimFunc):
            return call
        first, names = twin_of(name)
        if first == callee:
            return call
        attrs = call.attrs.updated({OWN_NAMES: names}) if names else call.attrs.without(OWN_NAMES)
        op = call.op if "inplace_indices" in attrs else Op.get("relax.call_tir")
        operands = (first, *call.args[1:])
        changed = call.replace(op=op, args=operands, attrs=attrs)
        return changed.with_type(call.struct_info)

    result = with_calls_replaced(module, redirected)
    public = [name for name, function in graphs.items() if function.get_attr("global_symbol")]
    entries = [name for name in graphs if not public or name.name_hint == "main"]
    return with_only_needed(result, [*public, *entries])


def _names(name: GlobalVar, kernel: tir.PrimFunc) -> Iterator[str]:
    yield kernel.get_attr("global_symbol") or name.name_hint
    for node in walk(kernel):
        if isinstance(node, tir.Buffer | tir.Var):
            yield node.name


def with_only_needed(module: IRModule, entries: list[GlobalVar]) -> IRModule:
    """Drop the functions that no entry reaches."""
    needed = needed_by(module, *entries)
    return IRModule(
        {k: f for k, f in module.functions.items() if k.name_hint in needed}, module.attrs
    )
