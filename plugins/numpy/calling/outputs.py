"""Getting values out of a kernel: the arrays that it fills, and the Python objects made of them."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, GetSetDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ....backends.calling.registry import register_func
from ....backends.tensor import as_numpy
from ....ir import te, tir
from ....ir.error import InvalidTypeError, InvalidValueError
from ....ir.operators.shapes import shown
from ....ir.tir import Buffer, PrimExpr, op
from ..arrays.aliases import assign, homes_of
from ..arrays.elements import part_dtype
from ..arrays.maps import as_array, copy_of, fill, order_of
from ..arrays.scalars import is_scalar, scalar
from ..arrays.tensors import call_te, tensor_behind
from ..arrays.values import Array, Scalar, Storage, Value, size_value
from ..errors import Unsupported
from ..layouts import as_complex, is_like_fortran
from ..program.builder import index
from ..program.statements import Check, Stage, symbols_of, walk
from ..python import primitives
from ..python.evaluator import Evaluator
from ..python.objects import UNBOUND, External, Function, Lazy, Maybe, Method
from ..python.packed import Packed, is_packed
from ..python.states import contents_of
from ..sources import Applied, Known, Recipe, Result, Source

__all__ = ["Outputs", "ResultArray"]

_MOST_ROOM, _LEAST_ROOM = 4, 4096
"""A result with room to spare may have this multiple of the inputs' elements and so many more."""
_LARGEST_GUESS = 1 << 24
_RECEIVE = "tirjit.jit.receive"
_received = threading.local()


def _receive(number: int, data: Any, *shape: int) -> None:
    """Copy a result whose size only the kernel knows."""
    vars(_received)[str(number)] = data[: np.prod(shape, dtype=np.int64)].reshape(shape).copy()


register_func(_RECEIVE, _receive, override=True)


def _take_received(number: int) -> Any:
    return vars(_received).pop(str(number))


def _corner(array: Any, *sizes: int) -> Any:
    """A view of a small corner would keep much unused memory alive."""
    part = array[tuple(map(slice, sizes))]
    return part if 2 * part.size >= array.size and part.flags.c_contiguous else part.copy()


def _either(is_first: Any, first: Any, second: Any) -> Any:
    return first if is_first else second


def _instance(kind: type, contents: dict[str, Any]) -> Any:
    made: object = kind() if kind in (CellType, SimpleNamespace) else object.__new__(kind)
    for name, value in contents.items():
        object.__setattr__(made, name, value)
    return made


def _last(*values: Any) -> Any:
    return values[-1]


class ResultArray(NamedTuple):
    source: Result
    buffer: Buffer
    order: str
    tensor: te.Tensor | None
    """That it is a copy of."""


class Outputs:
    evaluator: Evaluator

    def __init__(self) -> None:
        self.results: list[ResultArray] = []
        self.raised: dict[str, Source] = {}
        """The user's exceptions, by the messages of their checks."""
        self._sources: dict[int, tuple[Any, Source | None]] = {}
        self._sent = 0
        self.has_open_sizes = False
        """The size of a result depends on data."""

    def on_raise(self, exception: Any) -> None:
        builder = self.evaluator.builder
        if self.evaluator.heap.assigned:
            raise Unsupported("an exception is raised after an attribute has been set")
        known = dict(self._sources)
        self.raised[key := f"exception {len(self.raised)}"] = self.source(exception)
        self._sources = known
        builder.emit(Check(tir.const(False), key, span=builder.span))

    def after_assignments(self, result: Source) -> Source:
        """Set the attributes that the function has set, and then give the result."""
        inputs, settings = self.evaluator.inputs, []
        for (owner, name), value in self.evaluator.heap.assigned.items():
            settings.append(Applied(object.__setattr__, [owner, Known(name), self.source(value)]))
            own = inputs.example(owner)
            for other in inputs.externals.values():
                if other.example is not own and type(other.example) is type(own):
                    inputs.guarded(inputs.read(operator.is_, owner, other.source))
        return Applied(_last, [*settings, result]) if settings else result

    def source(self, value: Any, *, owns: bool = False) -> Source:
        """With `owns`, each array is a new one. Otherwise views stay views of their arrays."""
        if isinstance(value, tir.ExprOperators) and owns:
            value = call_te(te.compute, [(), value.as_expr, "scalar"], {})
        if owns and isinstance(value, Array):
            return self._new_array(value)
        if id(value) not in self._sources or (owns and isinstance(value, tuple)):
            self._sources[id(value)] = value, None
            self._sources[id(value)] = value, self._built(value, owns)
        if (found := self._sources[id(value)][1]) is None:
            raise Unsupported("an object that holds itself cannot leave a kernel")
        return found

    def _built(self, value: Any, owns: bool) -> Source:
        inner = partial(self.source, owns=owns)
        if isinstance(value, Lazy):
            return inner(value.read())
        if isinstance(value, Scalar):
            cell = self._new_array(as_array(value))
            if value.is_python:
                return Applied(value.kind, [cell])
            return Applied(operator.getitem, [cell, Known(())])
        if isinstance(value, Array | External | Function) and value.source is not None:
            return value.source
        if isinstance(value, Value) and value.recipe is not None:
            return self._replayed(value.recipe)
        if isinstance(value, Array):
            return self._root(value)
        if isinstance(value, Method):
            return Applied(getattr, [self.source(value.owner), Known(value.name)])
        if isinstance(value, Maybe) and value.absent is None:
            with self.evaluator.builder.when(value.condition):
                present = inner(value.value)
            return Applied(_either, [inner(value.is_present), present, Known(None)])
        if isinstance(value, Maybe) and owns:
            return inner(self.evaluator.bound(value, "that is returned"))
        if is_packed(value):
            if not owns and value[0].form.holds(np.ndarray, list):
                raise Unsupported("Python would not see which arrays or lists a list shares")
            return self._replayed(Packed(value).as_recipe())
        is_symbolic = isinstance(value, Value | tir.ExprOperators | partial)
        if is_symbolic and not isinstance(value, tir.IterVar):
            raise Unsupported("a value that exists only inside the kernel is needed outside it")
        return self._container(value, inner)

    def _container(self, value: Any, inner: Callable[[Any], Source]) -> Source:
        """Build one of Python's objects from the sources that `inner` gives for its contents."""
        heap = self.evaluator.heap
        if isinstance(value, tuple):
            items = Applied(primitives.make_tuple, [*map(inner, value)])
            return items if type(value) is tuple else Applied(type(value)._make, [items])  # type: ignore[attr-defined]
        if isinstance(value, slice):
            return Applied(slice, [inner(each) for each in (value.start, value.stop, value.step)])
        if type(value) in (list, set):
            return Applied(type(value), [inner(tuple(value))])
        if heap.is_mutable(value):
            pairs = (pair for pair in contents_of(value).items() if pair[1] is not UNBOUND)
            contents = Applied(primitives.make_dict, [inner(e) for pair in pairs for e in pair])
            if type(value) is dict:
                return contents
            return Applied(_instance, [Known(type(value)), contents])
        if isinstance(value, type({}.keys()) | type({}.values()) | type({}.items())):
            return inner(tuple(value))
        if callable(value) and hasattr(value, "__self__") and heap.is_mutable(value.__self__):
            return Applied(getattr, [self.source(value.__self__), Known(value.__name__)])
        return Known(value)

    def _replayed(self, recipe: Recipe) -> Source:
        function, arguments = self.source(recipe.function), [*map(self.source, recipe.arguments)]
        if isinstance(function, Known) and isinstance(function.value, GetSetDescriptorType):
            return Applied(getattr, [*arguments, Known(function.value.__name__)])
        if isinstance(function, Known) and not recipe.keywords:
            return Applied(function.value, arguments)
        named = self.source(dict(recipe.keywords))
        return Applied(
            primitives.call_unpacked, [function, Applied(primitives.make_tuple, arguments), named]
        )

    def _root(self, array: Array) -> Source:
        """Give an array that is no view of another. One that stands for another is that one."""
        builder, source = self.evaluator.builder, self._new_array(array)
        if any(array.storage is each for each in builder.frozen):
            raise Unsupported(
                "which other arrays share an array's memory is known only at run time"
            )
        for link in homes_of(array.storage.slot):
            is_home = scalar(op.equal(link.slot.tag[()], link.number), np.dtype(bool))
            source = Applied(_either, [self.source(is_home), self.source(link.home), source])
        return source

    def _is_fortran(self, array: Array, shape: tuple[int, ...]) -> bool:
        if array.ndim < 2 or array.dtype.kind == "c":
            return False
        if array.tensor is None:
            return order_of(array) == tuple(range(array.ndim)[::-1])
        inputs = self.evaluator.inputs
        given = [as_numpy(inputs.example(each.source), "an argument") for each in inputs.arrays]
        return inputs.plan.has_layouts and is_like_fortran(shape, given)

    def _new_array(self, array: Array) -> Source:
        builder, dtype = self.evaluator.builder, array.dtype
        sizes = tuple(map(builder.example, array.extents))
        own = array.storage.planes[0].shape if array.tensor is not None else array.extents
        if array.tensor is not None and any(builder.example(each) is None for each in own):
            bound = {var for each in walk(builder.body) for var in each.targets}
            if symbols_of(*own) - bound - builder.examples.keys():
                raise InvalidTypeError("a size of a result is neither constant nor an argument's")
        self.has_open_sizes |= None in sizes
        if None in sizes and (room := self._room_for(array.extents)):
            return self._with_room(array, room)
        shape, strides = [*own, *[tir.const(2)] * (dtype.kind == "c")], []
        if None not in sizes and self._is_fortran(array, sizes):
            strides = [tir.const(1)]
            for extent in shape[:-1]:
                strides.append(op.multiply(strides[-1], extent))
        if None in sizes:
            buffer = builder.declare(shape, part_dtype(dtype), "out")
        else:
            name = f"out_{len(self.results)}" if self.results else "out"
            buffer = tir.decl_buffer(shape, part_dtype(dtype), name, strides=strides)
        fill(Array(Storage([buffer], dtype, builder.clock()), array.extents), array.at)
        source: Source
        if None in sizes:
            self._sent += 1
            call = tir.intrinsics.call_extern(
                "int32", _RECEIVE, self._sent, buffer.access_ptr("r"), *shape
            )
            reads = tir.sequence(tir.Evaluate(call))
            builder.emit(Stage(reads, (), has_effect=True, inputs=(buffer,)))
            source = Applied(_take_received, [Known(self._sent)])
        else:
            order, tensor = "F" if strides else "C", tensor_behind(array)
            self.results.append(ResultArray(source := Result(), buffer, order, tensor))
        return Applied(as_complex, [source]) if dtype.kind == "c" else source

    def _room_for(self, extents: Sequence[PrimExpr]) -> list[PrimExpr]:
        """Give a shape that holds a result whatever the data, if that needs little memory."""
        builder, inputs = self.evaluator.builder, self.evaluator.inputs
        given = index(sum(math.prod(each.buffer.shape) for each in inputs.arrays) + _LEAST_ROOM)
        room = [e if builder.example(e) is not None else builder.most(e) for e in extents]
        known = [each for each in room if each is not None]
        if len(known) == len(room):
            is_small = builder.example(index(math.prod(known)) <= _MOST_ROOM * given)
            return known if is_small else []
        if len(known) < len(room) - 1:
            return []
        axis = next(place for place, each in enumerate(room) if each is None)
        guess = op.minimum(_MOST_ROOM * given, _LARGEST_GUESS) // op.maximum(
            index(math.prod(known)), 1
        )
        return (
            [*known[:axis], guess, *known[axis:]] if builder.guesses(extents[axis] <= guess) else []
        )

    def _with_room(self, array: Array, room: Sequence[PrimExpr]) -> Source:
        """Fill a corner of a larger result. That spares the kernel a call of Python."""
        builder, dtype = self.evaluator.builder, array.dtype
        shape = [*room, *[tir.const(2)] * (dtype.kind == "c")]
        buffer = tir.decl_buffer(shape, part_dtype(dtype), f"out_{len(self.results)}")
        fill(Array(Storage([buffer], dtype, builder.clock()), array.extents), array.at)
        self.results.append(ResultArray(whole := Result(), buffer, "C", None))
        corner = Applied(_corner, [whole, *(self.source(size_value(e)) for e in array.extents)])
        return Applied(as_complex, [corner]) if dtype.kind == "c" else corner

    def store(self, result: Any, out: Any, name: str) -> None:
        """Store the results in the arrays that the caller has passed as `out`."""
        values = list(result) if isinstance(result, tuple | list) else [result]
        given: Sequence[Any] = out if isinstance(out, tuple | list) else [out]
        if len(given) != len(values):
            raise InvalidTypeError(
                f"`{name}` has {len(values)} result(s), but `out` has {len(given)}"
            )
        builder, copies = self.evaluator.builder, []
        for value, target in zip(values, given, strict=True):
            if isinstance(value, tir.ExprOperators):
                value = call_te(te.compute, [(), value.as_expr, "scalar"], {})
            if not (isinstance(value, Array) or is_scalar(value)) or not isinstance(target, Array):
                raise InvalidTypeError(f"`out` of `{name}` and its results must be arrays")
            array = as_array(value)
            if array.dtype != target.dtype:
                raise InvalidTypeError(
                    f"`out` of `{name}` must be {array.dtype}, got {target.dtype}"
                )
            pairs = zip(array.extents, target.extents, strict=False)
            differs = any(builder.decide(op.equal(*pair)) is False for pair in pairs)
            if array.ndim != target.ndim or differs:
                wanted, got = (shown(map(builder.example, e.extents)) for e in (array, target))
                raise InvalidValueError(f"`out` of `{name}` must have shape {wanted}, got {got}")
            copies.append(array if array.tensor is not None else copy_of(array))
        for copy, target in zip(copies, given, strict=True):
            for pair in zip(copy.extents, target.extents, strict=True):
                builder.require(op.equal(*pair), ValueError, f"`out` of `{name}` has another shape")
            assign(target, copy)
