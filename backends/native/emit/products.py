"""Which products are fused into the sum or difference that takes them.

Inlining repeats a product. If one copy were rounded and another fused, `p - max(p)` would not be 0
at the maximum. So a product is fused only if every copy of it in the kernel can be. Copies are
found by value numbering that ignores indices and lanes, since two loops reach one element in
different ways. It errs towards finding copies, which costs only an instruction.
"""

from collections import defaultdict
from collections.abc import Hashable

from ....ir import tir
from ....ir.node import Node
from ....ir.traversal import post_order

__all__ = ["Products"]

_INDEX = -1
"""The number of every integer and truth value."""


def _is_product(node: Node) -> bool:
    """A negation is written `x * -1`, and is exact."""
    is_float = isinstance(node, tir.Mul) and node.dtype.element in ("float32", "float64")
    return is_float and -1 not in map(_constant, node.child_nodes)


def _constant(value: Node) -> float | None:
    scalar = value.value if isinstance(value, tir.Broadcast) else value
    return scalar.value if isinstance(scalar, tir.FloatImm) else None


class Products:
    def __init__(self, body: tir.Stmt) -> None:
        nodes = list(post_order(body))
        self._numbering = _ValueNumbering(nodes)
        number = self._numbering.number
        self._rounded = {
            number(child)
            for node in nodes
            if not isinstance(node, tir.Add | tir.Sub)
            for child in node.child_nodes
            if _is_product(child)
        }
        # Of two products in one sum, one is rounded. In `c * d + a * b` that is the first.
        self._rounded |= {
            number(node.a)
            for node in nodes
            if isinstance(node, tir.Add | tir.Sub) and self._fuses(node.a) and self._fuses(node.b)
        }

    def _fuses(self, node: Node) -> bool:
        return _is_product(node) and self._numbering.number(node) not in self._rounded

    def fused_into(self, total: tir.Add | tir.Sub) -> tir.Mul | None:
        """Give the operand that is not rounded before it is added or subtracted."""
        products = (each for each in (total.b, total.a) if isinstance(each, tir.Mul))
        return next(filter(self._fuses, products), None)


class _ValueNumbering:
    """Gives one number to floating-point expressions that may be the same computation."""

    def __init__(self, nodes: list[Node]) -> None:
        self._definitions: dict[tir.Var, list[tir.PrimExpr]] = defaultdict(list)
        """What is bound to each variable, or stored in each buffer."""
        self._indexed: set[tir.Var] = set()
        """The buffers that are read at an index which is no constant."""
        for node in nodes:
            match node:
                case tir.Let() | tir.LetStmt():
                    self._definitions[node.var].append(node.value)
                case tir.BufferStore() if _constant(node.value) is None:
                    self._definitions[node.buffer.data].append(node.value)
                case tir.BufferLoad() if not isinstance(node.indices[0], tir.IntImm):
                    self._indexed.add(node.buffer.data)
        self._numbers: dict[Hashable, int] = {}
        self._of_node: dict[int, int] = {}
        self._of_variable: dict[tir.Var, int | None] = {}
        self._recurrent: set[tir.Var] = set()

    def number(self, node: Node) -> int:
        if id(node) not in self._of_node:
            self._of_node[id(node)] = self._compute(node)
        return self._of_node[id(node)]

    def _intern(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _compute(self, node: Node) -> int:
        match node:
            case tir.PrimExpr() if not node.dtype.is_float:
                return _INDEX
            case tir.FloatImm():
                return self._intern(repr(node.value))
            case tir.Broadcast(inner) | tir.Shuffle((inner, *_)) | tir.Let(body=inner):
                return self.number(inner)
            case tir.Var():
                return self._content(node)
            case tir.BufferLoad(buffer, (index, *_)):
                if buffer.data in self._definitions or buffer.data in self._indexed:
                    return self._content(buffer.data)
                assert isinstance(index, tir.IntImm)
                return self._intern(id(buffer.data), index.value)  # Such as a stencil's weights.
        operands = [
            self.number(each) for each in node.child_nodes if isinstance(each, tir.PrimExpr)
        ]
        if isinstance(node, tir.Add | tir.Mul):
            operands.sort()
        return self._intern(
            type(node).__name__, node.intrinsic if isinstance(node, tir.Call) else None, *operands
        )

    def _content(self, variable: tir.Var) -> int:
        """See through a variable or a buffer that holds one expression, such as a packed copy."""
        own = self._intern(id(variable))
        if variable not in self._of_variable:
            self._of_variable[variable] = None
            values = set(map(self.number, self._definitions.get(variable, ())))
            is_clear = len(values) == 1 and variable not in self._recurrent
            self._of_variable[variable] = values.pop() if is_clear else own
        if (found := self._of_variable[variable]) is None:
            self._recurrent.add(variable)
            return own
        return found
