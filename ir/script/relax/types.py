"""The types that a script writes, such as `R.Tensor(("n", 784), "float32")`."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

from ... import tir
from ...dtype import SCALAR_NAMES
from ...error import InvalidTypeError, InvalidValueError
from ...relax import (
    Expr,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ..evaluator import Evaluator
from ..parser import current_parser
from ..scope import Scopes
from ..source import Source
from ..tir import language as tir_language
from ..tir.values import ScalarType

__all__ = [
    "Callable",
    "Object",
    "Prim",
    "Shape",
    "SizeReader",
    "Tensor",
    "Tuple",
    "as_type",
    "dimensions",
    "is_declaration",
    "is_named_size",
    "operand_names",
]

_named_sizes: dict[str, tir.Var] = {}


class SizeReader:
    """Gives strings their meaning. Outside a script, a name is the same variable everywhere."""

    def read_size(self, text: str) -> Any:
        source = Source("<dimension>", text.strip())
        match source.statements:
            case [ast.Expr(tree)]:
                sizes = {
                    name: _named_sizes.setdefault(name, tir.Var(name, "int64"))
                    for name in operand_names(tree)
                }
                return Evaluator(source, Scopes({"T": tir_language, **sizes})).evaluate(tree)
        raise InvalidValueError(f"the dimension {text!r} is not an expression")

    def read_shape(self, text: str) -> Any:
        # Python evaluates annotations before the parser does, when no parameter exists yet.
        return None


def _reader() -> SizeReader:
    parser = current_parser()
    return parser if isinstance(parser, SizeReader) else SizeReader()


def is_named_size(node: object) -> bool:
    """Tell whether a node is the variable that a string gave outside a script."""
    return isinstance(node, tir.Var) and _named_sizes.get(node.name) is node


def operand_names(tree: ast.expr) -> list[str]:
    """List the names in an expression, but for those of functions and namespaces."""
    nodes = list(ast.walk(tree))
    others = {node.func for node in nodes if isinstance(node, ast.Call)}
    others |= {node.value for node in nodes if isinstance(node, ast.Attribute | ast.Subscript)}
    return [node.id for node in nodes if isinstance(node, ast.Name) and node not in others]


def is_declaration(node: ast.AST) -> bool:
    """Tell whether a statement is like `m, n = T.int64(), T.int64()`."""
    if not isinstance(node, ast.Assign):
        return False
    calls = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
    return bool(calls) and all(
        isinstance(call, ast.Call)
        and not call.args
        and isinstance(call.func, ast.Attribute)
        and call.func.attr in SCALAR_NAMES
        for call in calls
    )


def _size(given: Any) -> Any:
    given = given.__name__ if isinstance(given, TypeVar) else given
    return _reader().read_size(given) if isinstance(given, str) else given


def dimensions(given: Any) -> Any:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InvalidTypeError(f"a shape is a tuple or a list of sizes, not {given!r}")
    return tuple(map(_size, given))


def _dtype(given: Any) -> Any:
    return given.dtype if isinstance(given, ScalarType) else given


def as_type(annotation: Any) -> StructInfo:
    """Give the type that an annotation stands for. It may be bare, as `R.Tensor` is."""
    if annotation is None:
        return TupleStructInfo(())
    if any(annotation is bare for bare in (Tensor, Shape, Tuple, Object, Callable)):
        annotation = annotation()
    if not isinstance(annotation, StructInfo):
        raise InvalidTypeError(
            f"{annotation!r} is not a Relax type\n"
            "Use `R.Tensor`, `R.Shape`, `R.Prim`, `R.Tuple`, `R.Callable` or `R.Object`."
        )
    return annotation


def Tensor(
    shape: Any = None, dtype: Any = None, vdevice: Any = None, ndim: int = -1
) -> TensorStructInfo:
    """The type of a tensor. `shape` may be a variable that holds one, or that variable's name."""
    if isinstance(shape, str) and dtype is None and shape in tir_language.__all__:
        shape, dtype = None, shape
    if isinstance(shape, str):
        shape = _reader().read_shape(shape)
    if shape is not None and not isinstance(shape, Expr):
        shape = dimensions(shape)
    held = TensorStructInfo(shape, _dtype(dtype), None, ndim)
    if any((tir.op.constant_of(size) or 0) < 0 for size in held.sizes or ()):
        raise InvalidValueError(
            f"a tensor cannot have the negative shape {held.sizes}\n"
            'Give a size that varies a name, such as "n".'
        )
    return held


def Shape(values: Any = None, ndim: int = -1) -> ShapeStructInfo:
    return ShapeStructInfo(None if values is None else dimensions(values), ndim)


def Prim(dtype: Any = None, value: Any = None) -> PrimStructInfo:
    return PrimStructInfo(_dtype(dtype), _size(value))


def Tuple(*fields: Any) -> TupleStructInfo:
    listed = fields[0] if len(fields) == 1 and isinstance(fields[0], tuple | list) else fields
    return TupleStructInfo(tuple(map(as_type, listed)))


def Object() -> ObjectStructInfo:
    return ObjectStructInfo()


def Callable(params: Any = None, ret: Any = None, purity: bool | None = None) -> FuncStructInfo:
    """The type of a function. Without `params` it takes anything, and by default is impure."""
    result = Object() if ret is None else as_type(ret)
    if params is None:
        return FuncStructInfo(None, result, bool(purity))
    listed = params if isinstance(params, tuple | list) else [params]
    return FuncStructInfo(tuple(map(as_type, listed)), result, purity is None or bool(purity))
