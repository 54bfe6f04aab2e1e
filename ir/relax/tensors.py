"""Between Relax and `te`: values as placeholders, and tensors as a call of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .. import te, tir
from ..arith import simplify_index
from ..base import structural_equal
from ..dtype import INT64
from ..error import InvalidTypeError
from ..operators import Measured
from ..tir import PrimExpr, PrimFunc
from .expr import DataTypeImm, Expr, PrimValue, StringImm, Tuple, TupleGetItem
from .struct_info import (
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

__all__ = ["Kernel", "Placeholders", "kernel_of", "with_scalar_parameters"]


class Placeholders:
    """Turns the arguments of a `te` function from Relax values into what the function takes."""

    def __init__(self) -> None:
        self.tensors: list[te.Tensor] = []
        self.values: list[Expr] = []
        """What each of `tensors` stands for."""
        self._sizes: list[PrimExpr] = []

    def convert(self, value: Any) -> Any:
        """Give a placeholder for a tensor, sizes for a shape, and so on through containers."""
        match value:
            case Tuple():
                return [self.convert(field) for field in value.fields]
            case StringImm() | DataTypeImm():
                return value.value
            case Expr():
                return self._convert_typed(value, value.struct_info)
            case tuple() | list():
                return type(value)(map(self.convert, value))
            case dict():
                return {key: self.convert(each) for key, each in value.items()}
        return value

    def _convert_typed(self, value: Expr, held: StructInfo | None) -> Any:
        match held:
            case TupleStructInfo():
                places = range(len(held.fields))
                return [self.convert(TupleGetItem(value, place)) for place in places]
            case TensorStructInfo() if held.dtype and (sizes := self.sizes_of(held)) is not None:
                count = len(self.tensors)
                name = chr(ord("A") + count) if count < 26 else f"input{count}"
                self.tensors.append(te.placeholder(sizes, held.dtype, name))
                self.values.append(value)
                self._sizes += sizes
                return self.tensors[-1]
            case ShapeStructInfo() if (sizes := self.sizes_of(held)) is not None:
                self._sizes[:0] = sizes  # A shape argument says what the result is to be.
                return sizes
            case PrimStructInfo() if (scalar := self.scalar_of(held)) is not None:
                return scalar
        raise InvalidTypeError(
            f"too little is known of `{value}`, which is {held}\n"
            "Give it a shape and a dtype with `match_cast`.",
            value.span,
        )

    def sizes_of(self, held: TensorStructInfo | ShapeStructInfo) -> tuple[PrimExpr, ...] | None:
        return held.sizes if isinstance(held, TensorStructInfo) else held.values

    def scalar_of(self, held: PrimStructInfo) -> PrimExpr | None:
        return held.value

    def type_of(self, result: Any) -> StructInfo:
        """Give the type of what the `te` function returned: a tensor, or a sequence of them."""
        if isinstance(result, te.Tensor):
            return TensorStructInfo(list(map(self._spelt, result.shape)), result.dtype)
        if isinstance(result, tuple | list):
            return TupleStructInfo(tuple(map(self.type_of, result)))
        raise InvalidTypeError(f"a `te` function must give tensors, not {type(result).__name__}")

    def _spelt(self, size: PrimExpr) -> PrimExpr:
        """Simplify a size, but keep an argument's spelling, so that `n * m` is not `m * n`."""
        simple = simplify_index(size)
        given = self._sizes if simple.children() else []
        return next((own for own in given if structural_equal(simplify_index(own), simple)), simple)


class Kernel(NamedTuple):
    """The parts of a `call_tir`."""

    function: PrimFunc
    arguments: tuple[Expr, ...]
    struct_info: StructInfo
    sizes: tuple[tir.Var, ...]
    """The variables that no buffer's shape defines. They are the last parameters."""


def kernel_of(
    compute: Callable[..., Any],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    measure: Callable[[Kernel], Sequence[Expr]] | None = None,
) -> Kernel:
    """Make a private kernel of a `te` function, for some Relax arguments in normal form.

    If its sizes come from data, `measure` gets the kernel that computes them. It gives that
    kernel's outputs, the first of them as a shape.
    """
    inputs = Placeholders()
    result = compute(*inputs.convert(tuple(arguments)), **inputs.convert(dict(options)))
    while isinstance(result, Measured):
        if measure is None:
            raise InvalidTypeError("its sizes come from data, so it cannot be one kernel")
        outputs = measure(_kernel(inputs, [result.sizes, *result.kept]))
        result = result.then(*inputs.convert(tuple(outputs)))
    return _kernel(inputs, result)


def _kernel(inputs: Placeholders, result: Any) -> Kernel:
    struct_info = inputs.type_of(result)
    outputs: list[te.Tensor] = []
    for tensor in [result] if isinstance(result, te.Tensor) else result:
        is_taken = tensor in {*inputs.tensors, *outputs}
        outputs.append(te.compute(tensor.shape, tensor, "copy") if is_taken else tensor)
    function = te.create_prim_func([*inputs.tensors, *outputs]).without_attr("global_symbol")
    defined = {size for buffer in function.buffer_map.values() for size in buffer.shape}
    free = [var for var in tir.free_variables(function) if var not in defined]
    function, scalars, sizes = with_scalar_parameters(function, len(inputs.tensors), free)
    own = {var: var.renamed(var.name) for var in (*defined, *free) if isinstance(var, tir.Var)}
    arguments = (*inputs.values, *map(PrimValue, scalars))
    return Kernel(tir.substitute(function, own), arguments, struct_info, sizes)


def with_scalar_parameters(
    kernel: PrimFunc, inputs: int, variables: Sequence[tir.Var]
) -> tuple[PrimFunc, tuple[tir.Var, ...], tuple[tir.Var, ...]]:
    """Make parameters of some variables, and tell which follow the inputs and which come last.

    The last are the `tir_vars` of a call. Those are a shape, which holds nothing but int64.
    """
    scalars = tuple(var for var in variables if var.dtype != INT64)
    sizes = tuple(var for var in variables if var.dtype == INT64)
    params = (*kernel.params[:inputs], *scalars, *kernel.params[inputs:], *sizes)
    return kernel.replace(params=params), scalars, sizes
