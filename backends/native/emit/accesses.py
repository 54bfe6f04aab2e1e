"""Loads, stores and their masks, each in the cheapest form that its index allows."""

from __future__ import annotations

import math
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from ....ir import tir
from ....ir.arith import Analyzer
from ....ir.base import structural_equal
from ....ir.dtype import DataType
from ....ir.error import VerificationError
from ....ir.tir.op import constant_of
from ....ir.traversal import find, walk
from .text import Text

if TYPE_CHECKING:
    from .expressions import Expressions

__all__ = ["Accesses"]

_INDEX_TYPES = ("int32", "int64")
_SMALL = 1 << 32


class _Progression(NamedTuple):
    """Indices that are a constant distance apart."""

    base: tir.PrimExpr
    stride: int


def _progression(index: tir.PrimExpr) -> _Progression | None:
    match index:
        case _ if index.dtype.lanes == 1:
            return _Progression(index, 0)
        case tir.Broadcast(value):
            return _Progression(value, 0)
        case tir.Ramp(base, tir.IntImm(_, stride)):
            return _Progression(base, stride)
        case tir.Cast(dtype, value) if {dtype.element, value.dtype.element} <= {*_INDEX_TYPES}:
            return _progression(value)
        case tir.Add(a, b) | tir.Sub(a, b):
            if (left := _progression(a)) and (right := _progression(b)):
                sign = 1 if isinstance(index, tir.Add) else -1
                base = type(index)(left.base, right.base)
                return _Progression(base, left.stride + sign * right.stride)
        case tir.Mul(a, tir.Broadcast(tir.IntImm() as factor)):
            if left := _progression(a):
                return _Progression(tir.Mul(left.base, factor), left.stride * factor.value)
    return None


def _scaled(index: tir.PrimExpr, factor: int) -> tir.PrimExpr:
    return index if factor == 1 else tir.Mul(index, tir.const(factor, "int64"))


def _transposed_side(store: tir.BufferStore) -> int | None:
    """Give the side of the square, at the start of a buffer, that a store transposes in place."""
    match store:
        case tir.BufferStore(
            buffer, tir.Shuffle((tir.BufferLoad() as load,), picks), predicate=None
        ):
            side = math.isqrt(len(picks))
            whole = (tir.Ramp(tir.const(0, "int64"), tir.const(1, "int64"), side * side),)
            transposed = [lane % side * side + lane // side for lane in range(side * side)]
            if side.bit_count() == 1 and list(map(constant_of, picks)) == transposed:
                is_whole = structural_equal(
                    [store.indices, load], [whole, tir.BufferLoad(buffer, whole)]
                )
                return side if is_whole and side > 1 and buffer.dtype.lanes == 1 else None
    return None


class _Place(NamedTuple):
    """The elements of an access."""

    data: Text
    offset: Text
    """Of the first lane, or of every lane if there is no stride."""
    stride: int | None
    mask: Text | None
    is_blended: bool
    """The mask need only choose lanes, since all of them may be read and written back."""


class Accesses:
    def __init__(self, expressions: Expressions) -> None:
        self._expressions, self._writer = expressions, expressions.writer
        self.written: set[tir.Var] = set()
        self.counters: dict[tir.Var, tir.Range | None] = {}
        """The loop variables and sizes, which are far from overflowing, with constant ranges."""
        self.private: dict[tir.Var, int] = {}
        """The bytes of each allocation on the stack that no other thread can reach."""
        self.blended: set[tir.Var] = set()
        """Those of them whose masked lanes are read all the same."""
        self.scopes: list[tir.Var] = []
        """The enclosing loops' counters and allocations on the stack, outermost first."""
        self.is_guarded = False
        """Whether the innermost loop that stays rolled has a branch."""
        self._lanes_wanted: Text | None = None
        """The mask of the store whose value is being translated, if each lane stands alone."""

    def _pointer(self, data: tir.Var, dtype: DataType | None) -> Text:
        name, pointee = self._expressions.binding(data)
        if dtype is None or dtype.element == pointee:
            return Text(name)
        return self._writer.call("pointer", Text(name), self._expressions.dtype(dtype))

    def address(
        self, data: tir.Var, dtype: DataType | None, index: tir.PrimExpr | None, *, may_write: bool
    ) -> Text:
        if may_write:
            self.written.add(data)
        pointer = self._pointer(data, dtype)
        if dtype is None or index is None:
            return self._writer.call("address", pointer)
        offset = self._expressions.index(_scaled(index, dtype.lanes))
        return self._writer.call("address", pointer, offset)

    def address_of(self, element: tir.BufferLoad) -> Text:
        index, buffer = self._flat_index(element), element.buffer
        progression = _progression(index)
        first = progression.base if progression else tir.Shuffle((index,), (tir.const(0),))
        return self.address(buffer.data, buffer.dtype, first, may_write=True)

    def prefetch(self, element: tir.BufferLoad, level: int) -> Text:
        buffer = element.buffer
        offset = self._expressions.index(_scaled(self._flat_index(element), buffer.dtype.lanes))
        data = self._pointer(buffer.data, buffer.dtype)
        self._writer.line(self._writer.invocation("prefetch", data, offset, level))
        return Text("0")

    @staticmethod
    def _flat_index(access: tir.BufferLoad | tir.BufferStore) -> tir.PrimExpr:
        buffer = access.buffer
        if buffer.ndim != 1 or buffer.strides or constant_of(buffer.elem_offset) != 0:
            raise VerificationError(
                f"the buffer `{buffer.name}` reached the back end without being flattened\n"
                "A pass that runs after lowering must use one index, and no strides or offset.",
                access.span,
            )
        return access.indices[0]

    def _place(self, access: tir.BufferLoad | tir.BufferStore) -> _Place:
        expressions, writer, buffer = self._expressions, self._writer, access.buffer
        index, width = self._flat_index(access), buffer.dtype.lanes
        lanes = index.dtype.lanes * width
        progression = _progression(index)
        if index.dtype.lanes == 1:
            progression = _Progression(_scaled(index, width), 1)
        elif width > 1:
            dense = progression if progression and progression.stride == 1 else None
            progression = dense and _Progression(_scaled(dense.base, width), 1)

        data = self._pointer(buffer.data, buffer.dtype)
        mask = None if access.predicate is None else self._mask(access.predicate, lanes)
        if progression is not None:
            is_blended = mask is not None and self._is_private(buffer, progression, lanes)
            if is_blended:
                self.blended.add(buffer.data)
            base = expressions.index(progression.base)
            return _Place(data, base, progression.stride, mask, is_blended)
        if width > 1:  # Each index stands for several neighbouring elements.
            picks = tuple(lane // width for lane in range(lanes))
            starts = writer.call("shuffle", writer.numbers(picks), expressions.index(index))
            widths = writer.call("broadcast", width, lanes)
            offsets = writer.operator(writer.call("ramp", 0, 1, lanes), "%", widths)
            indices = writer.operator(writer.operator(starts, "*", widths), "+", offsets)
            return _Place(data, indices, None, mask, False)
        return _Place(data, expressions.index(index), None, mask, False)

    def _mask(self, predicate: tir.PrimExpr, lanes: int) -> Text:
        mask = self._expressions.value(predicate)
        if predicate.dtype.lanes < lanes:
            mask = self._writer.call("broadcast", mask, lanes)
        return self._writer.named(mask, "mask")

    def _is_private(self, buffer: tir.Buffer, progression: _Progression, lanes: int) -> bool:
        """Tell whether every lane is within memory that only this thread sees.

        LLVM keeps no memory in registers that has masked loads or stores.
        """
        if buffer.data not in self.private or progression.stride != 1 or lanes == 1:
            return False
        analyzer = Analyzer()
        for variable in find(progression.base, tir.Var):
            if (values := self.counters.get(variable)) is not None:
                analyzer.bind(variable, values)
        low, high = analyzer.const_int_bound(progression.base)
        end = (high + lanes) * buffer.dtype.element.itemsize
        return bool(low >= 0 and end <= self.private[buffer.data])

    def load(self, load: tir.BufferLoad) -> Text:
        writer, lanes = self._writer, load.dtype.lanes
        if lanes == 1 and load.predicate is not None:
            return self._expressions.choose(
                self._expressions.value(load.predicate),
                lambda: self.load(load.replace(predicate=None)),
                lambda: self._expressions.literal(0, load.dtype),
            )
        wanted, self._lanes_wanted = self._lanes_wanted, None  # An index needs all its lanes.
        data, index, stride, mask, is_blended = self._place(load)
        self._lanes_wanted = wanted
        masks = [] if mask is None else [mask]
        if lanes == 1 or (stride == 0 and mask is None):
            element = writer.compose(f"{data}[{index}]", data.precedence, reads=True)
            return element if lanes == 1 else writer.call("broadcast", element, lanes)
        if is_blended:
            whole = writer.call("load", data, index, lanes, reads=True)
            if mask == wanted:
                return whole
            return writer.call("select", *masks, whole, self._expressions.literal(0, load.dtype))
        if stride == 1:
            return writer.call("load", data, index, lanes, *masks, reads=True)
        if stride is None:
            return writer.call("gather", data, index, *masks, reads=True)
        return writer.call("load_strided", data, index, stride, lanes, *masks, reads=True)

    def store(self, store: tir.BufferStore) -> None:
        writer, lanes = self._writer, tir.access_dtype(store.buffer, store.indices).lanes
        self.written.add(store.buffer.data)
        if side := _transposed_side(store):
            data = self._pointer(store.buffer.data, store.buffer.dtype)
            writer.line(writer.invocation("transpose", data, side))
            return
        if lanes == 1 and store.predicate is not None:
            stored = writer.named(self._expressions.value(store.value))
            with writer.when(self._expressions.value(store.predicate)):
                place = self._place(store.replace(predicate=None))
                writer.line(f"{place.data}[{place.offset}] = {stored}")
            return
        count = self._stored_lanes(store)
        whole = store if count is None else store.replace(predicate=None)
        data, index, stride, mask, is_blended = self._place(whole)
        is_update = any(load.buffer is store.buffer for load in find(store.value, tir.BufferLoad))
        match store.value:
            case tir.Select(false_value=tir.BufferLoad(buffer=kept)) if kept is store.buffer:
                self.blended.add(kept.data)  # The vectorizer's form of a masked store.
        if is_update or is_blended:
            index = writer.named(index, "index")
        is_lanewise = next(find(store.value, tir.Shuffle), None) is None
        if count is not None and store.predicate is not None and self._has_private_mask(store):
            mask = self._mask(store.predicate, lanes)
        self._lanes_wanted = mask if is_lanewise else None
        value = self._expressions.value(store.value)
        self._lanes_wanted = None
        masks = [count] if count is not None else [] if mask is None else [mask]
        if is_blended:
            old = writer.call("load", data, index, lanes, reads=True)
            value, masks = writer.call("select", *masks, value, old), []
        is_accumulated = is_update and lanes > 1 and self._is_repeated(store)
        if is_accumulated and store.buffer.dtype.is_float and (is_blended or self.is_guarded):
            value = Text(writer.invocation("pinned", value), reads_memory=True)
        if lanes == 1:
            writer.line(f"{data}[{index}] = {value}")
        elif stride == 1:
            writer.line(writer.invocation("store", data, index, value, *masks))
        elif stride == -1:
            backwards = writer.numbers(tuple(reversed(range(lanes))))
            reversals = [writer.call("shuffle", backwards, each) for each in (value, *masks)]
            last = writer.operator(index, "-", Text(str(lanes - 1)))
            writer.line(writer.invocation("store", data, last, *reversals))
        else:
            indices = index if stride is None else writer.call("ramp", index, stride, lanes)
            writer.line(writer.invocation("scatter", data, indices, value, *masks))

    def _is_repeated(self, store: tir.BufferStore) -> bool:
        """Tell whether a store is to private cells that a loop comes back to while they live."""
        if store.buffer.data not in self.private:
            return False
        inside = takewhile(lambda each: each is not store.buffer.data, reversed(self.scopes))
        counters = (each for each in inside if each in self.counters)
        return any(not tir.uses_any(store.indices[0], {each}) for each in counters)

    def _has_private_mask(self, store: tir.BufferStore) -> bool:
        """Tell whether a store's value has a masked load that may be a blend."""
        loads = find(store.value, tir.BufferLoad)
        return any(
            each.predicate is not None and each.buffer.data in self.private for each in loads
        )

    def _stored_lanes(self, store: tir.BufferStore) -> Text | None:
        """Count the lanes of a dense store to memory, if its mask passes the first so many."""
        mask, buffer = store.predicate, store.buffer
        if not isinstance(mask, tir.Comparison) or buffer.dtype.lanes > 1:
            return None
        progression = _progression(self._flat_index(store))
        if progression is None or progression.stride != 1:
            return None
        if self._is_private(buffer, progression, mask.dtype.lanes):
            return None
        count, is_inverted = self._edge(mask) or (None, True)
        return None if count is None or is_inverted else self._writer.named(count, "count")

    def edge_mask(self, comparison: tir.Comparison) -> Text | None:
        """Translate a comparison of a rising int64 ramp with a limit, without wide vectors."""
        if (edge := self._edge(comparison)) is None:
            return None
        mask = self._writer.call("lanes_below", edge[0], comparison.dtype.lanes)
        return self._writer.negation(mask) if edge[1] else mask

    def _edge(self, comparison: tir.Comparison) -> tuple[Text, bool] | None:
        """Give the first lanes in which a comparison holds, and whether it fails there instead."""
        a, b, lanes = comparison.a, comparison.b, comparison.dtype.lanes
        is_order = isinstance(comparison, tir.LT | tir.LE | tir.GT | tir.GE)
        if lanes == 1 or not is_order or not (self.is_small(a) and self.is_small(b)):
            return None
        if isinstance(comparison, tir.GT | tir.GE):
            a, b = b, a
        left, right = _progression(a), _progression(b)
        if left is None or right is None or left.stride == right.stride:
            return None
        is_strict = isinstance(comparison, tir.LT | tir.GT)
        is_inverted = left.stride < right.stride
        if is_inverted:  # `a < b` is `not (b <= a)`.
            left, right, is_strict = right, left, not is_strict

        # The lanes that hold are those with `lane * step < distance + (not is_strict)`.
        writer, step = self._writer, left.stride - right.stride
        count = self._expressions.index(tir.Sub(right.base, left.base))
        if rounding := step - is_strict:
            count = writer.operator(count, "+", Text(str(rounding)))
        if step > 1:
            count = writer.operator(count, "//", Text(str(step)))
        return count, is_inverted

    def is_small(self, expr: tir.PrimExpr) -> bool:
        """Tell whether a value is int64 arithmetic on counters, which equals index arithmetic."""
        for part in walk(expr):
            match part:
                case tir.PrimExpr() if part.dtype.element != "int64":
                    return False
                case tir.Var() if part in self.counters:
                    continue
                case tir.IntImm() if abs(part.value) < _SMALL:
                    continue
                case tir.Arithmetic() | tir.Ramp() | tir.Broadcast():
                    continue
            return False
        return True
