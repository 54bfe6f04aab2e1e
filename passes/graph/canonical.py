"""One variable for each value."""

from __future__ import annotations

from collections import ChainMap
from typing import Any

from ...ir import relax, tir
from ...ir.module import IRModule
from ...ir.relax import Expr, MatchCast, VarBinding
from ...ir.relax.analysis import remove_all_unused
from ...ir.relax.locality import with_exact_outputs
from ...ir.relax.pattern_shorthands import is_tuple, is_tuple_get_item, wildcard
from ...ir.relax.patterns import Match, match_all
from ...ir.relax.relations import definable_sizes, size_pairs, size_values, with_sizes
from ...ir.relax.rewriting import Rules
from ...ir.transform import pass_factory
from .carried import with_fewer_carried
from .cleanup import simplified

__all__ = ["CanonicalizeBindings"]


@pass_factory(1)
def CanonicalizeBindings(module: IRModule) -> IRModule:
    """Use a value itself in the place of its other names.

    These go: aliases, names of constants, fields of known tuples, tuples that are
    packed again, and a `match_cast` that is sure to hold, with the sizes that it defines. The
    outputs of a dataflow block become those variables that are used outside it. A loop stops
    carrying a value that it never changes, or that nothing reads.
    """

    def canonical(function: relax.Function) -> relax.Function:
        function = _Canonicalizer(module).visit_expr(function)
        pruned = with_fewer_carried(function, module)
        if pruned is function:
            return with_exact_outputs(function)
        return canonical(remove_all_unused(_Canonicalizer(module).visit_expr(pruned), module))

    return simplified(module, canonical)


_packed, _whole = is_tuple(None), wildcard()


def _unpacked(_: object, repacked: Any, m: Match) -> Expr | None:
    """Give the tuple of which another holds all the fields, in order."""
    fields = [_whole[index] for index in range(len(repacked.fields))]
    found = next(match_all(fields, repacked.fields, m), None) if fields else None
    if found is None or len(found[_whole].struct_info.fields) != len(fields):
        return None
    return found.found[_whole]


_RULES = Rules(
    (is_tuple_get_item(_packed), lambda _, item, m: m.value(_packed).fields[item.index]),
    (_packed, _unpacked),
)


class _Canonicalizer(relax.PyExprMutator):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._sizes: ChainMap[tir.Var, tir.PrimExpr | None] = ChainMap()
        """The sizes in scope, with the values of those that are replaced."""
        self._is_any_replaced = False

    def visit_with_new_scope(self, expr: Expr, params: Any = None) -> Any:
        outer = self._sizes
        self._sizes = outer.new_child()
        self._define(*(param.struct_info for param in params or ()))
        result = super().visit_with_new_scope(expr, params)
        self._sizes = outer
        return result

    def visit_loop_(self, op: relax.Loop) -> Any:
        self._sizes[op.counter] = None
        return super().visit_loop_(op)

    def _define(self, *types: relax.StructInfo | None) -> None:
        for size in definable_sizes(*types):
            self._sizes.setdefault(size, None)

    def visit_prim_expr(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        if not self._is_any_replaced:
            return expr
        pairs = ((size, self._sizes.get(size)) for size in tir.variables_in(expr))
        return with_sizes(expr, {size: value for size, value in pairs if value is not None})

    def visit_var_binding_(self, binding: VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if (source := _RULES.apply(self, value, Match(self.lookup_binding))) is not None:
            value = source
        declared = self.visit_var_def(binding.var).struct_info
        is_name = isinstance(value, relax.Var | relax.Constant)
        if is_name and relax.is_base_of(declared, value.struct_info):
            self.set_var_remap(binding.var, value)
        else:
            self.re_emit_binding(binding, value)

    def visit_match_cast_(self, binding: MatchCast) -> None:
        value, wanted = self.visit_expr(binding.value), self.visit_struct_info(binding.struct_info)
        values = size_values(size_pairs(wanted, value.struct_info))
        found = {size: actual for size, actual in values.items() if size not in self._sizes}
        if relax.is_base_of(with_sizes(wanted, found), self.builder_.type_of(value)):
            self._sizes.update(found)
            self._is_any_replaced |= bool(found)
            self.visit_var_binding_(VarBinding(binding.var, binding.value, span=binding.span))
        else:
            super().visit_match_cast_(binding)
            self._define(wanted)
