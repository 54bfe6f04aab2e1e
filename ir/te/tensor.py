"""Tensors that are described by what each element is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from .. import services, tir
from ..base import structural_equal
from ..dtype import DataType
from ..error import InvalidTypeError, InvalidValueError
from ..node import ignored, node
from ..symbolic import SymbolicTensor, is_lookup, refuse
from ..tir import Buffer, ExprOperators, IterVar, PrimExpr, Range
from ..tir.limits import check_limits
from ..tir.sharing import with_shared_values_named
from ..tir.truth import describing, refuse_truth
from ..tir.weak import Origin, Weak, weak_of
from ..traversal import find, rewrite
from .index import Var
from .reduction import Reduce
from .sizes import ARE_PLAIN, as_extent, with_sizes

__all__ = [
    "ComputeOp",
    "ExternOp",
    "Operation",
    "PlaceholderOp",
    "Tensor",
    "TensorBuffer",
    "compute",
    "extern",
    "placeholder",
    "weak_compute",
]


@node
class TensorBuffer(Buffer):
    """What an element of a tensor is a load from, so that all tools for TIR work on it."""

    is_te_value: ClassVar[bool] = True

    tensor: Tensor | None = ignored(default=None)


@dataclass(eq=False)
class Operation:
    """What gives some tensors their elements."""

    name: str
    tag: str = field(default="", kw_only=True)
    attrs: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    outputs: tuple[Tensor, ...] = field(default=(), kw_only=True, repr=False)
    requirements: tuple[tuple[PrimExpr, str], ...] = field(default=(), kw_only=True)
    """Conditions on sizes, each with its message, that the kernel checks before all else."""

    @property
    def input_tensors(self) -> list[Tensor]:
        return []

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]


class PlaceholderOp(Operation):
    """An argument."""


@dataclass(eq=False)
class ComputeOp(Operation):
    """An expression for each output. Either none is a `Reduce`, or all are results of one."""

    axis: tuple[IterVar, ...]
    body: tuple[PrimExpr, ...]

    @property
    def reduce_axis(self) -> tuple[IterVar, ...]:
        return self.body[0].axis if isinstance(self.body[0], Reduce) else ()

    @property
    def input_tensors(self) -> list[Tensor]:
        return _tensors_in(self.body)


@dataclass(eq=False)
class ExternOp(Operation):
    """A TIR statement over the tensors' buffers, for what no expression can say, like a scan."""

    inputs: tuple[Tensor, ...]
    body: tir.Stmt = field(default_factory=tir.nothing)

    @property
    def input_tensors(self) -> list[Tensor]:
        used = (tensor for tensor in _tensors_in([self.body]) if tensor.op is not self)
        return list({id(tensor): tensor for tensor in (*self.inputs, *used)}.values())


def _tensors_in(roots: Iterable[Any]) -> list[Tensor]:
    buffers = dict.fromkeys(buffer for root in roots for buffer in find(root, TensorBuffer))
    return [buffer.tensor for buffer in buffers if buffer.tensor is not None]


def _topi(name: str, *operands: Any) -> Any:
    return with_sizes(services.topi.get()[name], plain=False)(*operands)


def _whole(method: str, name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """Give a Python operator that acts on elements, or on tensors if either has dimensions."""

    def apply(self: Tensor, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, np.ndarray):
            if other.ndim:
                refuse("a tensor cannot be combined with a NumPy array\nPass it as an argument.")
            return apply(self, other[()])
        if any(isinstance(each, Tensor) and each.shape for each in operands):
            return _topi(name, *operands)
        return getattr(ExprOperators, f"__{'r' * reflected}{method}__")(self, other)

    return apply


def _pair(method: str, name: str) -> tuple[Callable[[Any, Any], Any], ...]:
    return _whole(method, name), _whole(method, name, reflected=True)


def _equality(method: str, name: str) -> Callable[[Any, Any], Any]:
    """Give `==` or `!=`, which compare elements, while `in` still finds a tensor in a list."""
    compare = _whole(method, name)

    def apply(self: Tensor, other: Any) -> Any:
        if not isinstance(other, ExprOperators | Number | np.generic | np.ndarray):
            if isinstance(other, list | tuple) and not is_lookup():
                refuse(f"a tensor cannot be compared with a {type(other).__name__}")
            return NotImplemented
        if isinstance(other, ExprOperators) and is_lookup():
            if self.ndim or getattr(other, "ndim", 0):
                return False  # Python has tried identity already.
        return compare(self, other)

    return apply


class Tensor(ExprOperators, SymbolicTensor):
    """A result of an operation. Index it for an element; one with no dimensions is its element.

    Arithmetic and comparisons on whole tensors broadcast, as in NumPy.
    """

    double: tuple[Tensor, Origin] | None = None
    """If the elements are weak floats, the tensor of their float64 forms, and their origin."""

    def __init__(self, op: Operation, shape: Sequence[PrimExpr], dtype: Any, name: str) -> None:
        self.op, self.name, self.value_index = op, name, len(op.outputs)
        self._shape, self.dtype = tuple(shape), DataType(dtype)
        plain = tir.decl_buffer(self._shape, self.dtype, name)
        fields = (plain.data, plain.dtype, plain.shape, (), plain.elem_offset, name)
        self.buffer = TensorBuffer(*fields, tensor=self)
        op.outputs = (*op.outputs, self)

    @property
    def shape(self) -> tuple[PrimExpr, ...]:
        """The extents. Within a `jit` function, the constant ones are Python's ints."""
        if not ARE_PLAIN.get():
            return self._shape
        sizes: Any = (each.value if isinstance(each, tir.IntImm) else each for each in self._shape)
        return tuple(sizes)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        if len(indices) != self.ndim:
            raise InvalidValueError(
                f"`{self.name}` has {self.ndim} dimension(s), but {len(indices)} indices are given"
            )
        if any(isinstance(index, slice) for index in indices):
            raise InvalidTypeError(f"`{self.name}` cannot be sliced\nUse `compute` for the part.")
        element = tir.BufferLoad(self.buffer, indices)
        if self.double is None:
            return element
        return Weak(element, self.double[0](*indices), self.double[1]).expr()

    def __getitem__(self, indices: Any) -> Any:
        listed = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        return _Row(self, listed) if len(listed) < self.ndim else self(*listed)

    def as_expr(self) -> PrimExpr:
        return self()

    def astype(self, dtype: Any) -> Any:
        return _topi("cast", self, dtype)

    def same_as(self, other: object) -> bool:
        return self is other

    def __bool__(self) -> bool:
        refuse_truth("a tensor")

    def __invert__(self) -> Any:
        return _topi("bitwise_not", self) if self.shape else ~self()

    def __abs__(self) -> Any:
        return _topi("abs", self) if self.shape else abs(self())

    def __neg__(self) -> Any:
        return _topi("negative", self) if self.shape else -self()

    def __matmul__(self, other: Tensor) -> Any:
        return _topi("matmul", self, other)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={list(self.shape)}, dtype={str(self.dtype)!r})"

    __hash__ = object.__hash__
    __iter__ = None
    __add__, __radd__ = _pair("add", "add")
    __sub__, __rsub__ = _pair("sub", "subtract")
    __mul__, __rmul__ = _pair("mul", "multiply")
    __truediv__, __rtruediv__ = _pair("truediv", "divide")
    __floordiv__, __rfloordiv__ = _pair("floordiv", "floor_divide")
    __mod__, __rmod__ = _pair("mod", "floor_mod")
    __pow__, __rpow__ = _pair("pow", "power")
    __and__, __rand__ = _pair("and", "bitwise_and")
    __or__, __ror__ = _pair("or", "bitwise_or")
    __xor__, __rxor__ = _pair("xor", "bitwise_xor")
    __eq__, __ne__ = _equality("eq", "equal"), _equality("ne", "not_equal")
    __lt__, __le__ = _whole("lt", "less"), _whole("le", "less_equal")
    __gt__, __ge__ = _whole("gt", "greater"), _whole("ge", "greater_equal")


@dataclass(frozen=True, eq=False)
class _Row(ExprOperators, SymbolicTensor):
    """A tensor with its first indices given, so that `A[i][j]` works."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, indices: Any) -> Any:
        return self.tensor[(*self.indices, *(indices if isinstance(indices, tuple) else [indices]))]

    def as_expr(self) -> PrimExpr:
        return self.tensor(*self.indices)


def _extents(shape: Any) -> tuple[PrimExpr, ...]:
    return tuple(map(as_extent, shape if isinstance(shape, Iterable) else [shape]))


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """Stand for an argument."""
    return Tensor(PlaceholderOp(name), _extents(shape), dtype or "float32", name)


def _index_names(function: Callable[..., Any], count: int, name: str) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = sum(parameter.default is parameter.empty for parameter in positional)
    has_rest = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    if required > count or (len(positional) < count and not has_rest):
        raise InvalidValueError(
            f"`{name}` has {count} dimension(s), but its function takes {required} indices"
        )
    names = [parameter.name for parameter in positional[:count]]
    return names + [f"i{place}" for place in range(len(names), count)]


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """Describe a tensor by a function of its indices. Several results give several tensors.

    A reduction may stand inside a larger expression. It then becomes a stage of its own.
    """
    extents = _extents(shape)
    names = varargs_names or _index_names(fcompute, len(extents), name)
    axis, result = _described(extents, names, fcompute)
    return _computed(name, axis, result, tag=tag, attrs=dict(attrs or {}))


def weak_compute(shape: Any, fcompute: Callable[..., Any], name: str, names: Sequence[str]) -> Any:
    """Do as `compute` does, but weak floats stay weak. It is for the stages of operators.

    There is a stage for each form, and a kernel has only those that it reads.
    """
    axis, result = _described(_extents(shape), names, fcompute)
    tensor = _computed(name, axis, result)
    if weak := weak_of(result):
        tensor.double = _computed(name, axis, weak.double), weak.origin
    return tensor


def _described(
    extents: Sequence[PrimExpr], names: Sequence[str], fcompute: Callable[..., Any]
) -> tuple[tuple[IterVar, ...], Any]:
    axis = tuple(
        IterVar(Range(extent), Var(index, extent.dtype), IterVar.DataPar)
        for index, extent in zip(names, extents, strict=True)
    )
    with describing():
        return axis, fcompute(*(each.var for each in axis))


def _computed(name: str, axis: tuple[IterVar, ...], result: Any, **labels: Any) -> Any:
    several = isinstance(result, tuple | list)
    values = tir.as_exprs(result if several else [result])
    body = tuple(with_shared_values_named(each, partial(_is_at_axes, axis)) for each in values)
    for expr in body:
        check_limits(expr, f"the value of `{name}`")
    outputs = _stage(ComputeOp(name, axis, body, **labels))
    return outputs if several and len(outputs) > 1 else outputs[0]


def _is_at_axes(axis: tuple[IterVar, ...], load: tir.BufferLoad) -> bool:
    """Tell whether each index of a load is an axis with the extent of its dimension."""
    return all(
        any(index is each.var and structural_equal(size, each.dom.extent) for each in axis)
        for index, size in zip(load.indices, load.buffer.shape, strict=True)
    )


def _stage(op: ComputeOp) -> tuple[Tensor, ...]:
    first = op.body[0]
    if isinstance(first, Reduce) and structural_equal(op.body, first.results()):
        sources = [_with_stages(source, op, (*op.axis, *first.axis)) for source in first.source]
        op.body = first.replace(source=sources).results()
    else:
        op.body = tuple(_with_stages(expr, op, op.axis) for expr in op.body)
    shape = [each.dom.extent for each in op.axis]
    for place, expr in enumerate(op.body):
        Tensor(op, shape, expr.dtype, op.name if len(op.body) == 1 else f"{op.name}_v{place}")
    return op.outputs


def _with_stages(expr: PrimExpr, op: ComputeOp, around: tuple[IterVar, ...]) -> PrimExpr:
    """Replace each reduction in an expression by a load from a tensor that holds it."""
    stages: dict[int, tuple[Tensor, ...]] = {}

    def hoist(part: Any) -> PrimExpr | None:
        if not isinstance(part, Reduce):
            return None
        used = [each for each in around if tir.uses_any(part, {each.var})]
        if id(part.source) not in stages:
            axis = tuple(IterVar(Range(e.dom.extent), e.var.renamed(e.var.name), 0) for e in used)
            moved = {old.var: old.dom.min + new.var for old, new in zip(used, axis, strict=True)}
            body = tir.substitute(part, moved).results()
            stages[id(part.source)] = _stage(ComputeOp(f"{op.name}_reduce", axis, body))
        return stages[id(part.source)][part.value_index](*(e.var - e.dom.min for e in used))

    return rewrite(expr, before=hoist)


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: Any = None,
) -> Any:
    """Describe tensors by a statement, which `fcompute(input_buffers, output_buffers)` gives.

    For several outputs, give a list of shapes, and a dtype for each or one for all.
    """
    several = isinstance(shape, list) and bool(shape) and isinstance(shape[0], Iterable)
    shapes = shape if several else [shape]
    dtype = dtype or (inputs[0].dtype if inputs else "float32")
    dtypes = dtype if isinstance(dtype, tuple | list) else [dtype] * len(shapes)
    op = ExternOp(name, tuple(inputs))
    for place, (extents, element) in enumerate(zip(shapes, dtypes, strict=True)):
        Tensor(op, _extents(extents), element, f"{name}_v{place}" if several else name)
    with describing():
        body = fcompute([each.buffer for each in inputs], [each.buffer for each in op.outputs])
    op.body = body if isinstance(body, tir.Stmt) else tir.Evaluate(body)
    return list(op.outputs) if len(shapes) > 1 else op.outputs[0]
