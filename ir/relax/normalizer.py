"""Emitting bindings in normal form."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any, cast

from .. import tir
from ..dtype import BOOL
from ..error import InvalidTypeError, InvalidValueError
from ..expr import BaseFunc, GlobalVar
from ..module import IRModule
from ..traversal import deep_recursion
from . import expr as nodes
from .expr import Binding, BindingBlock, DataflowBlock, DataflowVar, Expr, SeqExpr, Var
from .inference import infer_call, type_of_function, with_default_attributes
from .relations import Fit, common_base, definable_sizes, erased, fit, is_base_of, is_integer_scalar
from .struct_info import PrimStructInfo, StructInfo, TensorStructInfo, TupleStructInfo

__all__ = ["Normalizer"]


@dataclass
class _OpenBlock:
    is_dataflow: bool
    bindings: list[Binding] = field(default_factory=list)
    emitted: dict[int, tuple[Expr, Expr]] = field(default_factory=dict)
    """The variable that holds each nested expression, so that a shared one is computed once."""


class Normalizer:
    """Keeps the open blocks and scopes, and puts expressions into normal form within them."""

    def __init__(self, mod: IRModule | None = None) -> None:
        if mod is not None and not isinstance(mod, IRModule):
            raise InvalidTypeError(f"a builder starts from an IRModule, not {type(mod).__name__}")
        self._module = IRModule() if mod is None else mod.clone()
        self._blocks: list[_OpenBlock] = []
        self._in_scope: ChainMap[Any, None] = ChainMap()
        self._values: dict[nodes.Id, Expr] = {}
        self._retyped: dict[Var, Var] = {}
        self._name_counts: dict[str, int] = {}
        self.origins: tuple[str, ...] | None = None
        """Those of each new binding."""

    def lookup_function(self, name: GlobalVar) -> BaseFunc | None:
        return self._module.get(name)

    def lookup_binding(self, var: Var) -> Expr | None:
        """Give the value that a variable was bound to. A parameter or a cast has none."""
        return self._values.get(var.vid) if isinstance(var, Var) else None

    def get_unique_name(self, name_prefix: str) -> str:
        name = name_prefix
        while name in self._name_counts:
            self._name_counts[name_prefix] += 1
            name = f"{name_prefix}{self._name_counts[name_prefix]}"
        self._name_counts[name] = 0
        return name

    def begin_scope(self, params: Iterable[Var] | None = None) -> None:
        """Open the scope of a function's body, or without parameters of a branch."""
        self._in_scope = self._in_scope.new_child()
        for param in params or ():
            self._define(param)

    def begin_loop_scope(self, counter: tir.Var, carried: Iterable[Var]) -> None:
        """Open the scope of a loop's condition and body."""
        self.begin_scope()
        self._in_scope.update(dict.fromkeys((counter, *carried)))

    def end_scope(self) -> None:
        self._in_scope = self._in_scope.parents

    def _define(self, var: Var) -> None:
        self._in_scope.update(dict.fromkeys((var, *definable_sizes(var.struct_info))))

    def begin_block(self, *, is_dataflow: bool) -> None:
        self._blocks.append(_OpenBlock(is_dataflow))

    def end_block(self) -> BindingBlock:
        block = self._blocks.pop()
        return (DataflowBlock if block.is_dataflow else BindingBlock)(tuple(block.bindings))

    # TVM's mutators open and close blocks by these names.
    _begin_binding_block = partialmethod(begin_block, is_dataflow=False)
    _begin_dataflow_block = partialmethod(begin_block, is_dataflow=True)
    _end_block = end_block

    def current_block_is_dataflow(self) -> bool:
        return bool(self._blocks) and self._blocks[-1].is_dataflow

    def emit_normalized(self, binding: Binding) -> None:
        """Add a binding that is in normal form already."""
        if not self._blocks:
            raise InvalidValueError(
                "there is no open function to emit into\nUse `with builder.function(...):`."
            )
        self._blocks[-1].bindings.append(binding)
        self._name_counts.setdefault(binding.var.name_hint, 0)
        if isinstance(binding, nodes.MatchCast):
            self._define(binding.var)
        else:
            self._in_scope[binding.var] = None
            self._values[binding.var.vid] = binding.value

    def _new_variable(self, held: StructInfo | None, name_hint: str, *, is_output: bool) -> Var:
        local = self.current_block_is_dataflow() and not is_output
        name = self.get_unique_name(name_hint or ("lv" if local else "gv"))
        return (DataflowVar if local else Var)(name, held)

    def _bind(self, value: Expr, name_hint: str = "", *, is_output: bool = False) -> Var:
        var = self._new_variable(self.type_of(value), name_hint, is_output=is_output)
        self.emit_normalized(nodes.VarBinding(var, value, origins=self.origins))
        return var

    def type_of(self, value: Expr) -> StructInfo:
        """Give the type of an expression in normal form, a global function's name included."""
        if isinstance(value, GlobalVar) and (function := self.lookup_function(value)) is not None:
            return type_of_function(function)
        if not isinstance(value.struct_info, StructInfo):
            raise InvalidTypeError(f"the type of `{value}` is not known", value.span)
        return value.struct_info

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Bind an expression to a new variable, and give the variable."""
        return self._bind(self.normalize(expr), name_hint)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Bind an expression to a variable that outlives the dataflow block."""
        if not self.current_block_is_dataflow():
            raise InvalidValueError("`emit_output` belongs inside `with builder.dataflow():`")
        return self._bind(self.normalize(output), name_hint, is_output=True)

    def match_cast(self, value: Any, struct_info: StructInfo, name_hint: str = "") -> Var:
        """Check a value's type when the program runs, and define the sizes that are new in it."""
        struct_info = struct_info() if callable(struct_info) else struct_info  # A bare `R.Tensor`.
        var = self._new_variable(struct_info, name_hint, is_output=False)
        binding = nodes.MatchCast(var, value, struct_info, origins=self.origins)
        self.emit_normalized(self._match(binding))
        return var

    def _match(self, binding: nodes.MatchCast) -> nodes.MatchCast:
        value, wanted = self._leaf(binding.value), binding.struct_info
        if fit(erased(wanted, self._in_scope), self.type_of(value)) is Fit.NEVER:
            raise InvalidTypeError(
                f"a value of {value.struct_info} is never {wanted}", binding.span
            )
        return binding.updated(value=value)

    def normalize(self, expr: Any) -> Any:
        """Give an expression its type, after emitting whatever is nested in it."""
        value = nodes.as_relax(expr)
        if isinstance(value, Var) and value.struct_info is not None:
            return value
        with deep_recursion():
            return self._normalize(value)

    def _normalize(self, value: Expr) -> Expr:
        match value:
            case Var() if value.struct_info is None:
                if value not in self._retyped:
                    raise InvalidTypeError(
                        f"`{value.name_hint}` has no type, and is not bound here"
                    )
                return self._retyped[value]
            case nodes.Tuple():
                return value.map_children(self._leaf)
            case nodes.TupleGetItem():
                result = value.map_children(self._leaf)
                if result.struct_info is None:
                    held = result.tuple_value.struct_info
                    raise InvalidTypeError(f"{held} has no field {value.index}", value.span)
                return result
            case nodes.Call():
                return self._call(value)
            case nodes.If():
                return self._branch(value)
            case nodes.Loop():
                return self._loop(value)
            case SeqExpr():
                return self._sequence(value)
            case nodes.Function():
                return self._function(value)
        return value

    def _leaf(self, value: Expr) -> Expr:
        if nodes.is_leaf(value):
            return self._normalize(value)
        emitted = self._blocks[-1].emitted if self._blocks else {}
        if id(value) not in emitted:
            result = self._normalize(value)
            if isinstance(result, SeqExpr):  # Its bindings move out, to where it is used.
                for binding in result.bindings:
                    self.emit_normalized(binding)
                result = result.body
            emitted[id(value)] = value, result if nodes.is_leaf(result) else self._bind(result)
        return emitted[id(value)][1]

    def _call(self, call: nodes.Call) -> Expr:
        call = call.updated(op=self._leaf(call.op), args=tuple(map(self._leaf, call.args)))
        if call.struct_info is not None:
            return call
        call = with_default_attributes(call)
        return call.with_type(infer_call(call, self.lookup_function))

    def _require_boolean(self, condition: Expr, owner: Expr) -> None:
        scalars = (TensorStructInfo((), "bool"), PrimStructInfo(BOOL))
        if all(fit(scalar, self.type_of(condition)) is Fit.NEVER for scalar in scalars):
            held = condition.struct_info
            raise InvalidTypeError(f"a condition must be one boolean, not {held}", owner.span)

    def _branch(self, choice: nodes.If) -> Expr:
        condition = self._leaf(choice.cond)
        self._require_boolean(condition, choice)
        chosen, other = self._sequence(choice.true_branch), self._sequence(choice.false_branch)
        choice = choice.updated(cond=condition, true_branch=chosen, false_branch=other)
        if choice.struct_info is not None:
            return choice
        return choice.with_type(common_base(self.type_of(chosen), self.type_of(other)))

    def _loop(self, loop: nodes.Loop) -> Expr:
        count = None if loop.count is None else self._leaf(loop.count)
        if count is not None and not is_integer_scalar(held := self.type_of(count)):
            raise InvalidTypeError(f"a loop's count must be an integer, not {held}", loop.span)
        initial = self._carried_values(loop, loop.initial, "initial")
        self.begin_loop_scope(loop.counter, loop.carried)
        condition = loop.condition and self._sequence(loop.condition)
        if condition is not None:
            self._require_boolean(condition, loop)
        body = self._sequence(loop.body, partial(self._next_values, loop))
        self.end_scope()
        loop = loop.updated(count=count, initial=initial, condition=condition, body=body)
        if loop.struct_info is not None:
            return loop
        return loop.with_type(TupleStructInfo(tuple(map(self.type_of, loop.carried))))

    def _next_values(self, loop: nodes.Loop, result: Expr) -> Expr:
        if not isinstance(held := self.type_of(result), TupleStructInfo):
            raise InvalidTypeError(f"a loop's body must give a tuple, not {held}", loop.span)
        given = tuple(cast(nodes.Tuple, result))
        values = self._carried_values(loop, given, "next")
        is_literal = isinstance(result, nodes.Tuple)
        return result.updated(fields=values) if is_literal else nodes.Tuple(values)

    def _carried_values(
        self, loop: nodes.Loop, values: tuple[Expr, ...], which: str
    ) -> tuple[Expr, ...]:
        """Give leaves of the carried variables' types, with a check where one might not be."""
        if len(values) != len(loop.carried):
            counts = f"{len(loop.carried)} value(s), but has {len(values)} {which} one(s)"
            raise InvalidValueError(f"the loop carries {counts}", loop.span)
        leaves = []
        for var, value in zip(loop.carried, map(self._leaf, values), strict=True):
            wanted, held = self.type_of(var), self.type_of(value)
            if (fits := fit(wanted, held)) is Fit.NEVER:
                raise InvalidTypeError(
                    f"the loop carries `{var.name}` as {wanted}, but its {which} value is {held}",
                    loop.span,
                )
            leaves.append(value if fits is Fit.ALWAYS else self.match_cast(value, wanted, var.name))
        return tuple(leaves)

    def _sequence(self, sequence: SeqExpr, finish: Callable[[Expr], Expr] | None = None) -> SeqExpr:
        blocks = []
        self.begin_scope()
        for block in sequence.blocks:
            self.begin_block(is_dataflow=isinstance(block, DataflowBlock))
            for binding in block.bindings:
                self.emit_normalized(self._binding(binding))
            blocks.append(block.updated(bindings=self.end_block().bindings))
        self.begin_block(is_dataflow=False)
        body = self._leaf(sequence.body)
        body = body if finish is None else finish(body)
        blocks = merged_blocks([*blocks, self.end_block()])
        self.end_scope()
        sequence = sequence.updated(blocks=blocks, body=body)
        if sequence.struct_info is not None:
            return sequence
        return sequence.with_type(erased(self.type_of(body), self._in_scope))

    def _binding(self, binding: Binding) -> Binding:
        var = binding.var
        if isinstance(binding, nodes.MatchCast):
            binding, held = self._match(binding), binding.struct_info
        else:
            value = (
                self._leaf(binding.value) if isinstance(binding.value, SeqExpr) else binding.value
            )
            value = self._normalize(value)
            binding = binding.updated(value=value)
            held = self.type_of(value)
        if var.struct_info is None:
            self._retyped[var] = type(var)(var.vid, held, var.span)
            return binding.replace(var=self._retyped[var])
        if fit(var.struct_info, held) is Fit.NEVER:
            raise InvalidTypeError(
                f"`{var.name_hint}` is declared as {var.struct_info}, but its value is {held}",
                binding.span or var.span,
            )
        return binding

    def _function(self, function: nodes.Function) -> Expr:
        self.begin_scope(function.params)
        body = self._sequence(function.body)
        self.end_scope()
        declared, actual = function.ret_struct_info, self.type_of(body)
        if declared is not None and fit(declared, actual) is Fit.NEVER:
            raise InvalidTypeError(
                f"the function is declared to return {declared}, but returns {actual}",
                function.span,
            )
        if declared is None or (is_base_of(declared, actual) and not is_base_of(actual, declared)):
            declared = actual
        return function.updated(body=body, ret_struct_info=declared)


def merged_blocks(blocks: Iterable[BindingBlock]) -> list[BindingBlock]:
    """Drop empty blocks, and join neighbours of one kind."""
    runs = (list(run) for _, run in itertools.groupby((b for b in blocks if b.bindings), type))
    return [run[0].updated(bindings=[e for block in run for e in block.bindings]) for run in runs]
