"""Replacing what a pattern matches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..error import InvalidTypeError
from ..expr import BaseFunc
from ..module import IRModule
from ..node import Node
from ..traversal import rewrite
from .analysis import remove_all_unused
from .expr import Expr, Function, If, Loop, Var, VarBinding, as_relax, is_leaf
from .locality import with_exact_outputs
from .patterns import DFPattern, Match
from .writes import OrderedMutator, Writes

__all__ = ["rewrite_call"]

Rewriter = Callable[[Any, dict[DFPattern, Any]], Any]


def rewrite_call(
    pattern: DFPattern, rewriter: Rewriter, func: Function, mod: IRModule | None = None
) -> Function:
    """Replace each value that matches by `rewriter(value, matches)`, and drop what is then unused.

    The rewriter declines by returning the value. Each binding is rewritten once, in order, so a
    match sees what became of the bindings before it. `mod` gives the types of global functions.
    """
    if not isinstance(func, Function):
        raise InvalidTypeError(
            f"`rewrite_call` takes a Relax function, not {type(func).__name__}\n"
            'Take one from a module with `mod["main"]`.'
        )
    result = _PatternRewriter(pattern, rewriter, mod, Writes(mod, func)).visit_expr(func)
    # A match may reach into an earlier dataflow block, and use one of its local variables.
    return func if result is func else with_exact_outputs(remove_all_unused(result, mod))


class _PatternRewriter(OrderedMutator):
    def __init__(
        self, pattern: DFPattern, rewriter: Rewriter, module: IRModule | None, writes: Writes
    ) -> None:
        super().__init__(module, writes)
        self._pattern, self._rewriter = pattern, rewriter

    def visit_var_binding_(self, binding: VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if not isinstance(value, Var | If | Loop | BaseFunc):
            result = self._rewritten(value)
            if not is_leaf(result) or self.writes.may_alias(binding.var, result):
                value = result
        self.re_emit_binding(binding, value)

    def _rewritten(self, value: Expr) -> Expr:
        for match in self._pattern.matches(value, Match(self.lookup_binding)):
            result = self._rewriter(value, match.expressions())
            if result is None:
                raise InvalidTypeError(
                    "a rewriter must return an expression, not None\n"
                    "To leave a match alone, return the first argument."
                )
            if result is not value:
                return _with_variables(as_relax(result), match)
        return value


def _with_variables(result: Expr, match: Match) -> Expr:
    """Use the variable of each matched value that a result holds, so as not to compute it again."""
    names: dict[Node, Var] = {match.value_of(var): var for var in match.inner_variables()}
    return rewrite(result, before=names.get) if names else result
