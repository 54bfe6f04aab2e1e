"""What the two fusion passes share: making a function of some bindings, and naming it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...ir import relax, tir
from ...ir.dtype import INT64
from ...ir.node import Node
from ...ir.relax import Binding, Constant, Expr, Var
from ...ir.relax.analysis import mentioned
from ...ir.relax.relations import definable_sizes, with_sizes
from ...ir.traversal import rewrite, walk

__all__ = ["fused_name", "outlined", "outside_fusion"]

_LONGEST_NAME = 80


def outlined(
    bindings: Sequence[Binding], outputs: Sequence[Var], stays_inside: Callable[[Constant], bool]
) -> tuple[relax.Function, tuple[Expr, ...]]:
    """Make a `Primitive` function of some pure bindings, and list the arguments to call it with.

    It gives the one output, or a tuple of several. Sizes that no argument fixes come last, as a
    shape, after any scalars of other dtypes. A constant is an argument unless it `stays_inside`.
    """
    bound = {binding.var for binding in bindings}
    operands = (
        each
        for binding in bindings
        for each in walk(binding.value, lambda node: not isinstance(node, relax.StructInfo))
        if (not stays_inside(each) if isinstance(each, Constant) else isinstance(each, Var))
    )
    arguments: list[Any] = [each for each in dict.fromkeys(operands) if each not in bound]
    block: relax.BindingBlock = relax.DataflowBlock(tuple(bindings))
    sizes = {
        size: size.renamed(size.name) for size in mentioned(block) if isinstance(size, tir.Var)
    }
    defined = set(definable_sizes(*(each.struct_info for each in arguments)))
    others = [size for size in sizes if size not in defined]
    arguments += (relax.PrimValue(scalar) for scalar in others if scalar.dtype != INT64)
    if shape := tuple(size for size in others if size.dtype == INT64):
        arguments.append(relax.ShapeExpr(shape))

    def copy(old: Expr, kind: type[Var]) -> Var:
        name = "tir_vars" if isinstance(old, relax.ShapeExpr) else getattr(old, "name", "constant")
        return kind(name, with_sizes(old.struct_info, sizes))

    copies = {each: copy(each, Var) for each in (*arguments, *outputs)}
    copies |= {var: copy(var, relax.DataflowVar) for var in bound.difference(outputs)}

    def renamed(node: Any) -> Node | None:
        if isinstance(node, tir.PrimExpr):
            return tir.substitute(node, sizes)
        return copies.get(node) if isinstance(node, Var | Constant) else None

    results = tuple(copies[each] for each in outputs)
    result = results[0] if len(results) == 1 else relax.Tuple(results)
    body = relax.SeqExpr((rewrite(block, before=renamed),), result, result.struct_info)
    params = tuple(copies[each] for each in arguments)
    function = relax.Function(params, body, result.struct_info).with_attr("Primitive", 1)
    return function, tuple(arguments)


def fused_name(parts: Iterable[str]) -> str:
    return "_".join(("fused", *parts))[:_LONGEST_NAME]


def outside_fusion(*marks: str) -> Callable[[Node], Node | None]:
    """Give the `before` of a `rewrite` that enters no call, type or function that is marked.

    Functions that are fused already, or not to be optimized, count as marked.
    """
    marks += ("Primitive", "Codegen", "SkipOptimization")

    def skipped(node: Node) -> Node | None:
        is_marked = isinstance(node, relax.Function) and any(map(node.has_nonzero_attr, marks))
        return node if is_marked or isinstance(node, relax.Call | relax.StructInfo) else None

    return skipped
