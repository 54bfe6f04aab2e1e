"""Random arguments, on which two versions of a program can be compared."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import relax, tir
from ..dtype import DataType
from ..error import InvalidValueError, MissingNameError
from ..traversal import deep_recursion, find, walk
from .expressions import Expressions, Frame
from .kernel import array_layout
from .memory import laid_out, row_major

__all__ = ["random_arguments"]

_SIZES = range(3, 12)
_GREATEST_INTEGER = 100


@deep_recursion()
def random_arguments(
    function: tir.PrimFunc | relax.Function, sizes: Mapping[Any, Any] | None = None, seed: int = 0
) -> list[Any]:
    """Give an array or a scalar for each parameter, the same ones for the same seed.

    `sizes` fixes size variables and scalar parameters, by name or by variable. Other sizes are
    small and, as far as they can be, different. Floats lie between -1 and 1. Integers that may be
    used as indices lie within the shortest dimension of any parameter.
    """
    generator = np.random.default_rng(seed)
    if isinstance(function, relax.Function):
        return _graph_arguments(function, sizes or {}, generator)
    variables = [param for param in function.params if param not in function.buffer_map]
    for buffer in function.buffer_map.values():
        variables += [variable for extent in buffer.shape for variable in tir.variables_in(extent)]
    frame = _scalars(variables, sizes or {}, generator)
    layouts = {buffer: _layout(buffer, frame) for buffer in function.buffer_map.values()}
    shortest = min((extent for shape, _ in layouts.values() for extent in shape), default=1)
    indexing = {
        load.buffer.data for each in _index_sources(function) for load in find(each, tir.BufferLoad)
    }
    arguments = []
    for param in function.params:
        if param not in function.buffer_map:
            arguments.append(frame[param])
            continue
        buffer = function.buffer_map[param]
        shape, strides = layouts[buffer]
        limit = max(shortest, 1) if buffer.data in indexing else None
        arguments.append(laid_out(_values(buffer.dtype, shape, generator, limit), strides))
    return arguments


def _graph_arguments(
    function: relax.Function, sizes: Mapping[Any, Any], generator: np.random.Generator
) -> list[Any]:
    types = relax.TupleStructInfo(function.struct_info.params or ())
    frame = _scalars(list(find(types, tir.Var)), sizes, generator)

    def shape(known: Any, rank: int) -> list[int]:
        if known is None:
            return [_SIZES[0]] * (2 if rank < 0 else rank)
        return [max(extent, 0) for extent in Expressions().indices(known)(frame)]

    # Any tensor of a type that operators take for indices may be used as such.
    tensors = list(find(types, relax.TensorStructInfo))
    extents = [extent for each in tensors for extent in shape(each.sizes, each.ndim) if extent > 1]

    def value(held: relax.StructInfo) -> Any:
        match held:
            case relax.TensorStructInfo():
                dtype = DataType(held.dtype or "float32")
                limit = min(extents, default=1) if dtype in ("int32", "int64") else None
                return _values(dtype, shape(held.sizes, held.ndim), generator, limit)
            case relax.ShapeStructInfo():
                return relax.ShapeTuple(shape(held.values, held.ndim))
            case relax.PrimStructInfo() if held.value is None:
                return _values(held.dtype, [], generator, _SIZES[-1]).item()
            case relax.PrimStructInfo() if held.value is not None:
                return np.asarray(Expressions().value(held.value)(frame)).item()
            case relax.TupleStructInfo():
                return tuple(map(value, held.fields))
        raise InvalidValueError(f"cannot make up a value of {held}")

    return list(value(types))


def _scalars(
    variables: list[tir.Var], sizes: Mapping[Any, Any], generator: np.random.Generator
) -> Frame:
    given = {getattr(key, "name", key): value for key, value in sizes.items()}
    if unknown := given.keys() - {variable.name for variable in variables}:
        raise MissingNameError(f"the function has no size or scalar named `{min(unknown)}`")
    spare = generator.permutation(_SIZES).tolist()
    frame: Frame = {}
    for number, variable in enumerate(dict.fromkeys(variables)):
        if variable.name in given:
            frame[variable] = sizes.get(variable, given[variable.name])
        elif variable.dtype.kind == "handle":
            raise InvalidValueError(f"cannot make up a value for the pointer `{variable.name}`")
        elif variable.dtype.is_integer:
            frame[variable] = spare[number % len(spare)]
        else:
            frame[variable] = _values(variable.dtype, [], generator, None).item()
    return frame


def _layout(buffer: tir.Buffer, frame: Frame) -> tuple[list[int], ...]:
    shape = [max(extent, 0) for extent in Expressions().indices(buffer.shape)(frame)]
    strides = row_major(shape)
    for declared, stride in zip(buffer.strides, strides, strict=False):
        if isinstance(declared, tir.Var):
            frame.setdefault(declared, stride)
    return array_layout(
        buffer.dtype, shape, Expressions().indices(buffer.strides)(frame) or strides
    )


def _index_sources(function: tir.PrimFunc) -> Iterator[tir.PrimExpr]:
    """Yield the expressions whose values may end up in an index."""
    for node in walk(function.body):
        match node:
            case tir.BufferLoad() | tir.BufferStore():
                yield from node.indices
            case tir.For():
                yield from (node.min, node.extent)
            case tir.BlockRealize():
                yield from node.iter_values
            case tir.Let() | tir.LetStmt():
                yield node.value


def _values(
    dtype: DataType, shape: list[int], generator: np.random.Generator, limit: int | None
) -> NDArray[Any]:
    if dtype.is_float:
        return generator.uniform(-1, 1, shape).astype(dtype.numpy)
    least, greatest = dtype.limits
    least = max(least, -_GREATEST_INTEGER) if limit is None else 0
    greatest = min(greatest, _GREATEST_INTEGER if limit is None else limit - 1)
    return generator.integers(least, greatest, shape, endpoint=True).astype(dtype.numpy)
