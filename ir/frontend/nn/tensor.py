"""The values that a model's methods compute with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ... import relax, tir
from ...dtype import INT64, DataType
from ...error import InvalidTypeError, InvalidValueError
from ...symbolic import SymbolicTensor, is_lookup, refuse
from ..graph import GraphBuilder
from ..tracing import map_leaves

__all__ = [
    "Parameter",
    "Tensor",
    "current_builder",
    "emit",
    "get_default_dtype",
    "named_sizes",
    "set_default_dtype",
    "size_of",
    "unwrapped",
    "wrap_nested",
]

_default_dtype = "float32"
_sizes: ContextVar[dict[str, tir.Var]] = ContextVar("sizes")


def get_default_dtype() -> str:
    return _default_dtype


def set_default_dtype(dtype: str) -> None:
    """Set the dtype of the parameters that are made without one."""
    global _default_dtype
    _default_dtype = DataType(dtype)


@contextmanager
def named_sizes() -> Iterator[None]:
    """Within this, dimensions of one name are one variable."""
    token = _sizes.set({})
    try:
        yield
    finally:
        _sizes.reset(token)


def size_of(dimension: Any) -> tir.PrimExpr:
    """Give the size for a number, an expression or a name."""
    if isinstance(dimension, str):
        return _sizes.get({}).setdefault(dimension, tir.Var(dimension, INT64))
    size = relax.as_size(dimension)
    if isinstance(size, tir.IntImm) and size.value < 0:
        raise InvalidValueError(f"a dimension cannot be {size.value}\nName an unknown one: 'n'.")
    return size


def current_builder() -> relax.BlockBuilder:
    if (builder := relax.BlockBuilder.current()) is None:
        raise InvalidValueError(
            "no function is being built\nA model's methods run only under `export_tvm` or `jit`."
        )
    return builder


def unwrapped(value: Any) -> Any:
    """Replace each tensor by its expression, through tuples and lists."""
    return map_leaves(lambda each: each._expr if isinstance(each, Tensor) else each, value)


def wrap_nested(expr: relax.Expr, name: str) -> Any:
    """Bind an expression, and give it as a tensor or a tuple of them."""
    if not isinstance(expr, relax.Var):
        expr = current_builder().emit(expr, name)
    if isinstance(expr.struct_info, relax.TupleStructInfo):
        return tuple(wrap_nested(each, f"{name}_{place}") for place, each in enumerate(expr))
    return Tensor(_expr=expr)


def emit(operator: str, *arguments: Any, name: str = "", **options: Any) -> Any:
    """Call a Relax operator, named without its `relax.`, on tensors."""
    keywords = {key: unwrapped(value) for key, value in options.items()}
    graph, name = current_builder(), name or operator.rpartition(".")[2]
    if not isinstance(graph, GraphBuilder):  # The tensors are used in a user's own builder.
        call = relax.call_operator(f"relax.{operator}", *unwrapped(arguments), **keywords)
        return wrap_nested(call, name)
    result = graph.call(operator, *unwrapped(arguments), name_hint=name, **keywords)
    wrapped = map_leaves(lambda each: Tensor(_expr=each), result)
    return tuple(wrapped) if isinstance(wrapped, list) else wrapped


def _binary(operator: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    def apply(self: Tensor, other: Any) -> Any:
        if isinstance(other, int | float | np.generic):
            if isinstance(other, float | np.floating) and not DataType(self.dtype).is_float:
                raise InvalidTypeError(f"cannot combine {self.dtype} with {other}\nUse `astype`.")
            other = Tensor.from_scalar(other, self.dtype)
        return emit(operator, *((other, self) if reflected else (self, other)))

    return apply


def _equality(operator: str) -> Callable[[Tensor, Any], Any]:
    """Give `==` or `!=`, which compare elements in a traced method, and objects elsewhere."""
    compare = _binary(operator)

    def apply(self: Tensor, other: Any) -> Any:
        if isinstance(other, Tensor):
            is_search = is_lookup() and bool(self.ndim or other.ndim)
            if is_search or relax.BlockBuilder.current() is None:
                return NotImplemented
        elif not isinstance(other, int | float | np.generic | np.ndarray):
            return NotImplemented
        return compare(self, other)

    return apply


def _listed(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 and isinstance(values[0], Sequence) else values


class Tensor(SymbolicTensor):
    """A Relax value of known shape and dtype. Arithmetic on it extends the exported function."""

    def __init__(self, *, _expr: relax.Expr) -> None:
        self._expr = _expr
        held = _expr.struct_info
        if not isinstance(held, relax.TensorStructInfo) or held.sizes is None or not held.dtype:
            raise InvalidTypeError(f"a model's tensor needs a shape and a dtype, but it is {held}")

    @staticmethod
    def from_const(data: Any) -> Tensor:
        return Tensor(_expr=relax.const(data))

    @staticmethod
    def from_scalar(data: Any, dtype: str) -> Tensor:
        return Tensor(_expr=relax.const(data, dtype))

    @staticmethod
    def from_struct_info(struct_info: relax.TensorStructInfo, name: str = "tensor") -> Tensor:
        return Tensor(_expr=relax.Var(name, struct_info))

    @staticmethod
    def placeholder(shape: Sequence[Any], dtype: str, name: str = "tensor") -> Tensor:
        """Describe a tensor, such as the `out` of `tensor_ir_op`. A string names a size."""
        return Tensor.from_struct_info(relax.TensorStructInfo([*map(size_of, shape)], dtype), name)

    @property
    def _type(self) -> Any:
        return self._expr.struct_info

    @property
    def shape(self) -> list[Any]:
        """The dimensions, each an `int` or a symbolic expression."""
        return [size.as_attribute() for size in self._type.sizes]

    @property
    def ndim(self) -> int:
        return len(self._type.sizes)

    @property
    def dtype(self) -> str:
        return str(self._type.dtype)

    def astype(self, dtype: str) -> Any:
        return self if dtype == self.dtype else emit("astype", self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return emit("reshape", self, _listed(shape))

    def permute_dims(self, *axes: Any) -> Any:
        return emit("permute_dims", self, _listed(axes) or None)

    def repeat(self, repeats: int, axis: int | None = None) -> Any:
        return emit("repeat", self, repeats, axis)

    def __neg__(self) -> Any:
        return emit("negative", self)

    def __bool__(self) -> bool:
        refuse("a tensor has no truth value while it is traced\nUse `op.where`.")

    def __repr__(self) -> str:
        return f'Tensor({self.shape}, "{self.dtype}")'

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __pow__, __matmul__ = _binary("power"), _binary("matmul")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __hash__ = object.__hash__
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    maximum, minimum = _binary("maximum"), _binary("minimum")


class Parameter(Tensor):
    """A weight. It becomes an argument of each exported function, and may be bound to `data`."""

    def __init__(self, shape: Sequence[Any], dtype: str | None = None) -> None:
        described = Tensor.placeholder(shape, dtype or get_default_dtype(), "param")
        super().__init__(_expr=described._expr)
        self._data: relax.ConstantData | None = None
        self.attrs: dict[str, Any] = {}

    @property
    def data(self) -> Any:
        """A read-only copy of the array that was bound, or None."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is None:
            self._data = None
            return
        array = relax.const(data.detach() if hasattr(data, "detach") else data).data
        pairs = zip(self.shape, array.shape, strict=False)
        if array.ndim != self.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
            raise InvalidValueError(f"the parameter has shape {self.shape}, not {[*array.shape]}")
        if array.dtype.name != self.dtype:
            raise InvalidValueError(f"the parameter is {self.dtype}, not {array.dtype.name}")
        self._data = array

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype, and convert the data if there is any."""
        if dtype is not None:
            self._expr = Tensor.placeholder(self.shape, dtype, "param")._expr
            self._data = None if self._data is None else relax.const(self._data, dtype).data
