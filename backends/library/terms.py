"""Scalar expressions and buffers as JSON. The words are the format's own, whatever the IR's are."""

from collections.abc import Iterable
from typing import Any

from ...ir import tir
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError
from ...ir.expr import Op
from ...ir.type import PointerType, PrimType

__all__ = ["Reader", "Writer"]

_OPERATORS: dict[str, Any] = {
    **{"+": tir.Add, "-": tir.Sub, "*": tir.Mul, "/": tir.Div, "remainder": tir.Mod},
    **{"//": tir.FloorDiv, "%": tir.FloorMod, "min": tir.Min, "max": tir.Max},
    **{"==": tir.EQ, "!=": tir.NE, "<": tir.LT, "<=": tir.LE, ">": tir.GT, ">=": tir.GE},
    **{"and": tir.And, "or": tir.Or, "not": tir.Not, "select": tir.Select},
}
_WORDS = {kind: word for word, kind in _OPERATORS.items()}


class Writer:
    """A variable is written as its place in `variables`, and any other term as a list."""

    def __init__(self) -> None:
        self.variables: list[Any] = []
        self._places: dict[tir.Var, int] = {}

    def terms(self, nodes: Iterable[Any]) -> list[Any]:
        return list(map(self.term, nodes))

    def term(self, node: Any) -> Any:
        match node:
            case tir.Var():
                if node not in self._places:
                    self._places[node] = len(self.variables)
                    held = self.term(node.type_annotation or PrimType(node.dtype))
                    self.variables.append([node.name, held, isinstance(node, tir.SizeVar)])
                return self._places[node]
            case PrimType():
                return ["scalar", node.dtype]
            case PointerType():
                return ["pointer", node.element_type.dtype]
            case tir.IntImm():
                return ["integer", node.dtype, node.value]
            case tir.FloatImm():
                return ["float", node.dtype, node.value.hex()]
            case tir.StringImm():
                return ["string", node.value]
            case tir.Cast():
                return ["cast", node.dtype, self.term(node.value)]
            case tir.Let():
                return ["let", *self.terms((node.var, node.value, node.body))]
            case tir.Call(intrinsic=str(name)):
                return ["call", node.dtype, name, self.terms(node.args)]
            case tir.Buffer():
                layout = self.terms(node.shape), self.terms(node.strides)
                data, offset = self.terms((node.data, node.elem_offset))
                return ["buffer", node.dtype, node.name, data, *layout, offset]
        if type(node) not in _WORDS:
            raise InvalidValueError(f"a library cannot hold the expression `{node}`")
        return [_WORDS[type(node)], *self.terms(node.children())]


class Reader:
    def __init__(self, variables: list[Any]) -> None:
        self._variables = [
            (tir.SizeVar if is_size else tir.Var)(name, self.node(held))
            for name, held, is_size in variables
        ]

    def nodes(self, terms: list[Any]) -> tuple[Any, ...]:
        return tuple(map(self.node, terms))

    def node(self, term: Any) -> Any:
        match term:
            case int():
                return self._variables[term]
            case ["scalar", dtype]:
                return PrimType(dtype)
            case ["pointer", dtype]:
                return PointerType(PrimType(dtype))
            case ["integer", dtype, value]:
                return tir.IntImm(dtype, value)
            case ["float", dtype, value]:
                return tir.FloatImm(dtype, float.fromhex(value))
            case ["string", value]:
                return tir.StringImm(value)
            case ["cast", dtype, value]:
                return tir.Cast(dtype, self.node(value))
            case ["let", *parts]:
                return tir.Let(*self.nodes(parts))
            case ["call", dtype, name, operands]:
                return tir.Call(dtype, Op.get(f"tir.{name}"), self.nodes(operands))
            case ["buffer", dtype, name, data, shape, strides, offset]:
                layout = self.nodes(shape), self.nodes(strides), self.node(offset)
                return tir.Buffer(self.node(data), DataType(dtype), *layout, name)
        return _OPERATORS[term[0]](*self.nodes(term[1:]))
