"""Python's statements as Relax."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import relax, tir
from ...dtype import FLOAT64
from ...error import DiagnosticError
from ...expr import Op
from ...relax import Expr, StructInfo, Var, operator_functions
from ...relax.inference import is_pure_call
from ...tir.truth import describing
from ...traversal import rewrite
from ..evaluator import stamp
from ..parser import FunctionDecorator, MetaValue, Parser
from ..scope import Scopes
from ..source import Source
from . import types
from .builder import ScriptBuilder
from .loops import LoopParser, RunTimeRange, SpeltLoop

__all__ = ["DATAFLOW", "RelaxParser"]

DATAFLOW = object()
"""What `R.dataflow()` gives."""

_NOTHING = relax.TupleStructInfo(())
_UNUSED = "_"


class _Lost(NamedTuple):
    """Stands for a name whose value does not outlive the branch or the loop that assigned it."""

    reason: str


class _Branch(NamedTuple):
    body: relax.SeqExpr
    result: str | None
    """The name that it assigns last, or None if it returns."""
    declared: StructInfo | None
    assigned: list[str]


class RelaxParser(Parser, types.SizeReader):
    """Emits the statements of a function, or of a macro that it uses."""

    def __init__(self, source: Source, scopes: Scopes, builder: ScriptBuilder) -> None:
        super().__init__(source, scopes, builder.module)
        self.builder = builder
        self.sizes: dict[str, tir.Var] = {}
        self.returned: MetaValue | None = None
        self._whole_dimensions: set[str] = set()
        """Strings that stand alone in the signature, and so never mean a Python variable."""
        self._assigned: list[str] = []
        self._tested: set[ast.expr] = set()
        """The expressions whose truth value or identity Python is about to use."""
        self._weak: dict[Expr, float] = {}
        """The float32 tensors that stand for Python floats, with their exact values."""

    # Expressions.

    def _compute(self, node: ast.expr) -> Any:
        self._tested.update(_tested_parts(node))
        value = super()._compute(node)
        if isinstance(value, Expr):
            if node in self._tested:
                raise DiagnosticError(
                    "Python cannot test a Relax value, which is known only when the program runs\n"
                    "Use `R.equal`, `R.logical_and`, `R.where` or the like, or an `if` statement."
                )
            if isinstance(value, relax.Call | relax.TupleGetItem | relax.If):
                stamp(value, self.source.span(node))
                return self.builder.emit(value)
        elif isinstance(value, TypeVar):
            return self._size_variable(value.__name__)
        elif isinstance(value, StructInfo) and not isinstance(node, ast.Call):
            return rewrite(value, self._own_size)
        return value

    def binary(self, kind: ast.operator, left: Any, right: Any) -> Any:
        numbers = [
            self._weak.get(each, each) if _is_tensor(each) else each for each in (left, right)
        ]
        is_number = [isinstance(each, int | float) for each in numbers]
        if all(is_number) and (_is_tensor(left) or _is_tensor(right)):
            number = super().binary(kind, *numbers)
            self._weak[constant := relax.const(number)] = number
            return constant
        return super().binary(kind, *self._meeting([left, right], _dtypes([left, right])))

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if function is range and any(map(_is_unknown, arguments)):
            function = RunTimeRange
        is_operator = getattr(function, "__module__", "") == operator_functions.__name__
        if is_operator and FLOAT64 in _dtypes([*arguments, *keywords.values()]):
            arguments = self._meeting(arguments, {FLOAT64})
            keywords = dict(zip(keywords, self._meeting(keywords.values(), {FLOAT64}), strict=True))
        return super().call(function, arguments, keywords)

    def _meeting(self, values: Iterable[Any], dtypes: set[str]) -> list[Any]:
        """Give the Python floats among some values the floating dtype that they meet."""
        met = dtypes & {"float64", "float16", "bfloat16"}
        return [
            relax.const(self._weak[each], *met)
            if met and _is_tensor(each) and each in self._weak
            else each
            for each in values
        ]

    def lookup(self, name: str) -> Any:
        value = super().lookup(name)
        if isinstance(value, _Lost):
            raise DiagnosticError(f"`{name}` {value.reason}")
        if isinstance(value, Var) and value in self.builder.expired:
            if self.builder.check_well_formed:
                raise DiagnosticError(
                    f"`{name}` is used outside its dataflow block\nAdd it to `R.output(...)`."
                )
        return value

    def _size_variable(self, name: str) -> tir.Var:
        if name not in self.sizes:
            known = self.scopes.get(name)
            self.sizes[name] = known if isinstance(known, tir.Var) else tir.Var(name, "int64")
        if not isinstance(self.scopes.get(name), Var | tir.PrimExpr):
            self.scopes.define(name, self.sizes[name])
        return self.sizes[name]

    def _own_size(self, node: Any) -> tir.Var | None:
        """Read a string dimension of a type that was made outside as if it were written here."""
        return self._size_variable(node.name) if types.is_named_size(node) else None

    def read_size(self, text: str) -> Any:
        tree = self.quoted(text)
        sizes = {}
        for name in types.operand_names(tree):
            is_constant = isinstance(self.scopes.get(name), int | np.integer | tir.PrimExpr)
            is_whole = isinstance(tree, ast.Name) or name in self._whole_dimensions
            if is_whole or name in self.sizes or not is_constant:
                sizes[name] = self._size_variable(name)
        with self.scopes.nested():
            for name, size in sizes.items():
                self.scopes.define(name, size)
            return self.evaluate(tree)

    def read_shape(self, text: str) -> Any:
        return self.evaluate(self.quoted(text))

    def annotation(self, node: ast.expr) -> StructInfo:
        with self.active(node):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node = self.quoted(node.value)
            return types.as_type(self.evaluate(node))

    # Statements.

    def statement(self, node: ast.stmt) -> None:
        if self.returned:
            return
        match node:
            case ast.Assign(targets, value):
                self._assign(targets, self.evaluate(value))
            case ast.AnnAssign(ast.Name(name) as target, annotation, value) if value:
                given, declared = self.evaluate(value), self.annotation(annotation)
                with self.active(annotation):
                    self.name(name, self.builder.named(_as_operand(given), name, declared), target)
            case ast.AugAssign(target, kind, value):
                self._assign([target], self.binary(kind, self.operand(target), self.operand(value)))
            case ast.Expr(value):
                self._perform(value, self.evaluate(value))
            case ast.With([ast.withitem(opening, None)], body):
                if self.evaluate(opening) is not DATAFLOW:
                    raise self.error(opening, "`with` takes `R.dataflow()`")
                with self.builder.dataflow():
                    self.statements(body)
                if self.returned:
                    raise self.error(body[-1], "`return` belongs after the dataflow block")
            case ast.If():
                self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(test):
                LoopParser(self, node).conditional(test)
            case ast.Break():
                raise DiagnosticError(
                    "a loop cannot `break` here\n"
                    "Use `while`, or start a `for` that is not unrolled with `if not c: break`."
                )
            case ast.FunctionDef():
                self._local_function(node)
            case ast.Return(value):
                self.returned = MetaValue(self.operand(value) if value else ())
                return  # A macro's caller may still name the value.
            case ast.Pass():
                pass
            case ast.Assert():
                raise DiagnosticError("a Relax function has no `assert`\nUse `R.assert_op`.")
            case _:
                raise DiagnosticError("a Relax function cannot hold this statement")
        self.builder.end_statement()

    def _for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        if isinstance(items, RunTimeRange):
            LoopParser(self, node).counted(node.target, items)
        elif isinstance(items, SpeltLoop):
            LoopParser(self, node).spelt(node.target, items)
        elif isinstance(items, Iterable):
            for item in self.unrolled(node.iter, items):
                self.define(node.target, item)
                self.statements(node.body)
        else:
            raise self.error(
                node.iter, "a loop needs a Python sequence, which it unrolls, or a range"
            )

    def _perform(self, node: ast.expr, value: Any) -> None:
        if isinstance(value, Var) and value in self.builder.unnamed:
            call = self.builder.lookup_binding(value)
            if isinstance(call, relax.Call):
                if value.struct_info != _NOTHING and is_pure_call(
                    call, self.builder.lookup_function
                ):
                    raise self.error(node, "this value is not used\nAssign it to a name.")
            self.name(_UNUSED, self.builder.named(value, _UNUSED), node)
        elif value is DATAFLOW:
            raise self.error(node, "this belongs in a `with` statement")

    def _assign(self, targets: list[ast.expr], value: Any) -> None:
        is_meta = isinstance(value, MetaValue)
        for target in targets:
            for part, item in self.unpack(target, value.value if is_meta else value):
                if not isinstance(part, ast.Name):
                    raise self.error(part, "expected a name\nA Relax value cannot be changed.")
                if isinstance(item, tir.Var) and not item.name:
                    self._declare(part, item)
                elif not is_meta and _is_data(item):
                    var = self.builder.named(_as_operand(item), part.id)
                    number = self._weak.get(item) if _is_tensor(item) else item
                    if type(number) is float:
                        self._weak[var] = number
                    self.name(part.id, var, part)
                else:
                    self.name(part.id, item, part)

    def name(self, name: str, value: Any, place: ast.AST) -> None:
        self._assigned.append(name)
        self.introduce(name, value, place)

    def lose(self, name: str, reason: str, place: ast.AST) -> None:
        """Make each later use of a name an error."""
        self.name(name, _Lost(reason), place)

    def is_lost(self, name: str) -> bool:
        return name not in self.scopes or isinstance(self.scopes.get(name), _Lost)

    def _declare(self, target: ast.Name, new: tir.Var) -> None:
        """Handle `n = T.int64()`, which names the size that `"n"` does."""
        known = self.sizes.setdefault(target.id, new)
        if known.dtype != new.dtype:
            raise self.error(target, f"`{target.id}` is {known.dtype} already")
        self.introduce(target.id, known, target)

    def _if(self, node: ast.If) -> None:
        condition = self.operand(node.test)
        if not isinstance(condition, Expr | tir.PrimExpr):
            self.statements(node.body if condition else node.orelse)
            return
        self.builder.end_statement()
        chosen = self.branch(node, node.body, None)
        other = self.branch(node, node.orelse, chosen)
        choice = relax.If(relax.as_relax(condition), chosen.body, other.body)
        stamp(choice, self.source.span(node))
        with self.active(node.test):
            var = self.builder.emit(choice)
        if chosen.result is None:
            self.returned = MetaValue(var)
            return
        reason = (
            f"is assigned in a branch, but only `{chosen.result}` outlives the `if`\n"
            "An `if` gives what its branches assign last. For several values, assign a tuple."
        )
        for name in (*chosen.assigned, *other.assigned):
            self.lose(name, reason, node)
        declared = chosen.declared if chosen.declared == other.declared else None
        var = self.builder.named(
            var, chosen.result, declared and self.builder.visible_part(declared)
        )
        self.name(chosen.result, var, node)

    def branch(self, owner: ast.stmt, body: list[ast.stmt], first: _Branch | None) -> _Branch:
        outer, self._assigned = self._assigned, []
        with self.scopes.nested(), self.builder.sequence() as blocks:
            self.statements(body)
            returned, self.returned = self.returned, None
            if first and (first.result is None) != bool(returned):
                raise self.error(owner, "either both branches `return`, or neither does")
            kept = (each for each in reversed(self._assigned) if not self.is_lost(each))
            last = next(kept, _UNUSED)
            name = None if returned else first.result if first else last
            if returned:
                value = returned.value
            elif name == _UNUSED and (name not in self._assigned or self.is_lost(name)):
                value = ()
            elif name and (name in self._assigned or _is_data(self.scopes.get(name))):
                value = self.lookup(name)
            else:
                raise self.error(owner, f"both branches must end by assigning to `{name}`")
            self.builder.end_statement()
        assigned, self._assigned = self._assigned, outer
        ending = body[-1] if body else None
        declared = value.struct_info if isinstance(ending, ast.AnnAssign) and name == last else None
        bindings = blocks[-1].bindings
        # A last assignment of a value that needs no computing only says what the result is.
        if name and bindings and isinstance(alias := bindings[-1], relax.VarBinding):
            if alias.var is value and relax.is_leaf(alias.value):
                blocks[-1], value = relax.BindingBlock(bindings[:-1]), alias.value
        return _Branch(relax.SeqExpr(tuple(blocks), value), name, declared, assigned)

    # Functions.

    def _local_function(self, tree: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in tree.decorator_list]
        if len(decorators) != 1 or not isinstance(decorators[0], FunctionDecorator):
            raise self.error(tree, "a local function needs `@R.function`, and no other decorator")
        if "pure" not in decorators[0].known_options:
            raise self.error(tree, "a kernel cannot be local\nDefine it in the module.")
        var = self.builder.variable(tree.name, None)
        self.name(tree.name, var, tree)
        function = self.function(tree, {}, pure=decorators[0].options.get("pure", True), name=var)
        self.builder.retype(var, function.struct_info)
        self.builder.emit_normalized(relax.VarBinding(var, function))

    def function(
        self, tree: ast.FunctionDef, attributes: dict[str, Any], *, pure: bool, name: Var | str
    ) -> relax.Function:
        """Parse a function, which may call itself by its variable or its name in the module."""
        builder, span = self.builder, self.source.span(tree)
        outer = builder.attributes, self.sizes, self._assigned
        builder.attributes, self.sizes, self._assigned = attributes, dict(self.sizes), []
        with self.scopes.nested(), describing():
            params, declared = self._signature(tree)
            signature = relax.Function(
                tuple(params), relax.SeqExpr((), relax.Tuple(())), declared, pure
            )
            if isinstance(name, Var):
                builder.retype(name, signature.struct_info)
            elif self.module:
                self.module.signatures[name] = signature
            with builder.sequence(params) as blocks:
                self.statements(tree.body)
        returned, self.returned = self.returned, None
        if returned is None:
            raise self.error(tree, f"`{tree.name}` must end with `return`")
        with self.active(tree.body[-1]):
            body = relax.SeqExpr(tuple(blocks), returned.value, span=span)
            function = builder.normalize(signature.replace(body=body, attrs=attributes, span=span))
        builder.end_statement()
        builder.attributes, self.sizes, self._assigned = outer
        assert isinstance(function, relax.Function)
        return function

    def _signature(self, tree: ast.FunctionDef) -> tuple[list[Var], StructInfo | None]:
        listed = tree.args
        for extra in (listed.vararg, listed.kwarg, *listed.kwonlyargs, *listed.defaults):
            if extra:
                raise self.error(extra, "a function's parameters are positional, with no defaults")
        parameters = [*listed.posonlyargs, *listed.args]
        if len({parameter.arg for parameter in parameters}) < len(parameters):
            raise self.error(tree, "two parameters have the same name")
        self._whole_dimensions = {
            str(node.value) for node in ast.walk(listed) if isinstance(node, ast.Constant)
        }
        for generic in getattr(tree, "type_params", ()):
            self._size_variable(generic.name)
        # A declaration gives its dtype to the size that the signature mentions.
        self.statements(filter(types.is_declaration, tree.body))
        params = []
        for parameter in parameters:
            if parameter.annotation is None:
                raise self.error(
                    parameter,
                    f"the parameter `{parameter.arg}` has no type\n"
                    "Annotate it with `R.Tensor(shape, dtype)`, `R.Object` or the like.",
                )
            params.append(Var(parameter.arg, self.annotation(parameter.annotation)))
            self.introduce(parameter.arg, params[-1], parameter)
        return params, self.annotation(tree.returns) if tree.returns else None


def _tested_parts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(_, parts):
            return parts
        case ast.UnaryOp(ast.Not(), part) | ast.IfExp(part):
            return [part]
        case ast.Compare(left, kinds, parts):
            if len(kinds) > 1 or isinstance(kinds[0], ast.Eq | ast.NotEq):
                return [left, *parts]
    return []


def _is_data(value: Any) -> bool:
    """Tell whether assigning a value binds a variable. Other values exist only while parsing."""
    if isinstance(value, tuple) and not isinstance(value, _Lost):
        return not value or any(isinstance(item, Expr | tuple) and _is_data(item) for item in value)
    return isinstance(value, Expr | int | float) and not isinstance(value, Op)


def _is_unknown(value: Any) -> bool:
    """Tell whether a value is known only when the program runs."""
    return isinstance(value, Expr | tir.PrimExpr) and not isinstance(value, tir.IntImm)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Expr) and isinstance(value.struct_info, relax.TensorStructInfo)


def _dtypes(values: Iterable[Any]) -> set[str]:
    """Give the dtypes of the tensors among some arguments, and the strings, which may name one."""
    named = (each.struct_info.dtype if _is_tensor(each) else each for each in values)
    return {each for each in named if isinstance(each, str)}


def _as_operand(value: Any) -> Any:
    return relax.const(value) if isinstance(value, int | float) else value
