"""Types of TIR values and functions."""

from .dtype import DataType
from .node import Node, as_text, converted, node

__all__ = ["FuncType", "PointerType", "PrimType", "TupleType", "Type"]


class Type(Node):
    """The base of types."""


@node
class PrimType(Type):
    dtype: DataType = converted(DataType)


@node
class PointerType(Type):
    element_type: PrimType
    storage_scope: str = converted(lambda scope: as_text(scope or "global"), default="global")


@node
class TupleType(Type):
    """With no fields, the type of a function that returns nothing."""

    fields: tuple[Type, ...] = converted(tuple, default=())


@node
class FuncType(Type):
    arg_types: tuple[Type, ...] = converted(tuple)
    ret_type: Type
