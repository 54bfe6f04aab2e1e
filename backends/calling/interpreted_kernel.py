"""A PrimFunc that the interpreter runs."""

from __future__ import annotations

from typing import Any, NoReturn

from ...ir import tir
from ...ir.error import InvalidValueError
from ...ir.expr import GlobalVar
from ...ir.interpreter import run
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.tir import PrimExpr, PrimFunc, Var
from ...ir.traversal import walk
from .arguments import BoundArguments
from .signature import Signature

__all__ = ["InterpretedKernel", "written_handles"]


class InterpretedKernel:
    def __init__(self, name: str, function: PrimFunc, module: IRModule) -> None:
        self._function, self._module = function, module
        self._signature = Signature(name, function, written_handles(function, module))

    def __call__(self, *arguments: Any) -> Any:
        with BoundArguments(self._signature, arguments) as bound:
            return run(self._function, *bound.values, module=self._module)

    def source(self, language: str) -> NoReturn:
        raise self._uncompiled("source")

    @property
    def njit(self) -> NoReturn:
        raise self._uncompiled("`njit` form")

    def _uncompiled(self, wanted: str) -> InvalidValueError:
        return InvalidValueError(
            f"`{self._signature.name}` is interpreted, so it has no {wanted}\n"
            "Build it with `target='llvm'`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return InterpretedKernel, (self._signature.name, self._function, self._module)

    def __repr__(self) -> str:
        return f"<interpreted kernel {self._signature.name}>"


def written_handles(
    function: PrimFunc, module: IRModule, callers: tuple[Node, ...] = ()
) -> set[Var]:
    """Find the handles through which a function of any form, or its callees, may write."""
    written: set[Var] = set()
    aliases = [(buffer.data, {param}) for param, buffer in function.buffer_map.items()]
    for node in walk(function.body):
        match node:
            case tir.BufferStore():
                written.add(node.buffer.data)
            case tir.MatchBufferRegion():
                aliases.append((node.buffer.data, {node.source.buffer.data}))
            case tir.LetStmt() | tir.Let():
                aliases.append((node.var, _writable_through(node.value)))
            case tir.Call(op=GlobalVar() as name):
                callee = module[name]
                recursive = name in callers
                outputs = () if recursive else written_handles(callee, module, (*callers, name))
                for param, argument in zip(callee.params, node.args, strict=True):
                    if recursive or param in outputs:
                        written |= _writable_through(argument)
            case tir.Call(intrinsic="call_extern" | "call_pure_extern" | "swap_buffers"):
                written.update(*map(_writable_through, node.args))
    for alias, sources in reversed(aliases):
        if alias in written:
            written |= sources
    return written


def _writable_through(pointer: PrimExpr) -> set[Var]:
    match pointer:
        case Var(dtype="handle"):
            return {pointer}
        case tir.Call(intrinsic="address_of", args=(tir.BufferLoad(buffer=buffer),)):
            return {buffer.data}
        case tir.Call(intrinsic="tvm_access_ptr", args=(_, data, _, _, mask)):
            return set() if tir.op.constant_of(mask) == 1 else _writable_through(data)
        case PrimExpr(dtype="handle"):
            parts = (part for part in pointer.children() if isinstance(part, PrimExpr))
            return set().union(*map(_writable_through, parts))
    return set()
