"""Short ways to write the usual dataflow patterns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .patterns import (
    CallPattern,
    ConstantPattern,
    DataflowVarPattern,
    DFPattern,
    ExprPattern,
    ExternFuncPattern,
    GlobalVarPattern,
    NumberPattern,
    TupleGetItemPattern,
    TuplePattern,
    UnorderedTuplePattern,
    VarPattern,
    WildcardPattern,
    is_op,
)
from .struct_info import StructInfo

__all__ = [
    "has_attr",
    "has_dtype",
    "has_shape",
    "has_struct_info",
    "is_call_dps_packed",
    "is_call_packed",
    "is_call_tir",
    "is_const",
    "is_dfv",
    "is_expr",
    "is_gv",
    "is_number",
    "is_tuple",
    "is_tuple_get_item",
    "is_var",
    "make_fused_bias_activation_pattern",
    "wildcard",
]

wildcard, is_const, is_expr = WildcardPattern, ConstantPattern, ExprPattern
is_var, is_dfv, is_gv = VarPattern, DataflowVarPattern, GlobalVarPattern
is_number, is_tuple_get_item = NumberPattern, TupleGetItemPattern


def is_tuple(fields: Iterable[DFPattern] | None, unordered: bool = False) -> TuplePattern:
    return (UnorderedTuplePattern if unordered else TuplePattern)(fields)


def _arguments(args: DFPattern | Sequence[DFPattern] | None) -> DFPattern:
    return args if isinstance(args, DFPattern) else wildcard() if args is None else is_tuple(args)


def is_call_tir(func_name: str, args: DFPattern | Sequence[DFPattern] | None = None) -> CallPattern:
    return is_op("relax.call_tir")(is_gv(func_name), _arguments(args), varg_default_wildcard=True)


def is_call_dps_packed(
    func_name: str, args: DFPattern | Sequence[DFPattern] | None = None
) -> CallPattern:
    return is_op("relax.call_dps_packed")(ExternFuncPattern(func_name), _arguments(args))


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    return CallPattern(ExternFuncPattern(func_name), args or (), args is None)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_dtype(dtype)


def has_shape(shape: Sequence[Any], pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_shape(shape)


def has_struct_info(struct_info: StructInfo, pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_struct_info(struct_info)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return (pattern or wildcard()).has_attr(attrs)


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> CallPattern:
    """Match an operator of two arguments, then the `add` of a bias, then an activation."""
    pattern = is_op(op_name)(wildcard(), wildcard())
    if with_bias:
        pattern += wildcard()
    return is_op(activation)(pattern) if activation else pattern
