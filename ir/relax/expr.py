"""Relax expressions, bindings and functions.

In *normal form*, which `BlockBuilder` produces, every expression has its `struct_info`, and the
arguments of calls and the fields of tuples are leaves: anything but a call, an `if`, a loop, a
projection, a sequence or a function.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any, Self, TypeGuard, cast

import numpy as np

from .. import services, tir
from ..dtype import INT64, DataType
from ..error import BoundsError, InvalidTypeError
from ..expr import BaseFunc, Op, RelaxExpr
from ..node import (
    Attributes,
    Node,
    Symbol,
    as_text,
    binds,
    converted,
    derived,
    ignored,
    inferred,
    node,
)
from ..span import Span
from ..symbolic import SymbolicTensor, is_lookup, is_own_code, refuse
from ..tir import PrimExpr
from ..tir.truth import is_describing
from .struct_info import (
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

__all__ = [
    "Binding",
    "BindingBlock",
    "Call",
    "Constant",
    "ConstantData",
    "DataTypeImm",
    "DataflowBlock",
    "DataflowVar",
    "Expr",
    "ExternFunc",
    "Function",
    "Id",
    "If",
    "Loop",
    "MatchCast",
    "PrimValue",
    "SeqExpr",
    "StringImm",
    "Tuple",
    "TupleGetItem",
    "Var",
    "VarBinding",
    "as_relax",
    "const",
    "extern",
    "get_shape_of",
    "is_call",
    "is_leaf",
]

Expr = RelaxExpr

_COMPARISONS = [
    f"relax.{name}"
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
]


def as_relax(value: Any) -> Expr:
    """Give an expression for a Python value: a scalar, a string, a list or an array."""
    if isinstance(value, RelaxExpr):
        return value
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, PrimExpr | int | float | np.generic):
        return PrimValue(cast(PrimExpr, value))
    if isinstance(value, tuple | list):
        return Tuple(tuple(value))
    if hasattr(value, "__array__"):
        return const(value)
    raise InvalidTypeError(f"expected a Relax expression, got {type(value).__name__}")


def _as_relax_all(values: Iterable[Any]) -> tuple[Expr, ...]:
    return tuple(map(as_relax, values))


def _number_like(number: Any, dtype: DataType | None) -> Constant:
    if dtype and not dtype.is_float and not (number % 1 == 0 and dtype.holds(int(number))):
        raise InvalidTypeError(f"{dtype} cannot hold {number}\nCast the tensor with `astype`.")
    return const(number, dtype or None)


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if isinstance(other, int | float | np.generic):  # A number takes the tensor's dtype.
            other = _number_like(other, getattr(self.struct_info, "dtype", None))
        return Call(Op.get(f"relax.{name}"), (other, self) if reflected else (self, other))

    return apply


def _is_building() -> bool:
    """Tell whether user code is building a function, where `==` compares values, not identity."""
    return is_describing() or services.relax.get().BlockBuilder.current() is not None


def _may_be_tensor(value: Any) -> bool:
    return isinstance(value, ExprWithOp) and isinstance(value.struct_info, TensorStructInfo | None)


def _equality(name: str) -> Callable[[Any, Any], Any]:
    """Give `==` or `!=`. In a pass, `bool()` of the result compares the operands by identity."""
    compare = _operator(name)

    def apply(self: Any, other: Any) -> Any:
        if is_own_code() or not _may_be_tensor(self):
            return NotImplemented
        if isinstance(other, int | float | np.generic | np.ndarray):
            is_search = is_lookup() and not _is_building()
            return NotImplemented if is_search else compare(self, other)
        if is_lookup() or not _may_be_tensor(other):
            return NotImplemented
        call = compare(self, other)
        call.__dict__["truth"] = (self is other) == (name == "equal")
        return call

    return apply


class ExprWithOp(RelaxExpr, SymbolicTensor):
    """Python's operators for tensors."""

    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __bool__(self) -> bool:
        if is_own_code() or not _may_be_tensor(self):
            return True
        if not _is_building():
            if (are_alike := self.__dict__.get("truth")) is not None:
                return bool(are_alike)
            if not (self.struct_info is None and is_call(self, *_COMPARISONS)):
                return True
        refuse(
            "a Relax tensor has no truth value until the program runs\n"
            "Use `where`, `logical_and`, `minimum` or the like from `relax.op`, or `relax.If`."
        )

    def __matmul__(self, other: Any) -> Any:
        return services.relax.get().call_operator("relax.matmul", self, other)

    def __neg__(self) -> Call:
        return Call(Op.get("relax.negative"), (self,))

    def astype(self, dtype: Any) -> Any:
        return services.relax.get().call_operator("relax.astype", self, dtype)

    def __getitem__(self, index: int) -> TupleGetItem:
        held = self.struct_info
        if isinstance(held, TupleStructInfo) and not 0 <= index < len(held.fields):
            if not -len(held.fields) <= index < 0:
                raise BoundsError(f"the tuple has {len(held.fields)} field(s), so no [{index}]")
            index += len(held.fields)
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Expr]:
        if not isinstance(self.struct_info, TupleStructInfo):
            raise InvalidTypeError(f"`{self}` is not known to be a tuple")
        return (self[index] for index in range(len(self.struct_info.fields)))


class Inferred(ExprWithOp):
    """An expression whose type normalization fills in. Changing a field forgets the type."""

    def replace(self, **changes: Any) -> Self:
        return super().replace(**{"struct_info": None, **changes})

    def with_type(self, struct_info: StructInfo | None) -> Self:
        return self.updated(struct_info=struct_info)

    def map_children(self, change: Callable[[Any], Any]) -> Self:
        # A generic rewrite, such as a renaming, keeps a program in normal form.
        mapped = super().map_children(change)
        return mapped if mapped.struct_info is not None else mapped.with_type(self.struct_info)


class Id:
    """What the versions of a variable share when a mutator gives it a new type."""

    def __init__(self, name_hint: str) -> None:
        self.name_hint = name_hint


@node
class Var(ExprWithOp, Symbol):
    """A variable. The first argument is its name, or the `vid` of one that it replaces."""

    vid: Id = ignored()
    struct_info: StructInfo | None

    def __init__(self, name_hint: str | Id, struct_info: Any = None, span: Span | None = None):
        vid = name_hint if isinstance(name_hint, Id) else Id(str(name_hint))
        struct_info = struct_info() if isinstance(struct_info, FunctionType) else struct_info
        if struct_info is not None and not isinstance(struct_info, StructInfo):
            raise InvalidTypeError(f"the type of `{vid.name_hint}` cannot be {struct_info!r}")
        self.__dict__.update(vid=vid, struct_info=struct_info, span=span)

    @property
    def name_hint(self) -> str:
        return self.vid.name_hint

    name = name_hint


class DataflowVar(Var):
    """A variable that is visible only within its dataflow block."""


class ConstantData(np.ndarray[Any, Any]):
    """A read-only array, with the `numpy()` that TVM's arrays have."""

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)


def _frozen(data: Any) -> ConstantData:
    if isinstance(data, ConstantData) and not data.flags.writeable and data.flags.c_contiguous:
        return data
    array = np.asarray(data)
    native = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    copy = np.array(array, native, order="C").view(ConstantData)
    copy.flags.writeable = False
    return copy


@node
class Constant(ExprWithOp):
    """A tensor that is known. It keeps a copy, unless it is given a read-only `ConstantData`."""

    data: ConstantData = converted(_frozen)
    struct_info: TensorStructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["struct_info"] = TensorStructInfo(self.data.shape, DataType(self.data.dtype))


def const(value: Any, dtype: Any = None) -> Constant:
    """Give a constant. Python's numbers are int32 and float32 unless a dtype is given."""
    array = np.asarray(value.data if isinstance(value, Constant) else value)
    if dtype is None and isinstance(value, int | float | list | tuple):
        narrow = {"int64": "int32", "float64": "float32"}.get(array.dtype.name)
        dtype = narrow if array.dtype.kind == "f" or np.all(abs(array) < 2**31) else None
    return Constant(_frozen(array if dtype is None else array.astype(DataType(dtype).numpy)))


@node
class PrimValue(RelaxExpr):
    """A scalar. A Python integer is int64."""

    value: PrimExpr
    struct_info: PrimStructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        if isinstance(value := fields["value"], str):
            raise InvalidTypeError(f"{value!r} is not a number\nUse `R.str` for a string.")
        fields["value"] = tir.const(value, INT64) if type(value) is int else tir.as_expr(value)
        fields["struct_info"] = PrimStructInfo(self.value.dtype, self.value)


@node
class StringImm(RelaxExpr):
    value: str = converted(as_text)
    struct_info: StructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["struct_info"] = ObjectStructInfo()


@node
class DataTypeImm(RelaxExpr):
    value: DataType = converted(DataType)
    struct_info: StructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["struct_info"] = ObjectStructInfo()


@node
class ExternFunc(RelaxExpr):
    """A registered Python function, by name."""

    global_symbol: str
    struct_info: StructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        fields["struct_info"] = FuncStructInfo.opaque_func()


extern = ExternFunc


@node
class Tuple(ExprWithOp):
    fields: tuple[Expr, ...] = converted(_as_relax_all)
    struct_info: TupleStructInfo | None = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        types = [field.struct_info for field in self.fields]
        known = all(each is not None for each in types)
        fields["struct_info"] = TupleStructInfo(tuple(types)) if known else None

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


@node
class TupleGetItem(ExprWithOp):
    tuple_value: Expr = converted(as_relax)
    index: int = converted(int)
    struct_info: StructInfo | None = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        held = self.tuple_value.struct_info
        fits = isinstance(held, TupleStructInfo) and 0 <= self.index < len(held.fields)
        fields["struct_info"] = held.fields[self.index] if fits else None


@node
class Call(Inferred):
    """A call of an operator or a function. `sinfo_args` tell operators what they give."""

    op: Expr
    args: tuple[Expr, ...] = converted(_as_relax_all)
    attrs: Attributes = converted(Attributes.of, default=None)
    sinfo_args: tuple[StructInfo, ...] = converted(lambda types: tuple(types or ()), default=None)
    struct_info: StructInfo | None = inferred(default=None)

    @property
    def ty_args(self) -> tuple[StructInfo, ...]:
        return self.sinfo_args


def is_call(expr: object, *operators: str) -> TypeGuard[Call]:
    """Tell whether an expression calls one of some operators, such as `relax.call_tir`."""
    return isinstance(expr, Call) and isinstance(expr.op, Op) and expr.op.name in operators


class Binding(Node):
    """The base of bindings."""

    var: Var
    value: Expr
    origins: tuple[str, ...] | None
    """The user's names for what it computes, or None if that is just its variable's name."""

    @property
    def source_names(self) -> tuple[str, ...]:
        return (self.var.name_hint,) if self.origins is None else self.origins


@node
class VarBinding(Binding):
    var: Var = binds()
    value: Expr = converted(as_relax)
    origins: tuple[str, ...] | None = ignored(default=None, kw_only=True)


@node
class MatchCast(Binding):
    """Check a value against a type when the program runs, and define the type's new sizes."""

    var: Var = binds()
    value: Expr = converted(as_relax)
    struct_info: StructInfo
    origins: tuple[str, ...] | None = ignored(default=None, kw_only=True)


@node
class BindingBlock(Node):
    bindings: tuple[Binding, ...] = converted(tuple)


class DataflowBlock(BindingBlock):
    """Bindings with no effects and no branches, which passes may reorder."""


@node
class SeqExpr(Inferred):
    blocks: tuple[BindingBlock, ...] = converted(tuple)
    body: Expr = converted(as_relax)
    struct_info: StructInfo | None = inferred(default=None)

    @property
    def bindings(self) -> list[Binding]:
        return [binding for block in self.blocks for binding in block.bindings]


def _as_sequence(value: Any) -> SeqExpr:
    body = as_relax(value)
    return body if isinstance(body, SeqExpr) else SeqExpr((), body, body.struct_info)


@node
class If(Inferred):
    cond: Expr = converted(as_relax)
    true_branch: SeqExpr = converted(_as_sequence)
    false_branch: SeqExpr = converted(_as_sequence)
    struct_info: StructInfo | None = inferred(default=None)


def _as_count(value: Any) -> Expr | None:
    return None if value is None else as_relax(value)


def _as_condition(value: Any) -> SeqExpr | None:
    return None if value is None else _as_sequence(value)


@node
class Loop(Inferred):
    """Repeat `body`, which gives the next `carried` values, and give a tuple of the last ones.

    It ends after `count` iterations, or when `condition` is false before one. Either may be None.
    `counter` is a size that counts iterations from 0. In normal form the body ends in a `Tuple`,
    and the initial and the next values are sure to be of the carried variables' types.
    """

    count: Expr | None = converted(_as_count)
    initial: tuple[Expr, ...] = converted(_as_relax_all)
    counter: tir.Var = binds()
    carried: tuple[Var, ...] = binds(tuple)
    condition: SeqExpr | None = converted(_as_condition)
    body: SeqExpr = converted(_as_sequence)
    struct_info: StructInfo | None = inferred(default=None)

    @property
    def next_values(self) -> tuple[Expr, ...]:
        """The values of the carried variables after an iteration, for a loop in normal form."""
        return cast(Tuple, self.body.body).fields


@node
class Function(BaseFunc):
    """A function. A size variable is defined by the first parameter in which it stands alone."""

    params: tuple[Var, ...] = binds(tuple)
    body: SeqExpr = converted(_as_sequence)
    ret_struct_info: StructInfo | None = None
    is_pure: bool = converted(bool, default=True)
    attrs: Attributes = converted(Attributes.of, default=None)
    struct_info: FuncStructInfo = derived()

    def _complete(self, fields: dict[str, Any]) -> None:
        for param in self.params:
            if not isinstance(param, Var) or param.struct_info is None:
                raise InvalidTypeError(f"the parameter `{param}` must be a variable with a type")
        types = tuple(param.struct_info for param in self.params if param.struct_info is not None)
        result = self.ret_struct_info or ObjectStructInfo()
        fields["struct_info"] = FuncStructInfo(types, result, self.is_pure)

    @property
    def ret_ty(self) -> StructInfo | None:
        return self.ret_struct_info

    def as_successor_of(self, old: BaseFunc) -> Function:
        return (
            services.relax.get().with_origins_of(old, self) if isinstance(old, Function) else self
        )

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        """Put constants in the place of some parameters, given as variables or by name."""
        return services.relax.get().bind_params(self, binding_map)

    def bind_symbolic_vars(self, binding_map: Mapping[Any, Any]) -> Function:
        """Put values in the place of some size variables, given as variables or by name."""
        return services.relax.get().bind_symbolic_vars(self, binding_map)


def get_shape_of(expr: Expr) -> Expr | None:
    """Give the shape in a tensor's type, if it is known."""
    if not isinstance(expr.struct_info, TensorStructInfo):
        raise InvalidTypeError(f"`{expr}` is not known to be a tensor")
    return cast("Expr | None", expr.struct_info.shape)


def is_leaf(expr: Expr) -> bool:
    return not isinstance(expr, Call | If | Loop | SeqExpr | TupleGetItem | BaseFunc)
