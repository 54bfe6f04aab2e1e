"""Visitors and mutators for Relax, with a hook for each kind of node. They work on normal form."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ..error import InvalidTypeError
from ..expr import GlobalVar, Op
from ..module import IRModule
from ..node import Node
from ..tir import PrimExpr, PrimFunc
from ..tir.functor import mutator, visitor
from ..traversal import deep_recursion
from . import expr as nodes
from .block_builder import BlockBuilder
from .expr import Binding, BindingBlock, DataflowBlock, DataflowVar, Expr, SeqExpr, Var
from .relations import is_base_of
from .struct_info import ShapeExpr, StructInfo

__all__ = ["PyExprMutator", "PyExprVisitor", "mutator", "visitor"]

_KINDS: dict[type, str] = {
    nodes.Constant: "constant",
    nodes.Tuple: "tuple",
    Var: "var",
    DataflowVar: "dataflow_var",
    ShapeExpr: "shape_expr",
    nodes.ExternFunc: "extern_func",
    GlobalVar: "global_var",
    nodes.Function: "function",
    PrimFunc: "prim_func",
    nodes.Call: "call",
    SeqExpr: "seq_expr",
    nodes.If: "if",
    nodes.Loop: "loop",
    Op: "op",
    nodes.TupleGetItem: "tuple_getitem",
    nodes.PrimValue: "prim_value",
    nodes.StringImm: "string_imm",
    nodes.DataTypeImm: "data_type_imm",
}
_OTHER_HOOKS = ("var_binding", "match_cast", "binding_block", "dataflow_block", "var_def")
_HOOKS = {
    *(f"visit_{kind}{suffix}_" for kind in _KINDS.values() for suffix in ("", "_binding")),
    *(f"visit_{name}_" for name in (*_OTHER_HOOKS, "dataflow_var_def", "generic_const")),
}


class _Functor:
    """The dispatchers.

    An expression goes to `visit_<kind>_(expr)`. A `VarBinding` goes to `visit_var_binding_`, which
    passes it on to `visit_<kind of its value>_binding_(binding, value)` if there is such a hook;
    the one for a variable as the value is `visit_alias_binding_`.
    """

    def __init_subclass__(cls) -> None:
        # A misspelt hook would never run, and the pass would seem to work.
        for name in vars(cls):
            if re.fullmatch(r"visit_\w+_", name) and name not in {*_HOOKS, "visit_alias_binding_"}:
                raise InvalidTypeError(f"{cls.__name__}.{name} is not the hook of any Relax node")
        if "visit_generic_const_" in vars(cls):
            cls.visit_constant_ = vars(cls)["visit_generic_const_"]  # type: ignore[attr-defined]

    def _dispatch(self, expr: Expr) -> Any:
        if type(expr) not in _KINDS:
            raise InvalidTypeError(
                f"`visit_expr` takes a Relax expression, not {type(expr).__name__}"
            )
        return getattr(self, f"visit_{_KINDS[type(expr)]}_")(expr)

    def _hook(self, name: str, *arguments: Any) -> Any:
        return getattr(self, f"visit_{name}_")(*arguments)

    def _value_hook(self, binding: Binding) -> Any:
        kind = "alias" if isinstance(binding.value, Var) else _KINDS[type(binding.value)]
        return getattr(self, f"visit_{kind}_binding_", None)

    def visit_binding(self, binding: Binding) -> None:
        self._hook("match_cast" if isinstance(binding, nodes.MatchCast) else "var_binding", binding)

    def visit_binding_block(self, block: BindingBlock) -> Any:
        return self._hook(
            "dataflow_block" if type(block) is DataflowBlock else "binding_block", block
        )

    def visit_var_def(self, var: Var) -> Any:
        return self._hook("dataflow_var_def" if type(var) is DataflowVar else "var_def", var)

    def visit_span(self, span: Any) -> Any:
        return span


def _give_default_hooks(cls: type, default: Any) -> None:
    for kind in (*_KINDS.values(), "generic_const"):
        if f"visit_{kind}_" not in vars(cls):
            setattr(cls, f"visit_{kind}_", default)


class PyExprVisitor(_Functor):
    """Override hooks such as `visit_call_`, and call the base's to go inside the node."""

    def __init__(self, mod: IRModule | None = None) -> None:
        pass

    def visit_expr(self, expr: Expr) -> None:
        with deep_recursion():
            self._dispatch(expr)

    def visit_prim_expr(self, expr: PrimExpr) -> None:
        """Is called for each size, those in types included."""

    def visit_struct_info(self, struct_info: StructInfo) -> None:
        self._visit_children(struct_info)

    def _visit_children(self, node: Node) -> None:
        for child in () if isinstance(node, PrimFunc) else node.children():
            match child:
                case PrimExpr():
                    self.visit_prim_expr(child)
                case StructInfo() if child is not getattr(node, "struct_info", None):
                    self.visit_struct_info(child)
                case BindingBlock():
                    self.visit_binding_block(child)
                case ShapeExpr() if isinstance(node, StructInfo):
                    self._visit_children(child)
                case Expr():
                    self.visit_expr(child)

    def visit_function_(self, op: nodes.Function) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self.visit_expr(op.body)

    def visit_loop_(self, op: nodes.Loop) -> None:
        for value in op.initial if op.count is None else (op.count, *op.initial):
            self.visit_expr(value)
        for var in op.carried:
            self.visit_var_def(var)
        if op.condition is not None:
            self.visit_expr(op.condition)
        self.visit_expr(op.body)

    def visit_var_binding_(self, binding: nodes.VarBinding) -> None:
        if hook := self._value_hook(binding):
            hook(binding, binding.value)
        else:
            self.visit_expr(binding.value)
            self.visit_var_def(binding.var)

    def visit_match_cast_(self, binding: nodes.MatchCast) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    def visit_binding_block_(self, block: BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def visit_dataflow_block_(self, block: DataflowBlock) -> None:
        PyExprVisitor.visit_binding_block_(self, block)

    def visit_var_def_(self, var: Var) -> None:
        if var.struct_info is not None:
            self.visit_struct_info(var.struct_info)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> None:
        PyExprVisitor.visit_var_def_(self, var)


class PyExprMutator(_Functor):
    """Like the visitor, but a hook returns the replacement, and may emit through `builder_`.

    A binding's hook returns nothing: it emits what is to stand in the binding's place.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.builder_ = BlockBuilder(mod)

    @cached_property
    def builder_(self) -> BlockBuilder:
        return BlockBuilder()  # For a subclass that never calls `__init__`.

    @cached_property
    def var_remap_(self) -> dict[nodes.Id, Expr]:
        """What each use of a variable becomes, by the variable's `vid`."""
        return {}

    def set_var_remap(self, vid: nodes.Id | Var, var: Expr) -> None:
        self.var_remap_[vid.vid if isinstance(vid, Var) else vid] = var

    def get_var_remap(self, vid: nodes.Id | Var) -> Expr | None:
        return self.var_remap_.get(vid.vid if isinstance(vid, Var) else vid)

    def lookup_binding(self, var: Var) -> Expr | None:
        """Give the value, as rewritten, that a variable is bound to. A parameter has none."""
        return self.builder_.lookup_binding(var)

    def visit_expr(self, expr: Expr) -> Any:
        with deep_recursion():
            result = self._dispatch(expr)
            if result is None:
                hook = f"{type(self).__name__}.visit_{_KINDS[type(expr)]}_"
                raise InvalidTypeError(f"{hook} must return an expression, not None")
            return (
                result
                if result is expr and nodes.is_leaf(expr)
                else self.builder_.normalize(result)
            )

    def visit_expr_post_order(self, expr: Expr) -> Any:
        """Rewrite the parts of an expression, without calling its own hook."""
        result = getattr(PyExprMutator, f"visit_{_KINDS[type(expr)]}_")(self, expr)
        return self.builder_.normalize(result)

    def visit_prim_expr(self, expr: PrimExpr) -> PrimExpr:
        """Is called for each size, those in types included."""
        return expr

    def visit_struct_info(self, struct_info: StructInfo) -> Any:
        return struct_info.map_children(self._in_type)

    def _in_type(self, part: Node) -> Any:
        match part:
            case PrimExpr():
                return self.visit_prim_expr(part)
            case StructInfo():
                return self.visit_struct_info(part)
            case Var():
                return self.visit_expr(part)
        return part.map_children(self._in_type)

    def _visit_children(self, expr: Expr) -> Any:
        if isinstance(expr, PrimFunc):
            return expr
        return expr.map_children(
            lambda part: self.visit_expr(part) if isinstance(part, Expr) else self._in_type(part)
        )

    def visit_var_(self, op: Var) -> Any:
        return self.var_remap_.get(op.vid, op)

    def visit_dataflow_var_(self, op: DataflowVar) -> Any:
        return PyExprMutator.visit_var_(self, op)

    def visit_call_(self, op: nodes.Call) -> Any:
        result = self._visit_children(op)
        if result is op:
            return op
        # Without the module a callee's type is unknown, but the same arguments give the same type.
        is_unknown = isinstance(op.op, GlobalVar) and self.builder_.lookup_function(op.op) is None
        if is_unknown and result.op is op.op:
            arguments = map(self.builder_.normalize, result.args)
            if [each.struct_info for each in arguments] == [each.struct_info for each in op.args]:
                return result
        return result.with_type(None)

    def visit_if_(self, op: nodes.If) -> Any:
        condition = self.visit_expr(op.cond)
        chosen, other = map(self.visit_with_inner_scope, (op.true_branch, op.false_branch))
        return op.updated(cond=condition, true_branch=chosen, false_branch=other)

    def visit_loop_(self, op: nodes.Loop) -> Any:
        count = None if op.count is None else self.visit_expr(op.count)
        initial = tuple(map(self.visit_expr, op.initial))
        carried = tuple(self._redefined(var, self.visit_var_def(var)) for var in op.carried)
        self.builder_.begin_loop_scope(op.counter, carried)
        try:
            condition = op.condition and self.visit_with_inner_scope(op.condition)
            body = self.visit_with_inner_scope(op.body)
        finally:
            self.builder_.end_scope()
        return op.updated(
            count=count, initial=initial, carried=carried, condition=condition, body=body
        )

    def visit_function_(self, op: nodes.Function) -> Any:
        params = [self._redefined(param, self.visit_var_def(param)) for param in op.params]
        body = self.visit_with_new_scope(op.body, params)
        if (new := op.updated(params=params, body=body)) is op:
            return op
        declared = op.ret_struct_info and self.visit_struct_info(op.ret_struct_info)
        # The body's inferred type replaces a declared return type that no longer fits.
        is_as_before = body.struct_info == op.body.struct_info
        fits = declared and (is_as_before or is_base_of(declared, body.struct_info))
        return new.replace(ret_struct_info=declared if fits else None)

    def visit_seq_expr_(self, op: SeqExpr) -> Any:
        self.builder_.begin_scope()
        blocks = [self.visit_binding_block(block) for block in op.blocks]
        self.builder_.begin_block(is_dataflow=False)
        body = self.visit_expr(op.body)
        last = self.builder_.end_block()
        self.builder_.end_scope()
        return op.updated(blocks=[*blocks, last] if last.bindings else blocks, body=body)

    def visit_with_new_scope(self, expr: Expr, params: Iterable[Var] | None = None) -> Any:
        """Rewrite a function's body. What the hooks emit stays inside it."""
        self.builder_.begin_scope(params)
        try:
            self.builder_.begin_block(is_dataflow=False)
            result = self.visit_expr(expr)
            before = self.builder_.end_block()
            if not before.bindings:
                return result
            inner = result if isinstance(result, SeqExpr) else SeqExpr((), result)
            return self.builder_.normalize(SeqExpr((before, *inner.blocks), inner.body))
        finally:
            self.builder_.end_scope()

    def visit_with_inner_scope(self, expr: Expr) -> Any:
        """Rewrite a branch, or a part of a loop. What the hooks emit stays inside it."""
        return self.visit_with_new_scope(expr)

    def visit_binding_block_(self, block: BindingBlock) -> Any:
        self.builder_.begin_block(is_dataflow=isinstance(block, DataflowBlock))
        outer = self.builder_.origins
        for binding in block.bindings:
            self.builder_.origins = binding.source_names
            self.visit_binding(binding)
        self.builder_.origins = outer
        return block.updated(bindings=self.builder_.end_block().bindings)

    def visit_dataflow_block_(self, block: DataflowBlock) -> Any:
        return PyExprMutator.visit_binding_block_(self, block)

    def visit_var_binding_(self, binding: nodes.VarBinding) -> None:
        if hook := self._value_hook(binding):
            hook(binding, binding.value)
        else:
            self.re_emit_binding(binding, self.visit_expr(binding.value))

    def re_emit_binding(self, binding: Binding, new_value: Expr) -> None:
        """Bind a binding's variable to a new value. The variable stays if its type does."""
        value = self.builder_.normalize(new_value)
        var = self.visit_var_def(binding.var)
        if value is not binding.value:
            var = self.with_struct_info(var, self.builder_.type_of(value))
        if self._redefined(binding.var, var) is not binding.var or value is not binding.value:
            binding = nodes.VarBinding(var, value, origins=binding.origins, span=binding.span)
        self.builder_.emit_normalized(binding)

    def visit_match_cast_(self, binding: nodes.MatchCast) -> None:
        value, wanted = self.visit_expr(binding.value), self.visit_struct_info(binding.struct_info)
        var = self.with_struct_info(self.visit_var_def(binding.var), wanted)
        self._redefined(binding.var, var)
        if (new := binding.updated(var=var, value=value, struct_info=wanted)) is not binding:
            new = new if nodes.is_leaf(value) else new.replace(value=self.builder_.emit(value))
        self.builder_.emit_normalized(new)

    def _redefined(self, old: Var, new: Var) -> Var:
        if new is not old:
            self.var_remap_[old.vid] = new
        elif getattr(self.var_remap_.get(old.vid), "vid", None) is old.vid:
            del self.var_remap_[old.vid]  # An earlier visit left another version.
        return new

    def visit_var_def_(self, var: Var) -> Any:
        held = var.struct_info and self.visit_struct_info(var.struct_info)
        return var.updated(struct_info=held)

    def visit_dataflow_var_def_(self, var: DataflowVar) -> Any:
        return PyExprMutator.visit_var_def_(self, var)

    def with_struct_info(self, var: Var, struct_info: StructInfo) -> Var:
        """Give the variable itself if it has this type, or else a new version that has."""
        same = var.struct_info is struct_info or var.struct_info == struct_info
        return var if same else type(var)(var.vid, struct_info, var.span)

    with_type = with_struct_info


_give_default_hooks(PyExprVisitor, PyExprVisitor._visit_children)
_give_default_hooks(PyExprMutator, PyExprMutator._visit_children)
