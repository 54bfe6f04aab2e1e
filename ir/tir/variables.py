"""Finding and replacing variables and buffers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any, TypeVar

from ..node import Node, Symbol
from ..traversal import find, rewrite, summary, walk
from . import op
from .buffer import Buffer, BufferLoad
from .expr import Call, PrimExpr, Var
from .intrinsics import INTRINSICS
from .stmt import Block

__all__ = [
    "defined_symbols",
    "free_variables",
    "has_effect",
    "reads_memory",
    "substitute",
    "uses_any",
    "variables_in",
    "with_fresh_definitions",
]

NodeType = TypeVar("NodeType", bound=Node)

_PURE, _READS, _HAS_EFFECT = range(3)


def variables_in(root: Node) -> Iterator[Var]:
    """Yield each use or definition of a variable, those in the buffers' descriptions too."""
    seen: set[Buffer] = set()
    stack = [root]
    while stack:  # `walk` once more, since passes come here all the time.
        current = stack.pop()
        if children := current.child_nodes:
            stack += children[::-1]
        elif isinstance(current, Var):
            yield current
        elif isinstance(current, Buffer) and current not in seen:
            seen.add(current)
            for part in current.parts():
                yield from variables_in(part)


def uses_any(root: Node, variables: Container[Var]) -> bool:
    """Tell whether any of the variables appears. Pass a set or a dict: lists compare with `==`."""
    return any(variable in variables for variable in variables_in(root))


def defined_symbols(root: Node) -> Iterator[Symbol]:
    """Yield the variables and buffers that the tree itself defines, outer ones first."""
    for current in walk(root):
        for name in current.structure if current.binders else ():
            if name in current.binders:
                field = getattr(current, name)
                if isinstance(field, Symbol):
                    yield field
                else:
                    yield from field.values() if isinstance(field, Mapping) else field


def free_variables(root: Node) -> list[Var]:
    """List the scalar variables that the tree uses but does not define, as they first appear."""
    defined = set(defined_symbols(root))
    used = dict.fromkeys(variables_in(root))
    return [variable for variable in used if variable not in defined and variable.dtype != "handle"]


def has_effect(root: Node) -> bool:
    """Tell whether an expression makes a call that must not be dropped, moved or repeated."""
    return summary(root, "_purity", _purity) == _HAS_EFFECT


def reads_memory(root: Node) -> bool:
    """Tell whether an expression's value can change while its variables stay the same."""
    return summary(root, "_purity", _purity) != _PURE


def _purity(node: Node, parts: list[int]) -> int:
    if isinstance(node, Call):
        intrinsic = INTRINSICS.get(node.intrinsic or "")
        if intrinsic is None or not intrinsic.pure:
            return _HAS_EFFECT
    reads = isinstance(node, BufferLoad) or (isinstance(node, Var) and node.dtype == "handle")
    return max([_READS if reads else _PURE, *parts])


def substitute(node: NodeType, vmap: Mapping[Any, Any]) -> NodeType:
    """Put values in the place of variables, and buffers in the place of buffers, all at once.

    A value is cast to its variable's element type. Another variable of that type takes over the
    definition too. A buffer whose description changes becomes one new buffer.
    """
    if not vmap:
        return node
    replacements: dict[Node, Node] = {}
    for key, value in vmap.items():
        old = key if isinstance(key, Symbol) else key.as_expr()
        if isinstance(old, Var) and old.dtype != "handle":
            lanes = value.dtype.lanes if isinstance(value, PrimExpr) else 1
            value = op.cast(value, old.dtype.with_lanes(max(lanes, old.dtype.lanes)))
        replacements[old] = value

    def replace(current: Node) -> Node | None:
        if not isinstance(current, Symbol):
            return None
        if current not in replacements and isinstance(current, Buffer):
            replacements[current] = current.map_parts(lambda part: rewrite(part, before=replace))
        return replacements.get(current, current)

    return rewrite(node, before=replace, once=True)


def with_fresh_definitions(root: NodeType) -> NodeType:
    """Copy a statement so that the copy defines variables and buffers of its own.

    Each is defined once in a function, so use this whenever a statement is duplicated.
    """
    symbols = list(defined_symbols(root))
    fresh: dict[Symbol, Symbol] = {
        symbol: symbol.renamed(symbol.name) for symbol in symbols if isinstance(symbol, Var)
    }
    for block in find(root, Block):
        for buffer in block.alloc_buffers:
            fresh[buffer.data] = buffer.data.renamed(buffer.data.name)
        for match in block.match_buffers:
            fresh[match.buffer.data] = match.buffer.data.renamed(match.buffer.data.name)
    for symbol in symbols:
        if isinstance(symbol, Buffer):
            fresh[symbol] = symbol.map_parts(lambda part: substitute(part, fresh)).replace()
    return substitute(root, fresh)
