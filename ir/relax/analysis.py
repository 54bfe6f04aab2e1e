"""Questions about Relax programs, and the rewrites that only substitute or delete.

Each takes time in proportion to the program.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from .. import tir
from ..error import InvalidTypeError, InvalidValueError, MissingNameError
from ..expr import BaseFunc, GlobalVar
from ..module import IRModule
from ..node import Node
from ..traversal import deep_recursion, walk
from .expr import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Expr,
    ExternFunc,
    Function,
    If,
    Loop,
    MatchCast,
    SeqExpr,
    Var,
    as_relax,
    const,
)
from .functor import PyExprVisitor
from .inference import is_pure_call
from .normalizer import Normalizer, merged_blocks
from .relations import (
    Fit,
    definable_sizes,
    fit,
    is_base_of,
    size_pairs,
    size_values,
    size_variables,
    with_sizes,
)
from .struct_info import PrimStructInfo, ShapeExpr, ShapeStructInfo, StructInfo, TensorStructInfo
from .writes import Writes

__all__ = [
    "FORCE_PURE",
    "all_global_vars",
    "all_vars",
    "bind_params",
    "bind_symbolic_vars",
    "bound_vars",
    "callees",
    "computable_at_compile_time",
    "contains_impure_call",
    "definable_tir_vars_in_struct_info",
    "defined_symbolic_vars",
    "free_symbolic_vars",
    "free_vars",
    "get_var2val",
    "linked_function",
    "mentioned",
    "name_to_binding",
    "needed_by",
    "post_order_visit",
    "remove_all_unused",
    "tir_vars_in_struct_info",
    "udchain",
]

NodeType = TypeVar("NodeType", bound=Node)

FORCE_PURE = "relax.force_pure"
"""The attribute of a function that counts as pure, whatever it calls."""


def _outside_kernels(root: Node) -> Iterator[Node]:
    return walk(root, lambda node: not isinstance(node, tir.PrimFunc))


def _distinct(nodes: Iterable[Node], kind: type[NodeType]) -> list[NodeType]:
    return list(dict.fromkeys(node for node in nodes if isinstance(node, kind)))


def _bindings(root: Node) -> Iterator[Binding]:
    def may_hold_bindings(node: Node) -> bool:
        return isinstance(node, Expr | Binding | BindingBlock) and type(node) is not tir.PrimFunc

    return (node for node in walk(root, may_hold_bindings) if isinstance(node, Binding))


def mentioned(root: Node) -> Iterator[Var | tir.Var]:
    """Yield each use or definition of a variable or a size, those in variables' types too."""
    for node in _outside_kernels(root):
        if isinstance(node, Var | tir.Var):
            yield node
        if isinstance(node, Var) and node.struct_info is not None:
            yield from mentioned(node.struct_info)


def all_vars(expr: Node) -> list[Var]:
    """List the variables, free and bound, as they first appear."""
    return _distinct(mentioned(expr), Var)


def bound_vars(expr: Node) -> list[Var]:
    """List the parameters, the carried variables and those of bindings, as they first appear."""
    found: list[Var] = []
    for node in _outside_kernels(expr):
        if isinstance(node, Function | Binding):
            found += node.params if isinstance(node, Function) else [node.var]
        elif isinstance(node, Loop):
            found += node.carried
    return _distinct(found, Var)


def free_vars(expr: Node) -> list[Var]:
    """List the variables that an expression uses but does not bind, as they first appear."""
    bound = set(bound_vars(expr))
    return [var for var in all_vars(expr) if var not in bound]


def all_global_vars(expr: Node) -> list[GlobalVar]:
    return _distinct(walk(expr), GlobalVar)


def linked_function(extern: ExternFunc, module: IRModule) -> GlobalVar | None:
    """Give the function of the module that has an extern's name, which hides a registered one."""
    symbol = extern.global_symbol
    if symbol and symbol in module:
        return module.get_global_var(symbol)
    functions = module.functions.items()
    return next(
        (name for name, each in functions if each.get_attr("global_symbol") == symbol), None
    )


def callees(function: Node, module: IRModule) -> Iterator[GlobalVar]:
    """Yield a function of the module at each mention of it, by its variable or as an extern."""
    for node in walk(function):
        name = linked_function(node, module) if isinstance(node, ExternFunc) else node
        if isinstance(name, GlobalVar) and name in module:
            yield name


def needed_by(module: IRModule, *functions: Node) -> dict[str, Any]:
    """Give, by name, the functions that some others call, directly or not."""
    found: dict[str, Any] = {}
    pending = list(functions)
    while pending:
        for name in callees(pending.pop(), module):
            if name.name_hint not in found:
                found[name.name_hint] = module[name]
                pending.append(module[name])
    return found


def get_var2val(func: Node) -> dict[Var, Expr]:
    """Give the value that each variable is bound to."""
    return {binding.var: binding.value for binding in _bindings(func)}


def name_to_binding(func: Node) -> dict[str, list[Binding]]:
    named: dict[str, list[Binding]] = {}
    for binding in _bindings(func):
        named.setdefault(binding.var.name_hint, []).append(binding)
    return named


def udchain(dfb: Node) -> dict[Var, list[Var]]:
    """Give, for each variable of a block or a function, the variables whose values use it."""
    users: dict[Var, list[Var]] = {}
    for binding in _bindings(dfb):
        for used in free_vars(binding.value):
            users.setdefault(used, []).append(binding.var)
        users.setdefault(binding.var, [])
    return users


def tir_vars_in_struct_info(sinfo: StructInfo) -> list[tir.Var]:
    return size_variables(sinfo)


def definable_tir_vars_in_struct_info(sinfo: StructInfo) -> list[tir.Var]:
    """List the sizes that stand alone in a type, so that a value of it fixes them."""
    return definable_sizes(sinfo)


def defined_symbolic_vars(func: Node) -> list[tir.Var]:
    """List the sizes that parameters, `match_cast`s and loops define."""
    types: list[StructInfo | None] = []
    for node in _outside_kernels(func):
        if isinstance(node, Function):
            types += [param.struct_info for param in node.params]
        elif isinstance(node, MatchCast):
            types.append(node.struct_info)
        elif isinstance(node, Loop):
            types.append(PrimStructInfo(value=node.counter))
    return definable_sizes(*types)


def free_symbolic_vars(func: Node) -> list[tir.Var]:
    """List the sizes that are used, but that no parameter or `match_cast` defines."""
    defined = set(defined_symbolic_vars(func))
    return [size for size in _distinct(mentioned(func), tir.Var) if size not in defined]


def computable_at_compile_time(func: Function) -> list[Var]:
    """List the variables that depend only on constants, and on parameters after `num_input`."""
    weights = func.params[func.get_attr("num_input", len(func.params)) :]
    sizes = definable_sizes(*(param.struct_info for param in weights))
    known: dict[Any, None] = dict.fromkeys((*weights, *sizes))
    for binding in func.body.bindings:
        needed: list[Any] = [*free_vars(binding.value), *free_symbolic_vars(binding.value)]
        if all(each in known for each in needed) and not contains_impure_call(binding.value):
            known[binding.var] = None
    return _distinct(known, Var)


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], Any]) -> None:
    """Call a function on each expression, after those in it."""

    class Visitor(PyExprVisitor):
        def visit_expr(self, expr: Expr) -> None:
            super().visit_expr(expr)
            fvisit(expr)

    Visitor().visit_expr(expr)


def contains_impure_call(
    expr: Expr, own_name: Var | GlobalVar | None = None, mod: IRModule | None = None
) -> bool:
    """Tell whether evaluating an expression, or a function's body, may have an effect.

    Calls of `own_name` do not count. Without `mod`, any other global function may have one.
    """

    def is_evaluated(node: Node) -> bool:
        return node is expr or not isinstance(node, BaseFunc | DataflowBlock | StructInfo)

    functions = (mod or IRModule()).get
    calls = (node for node in walk(expr, is_evaluated) if isinstance(node, Call))
    return any(call.op != own_name and not is_pure_call(call, functions) for call in calls)


@deep_recursion()
def remove_all_unused(func: NodeType, mod: IRModule | None = None) -> NodeType:
    """Drop the bindings that have no effect, and that the result does not depend on.

    A `match_cast` that might fail stays, since its check is what it is there for. So does a
    `call_tir_inplace`, whose caller may see what it writes.
    """
    return cast(NodeType, _Sweep(mod, Writes(mod, func)).expression(func, is_pure=False))


class _Sweep:
    """Goes backwards, so that one visit drops whole chains."""

    def __init__(self, module: IRModule | None, writes: Writes) -> None:
        self._module, self._writes = module, writes
        self._live: set[Node] = set()

    def expression(self, expr: Any, *, is_pure: bool) -> Any:
        match expr:
            case Function():
                is_pure = expr.is_pure and not expr.has_nonzero_attr(FORCE_PURE)
                body = self.expression(expr.body, is_pure=is_pure)
                self._live.update(mentioned(expr.struct_info))
                return expr.updated(body=body)
            case If() | Loop():
                return expr.map_children(lambda part: self.expression(part, is_pure=is_pure))
            case SeqExpr():
                self._live.update(mentioned(expr.body))
                blocks = [self._block(block, is_pure) for block in reversed(expr.blocks)][::-1]
                if tuple(blocks) == expr.blocks:
                    return expr
                return expr.replace(blocks=merged_blocks(blocks), struct_info=expr.struct_info)
        self._live.update(mentioned(expr))
        return expr

    def _block(self, block: BindingBlock, is_pure: bool) -> BindingBlock:
        is_pure = is_pure or isinstance(block, DataflowBlock)
        kept = []
        for binding in reversed(block.bindings):
            if self._is_needed(binding) or (not is_pure and self._has_effect(binding.value)):
                self._live.update(mentioned(binding.var))
                kept.append(binding.updated(value=self.expression(binding.value, is_pure=is_pure)))
        return block.updated(bindings=kept[::-1])

    def _is_needed(self, binding: Binding) -> bool:
        is_used = binding.var in self._live or self._writes.may_overwrite(binding.value)
        return is_used or self._runs_check(binding)

    def _runs_check(self, binding: Binding) -> bool:
        """Tell whether a binding runs a cast that might fail, in a branch or a callee too."""
        value = binding.value
        is_call = isinstance(value, Call) and isinstance(value.op, GlobalVar)
        parts: list[Node] = [binding] if isinstance(value, If | Loop) else []
        parts += needed_by(self._module, value).values() if is_call and self._module else ()
        return any(
            isinstance(each, MatchCast) and not is_base_of(each.struct_info, each.value.struct_info)
            for each in (binding, *(inner for part in parts for inner in _bindings(part)))
        )

    def _has_effect(self, value: Expr) -> bool:
        return not isinstance(value, BaseFunc) and contains_impure_call(value, mod=self._module)


def _chosen(key: Any, candidates: Iterable[Any], noun: str) -> Any:
    listed = list(candidates)
    found = [each for each in listed if each is key or (type(key) is str and each.name == key)]
    name = getattr(key, "name", key)
    if not found:
        known = ", ".join(f"`{each.name}`" for each in listed) or "none"
        raise MissingNameError(f"the function has no {noun} `{name}`; it has {known}")
    if len(found) > 1:
        raise InvalidValueError(f"more than one {noun} is named `{name}`\nGive the variable.")
    return found[0]


def _argument(param: Var, given: Any) -> Expr:
    wanted = param.struct_info
    if isinstance(given, Expr):
        return given
    if isinstance(wanted, TensorStructInfo):
        is_plain = isinstance(given, int | float | list | tuple)
        return const(given, (is_plain and wanted.dtype) or None)
    if isinstance(wanted, PrimStructInfo) and isinstance(given, int | float):
        return as_relax(tir.const(given, wanted.dtype))
    return ShapeExpr(given) if isinstance(wanted, ShapeStructInfo) else as_relax(given)


def bind_params(function: Function, binding_map: Mapping[Any, Any]) -> Function:
    """Put values in the place of some parameters, and of the sizes that those values fix."""
    values: dict[Any, Any] = {}
    named: dict[Any, list[Var]] = {}
    for param in function.params:
        named[param] = [param]
        named.setdefault(param.name, []).append(param)
    for key, given in binding_map.items():
        param = _chosen(key, named.get(key) or function.params, "parameter")
        if param in values:
            raise InvalidValueError(f"`{param.name}` is given two values")
        values[param] = _argument(param, given)
    bound = list(values.items())
    pairs = (size_pairs(param.struct_info, value.struct_info) for param, value in bound)
    values |= (sizes := size_values(pair for each in pairs for pair in each))
    for param, value in bound:
        if fit(wanted := with_sizes(param.struct_info, sizes), value.struct_info) is Fit.NEVER:
            raise InvalidTypeError(f"`{param.name}` must be {wanted}, not {value.struct_info}")
    if (inputs := function.get_attr("num_input")) is not None:
        left = sum(param not in values for param in function.params[:inputs])
        function = function.with_attr("num_input", left)
    kept = [param for param in function.params if param not in values]
    return cast(Function, Normalizer().normalize(with_sizes(function.replace(params=kept), values)))


def bind_symbolic_vars(function: Function, binding_map: Mapping[Any, Any]) -> Function:
    """Put values in the place of some size variables."""
    sizes = _distinct(mentioned(function), tir.Var)
    values = {_chosen(key, sizes, "size"): value for key, value in binding_map.items()}
    if len(values) < len(binding_map):
        raise InvalidValueError("a size is given two values, by its name and by its variable")
    return with_sizes(function, values)
