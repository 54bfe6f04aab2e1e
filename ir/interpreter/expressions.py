"""TIR expressions as closures over a frame, built once and run many times.

A vector is a list of scalars, and every vector operation is the scalar one, lane by lane.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import tir
from ..dtype import DataType
from ..error import VerificationError
from . import scalars
from .memory import View, check_index, exchange, row_major

__all__ = ["Closure", "Expressions", "Frame", "Return"]

Frame = dict[Any, Any]
"""The value of each variable, and the view of each buffer, during one call."""
Closure = Callable[[Frame], Any]

_INDEX_TYPES = ("int32", "int64")


class Return(Exception):
    """Carries the value of `ret` out of the function."""


def _constant(value: Any) -> Closure:
    return lambda frame: value


def _lanewise(operation: scalars.Operation, dtype: DataType, *operands: Closure) -> Closure:
    if dtype.lanes > 1:
        return lambda frame: list(map(operation, *[operand(frame) for operand in operands]))
    if len(operands) == 2:
        left, right = operands
        return lambda frame: operation(left(frame), right(frame))
    return lambda frame: operation(*[operand(frame) for operand in operands])


def _together(closures: Sequence[Closure]) -> Callable[[Frame], list[Any]]:
    return lambda frame: [closure(frame) for closure in closures]


def _spread(closure: Closure, dtype: DataType, lanes: int) -> Closure:
    """Give a list of `lanes` values, whether the closure gives a vector or a scalar."""
    return closure if dtype.lanes > 1 else lambda frame: [closure(frame)] * lanes


class Expressions:
    """Translates expressions. `invoke` performs the calls that leave the function."""

    def __init__(self, invoke: Callable[[tir.Call, list[Any]], Any] | None = None) -> None:
        self._invoke = invoke
        self.declared: set[tir.Buffer] = set()
        """The buffers in scope whose views are in the frame."""

    def value(self, expr: tir.PrimExpr) -> Closure:
        """Translate a value, whose integers wrap at their own width."""
        return self._translate(expr, exact=False)

    def index(self, expr: tir.PrimExpr) -> Closure:
        """Translate index arithmetic, whose integers are exact."""
        return self._translate(expr, exact=True)

    def indices(self, exprs: Sequence[tir.PrimExpr]) -> Callable[[Frame], list[int]]:
        return _together([self.index(expr) for expr in exprs])

    def _translate(self, expr: tir.PrimExpr, exact: bool) -> Closure:
        dtype = expr.dtype
        match expr:
            case tir.IntImm() | tir.FloatImm():
                return _constant(scalars.scalar(expr.value, dtype))
            case tir.StringImm():
                return _constant(expr.value)
            case tir.Var():
                read = operator.itemgetter(expr)
                if exact or not dtype.is_integer:
                    return read
                # An iterator comes from index arithmetic, so it may not fit its declared type.
                return _lanewise(dtype.wrap, dtype, read)
            case tir.BufferLoad():
                return self._load(expr)
            case tir.BinaryExpr():
                return self._binary(expr, exact)
            case tir.Not():
                return _lanewise(operator.not_, dtype, self._translate(expr.a, exact))
            case tir.Cast():
                source, target = expr.value.dtype.element, dtype.element
                if exact and source in _INDEX_TYPES and target in _INDEX_TYPES:
                    return self.index(expr.value)
                return _lanewise(scalars.conversion(source, target), dtype, self.value(expr.value))
            case tir.Select():
                return self._select(expr.condition, expr.true_value, expr.false_value, exact)
            case tir.Ramp():
                return self._ramp(expr, exact)
            case tir.Broadcast():
                return _spread(self._translate(expr.value, exact), expr.value.dtype, expr.lanes)
            case tir.Shuffle():
                return self._shuffle(expr, exact)
            case tir.Let():
                return self.let(expr.var, expr.value, self._translate(expr.body, exact))
            case tir.Call():
                return self._call(expr)
        raise VerificationError(f"{type(expr).__name__} is not a TIR expression", expr.span)

    def let(self, variable: tir.Var, value: tir.PrimExpr, body: Closure) -> Closure:
        evaluate = self.value(value)

        def let(frame: Frame) -> Any:
            frame[variable] = evaluate(frame)
            return body(frame)

        return let

    def _binary(self, expr: tir.BinaryExpr, exact: bool) -> Closure:
        left, right = self._translate(expr.a, exact), self._translate(expr.b, exact)
        if isinstance(expr, tir.And) and expr.dtype.lanes == 1:
            return lambda frame: left(frame) and right(frame)
        if isinstance(expr, tir.Or) and expr.dtype.lanes == 1:
            return lambda frame: left(frame) or right(frame)
        operation = scalars.binary(type(expr), expr.a.dtype.element, exact=exact)
        return _lanewise(operation, expr.dtype, left, right)

    def _select(
        self, condition: tir.PrimExpr, chosen: tir.PrimExpr, other: tir.PrimExpr, exact: bool
    ) -> Closure:
        operands = [self._translate(operand, exact) for operand in (condition, chosen, other)]
        return _lanewise(lambda test, a, b: a if test else b, condition.dtype, *operands)

    def _ramp(self, ramp: tir.Ramp, exact: bool) -> Closure:
        element, lanes = ramp.dtype.element, ramp.lanes
        base, stride = self._translate(ramp.base, exact), self._translate(ramp.stride, exact)
        add, multiply = (scalars.binary(kind, element, exact=exact) for kind in (tir.Add, tir.Mul))
        counts = [scalars.scalar(n, element) if element.is_float else n for n in range(lanes)]

        def lanes_of(frame: Frame) -> list[Any]:
            first, step = base(frame), stride(frame)
            return [add(first, multiply(step, count)) for count in counts]

        return lanes_of

    def _shuffle(self, shuffle: tir.Shuffle, exact: bool) -> Closure:
        vectors = [_spread(self._translate(each, exact), each.dtype, 1) for each in shuffle.vectors]
        picks = self.indices(shuffle.indices)

        def pick(frame: Frame) -> Any:
            lanes = [lane for vector in vectors for lane in vector(frame)]
            return operator.itemgetter(*picks(frame))(lanes)

        return pick

    def _call(self, call: tir.Call) -> Closure:
        dtype, arguments, name = call.dtype, call.args, call.intrinsic
        match name:
            case None | "call_extern" | "call_pure_extern":
                return self._outside_call(call)
            case "if_then_else" if arguments[0].dtype.lanes > 1:
                return self._select(arguments[0], arguments[1], arguments[2], exact=False)
            case "if_then_else":
                test, chosen, other = map(self.value, arguments)
                return lambda frame: chosen(frame) if test(frame) else other(frame)
            case "likely":
                return self.value(arguments[0])
            case "assume":
                return _constant(True)
            case "undef":
                return self.value(tir.const(scalars.poison(dtype.element), dtype))
            case "ret":
                return self._return(arguments[0])
            case "checked_index":
                checked = map(self.index, arguments)
                return _lanewise(partial(check_index, span=call.span), dtype, *checked)
            case "array_bytes":
                pointer = self.value(arguments[0])
                return lambda frame: len(pointer(frame).memory) - pointer(frame).offset
            case "prefetch":
                return lambda frame: None
            case "swap_buffers":
                pointers = _together([self.value(each) for each in arguments])
                counts = self.indices([e.args[3] for e in arguments if isinstance(e, tir.Call)])
                return lambda frame: exchange(pointers(frame), counts(frame), call.span)
            case "address_of":
                assert isinstance(arguments[0], tir.BufferLoad)
                return self._address(arguments[0])
            case "tvm_access_ptr":
                data, offset = self.value(arguments[1]), self.index(arguments[2])
                return lambda frame: data(frame).moved(offset(frame), arguments[0].dtype)
            case "reinterpret":
                operation = scalars.reinterpretation(arguments[0].dtype.element, dtype.element)
            case _:
                operation = scalars.intrinsic(name, arguments[0].dtype.element)
        return _lanewise(operation, dtype, *map(self.value, arguments))

    def _outside_call(self, call: tir.Call) -> Closure:
        invoke, arguments = self._invoke, _together([self.value(each) for each in call.args])
        if invoke is None:
            raise VerificationError("a function cannot be called here", call.span)
        return lambda frame: invoke(call, arguments(frame))

    def _return(self, value: tir.PrimExpr) -> Closure:
        result = self.value(value)

        def leave(frame: Frame) -> None:
            raise Return(result(frame))

        return leave

    def _address(self, element: tir.BufferLoad) -> Closure:
        view_of, indices_of = self.view(element.buffer), self._lane_indices(element)

        def address(frame: Frame) -> Any:
            view = view_of(frame)
            return view.data.moved(view.distance(indices_of(frame)[0]), view.dtype)

        return address

    def layout(self, buffer: tir.Buffer) -> Callable[[Frame], tuple[int, list[int], list[int]]]:
        """Evaluate a buffer's offset, shape and strides."""
        offset = self.index(buffer.elem_offset)
        shape_of, strides = self.indices(buffer.shape), self.indices(buffer.strides)

        def layout(frame: Frame) -> tuple[int, list[int], list[int]]:
            shape = shape_of(frame)
            return offset(frame), shape, strides(frame) or row_major(shape)

        return layout

    def view(self, buffer: tir.Buffer) -> Callable[[Frame], View]:
        if buffer in self.declared:
            return operator.itemgetter(buffer)
        layout = self.layout(buffer)
        return lambda frame: View(buffer, frame[buffer.data], *layout(frame))

    def _lane_indices(self, access: tir.BufferLoad | tir.BufferStore) -> Closure:
        """Evaluate the indices of each element that an access names."""
        lanes = max((index.dtype.lanes for index in access.indices), default=1)
        columns = _together([_spread(self.index(i), i.dtype, lanes) for i in access.indices])
        return lambda frame: list(zip(*columns(frame), strict=True)) or [()]

    def _places(self, access: tir.BufferLoad | tir.BufferStore) -> Closure:
        """Evaluate a buffer's cells, and each lane's place among them, or None if it is masked."""
        view_of, indices_of = self.view(access.buffer), self._lane_indices(access)
        width, span = access.buffer.dtype.lanes, access.span
        lanes = tir.access_dtype(access.buffer, access.indices).lanes
        predicate = tir.const(True) if access.predicate is None else access.predicate
        mask_of = _spread(self.value(predicate), predicate.dtype, lanes)

        def places(frame: Frame) -> tuple[Any, list[int | None]]:
            view, indices = view_of(frame), indices_of(frame)
            return view.cells, [
                view.locate(indices[lane // width], span) + lane % width if active else None
                for lane, active in enumerate(mask_of(frame))
            ]

        return places

    def _load(self, load: tir.BufferLoad) -> Closure:
        is_float, is_vector, span = load.dtype.is_float, load.dtype.lanes > 1, load.span
        if not is_vector and load.predicate is None:
            view_of, indices = self.view(load.buffer), self.indices(load.indices)

            def element(frame: Frame) -> Any:
                view = view_of(frame)
                place = view.locate(indices(frame), span)
                return view.cells[place] if is_float else view.cells.item(place)

            return element
        places_of, zero = self._places(load), scalars.scalar(0, load.dtype.element)

        def elements(frame: Frame) -> Any:
            cells, places = places_of(frame)
            read = cells.__getitem__ if is_float else cells.item
            lanes = [zero if place is None else read(place) for place in places]
            return lanes if is_vector else lanes[0]

        return elements

    def store(self, store: tir.BufferStore) -> Closure:
        value_of, span = self.value(store.value), store.span
        if store.value.dtype.lanes == 1 and store.predicate is None:
            view_of, indices = self.view(store.buffer), self.indices(store.indices)

            def element(frame: Frame) -> None:
                view = view_of(frame)
                view.cells[view.locate(indices(frame), span)] = value_of(frame)

            return element
        places_of, lanes_of = self._places(store), _spread(value_of, store.value.dtype, 1)

        def elements(frame: Frame) -> None:
            lanes = lanes_of(frame)
            cells, places = places_of(frame)
            for place, lane in zip(places, lanes, strict=True):
                if place is not None:
                    cells[place] = lane

        return elements
