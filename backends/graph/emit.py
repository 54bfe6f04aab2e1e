"""A module's Relax functions as Python source."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from ...ir import relax, tir
from ...ir.error import InvalidTypeError
from ...ir.expr import GlobalVar, Op
from ...ir.interpreter import run_graph
from ...ir.module import IRModule
from ...ir.relax import Expr, SeqExpr, Var
from ...ir.relax.analysis import free_vars, mentioned
from ...ir.relax.relations import erased, is_base_of
from ...ir.traversal import deep_recursion, find
from ...passes.graph.memory import MemoryPlan, Storage
from ...passes.graph.sharing import OWN_NAMES
from .checks import Claim, write_checks
from .source import GraphSource
from .writer import Writer, tuple_text

__all__ = ["emit_graphs"]


@deep_recursion()
def emit_graphs(module: IRModule, *, interpreted: bool = False) -> GraphSource:
    """Write each function, and an entry that hands its result to a caller outside.

    If `interpreted`, a function checks its arguments and leaves the rest to the interpreter.
    """
    emitter = _Emitter(module, interpreted)
    entries = {name.name_hint: emitter.global_function(name) for name in emitter.graphs}
    listed = ", ".join(f"{name!r}: {entry}" for name, entry in entries.items())
    emitter.writer.lines += ["", "", f"entries = {{{listed}}}"]
    return GraphSource(
        text=emitter.writer.text(),
        constants=tuple(emitter.writer.constants),
        parameters={name: tuple(each.name for each in module[name].params) for name in entries},
        symbols={module[name].get_attr("global_symbol", name): name for name in entries},
        is_interpreted=interpreted,
    )


def _are_all(flags: Any) -> bool:
    return all(map(_are_all, flags)) if isinstance(flags, tuple) else bool(flags)


class _Emitter:
    def __init__(self, module: IRModule, interpreted: bool) -> None:
        self.writer, self._module, self._interpreted = Writer(), module, interpreted
        self.graphs = {
            name: self.writer.fresh(name.name_hint)
            for name, function in module.functions.items()
            if isinstance(function, relax.Function)
        }
        self._may_recurse = any(any(find(module[name], relax.If)) for name in self.graphs)
        self._plans: dict[GlobalVar, MemoryPlan | None] = {}
        self._plan: MemoryPlan
        self._name = ""
        self._views: dict[Storage, str] = {}
        self._local_functions: set[Expr] = set()
        self.writer.preamble.append("pool = Pool()")

    def _plan_of(self, name: GlobalVar) -> MemoryPlan | None:
        """Give None for a function whose plan is being drawn, as in a recursive call."""
        if name in self.graphs and name not in self._plans:
            self._plans[name] = None
            self._plans[name] = MemoryPlan(self._module[name], self._returns_new_memory)
        return self._plans.get(name)

    def _returns_new_memory(self, name: GlobalVar) -> bool:
        plan = self._plan_of(name)
        return plan is not None and _are_all(plan.new_results())

    def global_function(self, name: GlobalVar) -> str:
        """Write a function and its entry, and give the entry's identifier."""
        writer, function, plan = self.writer, self._module[name], self._plan_of(name)
        assert plan is not None
        self._plan, self._name = plan, name.name_hint
        writer.lines += ["", ""]
        self._function(self.graphs[name], function, name.name_hint)
        writer.lines += ["", ""]
        entry, names = writer.fresh(f"call_{name.name_hint}"), [p.name for p in function.params]
        with writer.suite(f"def {entry}(*arguments):"):
            with writer.suite(f"if len(arguments) != {len(names)}:"):
                writer.line(f"raise wrong_count({self._name!r}, {tuple(names)!r}, len(arguments))")
            result = writer.fresh("result")
            call = f"{result} = {self.graphs[name]}(*arguments)"
            if self._may_recurse:
                with writer.suite("with deep_recursion():"):
                    writer.line(call)
            else:
                writer.line(call)
            is_new = not self._interpreted and plan.new_results()
            writer.line(f"return {_handed_over(result, function.body.struct_info, is_new)}")
        return entry

    def _function(self, identifier: str, function: relax.Function, name: str) -> None:
        writer = self.writer
        params = {param: writer.fresh(param.name) for param in function.params}
        with writer.suite(f"def {identifier}({', '.join(params.values())}):"):
            writer.scope.update(params)
            claims = [
                Claim(each, param.struct_info, f"argument `{param.name}` of `{name}`")
                for param, each in params.items()
            ]
            write_checks(writer, claims)
            if self._interpreted:
                run = writer.constant(
                    "interpret", partial(run_graph, function, module=self._module)
                )
                writer.line(f"return {run}({', '.join(params.values())})")
                return
            declared = erased(function.struct_info.ret, writer.scope)
            result = self._sequence(function.body)
            if not is_base_of(declared, function.body.body.struct_info or declared):
                writer.line(f"{(checked := writer.fresh('result'))} = {result}")
                write_checks(writer, [Claim(checked, declared, f"the result of `{name}`")])
                result = checked
            writer.line(f"return {result}")

    def _sequence(self, sequence: SeqExpr) -> str:
        """Write the bindings, and give the source of the result."""
        arena = self._take_arena(sequence)
        for binding, finished in zip(sequence.bindings, self._finished(sequence), strict=True):
            self._binding(binding)
            if finished:
                self.writer.line(f"del {', '.join(self.writer.scope[var] for var in finished)}")
        if arena:
            self.writer.line(f"pool.give({arena})")
        return self._leaf(sequence.body)

    def _take_arena(self, sequence: SeqExpr) -> str | None:
        writer, storages = self.writer, self._plan.arenas.get(sequence)
        if not storages:
            return None
        for binding in sequence.bindings:
            for storage in self._plan.outputs.get(binding.var, ()):
                if storage.slot is not None:
                    self._views[storage] = writer.fresh(binding.var.name)
        shapes = [storage.struct_info.shape for storage in storages]
        sizes = {writer.scope[size]: None for shape in shapes for size in tir.variables_in(shape)}
        rows = [
            f"        ({each.slot}, {writer.shape(shape)}, {writer.dtype(each.struct_info.dtype)}),"
            f"  # {self._views[each]}"
            for each, shape in zip(storages, shapes, strict=True)
        ]
        layout, arena = writer.fresh(f"{self._name}_layout"), writer.fresh("arena")
        writer.layouts += [
            "",
            "",
            f"def {layout}({', '.join(sizes)}):",
            "    return [",
            *rows,
            "    ]",
        ]
        writer.line(f"{arena} = pool.take({', '.join([layout, *sizes])})")
        writer.line(f"{tuple_text(self._views[each] for each in storages)} = {arena}.views")
        return arena

    def _finished(self, sequence: SeqExpr) -> list[list[Var]]:
        """List, for each binding, the variables to drop after it so that their memory is freed."""
        bindings = sequence.bindings
        last: dict[Any, int] = {}
        kept: set[Any] = set(mentioned(sequence.body))
        for place, binding in enumerate(bindings):
            last.update(dict.fromkeys(mentioned(binding), place))
            if isinstance(binding.value, relax.Function | relax.If):
                for closure in find(binding.value, relax.Function):
                    kept.update(free_vars(closure))
        finished: list[list[Var]] = [[] for _ in bindings]
        for var in (binding.var for binding in bindings):
            outputs = self._plan.outputs.get(var)
            is_placed = outputs and all(storage.slot is not None for storage in outputs)
            is_small = isinstance(var.struct_info, relax.ShapeStructInfo | relax.PrimStructInfo)
            if not (is_placed or is_small or var in kept or last[var] == len(bindings) - 1):
                finished[last[var]].append(var)
        return finished

    def _binding(self, binding: relax.Binding) -> None:
        writer, var, value = self.writer, binding.var, binding.value
        held = value.struct_info
        if var in self._plan.outputs:
            assert isinstance(value, relax.Call)
            self._filling_call(var, value)
        elif isinstance(value, relax.Function):
            self._local_functions.add(var)
            self._function(writer.define(var), value, var.name)
        elif isinstance(value, relax.If):
            headers = (f"if {self._leaf(value.cond)}:", "else:")
            name = writer.define(var)
            for header, branch in zip(
                headers, (value.true_branch, value.false_branch), strict=True
            ):
                with writer.suite(header):
                    writer.line(f"{name} = {self._sequence(branch)}")
        else:
            text = self._call(value) if isinstance(value, relax.Call) else self._leaf(value)
            writer.line(f"{writer.define(var)} = {text}")
        name, subject = writer.scope[var], f"`{var.name}` in `{self._name}`"
        if (callee := self._outside_callee(value)) is not None:
            write_checks(writer, [Claim(name, held, f"the result of `{callee}`")])
        if isinstance(binding, relax.MatchCast):
            matched = (
                f"`{value.name}` in the `match_cast` to {subject}"
                if isinstance(value, Var)
                else subject
            )
            write_checks(writer, [Claim(name, binding.struct_info, matched)])
        elif held and var.struct_info and not is_base_of(var.struct_info, held):
            write_checks(writer, [Claim(name, var.struct_info, subject)])

    def _leaf(self, expr: Expr) -> str:
        writer = self.writer
        match expr:
            case Var():
                return writer.scope[expr]
            case relax.Constant():
                return writer.constant("constant", expr.data)
            case relax.Tuple():
                return tuple_text(map(self._leaf, expr.fields))
            case relax.TupleGetItem():
                return f"{self._leaf(expr.tuple_value)}[{expr.index}]"
            case relax.ShapeExpr():
                return f"ShapeTuple({writer.shape(expr.values)})"
            case relax.PrimValue():
                return writer.scalar(expr.value)
            case relax.StringImm() | relax.DataTypeImm():
                return repr(str(expr.value))
            case GlobalVar(name):
                return self.graphs.get(expr) or writer.shared(name, f"kernels[{name!r}]")
            case relax.ExternFunc():
                own = relax.linked_function(expr, self._module)
                return self._leaf(own) if own else f"get_global_func({expr.global_symbol!r})"
        raise InvalidTypeError(f"a {type(expr).__name__} cannot be a value in a graph", expr.span)

    def _spread(self, expr: Expr) -> Iterator[str]:
        """Spell the fields of a tuple, or the sizes of a shape, as arguments."""
        if isinstance(expr, relax.Tuple):
            return map(self._leaf, expr.fields)
        if isinstance(expr, relax.ShapeExpr):
            return map(self.writer.scalar, expr.values)
        return iter([f"*{self._leaf(expr)}"])

    def _shape(self, shape: Expr) -> str:
        is_spelt = isinstance(shape, relax.ShapeExpr)
        return tuple_text(self._spread(shape)) if is_spelt else self._leaf(shape)

    def _filling_call(self, var: Var, call: relax.Call) -> None:
        writer, outputs = self.writer, []
        for storage in self._plan.outputs[var]:
            outputs.append(self._views.get(storage) or writer.fresh(var.name))
            if storage.slot is None:
                held = storage.struct_info
                writer.line(
                    f"{outputs[-1]} = empty({self._shape(held.shape)}, {writer.dtype(held.dtype)})"
                )
        callee, inputs, *sizes = call.args
        operands = [
            *self._spread(inputs),
            *outputs,
            *(each for s in sizes for each in self._spread(s)),
        ]
        if isinstance(callee, GlobalVar) and callee not in self.graphs:
            names = call.attrs.get(OWN_NAMES, ())
            source = (
                f"kernels[{callee.name_hint!r}].for_graph({repr(dict(names)) if names else ''})"
            )
            kernel = writer.shared(names[0][1] if names else callee.name_hint, source)
            writer.line(f"{kernel}({', '.join(operands)})")
        else:
            writer.line(f"call_packed({', '.join([self._leaf(callee), *operands])})")
        if isinstance(call.sinfo_args[0], relax.TupleStructInfo):
            writer.line(f"{writer.define(var)} = {tuple_text(outputs)}")
            pairs = zip(outputs, self._plan.outputs[var], strict=True)
            if own := [name for name, storage in pairs if storage.slot is None]:
                writer.line(f"del {', '.join(own)}")
        else:
            writer.scope[var] = outputs[0]

    def _outside_callee(self, value: Expr) -> str | None:
        """Name the function that a call leaves generated code for. Its result is not trusted."""
        if not isinstance(value, relax.Call):
            return None
        callee = value.args[0] if relax.is_call(value, "relax.call_pure_packed") else value.op
        if isinstance(callee, Op) or callee in self.graphs or callee in self._local_functions:
            return None
        return str(getattr(callee, "global_symbol", None) or getattr(callee, "name_hint", ""))

    def _call(self, call: relax.Call) -> str:
        name = call.op.name.removeprefix("relax.") if isinstance(call.op, Op) else None
        if name == "reshape":
            shape = getattr(call.struct_info, "shape", None) or call.args[1]
            return f"reshaped({self._leaf(call.args[0])}, {self._shape(shape)})"
        values = list(map(self._leaf, call.args))
        match name, values:
            case None, _ if self._outside_callee(call) is None:
                return f"{self._leaf(call.op)}({', '.join(values)})"
            case None, _:
                return f"call_packed({', '.join([self._leaf(call.op), *values])})"
            case "call_pure_packed", _:
                return f"call_packed({', '.join(values)})"
            case "shape_of", [tensor]:
                return f"ShapeTuple({tensor}.shape)"
            case "tensor_to_shape", [tensor]:
                return f"as_shape({tensor}, -1, 'the argument of `tensor_to_shape`')"
            case "shape_to_tensor", [sizes]:
                return f"shape_as_tensor({sizes})"
            case "null_value", []:
                return "None"
            case "print", _:
                return f"show({', '.join(values)})"
            case "assert_op", [condition, *shown]:
                with self.writer.suite(f"if not ({condition}):"):
                    self.writer.line(f"raise assertion_failed({', '.join(shown)})")
                return "()"
        raise InvalidTypeError(
            f"in `{self._name}`, the call of `relax.{name}` has no kernel\n"
            "Give its arguments a rank and a dtype, with `match_cast` if need be. A pass that "
            "adds operators must come before `relax.LegalizeOps`.",
            call.span,
        )


def _handed_over(text: str, held: Any, is_new: Any) -> str:
    """Spell a result as its caller gets it: in memory that nothing else has, and as `NDArray`s."""
    if isinstance(is_new, tuple) and isinstance(held, relax.TupleStructInfo):
        fields = enumerate(zip(held.fields, is_new, strict=True))
        return tuple_text(_handed_over(f"{text}[{place}]", *field) for place, field in fields)
    owned = text if is_new is True else f"copied({text})"
    return f"NDArray({owned})" if isinstance(held, relax.TensorStructInfo) else f"exported({owned})"
