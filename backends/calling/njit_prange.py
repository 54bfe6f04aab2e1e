"""Carrying a kernel's error out of a user's `prange` loop.

Numba runs the loop's body as a function on each thread, and drops what that function raises. So a
rewrite, registered with Numba, changes those loops that call a kernel, directly or not:

    error = new_cell()
    for i in prange(n):
        guarded(error, callee, x[i])  # Notes the first failure, and ends this thread's iterations.
    raise_noted(error)

The cell is on the stack of the function that has the loop, so concurrent calls do not share it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from llvmlite import ir as llvm
from numba.core import cgutils, ir, ir_utils, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.callconv import excinfo_ptr_t
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import fix_returning_optional
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import intrinsic

__all__ = ["note_kernel_call"]

_CODE = llvm.IntType(32)
_CELL = llvm.LiteralStructType([_CODE, excinfo_ptr_t])
"""A status as Numba's functions return it, and 0 until there is a failure."""

_kernel_calls: weakref.WeakSet[Any] = weakref.WeakSet()


def note_kernel_call(dispatcher: Any) -> None:
    """Have the errors of a dispatcher leave any parallel loop that it is called in."""
    with global_compiler_lock:  # A compile may be going through the set.
        _kernel_calls.add(dispatcher)


def _libraries_of(dispatcher: Any) -> list[Any]:
    return [compiled.library for compiled in dispatcher.overloads.values()]


def _links_a_kernel(libraries: Iterable[Any]) -> bool:
    ours = {library for each in _kernel_calls for library in _libraries_of(each)}
    pending, seen = set(libraries), set()
    while pending and pending.isdisjoint(ours):
        seen |= pending
        pending = {linked for each in pending for linked in each._linking_libraries} - seen
    return bool(pending)


def _fields(builder: Any, cell: Any) -> list[Any]:
    record = builder.inttoptr(cell, _CELL.as_pointer())
    return [cgutils.gep_inbounds(builder, record, 0, field) for field in range(2)]


def _is_on_a_thread(builder: Any) -> bool:
    """Tell whether this is the body of a parallel loop. Numba leaves some `prange` loops serial."""
    return "__numba_parfor_gufunc_" in builder.function.name


@intrinsic
def _new_cell(typing):  # type: ignore[no-untyped-def]
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, _CELL(None)), cgutils.intp_t)

    return types.intp(), generate


@intrinsic
def _raise_noted(typing, cell):  # type: ignore[no-untyped-def]
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _is_on_a_thread(builder):  # Or it follows an inner loop, and the outer one's will.
            code, details = _fields(builder, arguments[0])
            convention = context.call_conv
            status = convention._get_return_status(builder, *map(builder.load, (code, details)))
            with cgutils.if_unlikely(builder, status.is_error):
                builder.store(_CODE(0), code)
                convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(cell), generate


@cache
def _forwarder(positional: int, has_star: bool, keywords: tuple[str, ...]) -> Any:
    """Give a function that makes a call of this form, with the callee and arguments in a row."""
    names = [f"a{place}" for place in range(positional + has_star + len(keywords))]
    prefixes = [""] * positional + ["*"] * has_star + [f"{keyword}=" for keyword in keywords]
    passed = ", ".join(prefix + name for prefix, name in zip(prefixes, names, strict=True))
    scope: dict[str, Any] = {}
    exec(f"def forward(callee, {', '.join(names)}): return callee({passed})", scope)
    return scope["forward"]


def _guard(forward: Any, inner: Any) -> Any:
    """Give an intrinsic of a cell and the arguments of `forward`, whose signature is `inner`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell, *given = cgutils.unpack_tuple(builder, arguments[0])
        compiled = context.compile_subroutine(builder, forward, inner)
        if not _is_on_a_thread(builder) or getattr(builder, "_in_try_block", False):
            return context.call_internal(builder, compiled.fndesc, inner, given)
        status, result = context.call_internal_no_propagate(builder, compiled.fndesc, inner, given)
        with cgutils.if_unlikely(builder, status.is_error):
            code, details = _fields(builder, cell)
            before = builder.cmpxchg(code, _CODE(0), status.code, "seq_cst")
            with builder.if_then(builder.extract_value(before, 1)):
                builder.store(status.excinfoptr, details)
            context.call_conv.return_native_none(builder)
        return fix_returning_optional(context, builder, inner, status, result)

    def guarded(typing, *arguments):  # type: ignore[no-untyped-def]
        return inner.return_type(types.StarArgTuple((types.intp, *inner.args))), generate

    return intrinsic(guarded)


@register_rewrite("after-inference")
class _GuardKernelCalls(Rewrite):  # type: ignore[misc]
    """It matches once, at a function's first block, and changes the others in place."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._is_pending = state.flags.auto_parallel.enabled

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if not self._is_pending or block is not function.blocks[min(function.blocks)]:
            return False
        self._is_pending, self._first = False, block
        self._calls: dict[int, tuple[Any, Any]] = {}
        self._exits: set[int] = set()
        for loop in compute_cfg_from_blocks(function.blocks).loops().values():
            if self._is_prange(function.blocks[loop.header]):
                calls = {
                    id(statement): (statement, function.blocks[label])
                    for label in loop.body
                    for statement in function.blocks[label].find_insts(ir.Assign)
                    if _links_a_kernel(self._libraries_called(statement.value))
                }
                self._calls |= calls
                self._exits |= loop.exits if calls else set()
        return bool(self._calls)

    def _is_prange(self, header: Any) -> bool:
        function, typemap = self._state.func_ir, self._state.typemap
        for step in header.find_exprs("iternext"):
            value = step
            for expected in ("getiter", "call"):
                value = ir_utils.guard(ir_utils.get_definition, function, value.value)
                if getattr(value, "op", None) != expected:
                    return False
            callee = getattr(typemap[value.func.name], "typing_key", None)
            return callee in (numba.prange, numba.pndindex)
        return False

    def _libraries_called(self, value: Any) -> Iterable[Any]:
        if getattr(value, "op", None) != "call":
            return ()
        callee = self._state.typemap[value.func.name]
        if isinstance(callee, types.Dispatcher):
            return _libraries_of(callee.dispatcher)
        if isinstance(owner := getattr(callee, "this", None), types.ClassInstanceType):
            for name, method in (owner.jit_methods | owner.jit_static_methods).items():
                if callee.typing_key == (types.ClassInstanceType, name):
                    return _libraries_of(method)
        if isinstance(callee, types.Function | types.BoundFunction):  # It may be an `@overload`.
            with suppress(NotImplementedError, KeyError):  # Numba replaces some calls yet.
                body = self._state.targetctx.get_function(callee, self._state.calltypes[value])
                return getattr(body, "libs", ())
        return ()

    def apply(self) -> Any:
        state, first = self._state, self._first
        parameters = sum(isinstance(each.value, ir.Arg) for each in first.find_insts(ir.Assign))
        cell = self._insert_call(first, parameters, _new_cell)
        for statement, block in self._calls.values():
            call = statement.value
            keywords = dict(call.kws)
            given = [call.func, *call.args, *filter(None, [call.vararg]), *keywords.values()]
            forward = _forwarder(len(call.args), call.vararg is not None, tuple(keywords))
            result = state.calltypes[call].return_type
            guard = _guard(forward, result(*(state.typemap[each.name] for each in given)))
            place = next(at for at, each in enumerate(block.body) if each is statement)
            statement.value = self._call(block, place, guard, cell, *given)
        for label in self._exits:
            self._insert_call(state.func_ir.blocks[label], 0, _raise_noted, cell)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return first

    def _assign(self, block: Any, place: int, value: Any, kind: Any) -> Any:
        variable = block.scope.redefine(ir_utils.mk_unique_var("$tirjit"), value.loc)
        self._state.typemap[variable.name] = kind
        block.body.insert(place, ir.Assign(value, variable, value.loc))
        return variable

    def _call(self, block: Any, place: int, function: Any, *arguments: Any) -> Any:
        """Give a typed call. What it needs is inserted at a place, as one statement."""
        state, typing = self._state, self._state.typingctx
        typing.refresh()  # It learns of the intrinsics that were made since it last looked.
        kind, location = typing.resolve_value_type(function), block.body[place].loc
        callee = self._assign(block, place, ir.Global("tirjit", function, location), kind)
        call = ir.Expr.call(callee, list(arguments), (), location)
        given = tuple(state.typemap[each.name] for each in arguments)
        state.calltypes[call] = typing.resolve_function_type(kind, given, {})
        return call

    def _insert_call(self, block: Any, place: int, function: Any, *arguments: Any) -> Any:
        call = self._call(block, place, function, *arguments)
        return self._assign(block, place + 1, call, self._state.calltypes[call].return_type)
