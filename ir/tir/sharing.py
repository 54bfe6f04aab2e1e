"""Naming the large values that an expression uses more than once.

Python code that reuses a value, as `x = x * (1 - x)` does, builds a graph that doubles with each
step when it is read as a tree, and passes read trees. So wherever expressions enter a program,
such a value is bound by a `Let`, and no pass needs to know of sharing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, TypeVar

from ..dtype import INT32, INT64
from ..node import Node, Symbol
from ..traversal import deep_recursion, post_order, with_children
from . import op
from .buffer import BufferLoad
from .expr import And, BinaryExpr, Call, Cast, Let, Not, Or, PrimExpr, Select, Var
from .limits import DEEPEST_NODE, MOST_NODES, measure
from .stmt import Allocate, BlockRealize, BufferStore, For, Stmt
from .variables import has_effect

__all__ = ["with_shared_values_named"]

NodeType = TypeVar("NodeType", bound=Node)

_LARGEST_REPEATED = 24
"""In nodes. A smaller value reads better in place, and LLVM computes it once all the same."""
_RUNAWAY = 8
"""A tree of this many times its distinct nodes is an iteration, and every step gets a name."""
_LARGEST_PLAIN_INDEX = 256
"""Up to this many nodes an index or a condition is left whole, since analyses read it."""
_ADDRESSING = ("address_of", "prefetch", "tvm_access_ptr", "checked_index")


def with_shared_values_named(
    root: NodeType, is_in_bounds: Callable[[BufferLoad], bool] = lambda load: False
) -> NodeType:
    """Give an equivalent statement or value whose tree is in proportion to its distinct nodes.

    A load leaves the conditions that guard it only if it is made anyway, or `is_in_bounds`.
    """
    if measure(root).nodes <= 2 * _LARGEST_REPEATED:
        return root
    with deep_recursion():
        named: NodeType = _Namer(is_in_bounds).visit(root)
    return named


def _is_plain(index: PrimExpr) -> bool:
    return measure(index).nodes <= _LARGEST_PLAIN_INDEX or index.dtype.lanes > 1


def _operands(node: Any) -> tuple[Any, ...]:
    """Give the children that a variable may stand for. They are all, or none."""
    match node:
        case BufferLoad() if all(map(_is_plain, node.indices)) or node.dtype.lanes > 1:
            return ()
        case Call() if node.intrinsic in _ADDRESSING:
            return ()
        case BinaryExpr() | Not() | Cast() | Select() | Let() | Call() | BufferLoad():
            children: tuple[Any, ...] = node.child_nodes
            return children
    return ()


def _large_and_shared(order: list[Node]) -> set[int]:
    uses = Counter(id(child) for node in order for child in _operands(node))
    sizes: dict[int, int] = {}
    found = set()
    largest = 3 if measure(order[-1]).nodes > _RUNAWAY * len(order) else _LARGEST_REPEATED
    for node in order:
        parts = _operands(node)
        size = 1 + sum(sizes[id(each)] for each in parts) if parts else measure(node).nodes
        if size > largest and uses[id(node)] > 1 and _can_be_named(node, size):
            found.add(id(node))
            size = 1
        sizes[id(node)] = size
    return found


def _can_be_named(node: Node, size: int) -> bool:
    if not isinstance(node, PrimExpr) or node.dtype.kind in ("handle", "void"):
        return False
    return not node.dtype.is_bool or size > _LARGEST_PLAIN_INDEX


class _Namer:
    """Finds the outermost values of a statement, and prepares each for `_Placement`."""

    def __init__(self, is_in_bounds: Callable[[BufferLoad], bool]) -> None:
        self.is_in_bounds = is_in_bounds
        # Each holds its keys' nodes, so that their ids stay tinheritors.
        self.visited: dict[int, tuple[Node, Node]] = {}
        self.prepared: dict[tuple[int, bool], tuple[Node, Node]] = {}

    def visit(self, node: Any) -> Any:
        size = measure(node)
        if size.nodes <= 2 * _LARGEST_REPEATED or size.depth > DEEPEST_NODE:
            return node
        if id(node) not in self.visited:
            self.visited[id(node)] = node, self._with_names(node)
        return self.visited[id(node)][1]

    def _with_names(self, node: Any) -> Any:
        match node:
            case For() | Allocate() | BlockRealize():  # Their expressions are index arithmetic.
                return node.map_children(lambda e: self.visit(e) if isinstance(e, Stmt) else e)
            case BufferStore():
                indices = [e if _is_plain(e) else self._value(e, exact=True) for e in node.indices]
                mask = () if node.predicate is None else (self.visit(node.predicate),)
                return with_children(node, [node.buffer, self.visit(node.value), *indices, *mask])
            case Stmt():
                return node.map_children(self.visit)
            case PrimExpr():
                return self._value(node, exact=False)
        return node

    def _value(self, expr: PrimExpr, exact: bool) -> PrimExpr:
        if has_effect(expr):  # Nothing may move past an effect.
            is_open = _operands(expr) and not exact and not isinstance(expr, BufferLoad)
            return expr.map_children(self.visit) if is_open else expr
        order = list(post_order(expr))
        if not any(map(_binds_axes, order)) and not _large_and_shared(order):
            return expr
        return _Placement(self._prepare(expr, exact), self.is_in_bounds).run()

    def _prepare(self, node: Any, exact: bool) -> Any:
        if (id(node), exact) not in self.prepared:
            result = self._widened(node) if exact else self._with_wide_indices(node)
            self.prepared[id(node), exact] = node, result
        return self.prepared[id(node), exact][1]

    def _with_wide_indices(self, node: Any) -> Any:
        if not _operands(node):
            return node.map_children(self.visit) if _binds_axes(node) else node
        if isinstance(node, BufferLoad):
            indices = [self._prepare(index, exact=True) for index in node.indices]
            mask = () if node.predicate is None else (self._prepare(node.predicate, exact=False),)
            return with_children(node, [node.buffer, *indices, *mask])
        return node.map_children(lambda child: self._prepare(child, exact=False))

    def _widened(self, index: Any) -> Any:
        """Rewrite index arithmetic in int64, since a variable holds a value, which would wrap."""
        match index:
            case Cast() if {index.dtype, index.value.dtype} <= {INT32, INT64}:
                return self._prepare(index.value, exact=True)
            case BinaryExpr(a=typed) | Not(a=typed) | Select(true_value=typed):
                if not typed.dtype.is_float:
                    return index.map_children(lambda child: self._prepare(child, exact=True))
            case Let():
                value, body = self._prepare(index.value, False), self._prepare(index.body, True)
                return with_children(index, [index.var, value, body])
        value = self._prepare(index, exact=False)
        return op.cast(value, INT64) if value.dtype.is_integer else value


def _binds_axes(node: Node) -> bool:
    """Tell a reduction of `te`, whose values are named apart since it becomes a stage."""
    return isinstance(node, PrimExpr) and "axis" in node.structure


def _first_scoped(node: Node) -> int:
    """Give the place from which a node's children are under a condition, or in a new scope."""
    match node:
        case And() | Or():
            return 1
        case Let() | Call(intrinsic="if_then_else"):
            return 2
    return len(node.child_nodes)


@dataclass(eq=False)
class _Scope:
    """The whole expression, one of its branches, or the body of a `Let`."""

    parent: _Scope | None
    depth: int
    evaluated: int
    """The values that are evaluated whenever this is, as a set of bits."""
    variables: int
    bindings: list[tuple[Var, PrimExpr]] = field(default_factory=list)

    def common(self, other: _Scope) -> _Scope:
        one = self
        while one is not other:
            deeper, other = (one, other) if one.depth >= other.depth else (other, one)
            assert deeper.parent is not None
            one = deeper.parent
        return other

    def around(self, body: PrimExpr) -> PrimExpr:
        for var, value in reversed(self.bindings):
            body = Let(var, value, body)
        return body


@dataclass(eq=False)
class _Use:
    scope: _Scope
    result: Any = None


class _Placement:
    """Binds each large shared value of one expression in the innermost scope around its uses."""

    def __init__(self, root: PrimExpr, is_in_bounds: Callable[[BufferLoad], bool]) -> None:
        self.root, self.order = root, list(post_order(root))
        self.shared = _large_and_shared(self.order)
        self.changing: set[int] = set()
        """The nodes that have a shared one inside."""
        # Sets of values, for each node. Equal values have the same bit.
        self.bit: dict[int, int] = {}
        self.evaluated: dict[int, int] = {}
        self.loads: dict[int, int] = {}
        """Those that might fail, whether or not they are guarded."""
        self.variables: dict[int, int] = {}
        """Those that a `Let` outside the node binds."""
        bound = {node.var for node in self.order if isinstance(node, Let)}
        bits: dict[Hashable, int] = {}
        scoped = 0
        for node in self.order:
            key, children = id(node), [id(child) for child in node.child_nodes]
            bit = self.bit[key] = bits.setdefault(self._spelling(node), 1 << len(bits))
            eager, lazy = children[: _first_scoped(node)], children[_first_scoped(node) :]
            evaluated = _union(self.evaluated, eager) if _operands(node) else 0
            variables = bit if node in bound else _union(self.variables, children)
            if isinstance(node, Let):
                evaluated |= self.evaluated[lazy[0]] & ~scoped
                variables &= ~self.bit[id(node.var)]
            elif len(lazy) == 2:
                evaluated |= self.evaluated[lazy[0]] & self.evaluated[lazy[1]]
            scoped |= bit if variables else 0
            self.evaluated[key], self.variables[key] = evaluated | bit, variables
            may_fail = isinstance(node, BufferLoad) and not is_in_bounds(node)
            may_fail |= isinstance(node, Call) and node.intrinsic in _ADDRESSING
            self.loads[key] = _union(self.loads, children) | (bit if may_fail else 0)
            if any(id(e) in self.shared or id(e) in self.changing for e in _operands(node)):
                self.changing.add(key)

    def _spelling(self, node: Node) -> Hashable:
        if isinstance(node, Symbol):
            return id(node)
        fields = (getattr(node, name) for name in node.structure)
        plain = [repr(each) for each in fields if not isinstance(each, Node | tuple)]
        return type(node), *plain, *(self.bit[id(each)].bit_length() for each in node.child_nodes)

    def run(self) -> PrimExpr:
        whole = _Use(_Scope(None, 0, self.evaluated[id(self.root)], 0))
        uses: dict[int, list[_Use]] = {id(self.root): [whole]}
        copies: list[tuple[Any, _Scope, list[_Use], list[_Use]]] = []
        for node in reversed(self.order):  # So a node's users come before it.
            for scope, served in self._copies(node, uses.pop(id(node), [])):
                parts = self._parts(node, scope)
                for child, part in zip(node.child_nodes, parts, strict=False):
                    uses.setdefault(id(child), []).append(part)
                copies.append((node, scope, served, parts))
            if len(copies) > MOST_NODES:
                return self.root  # `check_limits` refuses it.
        count = 0
        for node, scope, served, parts in reversed(copies):
            built = [e.result if e.scope is scope else e.scope.around(e.result) for e in parts]
            result = with_children(node, built) if parts else node
            if len(served) > 1:
                var = Var(f"t{(count := count + 1)}", result.dtype)
                scope.bindings.append((var, result))
                result = var
            for use in served:
                use.result = result
        return whole.scope.around(whole.result)

    def _copies(self, node: Node, uses: list[_Use]) -> list[tuple[_Scope, list[_Use]]]:
        """Give the scopes that evaluate a node, each with the uses that it serves."""
        key = id(node)
        if key not in self.shared or not uses:
            return [(use.scope, [use]) for use in uses]
        home = reduce(_Scope.common, (use.scope for use in uses))
        is_safe = self.bit[key] & home.evaluated or not self.loads[key] & ~home.evaluated
        if is_safe and not self.variables[key] & ~home.variables:
            return [(home, uses)]
        homes: dict[_Scope, list[_Use]] = {}
        for use in sorted(uses, key=lambda use: use.scope.depth):
            outer: _Scope | None = use.scope
            while outer is not None and outer not in homes:
                outer = outer.parent
            homes.setdefault(outer or use.scope, []).append(use)
        return list(homes.items())

    def _parts(self, node: Node, scope: _Scope) -> list[_Use]:
        if id(node) not in self.changing:
            return []
        variables = scope.variables | (self.bit[id(node.var)] if isinstance(node, Let) else 0)
        inner = (
            _Scope(scope, scope.depth + 1, scope.evaluated | self.evaluated[id(child)], variables)
            for child in node.child_nodes[_first_scoped(node) :]
        )
        return [*(_Use(scope) for _ in range(_first_scoped(node))), *map(_Use, inner)]


def _union(sets: dict[int, int], keys: list[int]) -> int:
    return reduce(or_, (sets[key] for key in keys), 0)
