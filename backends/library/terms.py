"""Scalar expressions and buffers as JSON. The tags are fixed, even if IR nodes are renamed."""

from collections.abc import Iterable
from typing import Any

from ...ir import tir
from ...ir.dtype import DataType
from ...ir.error import InvalidValueError
from ...ir.expr import Op
from ...ir.tir.size_terms import SYMBOLS
from ...ir.type import PointerType, PrimType

__all__ = ["Reader", "Writer"]

# Truncated division is never part of a size term, but a buffer's shape may have it.
_SYMBOLS = SYMBOLS | {tir.Div: "/", tir.Mod: "remainder"}
_NODES = {symbol: node for node, symbol in _SYMBOLS.items()}


class Writer:
    """A variable is written as its index in `variables`, and any other term as a list."""

    def __init__(self) -> None:
        self.variables: list[Any] = []
        self._indices: dict[tir.Var, int] = {}

    def terms(self, nodes: Iterable[Any]) -> list[Any]:
        return list(map(self.term, nodes))

    def term(self, node: Any) -> Any:
        match node:
            case tir.Var():
                if node not in self._indices:
                    self._indices[node] = len(self.variables)
                    annotation = self.term(node.type_annotation or PrimType(node.dtype))
                    self.variables.append([node.name, annotation, isinstance(node, tir.SizeVar)])
                return self._indices[node]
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
        if type(node) not in _SYMBOLS:
            raise InvalidValueError(f"a library cannot hold the expression `{node}`")
        return [_SYMBOLS[type(node)], *self.terms(node.children())]


class Reader:
    def __init__(self, variables: list[Any]) -> None:
        self._variables = [
            (tir.SizeVar if is_size else tir.Var)(name, self.node(annotation))
            for name, annotation, is_size in variables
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
        return _NODES[term[0]](*self.nodes(term[1:]))
