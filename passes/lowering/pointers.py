"""Tracing pointers back to their memory, to check the views on them and to inline calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...ir import tir
from ...ir.arith import Analyzer, render
from ...ir.arith.polynomial import Polynomial
from ...ir.dtype import HANDLE, DataType
from ...ir.error import VerificationError
from ...ir.tir import Buffer, PrimExpr, Stmt, Var
from ...ir.tir.intrinsics import call_intrin
from ...ir.traversal import rewrite
from .indices import lane_of

__all__ = ["Address", "Pointers", "relocated"]


class Address(NamedTuple):
    memory: Var
    distance: Polynomial
    """In bytes."""
    element: DataType | None
    conditions: tuple[PrimExpr, ...] = ()
    """What must hold for a choice of pointers to give this one."""

    def moved(self, count: PrimExpr, dtype: DataType) -> Address:
        distance = self.distance + Analyzer().polynomial(count) * dtype.itemsize
        return self._replace(distance=distance, element=dtype)


class Pointers:
    """The windows and the named pointers of one function."""

    def __init__(self) -> None:
        self.windows: dict[Var, tir.MatchBufferRegion] = {}
        self.named: dict[Var, list[Address]] = {}

    def open_windows(self, block: tir.Block) -> None:
        self.windows.update((window.buffer.data, window) for window in block.match_buffers)

    def define(self, var: Var, value: PrimExpr) -> None:
        if not _is_foreign(value):
            self.named[var] = self.addresses(value)

    def address(self, pointer: PrimExpr, call: tir.Call) -> Address:
        match self.addresses(pointer):
            case [only] if not only.conditions:
                return only
        raise VerificationError(
            f"cannot tell which memory `{pointer}` points into, so the callee's accesses cannot "
            "be checked\nPass a buffer's `data` or `access_ptr`, or `T.address_of` an element.",
            call.span,
        )

    def addresses(self, pointer: PrimExpr) -> list[Address]:
        """List the places that a pointer may point to, as far as they can be traced."""
        match pointer:
            case Var() if pointer in self.windows:
                window = self.windows[pointer].buffer
                firsts = self._element(window, [tir.const(0)] * window.ndim)
                return [first.moved(-window.elem_offset, window.dtype) for first in firsts]
            case Var() if pointer in self.named:
                return self.named[pointer]
            case Var():
                typed = pointer.type_annotation
                element_dtype = typed.element_type.dtype if typed else None
                return [Address(pointer, Polynomial.of(0), element_dtype)]
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                return self._element(element.buffer, element.indices)
            case tir.Call(intrinsic="tvm_access_ptr", args=(like, data, start, *_)):
                return [each.moved(start, like.dtype) for each in self.addresses(data)]
            case tir.Select(test, a, b) | tir.Call(intrinsic="if_then_else", args=(test, a, b)):
                return [
                    each._replace(conditions=(condition, *each.conditions))
                    for condition, chosen in ((test, a), (tir.Not(test), b))
                    for each in self.addresses(chosen)
                ]
        return []

    def _element(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> list[Address]:
        window = self.windows.get(buffer.data)
        if window is None or window.buffer is not buffer:
            index = lane_of(buffer.flat_index(indices), tir.const(0))
            assert index is not None
            return [each.moved(index, buffer.dtype) for each in self.addresses(buffer.data)]
        outer = [interval.min for interval in window.source.region]
        for axis, place in enumerate(indices, len(outer) - len(indices)):
            outer[axis] += place
        return self._element(window.source.buffer, outer)


def _is_foreign(pointer: PrimExpr) -> bool:
    return isinstance(pointer, tir.Call) and "extern" in (pointer.intrinsic or "")


def relocated(body: Stmt, addresses: Mapping[Var, Address], call: tir.Call) -> Stmt:
    """Give a callee's body, with its pointers at some addresses."""
    views: dict[Buffer, Buffer] = {}

    def offset(address: Address, dtype: DataType) -> PrimExpr:
        count, rest = address.distance.divided(dtype.itemsize)
        if rest:
            raise VerificationError(
                f"a pointer into `{address.memory.name}` may not be aligned for the callee's "
                f"{dtype}\nPass the address of a whole element.",
                call.span,
            )
        return render(count)

    def move(node: Any) -> Any:
        match node:
            case Buffer() if node.data in addresses:
                if node not in views:
                    address = addresses[node.data]
                    start = offset(address, node.dtype) + node.elem_offset
                    views[node] = node.replace(data=address.memory, elem_offset=start)
                return views[node]
            case tir.Call(intrinsic="tvm_access_ptr", args=(like, Var() as data, *rest)):
                if data in addresses:
                    start, count, mask = (rewrite(part, before=move) for part in rest)
                    start += offset(addresses[data], like.dtype)
                    return node.replace(args=(like, addresses[data].memory, start, count, mask))
            case Var() if node in addresses:
                address = addresses[node]
                if not address.distance or address.element is None:
                    return address.memory
                like, start = tir.const(0, address.element), offset(address, address.element)
                return call_intrin(HANDLE, "tvm_access_ptr", like, address.memory, start, 0, 3)
        return None

    return rewrite(body, before=move)
