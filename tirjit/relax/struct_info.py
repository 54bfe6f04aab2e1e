"""The types of Relax values, under their classic and their newer names."""

from ..ir.relax import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

FuncType = FuncStructInfo
ObjectType = ObjectStructInfo
PrimType = PrimStructInfo
ShapeType = ShapeStructInfo
Type = StructInfo
TensorType = TensorStructInfo
TupleType = TupleStructInfo

__all__ = [
    "FuncStructInfo",
    "FuncType",
    "ObjectStructInfo",
    "ObjectType",
    "PrimStructInfo",
    "PrimType",
    "ShapeStructInfo",
    "ShapeType",
    "StructInfo",
    "TensorStructInfo",
    "TensorType",
    "TupleStructInfo",
    "TupleType",
    "Type",
]
