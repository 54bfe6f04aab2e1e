"""Python's statements as TIR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ... import tir
from ...error import DiagnosticError
from ...expr import GlobalVar
from ...tir import Buffer, PrimExpr, PrimFunc, Stmt, Var, op, vocabulary
from ...tir.weak import Weak, weak_of
from ...type import PrimType
from ..evaluator import as_condition, as_value, christen, is_symbolic, stamp
from ..parser import MetaValue, ModuleParser, Parser
from ..scope import Scopes
from ..source import Source
from . import constructs, values
from .frames import Builder, Frame, FunctionFrame, LoopFrame, WeakLetFrame, WrapperFrame

__all__ = ["TirParser"]

_NUMBERS = (int, float, np.number, np.bool_)
_OPERATORS = [getattr(vocabulary, name) for name in vocabulary.__all__]
_BUFFER_METHODS: Mapping[str, Any] = {
    "vload": values.vector_load,
    "vstore": constructs.vector_store,
}
_ADVICE: Mapping[type[ast.stmt], str] = {
    ast.Break: "a kernel has no `break`\nUse `while`, or guard the body with `if`.",
    ast.Continue: "a kernel has no `continue`\nGuard the rest of the body with `if`.",
    ast.FunctionDef: "a kernel cannot define a function\nDefine it outside, with `@T.macro`.",
    ast.Raise: "a kernel cannot `raise`\nUse `assert condition, message`.",
}


class TirParser(Parser):
    """Adds the statements of a function, or of a macro that it uses, to a builder."""

    def __init__(
        self, source: Source, scopes: Scopes, module: ModuleParser | None, builder: Builder
    ) -> None:
        super().__init__(source, scopes, module)
        self.builder = builder
        self.in_macro = False
        self.declarations: dict[str, ast.stmt] = {}
        """Statements such as `n = T.int64()` yet to come, which a parameter's shape may need."""
        self._done_early: set[ast.stmt] = set()
        self._named: set[Var] = set()

    def statement(self, node: ast.stmt) -> None:
        frame = self.builder.frames[-1]
        first = len(frame.items)
        if node not in self._done_early:
            self._dispatch(node)
        for item in frame.items[first:]:
            if isinstance(item, WrapperFrame):
                item.span = item.span or self.source.span(node)
            elif item.span is None:
                stamp(item, self.source.span(node))

    def _dispatch(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                self._assign(targets, self.evaluate(value))
            case ast.Expr(value):
                self.perform(value, self.evaluate(value))
            case ast.For(orelse=[]):
                self._for(node)
            case ast.With(items, body):
                self._with(items, body)
            case ast.If():
                self._if(node)
            case ast.AugAssign(target, kind, value):
                self._assign([target], self.binary(kind, self.operand(target), self.operand(value)))
            case ast.AnnAssign(ast.Name(name) as target, annotation, value) if value:
                self._annotated(name, target, self.evaluate(annotation), self.evaluate(value))
            case ast.While(test, body, []):
                with self.scopes.nested(repeats=True):
                    condition = as_condition(self.evaluate(test))
                    self.builder.add(tir.While(condition, self._branch(node, body)))
            case ast.Assert(test, message):
                text = self.evaluate(message) if message else ast.unparse(test)
                self.builder.add(constructs.Assert(self.evaluate(test), text))
            case ast.Return():
                self._return(node)
            case ast.Pass():
                pass
            case _:
                raise DiagnosticError(
                    _ADVICE.get(type(node), "a kernel cannot hold this statement")
                )

    def perform(self, node: ast.expr, value: Any) -> None:
        """Add what a bare expression stands for."""
        if isinstance(value, Stmt | WrapperFrame):
            self.builder.add(value)
        elif isinstance(value, tir.Call):
            self.builder.add(tir.Evaluate(value))
        elif isinstance(value, Frame):
            keyword = "for" if isinstance(value, LoopFrame) else "with"
            raise self.error(node, f"this belongs in a `{keyword}` statement")
        elif isinstance(value, list | tuple):
            for item in value:
                self.perform(node, item)
        elif isinstance(value, Buffer) and isinstance(node, ast.Call):
            christen(value, "unused")
        elif not (value is None or value is ... or isinstance(value, (str, *_NUMBERS))):
            advice = "Assign it, or write `T.evaluate(...)`." if is_symbolic(value) else "Call it?"
            raise self.error(node, f"this value is not used\n{advice}")

    def _branch(self, owner: ast.stmt, body: list[ast.stmt]) -> Stmt:
        frame = Frame(span=self.source.span(owner))
        with self.scopes.nested(), self.builder.inside(frame):
            self.statements(body)
        return frame.body()

    def _if(self, node: ast.If) -> None:
        condition = self.operand(node.test)
        if not is_symbolic(condition):
            self.statements(node.body if condition else node.orelse)
            return
        then_case = self._branch(node, node.body)
        else_case = self._branch(node, node.orelse) if node.orelse else None
        self.builder.add(tir.IfThenElse(as_condition(condition), then_case, else_case))

    def _for(self, node: ast.For) -> None:
        source = node.iter
        if isinstance(source, ast.Call) and self.evaluate(source.func) is range:
            with self.active(source):
                frame = self.call(constructs.serial, *self.arguments(source))
        else:
            frame = self.evaluate(source)
        if isinstance(frame, LoopFrame):
            frame.span = self.source.span(node)
            with self.scopes.nested(repeats=True), self.builder.inside(frame):
                self.define(node.target, frame.value)
                for loop in frame.loops:  # With a step, the name stands for an expression.
                    christen(loop.loop_var, ast.unparse(node.target))
                self.statements(node.body)
        elif isinstance(frame, Iterable) and not isinstance(frame, Buffer):
            for item in self.unrolled(source, frame):
                self.define(node.target, self._evaluated_now(item))
                self.statements(node.body)
        else:
            raise self.error(source, "a loop runs over `range`, `T.grid`, `T.serial` or the like")

    def _with(self, items: list[ast.withitem], body: list[ast.stmt]) -> None:
        with ExitStack() as stack:
            for item in items:
                frame = self.evaluate(item.context_expr)
                if not isinstance(frame, Frame) or isinstance(frame, LoopFrame):
                    raise self.error(item.context_expr, "`with` takes `T.block(...)` or the like")
                frame.span = self.source.span(item.context_expr)
                stack.enter_context(self.scopes.nested())
                stack.enter_context(self.builder.inside(frame))
                if item.optional_vars:
                    self.define(item.optional_vars, frame.value)
            self.statements(body)

    def _return(self, node: ast.Return) -> None:
        if self.in_macro:
            raise DiagnosticError("a macro can `return` only as its last statement")
        value = self.operand(node.value) if node.value else None
        constructs.evaluate(value if tir.intrinsics.is_call(value, "ret") else self._result(value))

    def _result(self, value: Any) -> PrimExpr:
        """Give the call that returns a value, cast to the function's declared type."""
        declared = getattr(self.builder.frames[0], "return_type", None)
        if isinstance(declared, PrimType):
            if value is None:
                raise DiagnosticError(f"the function must return {declared.dtype}")
            value = op.cast(value, declared.dtype)
        return tir.intrinsics.ret(0 if value is None else value)

    def _assign(self, targets: list[ast.expr], value: Any) -> None:
        is_meta = isinstance(value, MetaValue)
        whole = value.value if is_meta else value
        pairs = [pair for target in targets for pair in self.unpack(target, whole)]
        if len(pairs) > 1 and any(isinstance(target, ast.Subscript) for target, _ in pairs):
            # As in a swap, all the values are taken before any is stored.
            pairs = [(target, self._evaluated_now(item)) for target, item in pairs]
        for target, item in pairs:
            match target:
                case ast.Name(name):
                    self._bind(name, target, MetaValue(item) if is_meta else item)
                case ast.Subscript(owner, key):
                    buffer = self.evaluate(owner)
                    if not isinstance(buffer, Buffer):
                        raise self.error(owner, "only a buffer's elements can be assigned to")
                    constructs.buffer_store(buffer, item, self.evaluate(key))
                case _:
                    raise self.error(target, "expected a name or a buffer's element")

    def _evaluated_now(self, value: Any, name: str = "value") -> Any:
        """Bind what reads memory to a variable, so that a later store cannot change it."""
        if type(value) in (list, tuple):
            return type(value)(self._evaluated_now(item, name) for item in value)
        if isinstance(value, WrapperFrame):
            self.builder.add(value)
            return value.value
        if isinstance(value, PrimExpr) and value.weak:
            is_read = tir.reads_memory(value)
            return self._weak_variable(value.weak, name) if is_read else value
        if isinstance(value, PrimExpr) and not isinstance(value, Var) and tir.reads_memory(value):
            variable = self._evaluated_now(constructs.LetStmt(value))
            christen(variable, name)
            return variable
        return value

    def _weak_variable(self, weak: Weak, name: str) -> PrimExpr:
        """Evaluate a weak float here, in the dtypes that its uses will turn out to need."""
        if isinstance(weak.double, tir.FloatImm):
            return weak.expr()
        is_rounded = isinstance(weak.single, tir.Cast) and weak.single.value is weak.double
        is_single_derived = is_rounded or tir.has_effect(weak.double)
        forms = [weak.double] if is_single_derived else [weak.single, weak.double]
        lets = [tir.LetStmt(Var(name, form.dtype), form, tir.nothing()) for form in forms]
        self.builder.add(WeakLetFrame([*lets]))
        if is_single_derived:
            return Weak.rounded(lets[0].var).expr()
        return Weak(lets[0].var, lets[1].var, weak.origin).expr()

    def _bind(self, name: str, target: ast.expr, value: Any) -> None:
        self.declarations.pop(name, None)
        span = self.source.span(target)
        if isinstance(value, MetaValue):
            self.scopes.assign(name, value.value, span)
            return
        if isinstance(value, PrimExpr | float) and (weak := weak_of(value)):
            self.scopes.assign(name, self._weak_variable(weak, name), span)
            return
        if isinstance(value, Buffer) and not value.name:
            in_function = isinstance(self.builder.frames[0], FunctionFrame)
            if in_function and value.data.name and value not in self.builder.header_buffers:
                self.builder.add(WrapperFrame([tir.DeclBuffer(value, tir.nothing())]))
        elif isinstance(value, Var) and value not in self._named:
            pass
        elif isinstance(value, (PrimExpr, *_NUMBERS)):
            value = constructs.LetStmt(value)
        elif isinstance(value, Frame) and not isinstance(value, WrapperFrame):
            raise DiagnosticError("this belongs in a `for` or a `with` statement")
        elif isinstance(value, tir.BufferRegion):
            value = constructs.LetStmt(value)
        is_let = isinstance(value, WrapperFrame) and isinstance(value.heads[0], tir.LetStmt)
        value = self._evaluated_now(value, name)
        if is_let or not (isinstance(value, Var | Buffer) and not value.name):
            self.scopes.assign(name, value, span)
        self.introduce(name, value, target)

    def _annotated(self, name: str, target: ast.expr, annotation: Any, value: Any) -> None:
        is_new = isinstance(value, Var) and not value.name
        if is_new or isinstance(value, Buffer | Frame | MetaValue):
            self._bind(name, target, value)
        else:
            self._bind(name, target, constructs.LetStmt(value, annotation))

    def introduce(self, name: str, value: Any, place: ast.AST) -> None:
        if isinstance(value, Var):
            self._named.add(value)
        super().introduce(name, value, place)

    def declare_early(self, names: Iterable[str]) -> None:
        """Run the declarations of these names now, ahead of their place in the body."""
        for name in names:
            if node := self.declarations.get(name):
                self.statements([node])
                self._done_early.add(node)

    def size(self, tree: ast.expr) -> Any:
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
        self.declare_early(names)
        for name in names:
            if name not in self.scopes:
                variable = Var(name)
                self._named.add(variable)
                self.scopes.define(name, variable)
        return super().size(tree)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Buffer) and name in _BUFFER_METHODS:
            return partial(_BUFFER_METHODS[name], owner)
        return super().attribute(owner, name)

    def subscript(self, owner: Any, key: Any) -> Any:
        return values.indexed(owner, key) if isinstance(owner, Buffer) else owner[key]

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if "dtype" in keywords and any(function is known for known in _OPERATORS):
            # Older scripts give every operator a `dtype`, after its other arguments.
            parameters = list(inspect.signature(function).parameters)
            if "dtype" not in parameters[1:]:
                dtype = keywords.pop("dtype")
                arguments = [dtype, *arguments] if parameters[0] == "dtype" else arguments
        if function is tir.intrinsics.ret:
            function = self._result
        if not isinstance(function, GlobalVar):
            return super().call(function, arguments, keywords)
        name = function.name_hint
        callee = self.module.function(name) if self.module else None
        if not isinstance(callee, PrimFunc):
            raise DiagnosticError(f"`{name}` is not a PrimFunc of this module")
        if keywords or len(arguments) != len(callee.params):
            raise DiagnosticError(f"`{name}` takes {len(callee.params)} positional argument(s)")
        passed = tuple(
            op.cast(item.data if isinstance(item, Buffer) else as_value(item), parameter.dtype)
            for item, parameter in zip(arguments, callee.params, strict=True)
        )
        return tir.Call(values.result_dtype(callee), function, passed)
