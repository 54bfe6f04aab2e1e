"""Tracing pointers back to their memory, so that a callee's buffers can be views of that."""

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

__all__ = ["Address", "Pointers", "relocated"]


class Address(NamedTuple):
    memory: Var
    distance: Polynomial
    """In bytes."""
    element: DataType | None

    def moved(self, count: PrimExpr, dtype: DataType) -> Address:
        distance = self.distance + Analyzer().polynomial(count) * dtype.itemsize
        return Address(self.memory, distance, dtype)


class Pointers:
    """The windows and the named pointers of one function."""

    def __init__(self) -> None:
        self._windows: dict[Var, tir.MatchBufferRegion] = {}
        self._values: dict[Var, PrimExpr] = {}

    def open_windows(self, block: tir.Block) -> None:
        self._windows.update((window.buffer.data, window) for window in block.match_buffers)

    def define(self, var: Var, value: PrimExpr) -> None:
        self._values[var] = value

    def address(self, pointer: PrimExpr, call: tir.Call) -> Address:
        match pointer:
            case Var() if pointer in self._windows:
                window = self._windows[pointer].buffer
                first = self._element(window, [tir.const(0)] * window.ndim, call)
                return first.moved(-window.elem_offset, window.dtype)
            case Var() if pointer in self._values and not _is_foreign(self._values[pointer]):
                return self.address(self._values[pointer], call)
            case Var():
                typed = pointer.type_annotation
                element_dtype = typed.element_type.dtype if typed else None
                return Address(pointer, Polynomial.of(0), element_dtype)
            case tir.Call(intrinsic="address_of", args=(tir.BufferLoad() as element,)):
                return self._element(element.buffer, element.indices, call)
            case tir.Call(intrinsic="tvm_access_ptr", args=(like, data, start, *_)):
                return self.address(data, call).moved(start, like.dtype)
        raise VerificationError(
            f"cannot tell which memory `{pointer}` points into, so the callee's accesses cannot "
            "be checked\nPass a buffer's `data` or `access_ptr`, or `T.address_of` an element.",
            call.span,
        )

    def _element(self, buffer: Buffer, indices: Sequence[PrimExpr], call: tir.Call) -> Address:
        window = self._windows.get(buffer.data)
        if window is None or window.buffer is not buffer:
            return self.address(buffer.data, call).moved(buffer.flat_index(indices), buffer.dtype)
        outer = [stretch.min for stretch in window.source.region]
        for axis, index in enumerate(indices, len(outer) - len(indices)):
            outer[axis] += index
        return self._element(window.source.buffer, outer, call)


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
