"""Inlining the calls between PrimFuncs, so that each kernel is checked and compiled as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import tir
from ...ir.dtype import BOOL, DataType
from ...ir.error import VerificationError
from ...ir.expr import GlobalVar
from ...ir.module import IRModule
from ...ir.node import Node
from ...ir.tir import Buffer, BufferLoad, BufferStore, PrimExpr, PrimFunc, Stmt, Var, op
from ...ir.tir.intrinsics import has_call
from ...ir.tir.limits import check_limits
from ...ir.transform import Pass, PassContext, PassInfo
from ...ir.traversal import deep_recursion, find
from .pointers import Address, Pointers, relocated
from .storage import with_allocation

__all__ = ["InlineCalls"]


def InlineCalls() -> Pass:
    """Replace each call by the callee's body, and drop the private callees."""

    @deep_recursion()
    def transform(module: IRModule, context: PassContext) -> IRModule:
        kernels = {
            name.name_hint: function
            for name, function in module.functions_items()
            if isinstance(function, PrimFunc)
        }
        callees = {name: _callees(function) for name, function in kernels.items()}
        called = set().union(*callees.values())
        if not called:
            return module
        flat: dict[str, PrimFunc] = {}

        def flattened(name: str, callers: tuple[str, ...] = ()) -> PrimFunc:
            if name in callers:
                cycle = " -> ".join((*callers[callers.index(name) :], name))
                raise VerificationError(
                    f"`{name}` is recursive ({cycle}), so it cannot be compiled\n"
                    "Write it with a loop, or build with `target='interpreter'`.",
                    kernels[name].span,
                )
            if name not in flat:
                inliner = _Inliner(lambda callee: flattened(callee, (*callers, name)))
                flat[name] = inliner.function(kernels[name])
                check_limits(flat[name].body, f"with its callees inlined, the kernel `{name}`")
            return flat[name]

        others = (each for each in module.functions.values() if not isinstance(each, PrimFunc))
        wanted = {"main", *(name.name_hint for each in others for name in find(each, GlobalVar))}
        result = module.clone()
        for name, function in kernels.items():
            public = "global_symbol" in function.attrs or "tir.is_entry_func" in function.attrs
            result[name] = flattened(name)
            if name in called and name not in wanted and not public:
                del result[name]
        return result

    return Pass(transform, PassInfo(0, "tir.InlineCalls"))


def _callees(root: Node) -> set[str]:
    return {call.op.name_hint for call in find(root, tir.Call) if isinstance(call.op, GlobalVar)}


def _returns(root: Node) -> bool:
    return has_call(root, "ret")


class _Steps:
    """Statements to run before another. A definition lasts through all that follow it."""

    def __init__(self) -> None:
        self._steps: list[Callable[[Stmt], Stmt]] = []

    def run(self, statement: Stmt) -> None:
        self._steps.append(lambda rest: tir.sequence(statement, rest))

    def let(self, name: str, value: PrimExpr) -> Var:
        self.bind(var := Var(name, value.dtype), value)
        return var

    def bind(self, var: Var, value: PrimExpr) -> None:
        self._steps.append(lambda rest: tir.LetStmt(var, value, rest))

    def cell(self, name: str, dtype: DataType) -> Buffer:
        cell = tir.decl_buffer((1,), dtype, name, scope="local")
        self._steps.append(lambda rest: with_allocation(cell, rest))
        return cell

    def then(self, last: Stmt) -> Stmt:
        for step in reversed(self._steps):
            last = step(last)
        return last


def _assign(cell: Buffer, value: Any) -> Stmt:
    return BufferStore(cell, op.cast(value, cell.dtype), (tir.const(0),))


class _Inliner:
    """Takes the calls out of expressions, and keeps the order in which things are evaluated."""

    def __init__(self, callee: Callable[[str], PrimFunc]) -> None:
        self._callee = callee
        self._pointers = Pointers()

    def function(self, function: PrimFunc) -> PrimFunc:
        if not _callees(function):
            return function
        result = function.with_body(self._statement(function.body))
        for name in _callees(result):
            raise VerificationError(
                f"`{name}` is called in the description of a buffer or a block\n"
                "Give its result a name first.",
                function.span,
            )
        return result

    def _statement(self, statement: Stmt) -> Stmt:
        if not _callees(statement):
            return statement
        steps = _Steps()
        match statement:
            case tir.Evaluate(tir.Call(op=GlobalVar()) as call):
                self._call(call, steps, None)
                return steps.then(tir.nothing())
            case tir.While() if _callees(statement.condition):
                going = steps.cell("going", BOOL)
                steps.run(_assign(going, True))
                iteration = tir.sequence(
                    self._statement(_assign(going, statement.condition)),
                    tir.IfThenElse(going[0], self._statement(statement.body)),
                )
                return steps.then(statement.replace(condition=going[0], body=iteration))
            case tir.BlockRealize() if any(map(_callees, statement.iter_values)):
                if not op.is_constant(statement.predicate, 1):
                    always = statement.replace(predicate=True)
                    return self._statement(tir.IfThenElse(statement.predicate, always))
            case tir.Block():
                self._pointers.open_windows(statement)
            case tir.LetStmt(var=var) if var.dtype == "handle":
                value = self._snapshot(self._value(statement.value, steps), steps)
                self._pointers.define(var, value)
                statement = statement.replace(value=value)
        statement = self._with_values(statement, steps)
        result = statement.map_children(
            lambda part: self._statement(part) if isinstance(part, Stmt) else part
        )
        return steps.then(result)

    def _with_values(self, node: Any, steps: _Steps) -> Any:
        """Evaluate a node's operands, up to the last one that makes a call."""
        parts = node.children()
        operands = [place for place, part in enumerate(parts) if isinstance(part, PrimExpr)]
        calling = [place for place in operands if _callees(parts[place])]
        for place in operands if calling else ():
            parts[place] = self._value(parts[place], steps)
            if place < calling[-1]:
                parts[place] = self._snapshot(parts[place], steps)
        replacements = iter(parts)
        return node.map_children(lambda _: next(replacements))

    def _snapshot(self, value: Any, steps: _Steps) -> Any:
        """Give an expression that keeps the value that this one has now."""
        if not isinstance(value, PrimExpr) or isinstance(value, Var) or not tir.reads_memory(value):
            return value
        match value:
            case tir.Call(intrinsic="address_of", args=(element,)):
                frozen = element.map_children(lambda part: self._snapshot(part, steps))
                return value.replace(args=(frozen,))
            case tir.Call(intrinsic="tvm_access_ptr"):
                return value.map_children(lambda part: self._snapshot(part, steps))
        var = steps.let("value", value)
        if value.dtype == "handle":
            self._pointers.define(var, value)
        return var

    def _value(self, value: PrimExpr, steps: _Steps) -> PrimExpr:
        if not _callees(value):
            return value
        match value:
            case tir.Call(op=GlobalVar()):
                result = steps.cell("result", value.dtype)
                self._call(value, steps, result)
                return steps.let("returned", result[0])
            case tir.Let():
                steps.bind(value.var, self._value(value.value, steps))
                return self._value(value.body, steps)
            case tir.And(a, b) if value.dtype is BOOL and _callees(b):
                return self._chosen(a, b, tir.const(False), steps)
            case tir.Or(a, b) if value.dtype is BOOL and _callees(b):
                return self._chosen(a, tir.const(True), b, steps)
            case tir.Call(intrinsic="if_then_else", args=(test, chosen, other)):
                if test.dtype is BOOL and (_callees(chosen) or _callees(other)):
                    return self._chosen(test, chosen, other, steps)
        evaluated: PrimExpr = self._with_values(value, steps)
        return evaluated

    def _chosen(self, test: PrimExpr, chosen: PrimExpr, other: PrimExpr, steps: _Steps) -> PrimExpr:
        if chosen.dtype == "handle":
            raise VerificationError("a function is called within a choice of pointers", test.span)
        cell = steps.cell("chosen", chosen.dtype)
        steps.run(
            self._statement(tir.IfThenElse(test, _assign(cell, chosen), _assign(cell, other)))
        )
        return steps.let("choice", cell[0])

    def _call(self, call: tir.Call, outer: _Steps, result: Buffer | None) -> None:
        assert isinstance(call.op, GlobalVar)
        name, steps = call.op.name_hint, _Steps()
        callee = tir.with_fresh_definitions(self._callee(name))
        values: dict[Var, PrimExpr] = {}
        addresses: dict[Var, Address] = {}
        for param, argument in zip(callee.params, call.args, strict=True):
            argument = self._snapshot(self._value(argument, steps), steps)
            if param.dtype != "handle":
                argument = op.cast(argument, param.dtype)
                plain = isinstance(argument, Var | tir.IntImm)
                values[param] = argument if plain else steps.let(param.name, argument)
            elif isinstance(argument, tir.StringImm):
                values[param] = argument
            else:
                addresses[param] = self._pointers.address(argument, call)
                if param in callee.buffer_map:
                    addresses[callee.buffer_map[param].data] = addresses[param]
        body = callee.body
        for buffer in reversed(list(callee.buffer_map.values())):
            body = tir.DeclBuffer(buffer, body, span=call.span)
            if isinstance(buffer.elem_offset, Var):
                values.setdefault(buffer.elem_offset, tir.const(0))
        for buffer in callee.buffer_map.values():
            _require_sizes(buffer, (*values, buffer.data), call)
        body = relocated(tir.substitute(body, values), addresses, call)
        if _returns(body):
            done = steps.cell("done", BOOL)
            steps.run(_assign(done, False))
            body = _without_returns(body, done, result)
            if result is not None:
                message = tir.StringImm(f"`{name}` ended without returning a value")
                body = tir.sequence(body, tir.AssertStmt(done[0], message, tir.nothing()))
        elif result is not None:
            raise VerificationError(f"`{name}` never returns a value", call.span)
        outer.run(steps.then(body))


def _require_sizes(buffer: Buffer, known: Sequence[Var], call: tir.Call) -> None:
    for size in tir.variables_in(buffer):
        if size not in set(known):
            raise VerificationError(
                f"a pointer does not tell the size `{size.name}` of `{buffer.name}`\n"
                "Pass the size as a parameter.",
                call.span,
            )


def _without_returns(statement: Stmt, done: Buffer, result: Buffer | None) -> Stmt:
    """Have each `ret` set a flag, under which all that would follow it is skipped."""
    running = tir.Not(BufferLoad(done, (tir.const(0),)))

    def visit(node: Any) -> Any:
        if not _returns(node):
            return node
        match node:
            case tir.Evaluate(tir.Call(intrinsic="ret", args=(value,))) if not _returns(value):
                kept = tir.Evaluate(value) if result is None else _assign(result, value)
                return tir.sequence(kept, _assign(done, True))
            case tir.SeqStmt(parts):
                after = next(place for place, part in enumerate(parts, 1) if _returns(part))
                rest = visit(tir.sequence(*parts[after:]))
                guarded = None if tir.is_nothing(rest) else tir.IfThenElse(running, rest)
                return tir.sequence(*map(visit, parts[:after]), guarded)
            case tir.For() | tir.Block():
                node = node.map_children(visit)
                node = node.replace(body=tir.IfThenElse(running, node.body))
                return node.replace(kind=tir.ForKind.SERIAL) if isinstance(node, tir.For) else node
            case tir.While():
                node = node.map_children(visit)
                return node.replace(condition=tir.And(running, node.condition))
            case Stmt():
                return node.map_children(visit)
        raise VerificationError(
            "a callee returns from within an expression\nMake `T.ret` a statement.", node.span
        )

    rewritten: Stmt = visit(statement)
    return rewritten
