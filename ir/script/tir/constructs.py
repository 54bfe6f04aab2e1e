"""The parts of `T` that make statements: loops, blocks, allocations and bindings."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ... import tir
from ...arith import simplify_index
from ...dtype import DataType
from ...error import InvalidTypeError, InvalidValueError
from ...tir import Buffer, BufferLoad, BufferRegion, ForKind, IterVar, PrimExpr, Range, Var, op
from ...type import PointerType, PrimType
from ..evaluator import as_condition, as_value
from . import values
from .frames import (
    BlockFrame,
    FunctionFrame,
    InitFrame,
    LoopFrame,
    SequenceFrame,
    WrapperFrame,
    current_builder,
)

__all__ = [
    "Assert",
    "LetStmt",
    "alloc_buffer",
    "allocate",
    "allocate_const",
    "attr",
    "axis",
    "block",
    "block_attr",
    "buffer_store",
    "decl_buffer",
    "evaluate",
    "func_attr",
    "grid",
    "init",
    "let",
    "match_buffer",
    "parallel",
    "reads",
    "sequence",
    "serial",
    "thread_binding",
    "unroll",
    "vector_store",
    "vectorized",
    "where",
    "writes",
]


def _loop_maker(kind: ForKind) -> Callable[..., LoopFrame]:
    def loop(
        start: Any,
        stop: Any = None,
        step: Any = None,
        *,
        annotations: Any = None,
        extent: Any = None,
        dtype: Any = None,
    ) -> LoopFrame:
        """Loop as `range` does. `extent` and `dtype` give the loop's fields exactly."""
        if step is not None and not op.is_constant(tir.as_expr(step), 1):
            first, last = (0, start) if stop is None else (start, stop)
            return _stepped(first, last, step, lambda count: loop(count, annotations=annotations))
        if extent is None:
            domain = values.as_range(start if stop is None else (start, stop))
        else:
            domain = values.min_extent(start, extent)
        variable = Var("", dtype or domain.extent.dtype)
        head = tir.For(variable, domain.min, domain.extent, kind, tir.nothing(), None, annotations)
        return LoopFrame([head], value=variable)

    loop.__name__ = loop.__qualname__ = kind.name.lower()
    return loop


def _stepped(start: Any, stop: Any, step: Any, loop: Callable[[Any], LoopFrame]) -> LoopFrame:
    """Count the iterations from 0, and let the loop's name stand for `start + count * step`."""
    setup: list[tir.Stmt] = []

    def once(bound: Any, name: str) -> Any:
        if not (isinstance(bound, PrimExpr) and tir.reads_memory(bound)):
            return bound
        variable = Var(name, bound.dtype)
        setup.append(tir.LetStmt(variable, bound, tir.nothing()))
        return variable

    start, step = once(start, "start"), once(step, "step")
    distance = values.as_range((start, stop)).extent
    distance, step = op.matched_operands(distance, step)
    if op.is_constant(step, 0):
        raise InvalidValueError("a loop's step cannot be 0")
    counts = op.ceildiv(distance, step), op.ceildiv(-distance, -step)
    frame = loop(simplify_index(tir.intrinsics.select(step > 0, *counts)))
    frame.value, frame.setup = frame.value * step + start, setup
    return frame


serial = _loop_maker(ForKind.SERIAL)
parallel = _loop_maker(ForKind.PARALLEL)
vectorized = _loop_maker(ForKind.VECTORIZED)
unroll = _loop_maker(ForKind.UNROLLED)


def thread_binding(start: Any, stop: Any = None, thread: Any = None, **options: Any) -> LoopFrame:
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    if not isinstance(thread, str):
        raise InvalidTypeError("`T.thread_binding` needs the name of a thread")
    frame = serial(start, stop, **options)
    iterator = values.iter_var("thread", None, "ThreadIndex", thread)
    frame.loops = [frame.loops[0].replace(kind=ForKind.THREAD_BINDING, thread_binding=iterator)]
    return frame


def grid(*extents: Any) -> LoopFrame:
    """Nest one serial loop for each extent."""
    loops = [serial(extent).loops[0] for extent in extents]
    variables = [loop.loop_var for loop in loops]
    return LoopFrame(loops, value=variables[0] if len(variables) == 1 else variables)


def block(name: str = "", no_realize: bool = False) -> BlockFrame:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a block's name is a string, not {name!r}")
    return BlockFrame(name, realized=not no_realize)


def init() -> InitFrame:
    return InitFrame()


def sequence() -> SequenceFrame:
    return SequenceFrame()


def _block(construct: str) -> BlockFrame:
    return current_builder(construct).innermost(BlockFrame, construct)


def _axis_maker(iter_type: int) -> Callable[..., Var]:
    def declare(dom: Any, binding: Any = None, dtype: Any = None) -> Var:
        frame, domain = _block("axis"), values.as_range(dom)
        variable = Var("", dtype or domain.extent.dtype)
        if binding is None and frame.realized:
            raise InvalidTypeError("an axis needs a domain and a value: `T.axis.spatial(n, i)`")
        value = op.typed_operands(variable, 0 if binding is None else binding)[1]
        if not value.dtype.is_integer:
            raise InvalidTypeError(f"an axis is bound to an integer, not to {value.dtype}")
        frame.iterators.append(IterVar(domain, variable, iter_type))
        frame.bindings.append(value)
        current_builder("axis").domains[variable] = domain
        return variable

    return declare


class axis:
    """Declarations of a block's iterators."""

    S = spatial = staticmethod(_axis_maker(IterVar.DataPar))
    R = reduce = staticmethod(_axis_maker(IterVar.CommReduce))
    scan = staticmethod(_axis_maker(IterVar.Ordered))
    opaque = staticmethod(_axis_maker(IterVar.Opaque))

    @staticmethod
    def remap(kinds: str, bindings: Iterable[Any], dtype: Any = None) -> Any:
        """Declare an iterator for each loop variable, spatial (`S`) or a reduction (`R`)."""
        domains, loops = current_builder("axis.remap").domains, list(bindings)
        if len(kinds) != len(loops):
            raise InvalidValueError(f"{kinds!r} has {len(kinds)} kind(s) for {len(loops)} loop(s)")
        variables = []
        for kind, loop in zip(kinds, loops, strict=True):
            if kind not in "SR":
                raise InvalidValueError(f"an axis is 'S' or 'R', not {kind!r}")
            if not isinstance(loop, Var) or loop not in domains:
                raise InvalidValueError(
                    f"`{loop}` is not a loop's variable\nUse `T.axis.spatial(extent, {loop})`."
                )
            variables.append(getattr(axis, kind)(domains[loop], loop, loop.dtype))
        return variables[0] if len(variables) == 1 else variables


def where(predicate: Any) -> None:
    frame = _block("where")
    if frame.predicate is not None:
        raise InvalidValueError("the block has a `T.where` already\nJoin the two with `and`.")
    frame.predicate = as_condition(predicate)


def _region(given: Any) -> BufferRegion:
    match given:
        case BufferRegion():
            return given
        case Buffer():
            return BufferRegion.full(given)
        case BufferLoad(buffer, indices):
            return BufferRegion(buffer, tuple(map(_touched, indices)))
    raise InvalidTypeError(f"expected a buffer's region such as `A[i, 0:4]`, got {given!r}")


def _touched(index: PrimExpr) -> Range:
    if isinstance(index, tir.Ramp):
        return Range.from_min_extent(index.base, index.stride * (index.lanes - 1) + 1)
    return Range.from_min_extent(index, 1)


def _declare_regions(field: str, given: tuple[Any, ...]) -> None:
    frame = _block(field)
    if getattr(frame, field) is not None:
        raise InvalidValueError(f"the block has a `T.{field}` already\nList all regions in one.")
    listed = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    setattr(frame, field, [_region(item) for item in listed])


def reads(*regions: Any) -> None:
    _declare_regions("reads", regions)


def writes(*regions: Any) -> None:
    _declare_regions("writes", regions)


def block_attr(attrs: Mapping[str, Any]) -> None:
    frame = current_builder("block_attr").frames[-1]
    if isinstance(frame, FunctionFrame):
        frame.root_annotations.update(attrs)
    else:
        _block("block_attr").annotations.update(attrs)


def func_attr(attrs: Mapping[str, Any]) -> None:
    current_builder("func_attr").innermost(FunctionFrame, "func_attr").annotations.update(attrs)


def match_buffer(param: Any, shape: Any = None, dtype: Any = None, *rest: Any, **more: Any) -> Any:
    """Describe the buffer behind a handle parameter, or a window on a region in a block."""
    builder = current_builder("match_buffer")
    if isinstance(param, Var):
        function = builder.frames[0]
        is_parameter = isinstance(function, FunctionFrame) and param in set(function.parameters)
        if not is_parameter or param.dtype != "handle":
            raise InvalidValueError(f"`{param.name}` is not a `T.handle` parameter")
        assert isinstance(function, FunctionFrame)
        if param in function.buffers:
            raise InvalidValueError(f"`{param.name}` is matched to a buffer already")
        if shape is None:
            raise InvalidTypeError("a parameter's buffer needs a shape")
        function.buffers[param] = values.describe_buffer(shape, dtype or "float32", *rest, **more)
        builder.header_buffers.add(function.buffers[param])
        return function.buffers[param]
    source, frame = _region(param), _block("match_buffer")
    if shape is None:
        shape = [interval.extent for interval in source.region]
    if len(rest) < 4:
        more.setdefault("scope", source.buffer.scope())
    window = values.describe_buffer(shape, dtype or source.buffer.dtype, *rest, **more)
    frame.matches.append(tir.MatchBufferRegion(window, source))
    builder.header_buffers.add(window)
    return window


def alloc_buffer(*description: Any, **more: Any) -> Buffer:
    """Allocate a buffer for the block or function, or, in a loop or branch, for the rest of it."""
    builder, buffer = current_builder("alloc_buffer"), values.describe_buffer(*description, **more)
    builder.header_buffers.add(buffer)
    frame = builder.frames[-1]
    if isinstance(frame, BlockFrame | FunctionFrame):
        frame.allocations.append(buffer)
    else:
        builder.add(_declaration(buffer, allocated=True))
    return buffer


def decl_buffer(
    shape: Any, dtype: Any = "float32", data: Any = None, *rest: Any, **more: Any
) -> Any:
    """Declare a buffer over `data`, or over new memory."""
    buffer = values.describe_buffer(shape, dtype, data, *rest, **more)
    return _declaration(buffer, allocated=data is None)


def _declaration(buffer: Buffer, *, allocated: bool) -> WrapperFrame:
    heads: list[tir.Stmt] = [tir.DeclBuffer(buffer, tir.nothing())]
    if allocated:
        extents = buffer.shape
        if buffer.strides or not op.is_constant(buffer.elem_offset, 0):
            extents = (buffer.flat_index([extent - 1 for extent in extents]) + 1,)
        heads.insert(0, tir.Allocate(buffer.data, buffer.dtype, extents, tir.const(True), heads[0]))
    return WrapperFrame(heads, value=buffer)


def allocate(
    extents: Iterable[Any],
    dtype: Any,
    scope: str = "global",
    condition: Any = True,
    annotations: Any = None,
) -> Any:
    """Allocate memory, and give the pointer to it."""
    data = Var("", PointerType(PrimType(dtype), scope))
    sizes, test = tir.as_exprs(extents), as_condition(condition)
    head = tir.Allocate(data, DataType(dtype), sizes, test, tir.nothing(), annotations)
    return WrapperFrame([head], value=data)


def allocate_const(data: Iterable[Any], dtype: Any, extents: Iterable[Any]) -> Any:
    """Allocate memory that starts out holding these numbers, and give the pointer to it."""
    numbers = np.ravel(np.asarray(data)).tolist()
    if len(numbers) != math.prod(map(int, extents)):
        raise InvalidValueError(f"{len(numbers)} number(s) do not fill the extents {extents}")
    table = tir.decl_buffer([len(numbers)], dtype, "")
    frame = _declaration(table, allocated=True)
    frame.value = table.data
    frame.prologue = [
        tir.BufferStore(table, tir.const(number, dtype), (tir.const(index),))
        for index, number in enumerate(numbers)
    ]
    return frame


def attr(node: Any, attr_key: str, value: Any) -> WrapperFrame:
    return WrapperFrame([tir.AttrStmt(node, attr_key, value, tir.nothing())])


def Assert(condition: Any, message: Any = "") -> WrapperFrame:
    return WrapperFrame([tir.AssertStmt(as_condition(condition), message, tir.nothing())])


def LetStmt(value: Any, type_annotation: Any = None, *, var: Var | None = None) -> WrapperFrame:
    """Evaluate a value once, as a variable of the given type or else of its own."""
    value = as_value(value)
    if var is None and type_annotation is not None:
        var = Var("", values.as_type(type_annotation))
    elif var is None:
        var = Var("", getattr(value, "type_annotation", None) or tir.as_expr(value).dtype)
    bound = tir.as_expr(value) if isinstance(value, str) else op.cast(value, var.dtype)
    return WrapperFrame([tir.LetStmt(var, bound, tir.nothing())], value=var)


def let(v: Var, value: Any, body: Any = None) -> Any:
    """The older spelling of `T.Let`, or without a body of `T.LetStmt`."""
    return LetStmt(value, var=v) if body is None else values.Let(v, value, body)


def evaluate(value: Any) -> None:
    current_builder("evaluate").add(tir.Evaluate(as_value(value)))


def buffer_store(buffer: Buffer, value: Any, indices: Any, predicate: Any = None) -> None:
    """Store a value, cast to the buffer's dtype."""
    place = values.vector_load(buffer, indices)
    stored = op.cast(as_value(value), place.dtype)
    current_builder("buffer_store").add(tir.BufferStore(buffer, stored, place.indices, predicate))


def vector_store(buffer: Buffer, begin: Any, value: Any, predicate: Any = None) -> None:
    """`A.vstore(...)`. A value with more lanes than the indices fills that many from there on."""
    value, place = as_value(value), values.vector_load(buffer, begin)
    if isinstance(value, PrimExpr) and value.dtype.lanes > place.dtype.lanes:
        place = values.vector_load(buffer, begin, buffer.dtype.with_lanes(value.dtype.lanes))
    buffer_store(buffer, value, place.indices, predicate)
