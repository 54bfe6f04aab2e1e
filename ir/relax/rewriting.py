"""Replacing what patterns match: tables of rules, and the mutator that applies one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..error import InvalidTypeError
from ..expr import BaseFunc, Op
from ..module import IRModule
from ..node import Node
from ..traversal import find, rewrite
from .analysis import remove_all_unused
from .expr import Call, Expr, Function, Id, If, Loop, Var, VarBinding, as_relax, is_leaf
from .locality import with_exact_outputs
from .patterns import DFPattern, Match, Root
from .writes import OrderedMutator, Writes

__all__ = ["RuleRewriter", "Rules", "rewrite_call"]

Rewriter = Callable[[Any, dict[DFPattern, Any]], Any]
Replacement = Callable[[Any, Any, Match], Expr | None]
"""From the rewriter, a value and its match, gives a value of the same type, or None to decline."""


class Rules:
    """A table of patterns and their replacements. The first that does not decline is applied."""

    def __init__(self, *rules: tuple[DFPattern, Replacement]) -> None:
        self._rules = rules
        self._by_root: dict[Root, list[tuple[DFPattern, Replacement]]] = {}

    def apply(self, rewriter: object, value: Expr, start: Match) -> Expr | None:
        root = value.op if isinstance(value, Call) and isinstance(value.op, Op) else type(value)
        if root not in self._by_root:
            self._by_root[root] = [rule for rule in self._rules if rule[0].admits(root)]
        for pattern, replacement in self._by_root[root]:
            for match in pattern.matches(value, start):
                if (result := replacement(rewriter, value, match)) is not None:
                    return result
        return None


class RuleRewriter(OrderedMutator):
    """Applies rules once to each binding of a function, in order, and never across a write."""

    current: Var
    """The variable whose value is being matched."""

    def __init__(
        self, rules: Rules, function: Function, module: IRModule | None, writes: Writes
    ) -> None:
        super().__init__(module, writes)
        self._rules, self._function, self._module = rules, function, module
        self._start = Match(self.lookup_binding, lambda var: self._mentions[var.vid] - 1)

    @cached_property
    def _mentions(self) -> Counter[Id]:
        return Counter(var.vid for var in find(self._function, Var))

    def run(self) -> Function:
        """Give the rewritten function, without the bindings that are no longer used."""
        result: Function = self.visit_expr(self._function)
        if result is self._function:
            return result
        # A match may reach into an earlier dataflow block, and use one of its local variables.
        return with_exact_outputs(remove_all_unused(result, self._module))

    def may_replace(self, binding: VarBinding) -> bool:
        return True

    def visit_var_binding_(self, binding: VarBinding) -> None:
        value = self.visit_expr(binding.value)
        if not isinstance(value, Var | If | Loop | BaseFunc) and self.may_replace(binding):
            self.current = binding.var
            if (result := self._rules.apply(self, value, self._start)) is not None:
                if not is_leaf(result) or self.writes.may_alias(binding.var, result):
                    value = result
        self.re_emit_binding(binding, value)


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

    def replacement(_: RuleRewriter, value: Expr, match: Match) -> Expr | None:
        result = rewriter(value, match.expressions())
        if result is None:
            raise InvalidTypeError(
                "a rewriter must return an expression, not None\n"
                "To leave a match alone, return the first argument."
            )
        return None if result is value else _with_variables(as_relax(result), match)

    return RuleRewriter(Rules((pattern, replacement)), func, mod, Writes(mod, func)).run()


def _with_variables(result: Expr, match: Match) -> Expr:
    """Use the variable of each matched value that a result holds, so as not to compute it again."""
    names: dict[Node, Var] = {match.value_of(var): var for var in match.inner_variables()}
    return rewrite(result, before=names.get) if names else result
