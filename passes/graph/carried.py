"""A loop carries only the values that change and that are needed."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ...ir import relax
from ...ir.module import IRModule
from ...ir.relax import Expr, Function, Loop, Var
from ...ir.relax.analysis import mentioned, remove_all_unused
from ...ir.relax.writes import Writes
from ...ir.traversal import walk

__all__ = ["with_fewer_carried"]


def with_fewer_carried(function: Function, module: IRModule) -> Function:
    """Use the initial value for one that no iteration changes, and drop one that nothing reads."""
    fields: dict[Var, set[int]] = {}
    mentions: Counter[Var] = Counter()
    has_loops = False
    for node in walk(function):
        has_loops = has_loops or isinstance(node, Loop)
        if isinstance(node, Var):
            mentions[node] += 1
        elif isinstance(node, relax.TupleGetItem) and isinstance(whole := node.tuple_value, Var):
            fields.setdefault(whole, set()).add(node.index)
            mentions[whole] -= 1
    if not has_loops:
        return function
    # Field reads were subtracted, so a count of 1, the binding, means that only fields are read.
    read = {var: fields.get(var, set()) for var, count in mentions.items() if count == 1}
    pruned: Function = _Pruner(module, read, Writes(module, function)).visit_expr(function)
    return pruned


class _Pruner(relax.PyExprMutator):
    def __init__(self, module: IRModule, fields_read: dict[Var, set[int]], writes: Writes) -> None:
        super().__init__(module)
        self._module, self._fields_read, self._writes = module, fields_read, writes

    def visit_loop_binding_(self, binding: relax.VarBinding, loop: Loop) -> None:
        places = range(len(loop.carried))
        fixed = {k for k in places if loop.next_values[k] in (loop.carried[k], loop.initial[k])}
        # A tensor that is overwritten stays carried: the verifier forbids using its old name.
        fixed -= {k for k in fixed if self._writes.may_change(loop.initial[k])}
        kept, body = self._needed(loop, self._fields_read.get(binding.var, set(places)), fixed)
        if len(kept) == len(places):
            self.re_emit_binding(binding, self.visit_expr(loop))
            return
        last: list[Expr] = [self.visit_expr(each) for each in loop.initial]
        for place in fixed:
            self.set_var_remap(loop.carried[place], last[place])
        initial, carried = ([each[k] for k in kept] for each in (loop.initial, loop.carried))
        shorter = loop.replace(initial=initial, carried=carried, body=body)
        result = self.builder_.emit(self.visit_expr(shorter), binding.var.name)
        for field, place in enumerate(kept):
            last[place] = self.builder_.emit(result[field], loop.carried[place].name)
        self.re_emit_binding(binding, relax.Tuple(tuple(last)))

    def _needed(self, loop: Loop, read: set[int], fixed: set[int]) -> tuple[list[int], Any]:
        """Give the places of the values to carry, and the body that gives just those."""
        kept, used = sorted(read - fixed), set(mentioned(loop.condition or relax.Tuple(())))
        while len(kept) < len(loop.carried):
            values = relax.Tuple(tuple(loop.next_values[place] for place in kept))
            body = remove_all_unused(loop.body.replace(body=values), self._module)
            used.update(mentioned(body))
            more = {place for place, var in enumerate(loop.carried) if var in used} - fixed
            if more.issubset(kept):
                return kept, body
            kept = sorted(more.union(kept))
        return kept, loop.body
