"""Carrying the user's names for values through passes, for the profiler to show.

A pass need not know of them. What a mutator emits while it visits a binding takes that binding's
names, and a binding that vanishes, as into a fused kernel, leaves its names to one that used it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..node import Node
from ..traversal import deep_recursion, rewrite
from .expr import Binding, Call, Expr, Function, Id, If, Loop, SeqExpr, Tuple, TupleGetItem, Var

__all__ = ["with_origins_of"]


@deep_recursion()
def with_origins_of(old: Function, new: Function) -> Function:
    """Give what a pass made of a function, with the names of the bindings that it removed."""
    before, after = ({each.var.vid: each for each in _bindings(f)} for f in (old, new))
    inheritors: dict[str, list[Id]] = {}
    for vid, binding in after.items():
        for name in () if vid in before else binding.source_names:
            inheritors.setdefault(name, []).append(vid)

    places = {vid: place for place, vid in enumerate(before)}
    unclaimed: dict[Id, Binding] = {}
    names = {vid: (before.get(vid) or each).source_names for vid, each in after.items()}
    for vid, binding in before.items():
        successors = [vid] * (vid in after)
        successors += inheritors.get(binding.source_names[-1], ()) if binding.source_names else ()
        if not successors:
            unclaimed[vid] = binding
        elif unclaimed and (
            absorbed := sorted(_claimed(binding, unclaimed), key=places.__getitem__)
        ):
            gained = [name for each in absorbed for name in before[each].source_names]
            for each in successors:
                names[each] = tuple(dict.fromkeys([*gained, *names[each]]))

    changed = {vid for vid, each in after.items() if names[vid] != each.source_names}

    def named(node: Node) -> Node | None:
        if isinstance(node, Binding) and node.var.vid in changed:
            return node.replace(origins=names[node.var.vid])
        return None

    return rewrite(new, named, before=_without_bindings) if changed else new


def _without_bindings(node: Node) -> Node | None:
    return node if isinstance(node, Call | Var | Tuple | TupleGetItem) else None


def _bindings(node: Node) -> Iterator[Binding]:
    if isinstance(node, SeqExpr):
        for binding in node.bindings:
            yield from _bindings(binding.value)
            yield binding
    elif isinstance(node, Function | If | Loop):
        for child in node.children():
            yield from _bindings(child)


def _claimed(user: Binding, unclaimed: dict[Id, Binding]) -> Iterator[Id]:
    """Take out the bindings that a value came from, however indirectly."""
    pending: list[Expr] = [user.value]
    while pending:
        match pending.pop():
            case Var(vid=vid) if vid in unclaimed:
                pending.append(unclaimed.pop(vid).value)
                yield vid
            case Call(args=operands) | Tuple(fields=operands):
                pending += operands
            case TupleGetItem(tuple_value=whole):
                pending.append(whole)
