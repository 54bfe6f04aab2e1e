"""A module's Relax functions as native source, and the Python that enters it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...ir import relax, tir
from ...ir.dtype import INT64, DataType
from ...ir.error import InvalidTypeError
from ...ir.expr import GlobalVar, Op
from ...ir.interpreter import run_graph
from ...ir.module import IRModule
from ...ir.relax import Expr, SeqExpr, Var
from ...ir.relax.analysis import mentioned
from ...ir.relax.relations import erased, fields_of, is_base_of
from ...ir.relax.writes import Writes
from ...ir.traversal import deep_recursion
from ...passes.graph.memory import PLANNED
from ...passes.graph.sharing import OWN_NAMES
from ..native.emit.text import Branch, Loop, Text
from . import moves
from .boundary import Boundary
from .builtins import IN_PYTHON, in_native_code, truth
from .checks import TypeCheck, laid_out, matched
from .host import HostWriter
from .kernel_calls import write_kernel_call
from .slots import Slot, with_sources
from .source import GraphSource
from .values import Callee, Closure, Literal, Scalar, Shape, Tensor, Value

__all__ = ["emit_graphs", "emit_interpreted"]

_DESTINATION_PASSING = ("call_tir", "call_tir_inplace", "call_dps_packed")
_ANYTHING = relax.ObjectStructInfo()


def _graphs(module: IRModule) -> dict[str, relax.Function]:
    named = ((name.name_hint, each) for name, each in module.functions.items())
    return {name: each for name, each in named if isinstance(each, relax.Function)}


def _source(module: IRModule, host: HostWriter, callees: Mapping[str, str], *ending: str) -> Any:
    graphs = _graphs(module)
    entries = (
        f"{name!r}: {host.arity_checked_entry(name, graphs[name].params, callee)}"
        for name, callee in callees.items()
    )
    return GraphSource(
        text=host.text(*ending, f"entries = {{{', '.join(entries)}}}"),
        constants=tuple(host.constants),
        parameters={name: tuple(p.name for p in each.params) for name, each in graphs.items()},
        symbols={each.get_attr("global_symbol", name): name for name, each in graphs.items()},
    )


def emit_interpreted(module: IRModule) -> GraphSource:
    """Write entries that check the kinds of their arguments, and call the interpreter."""
    host, callees, writable = HostWriter(), {}, Writes(module).writable
    for name, function in _graphs(module).items():
        callees[name] = host.names.fresh(name)
        names = [host.names.fresh(param.name) for param in function.params]
        run = host.constant(functools.partial(run_graph, function, module=module, name=name))
        with host.function(callees[name], names) as lines:
            overwritten = [param.vid in writable for param in function.params]
            _, after = host.take_arguments(lines, names, function, name, overwritten)
            lines.append(f"{(result := host.names.fresh('result'))} = {run}({', '.join(names)})")
            lines += [*after, f"return exported(copied({result}))"]
    return replace(_source(module, host, callees), is_interpreted=True)  # type: ignore[no-any-return]


@deep_recursion()
def emit_graphs(module: IRModule, kernels: Mapping[str, Any]) -> GraphSource:
    """Write each function, and an entry by which Python calls it."""
    emitter = _Emitter(module, kernels)
    boundary, native = emitter.boundary, emitter.native
    callees = {name: boundary.entry(each.callee) for name, each in emitter.graphs.items()}
    while emitter.pending:
        emitter.function(emitter.pending.pop(0))
    for slot in with_sources(emitter.overwritten):
        slot.is_overwritten = True
    entries = [boundary.write_entry(callee) for callee in boundary.entered]
    values = "".join(f"        {number}: {source},\n" for number, source in native.values.items())
    steps = "".join(f"        {step!r},\n" for step in boundary.steps)
    program = (
        f"program = Program(\n    native,\n    {entries!r},\n    kernels,\n"
        f"    values={{\n{values}    }},\n    steps=[\n{steps}    ],\n"
        f"    arena={native.arena},\n"
        f"    scratch={native.scratch_size},\n)"
    )
    plain = f"plain_entries = {boundary.plain_entries!r}"
    source: GraphSource = _source(module, boundary.host, callees, program, plain)
    return replace(source, native=native.text())


class _Emitter:
    def __init__(self, module: IRModule, kernels: Mapping[str, Any]) -> None:
        self._module, self._kernels = module, kernels
        self.boundary = Boundary()
        self.native, self._call_python = self.boundary.native, self.boundary.call_python
        self.pending: list[Callee] = []
        self.overwritten: list[Slot] = []
        self.graphs = {name: self._closure(each, name) for name, each in _graphs(module).items()}
        self._name = ""

    def _closure(self, function: relax.Function, name: str, own_var: Var | None = None) -> Closure:
        """Give a function its registers. Its code is written later."""
        native = self.native
        captured: dict[Any, Value] = {}
        if own_var is not None:
            sizes = (
                e for e in native.scope if isinstance(e, tir.Var) and not native.has_register(e)
            )
            used = (e for e in mentioned(function) if isinstance(e, Var) and e in native.scope)
            captured = {e: Scalar(e) for e in sizes} | {e: native.scope[e] for e in used}
        result = erased(function.struct_info.ret, ())
        callee = Callee(
            function,
            name,
            native.code.names.fresh(name),
            own_var,
            captured={key: moves.like(native, key.name, value) for key, value in captured.items()},
            params=tuple(
                moves.fresh(native, each.name, each.struct_info, is_borrowed=True)
                for each in function.params
            ),
            result=moves.fresh(native, f"{name}_result", result, is_borrowed=True, is_trusted=True),
        )
        self.pending.append(callee)
        return Closure(callee, captured)

    def function(self, callee: Callee) -> None:
        native, function = self.native, callee.function
        self._name = name = callee.name
        has_arena, result = function.has_nonzero_attr(PLANNED), callee.result
        with native.function(callee.identifier, result, has_arena=has_arena), native.statement():
            for key, value in callee.captured.items():
                if isinstance(key, tir.Var) and isinstance(value, Scalar):
                    native.bind(key, native.scalar_register(value.expr))
                else:
                    native.scope[key] = value
            native.scope[callee.own_var] = Closure(callee, callee.captured)
            checks = [
                TypeCheck(value, param.struct_info, f"argument `{param.name}` of `{name}`")
                for param, value in zip(function.params, callee.params, strict=True)
            ]
            native.scope.update(zip(function.params, matched(self.boundary, checks), strict=True))
            declared = erased(function.struct_info.ret, native.scope)
            self._sequence(function.body, result, declared, f"the result of `{name}`")

    def _sequence(self, sequence: SeqExpr, target: Value, sinfo: Any, subject: str) -> None:
        """Write the bindings, and put the result in the registers that were made for a type."""
        self._bindings(sequence)
        with self.native.statement():
            self._assign(target, sequence.body, sinfo, subject)

    def _bindings(self, sequence: SeqExpr) -> None:
        for binding in sequence.bindings:
            with self.native.statement(is_loop=isinstance(binding.value, relax.Loop)):
                self._binding(binding)

    def _assign(self, target: Value, leaf: Expr, sinfo: Any, subject: str) -> None:
        check = TypeCheck(self._leaf(leaf), sinfo, subject)
        if not is_base_of(sinfo, leaf.struct_info or sinfo):
            check = check._replace(value=matched(self.boundary, [check])[0])
        moves.assign(self.native, target, laid_out(self.boundary, check))

    def _binding(self, binding: relax.Binding) -> None:
        var, expr, subject = binding.var, binding.value, f"`{binding.var.name}` in `{self._name}`"
        self.boundary.source_names = binding.source_names
        value: Value
        match expr:
            case relax.Function():
                value = self._closure(expr, var.name, var)
            case relax.If():
                value = self._branch(var, expr, subject)
            case relax.Loop():
                value = self._loop(expr)
            case relax.Call():
                value = self._call(var, expr)
            case _:
                value = self._leaf(expr)
        sinfo, declared = expr.struct_info, var.struct_info
        if isinstance(binding, relax.MatchCast):
            if isinstance(expr, Var) and expr.name != var.name:
                subject = f"`{expr.name}` in the `match_cast` to {subject}"
            (value,) = matched(self.boundary, [TypeCheck(value, binding.struct_info, subject)])
        elif sinfo and declared and not is_base_of(declared, sinfo):
            (value,) = matched(self.boundary, [TypeCheck(value, declared, subject)])
        self.native.scope[var] = value
        self.boundary.source_names = ()

    def _leaf(self, expr: Expr) -> Value:
        match expr:
            case Var():
                return self.native.scope[expr]  # type: ignore[no-any-return]
            case relax.Constant(data):
                slot = self.native.constant_slot(self.boundary.host.constant(data))
                return Tensor(slot, expr.struct_info.sizes or (), DataType(data.dtype))
            case relax.Tuple():
                return tuple(map(self._leaf, expr.fields))
            case relax.TupleGetItem():
                if isinstance(whole := self._leaf(expr.tuple_value), tuple):
                    return whole[expr.index]
                return self._from_python(lambda t: f"{t}[{expr.index}]", [whole], expr, "a field")
            case relax.ShapeExpr():
                return Shape(expr.values)
            case relax.PrimValue():
                return Scalar(expr.value)
            case relax.StringImm() | relax.DataTypeImm():
                return Literal(repr(str(expr.value)))
            case GlobalVar(name):
                return self.graphs.get(name) or Literal(f"kernels[{name!r}]")
            case relax.ExternFunc():
                own = relax.linked_function(expr, self._module)
                return (
                    self._leaf(own) if own else Literal(f"get_global_func({expr.global_symbol!r})")
                )
        raise InvalidTypeError(f"a {type(expr).__name__} cannot be a value in a graph", expr.span)

    def _from_python(
        self,
        source: Callable[..., str],
        inputs: Sequence[Value],
        expr: Expr,
        subject: str,
        **labels: str,
    ) -> Value:
        """Have Python compute an expression. What it gives is not trusted."""
        sinfo = expr.struct_info or _ANYTHING
        value = self._call_python(source, inputs, sinfo, subject, **labels)
        return matched(self.boundary, [TypeCheck(value, sinfo, subject)], is_normalized=True)[0]

    def _branch(self, var: Var, branch: relax.If, subject: str) -> Value:
        native, sinfo = self.native, branch.struct_info or _ANYTHING
        condition = native.index(truth(self.boundary, self._leaf(branch.cond)))
        result, suites = moves.fresh(native, var.name, sinfo, is_trusted=True), []
        for sequence in (branch.true_branch, branch.false_branch):
            with native.suite() as lines:
                self._sequence(sequence, result, sinfo, subject)
            suites.append(lines)
        native.code.line(Branch(condition, *suites))
        return result

    def _loop(self, loop: relax.Loop) -> Value:
        native, code = self.native, self.native.code
        sinfo = relax.TupleStructInfo(tuple(each.struct_info or _ANYTHING for each in loop.carried))
        subject = f"the values that a loop of `{self._name}` carries"
        carried = tuple(
            moves.fresh(native, var.name, each, is_trusted=True)
            for var, each in zip(loop.carried, sinfo.fields, strict=True)
        )
        self._assign(carried, relax.Tuple(loop.initial), sinfo, subject)
        counter = native.register(loop.counter.name)
        code.line(f"frame[{counter}] = 0")
        count = None if loop.count is None else self._leaf(loop.count)
        assert count is None or isinstance(count, Scalar)
        limit = count and native.scalar_register(tir.op.cast(count.expr, INT64))
        with native.suite() as body:
            native.bind(loop.counter, counter)
            native.scope.update(zip(loop.carried, carried, strict=True))
            if limit:
                code.line(Branch(Text(f"frame[{counter}] >= frame[{limit}]"), ["break"]))
            if loop.condition is not None:
                self._bindings(loop.condition)
                with native.statement():
                    condition = native.scalar_register(
                        truth(self.boundary, self._leaf(loop.condition.body))
                    )
                code.line(Branch(Text(f"frame[{condition}] == 0"), ["break"]))
            self._sequence(loop.body, carried, sinfo, subject)
            code.line(f"frame[{counter}] = frame[{counter}] + 1")
        code.line(Loop(f"while {native.query('is_running')} != 0", body))
        return carried

    def _call(self, var: Var, call: relax.Call) -> Value:
        name = call.op.name.removeprefix("relax.") if isinstance(call.op, Op) else None
        if name in _DESTINATION_PASSING:
            return self._destination_passing_call(var, call)
        if name is None or name == "call_pure_packed":
            callee, *arguments = call.args if name else (call.op, *call.args)
            return self._function_call(var, call, callee, list(map(self._leaf, arguments)))
        values = list(map(self._leaf, call.args))
        if name == "reshape":
            values[1:] = [self._leaf(getattr(call.struct_info, "shape", None) or call.args[1])]
        if (value := in_native_code(self.boundary, name, values, var.name)) is not None:
            return value
        if name in IN_PYTHON:
            subject = f"`{var.name}` in `{self._name}`"
            return self._from_python(IN_PYTHON[name], values, call, subject, hint=var.name)
        raise InvalidTypeError(
            f"in `{self._name}`, the call of `relax.{name}` has no kernel\n"
            "Give its arguments a rank and a dtype, with `match_cast` if need be. A pass that "
            "adds operators must come before `relax.LegalizeOps`.",
            call.span,
        )

    def _function_call(self, var: Var, call: relax.Call, op: Expr, arguments: list[Value]) -> Value:
        native, function = self.native, self._leaf(op)
        if not isinstance(function, Closure) or len(arguments) != len(function.callee.params):
            name = str(getattr(op, "global_symbol", None) or getattr(op, "name_hint", ""))
            inputs, subject = [function, *arguments], f"the result of `{name}`"
            return self._from_python(
                _call_packed, inputs, call, subject, hint=var.name, callee=name
            )
        callee = function.callee
        checks = (
            TypeCheck(value, param.struct_info, f"argument `{param.name}` of `{callee.name}`")
            for value, param in zip(arguments, callee.function.params, strict=True)
        )
        passed = (*function.captured.values(), *(laid_out(self.boundary, each) for each in checks))
        result = moves.fresh(
            native, var.name, erased(callee.function.struct_info.ret, ()), is_trusted=True
        )
        params = (*callee.captured.values(), *callee.params)
        moves.call(native, callee.identifier, params, passed, result, callee.result)
        return result

    def _destination_passing_call(self, var: Var, call: relax.Call) -> Value:
        callee, inputs, *scalars = map(self._leaf, call.args)
        assert isinstance(inputs, tuple)
        operands, results, outputs = list(inputs), [], set()
        types = fields_of(call.sinfo_args[0])
        places = call.attrs.get("inplace_indices", [-1] * len(types))
        for sinfo, place in zip(types, map(int, places), strict=True):
            if place < 0:
                place = len(operands)
                operands.append(self._output(var, sinfo))
            else:
                operands[place] = self._writable(var, operands[place])
            results.append(operands[place])
            outputs.add(place)
        sizes = (Scalar(size) for each in scalars if isinstance(each, Shape) for size in each.sizes)
        operands += sizes
        name = call.args[0]
        if isinstance(name, relax.ExternFunc):
            name = relax.linked_function(name, self._module) or name
        if rest := [each for each in scalars if not isinstance(each, Shape)]:
            self._call_python(
                lambda last, *texts: _call_packed(*texts, f"*{last}"), [*rest, callee, *operands]
            )
        elif isinstance(name, GlobalVar) and name.name_hint not in self.graphs:
            names, kernel = dict(call.attrs.get(OWN_NAMES, ())), self._kernels[name.name_hint]
            write_kernel_call(
                self.boundary, name.name_hint, kernel, operands, outputs, var.name, names
            )
        else:
            label = str(getattr(name, "global_symbol", ""))
            self._call_python(_call_packed, [callee, *operands], hint=var.name, callee=label)
        return (
            tuple(results) if isinstance(call.sinfo_args[0], relax.TupleStructInfo) else results[0]
        )

    def _output(self, var: Var, sinfo: Any) -> Value:
        shape = self._leaf(sinfo.shape)
        if isinstance(shape, Shape):
            return self.native.new_tensor(var.name, shape.sizes, sinfo.dtype)
        dtype = self.boundary.host.dtype(sinfo.dtype)
        return self._call_python(
            lambda sizes: f"empty({sizes}, {dtype})", [shape], sinfo, hint=var.name
        )

    def _writable(self, var: Var, value: Value) -> Value:
        """A kernel's output is writable already. What is borrowed gets a slot to hold its copy."""
        native = self.native
        if not isinstance(value, Tensor) or value.slot.typical_bytes is not None:
            return value
        if value.slot.is_borrowed:
            holder = replace(value, slot=native.slot(var.name))
            moves.assign(native, holder, value)
            value = holder
        self.overwritten.append(value.slot)
        native.run("make_writable", native.use(value.slot), *native.extents(value))
        return value


def _call_packed(*texts: str) -> str:
    return f"call_packed({', '.join(texts)})"
