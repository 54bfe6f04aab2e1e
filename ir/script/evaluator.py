"""Python expressions, evaluated so that they can build IR.

Python cannot overload `and`, `or`, `not`, `in`, chained comparisons or `x if c else y`, and `eval`
would not tell which part of a line failed, so this walks the syntax tree itself.
"""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any

from ..error import DiagnosticError, TirjitError
from ..expr import Op
from ..node import Node, Symbol
from ..span import Span
from ..symbolic import call_for_user
from ..te.index import as_indices
from ..tir import Buffer, BufferRegion, ExprOperators, PrimExpr, Var, as_expr, intrinsics, op
from ..tir.limits import check_limits
from .scope import Scopes
from .source import Source

__all__ = [
    "Evaluator",
    "as_condition",
    "as_value",
    "christen",
    "diagnostic",
    "is_symbolic",
    "stamp",
]

_BINARY: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}
_UNARY: dict[type[ast.unaryop], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda value: op.logical_not(as_condition(value)) if is_symbolic(value) else not value,
}
# For Python values and for expressions. Python itself would turn `1 < x` into `x > 1`.
_COMPARISONS: dict[type[ast.cmpop], tuple[Callable[[Any, Any], Any], ...]] = {
    ast.Eq: (operator.eq, op.equal),
    ast.NotEq: (operator.ne, op.not_equal),
    ast.Lt: (operator.lt, op.less),
    ast.LtE: (operator.le, op.less_equal),
    ast.Gt: (operator.gt, op.greater),
    ast.GtE: (operator.ge, op.greater_equal),
    ast.Is: (operator.is_, operator.is_),
    ast.IsNot: (operator.is_not, operator.is_not),
}
_REDUCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "min": lambda values: reduce(op.minimum, values),
    "max": lambda values: reduce(op.maximum, values),
    "all": lambda values: intrinsics.all_of(*map(as_condition, values)),
    "any": lambda values: intrinsics.any_of(*map(as_condition, values)),
}
_OWN_PACKAGE = __name__.partition(".")[0] + "."
_TIR_PACKAGE = op.__name__.rpartition(".")[0]


def is_symbolic(value: Any) -> bool:
    return isinstance(value, ExprOperators)


def as_value(value: Any) -> Any:
    """Read a slice of a buffer as a vector, and leave anything else alone."""
    if not isinstance(value, BufferRegion):
        return value
    return value.replace(span=None).as_load()


def as_condition(value: Any) -> PrimExpr:
    """Convert a value to a bool, as Python would."""
    condition = as_expr(value if is_symbolic(value) else bool(value))
    return condition if condition.dtype.is_bool else op.not_equal(condition, 0)


def stamp(value: Any, span: Span) -> None:
    """Give a span to the nodes that have none yet. Nothing but messages depends on it."""
    pending = [value] if isinstance(value, Node) else []
    while pending:
        node = pending.pop()
        if node.span is None and not isinstance(node, Op):
            node.__dict__["span"] = span
            pending += node.parts() if isinstance(node, Symbol) else node.children()


def christen(value: Any, name: str) -> bool:
    """Name a variable or buffer that was made without a name, and tell whether it was one."""
    if not isinstance(value, Var | Buffer) or value.name:
        return False
    value.__dict__["name"] = name
    if isinstance(value, Buffer):
        christen(value.data, name)
        if isinstance(value.elem_offset, Var) and value.elem_offset.name == "_elem_offset":
            value.elem_offset.__dict__["name"] = f"{name}_elem_offset"
    return True


def diagnostic(error: Exception, span: Span) -> DiagnosticError:
    """Report any exception as an error at this span, unless it has a more precise one."""
    if isinstance(error, DiagnosticError):
        error.span = error.span or span
        return error
    if isinstance(error, TirjitError):
        return DiagnosticError(error.message, span)
    if isinstance(error, RecursionError):
        return DiagnosticError("this is nested too deeply\nDoes a macro call itself?", span)
    speaks_for_itself = isinstance(error, AttributeError | TypeError)
    message = str(error) if speaks_for_itself else f"{type(error).__name__}: {error}"
    report = DiagnosticError(message, span)
    report.__cause__ = error  # It may come from deep inside the user's own helper.
    return report


class Evaluator:
    """Gives each expression its Python value, which may be a node."""

    def __init__(self, source: Source, scopes: Scopes) -> None:
        self.source = source
        self.scopes = scopes
        self.place: ast.AST = ast.Pass()
        """The call that is being made."""

    def error(self, node: ast.AST, message: str) -> DiagnosticError:
        return DiagnosticError(message, self.source.span(node))

    def evaluate(self, node: ast.expr) -> Any:
        try:
            value = self._compute(node)
            if isinstance(value, PrimExpr) and value.child_nodes:
                check_limits(value, "this expression", is_finished=False)
        except Exception as error:
            failure = diagnostic(error, self.source.span(node))
        else:
            if isinstance(value, Node) and value.span is None:
                stamp(value, self.source.span(node))
            return value
        raise failure

    def operand(self, node: ast.expr) -> Any:
        return as_value(self.evaluate(node))

    def lookup(self, name: str) -> Any:
        value = self.scopes[name]
        if isinstance(value, Var):
            christen(value, name)
        return value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.lookup(name)
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner), name)
            case ast.Call(function):
                callee, (arguments, keywords) = self.evaluate(function), self.arguments(node)
                self.place = node
                return self.call(callee, arguments, keywords)
            case ast.Subscript(owner, key):
                return self.subscript(self.evaluate(owner), self.evaluate(key))
            case ast.BinOp(left, kind, right):
                return self.binary(kind, self.operand(left), self.operand(right))
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return self._items(items)
            case ast.Set(items):
                return set(self._items(items))
            case ast.Dict(keys, values):
                entries: dict[Any, Any] = {}
                for label, item in zip(keys, values, strict=True):
                    found = self.evaluate(item)
                    entries.update({self.evaluate(label): found} if label else found)
                return entries
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.evaluate(part) for part in (lower, upper, step)))
            case ast.UnaryOp(kind, operand):
                return _UNARY[type(kind)](self.operand(operand))
            case ast.BoolOp(kind, operands):
                return _connect(isinstance(kind, ast.And), map(self.operand, operands))
            case ast.Compare():
                return _connect(True, self._comparisons(node))
            case ast.IfExp(test, body, other):
                if not is_symbolic(condition := self.operand(test)):
                    return self.evaluate(body if condition else other)
                choices = self.operand(body), self.operand(other)
                return intrinsics.if_then_else(as_condition(condition), *choices)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self.evaluate(item) for _ in self._iterations(loops)]
            case ast.SetComp(item, loops):
                return {self.evaluate(item) for _ in self._iterations(loops)}
            case ast.DictComp(key, item, loops):
                return {self.evaluate(key): self.evaluate(item) for _ in self._iterations(loops)}
            case ast.Lambda():
                return self._lambda(node)
            case ast.JoinedStr(parts):
                return "".join(map(self.evaluate, parts))
            case ast.FormattedValue(item, conversion, specification):
                shown = self.evaluate(item)
                if conversion != -1:
                    shown = {"r": repr, "s": str, "a": ascii}[chr(conversion)](shown)
                return format(shown, self.evaluate(specification) if specification else "")
        raise DiagnosticError("a script cannot hold this kind of expression")

    def attribute(self, owner: Any, name: str) -> Any:
        return getattr(owner, name)

    def subscript(self, owner: Any, key: Any) -> Any:
        return owner[key]

    def binary(self, kind: ast.operator, left: Any, right: Any) -> Any:
        return _BINARY[type(kind)](left, right)

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        positional = self._items(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        return positional, keywords

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Make a call. A dialect extends this for what Python cannot call, such as a GlobalVar."""
        if any(function is builtin for builtin in (min, max, all, any)) and not keywords:
            values = list(map(as_value, arguments[0] if len(arguments) == 1 else arguments))
            if any(map(is_symbolic, values)):
                return _REDUCTIONS[function.__name__](values)
            arguments = [values]
        if function is abs or str(getattr(function, "__module__", "")).startswith(_TIR_PACKAGE):
            arguments = list(map(as_value, arguments))
        is_own = str(getattr(function, "__module__", "")).startswith(_OWN_PACKAGE)
        with as_indices(() if is_own else (*arguments, *keywords.values())):
            return call_for_user(function, *arguments, **keywords)

    def unpack(self, target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
        """Pair each name or subscript in an assignment's target with its part of the value."""
        if not isinstance(target, ast.Tuple | ast.List):
            yield target, value
            return
        targets = list(target.elts)
        values = list(value) if isinstance(value, Iterable) else [value]
        for index, part in enumerate(targets):
            if isinstance(part, ast.Starred) and len(values) >= len(targets) - 1:
                rest = slice(index, len(values) - len(targets) + index + 1)
                targets[index], values[rest] = part.value, [values[rest]]
        if len(targets) != len(values):
            raise self.error(target, f"{len(targets)} name(s) are given {len(values)} value(s)")
        for part, item in zip(targets, values, strict=True):
            yield from self.unpack(part, item)

    def define(self, target: ast.expr, value: Any) -> None:
        """Give names to what a `for` or a `with` introduces."""
        for part, item in self.unpack(target, value):
            if not isinstance(part, ast.Name):
                raise self.error(part, "expected a name")
            self.introduce(part.id, item, part)

    def introduce(self, name: str, value: Any, place: ast.AST) -> None:
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                christen(item, f"{name}_{index}")
        christen(value, name)
        stamp(value, self.source.span(place))
        self.scopes.define(name, value)

    def signature(self, parameters: ast.arguments) -> inspect.Signature:
        """Give the signature of a `lambda` or a macro, with its defaults evaluated."""
        kinds = inspect.Parameter
        positional = [*parameters.posonlyargs, *parameters.args]
        defaults = dict(zip(reversed(positional), reversed(parameters.defaults), strict=False))
        named = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
        defaults.update({name: default for name, default in named if default})
        groups: list[tuple[Any, list[Any]]] = [
            (kinds.POSITIONAL_OR_KEYWORD, positional),
            (kinds.VAR_POSITIONAL, [parameters.vararg]),
            (kinds.KEYWORD_ONLY, parameters.kwonlyargs),
            (kinds.VAR_KEYWORD, [parameters.kwarg]),
        ]
        values = {name: self.evaluate(default) for name, default in defaults.items()}
        return inspect.Signature(
            [
                inspect.Parameter(name.arg, kind, default=values.get(name, kinds.empty))
                for kind, names in groups
                for name in filter(None, names)
            ]
        )

    def pass_arguments(self, signature: inspect.Signature, arguments: Any, keywords: Any) -> None:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            self.scopes.define(name, value)

    def _lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        signature = self.signature(node.args)
        inner_scopes = self.scopes.snapshot()

        def function(*arguments: Any, **keywords: Any) -> Any:
            outer, self.scopes = self.scopes, inner_scopes
            try:
                with inner_scopes.nested():
                    self.pass_arguments(signature, arguments, keywords)
                    return self.evaluate(node.body)
            finally:
                self.scopes = outer

        function.__dict__["__signature__"] = signature
        return function

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.evaluate(node.value)
            else:
                items.append(self.evaluate(node))
        return items

    def _iterations(self, loops: list[ast.comprehension]) -> Iterator[None]:
        if not loops:
            yield
            return
        for item in self.evaluate(loops[0].iter):
            with self.scopes.nested():
                self.define(loops[0].target, item)
                if all(map(self._known_truth, loops[0].ifs)):
                    yield from self._iterations(loops[1:])

    def _known_truth(self, node: ast.expr) -> bool:
        value = self.evaluate(node)
        if is_symbolic(value) and op.constant_of(value) is None:
            raise self.error(node, "a comprehension's condition must be known while parsing")
        return bool(call_for_user(bool, value))

    def _comparisons(self, node: ast.Compare) -> Iterator[Any]:
        left = self.operand(node.left)
        for kind, right in zip(node.ops, map(self.operand, node.comparators), strict=True):
            if isinstance(kind, ast.In | ast.NotIn):
                found = _contains(right, left)
                yield found if isinstance(kind, ast.In) else _UNARY[ast.Not](found)
            else:
                yield _compare(type(kind), left, right)
            left = right


def _holds_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple | set):
        return any(map(_holds_symbolic, value))
    return is_symbolic(value)


def _compare(kind: type[ast.cmpop], left: Any, right: Any) -> Any:
    pair = left, right
    if kind in (ast.Eq, ast.NotEq) and isinstance(left, list | tuple) and _holds_symbolic(pair):
        # Python would compare the items by identity.
        is_alike = type(left) is type(right) and len(left) == len(right)
        same = is_alike and _connect(True, map(partial(_compare, ast.Eq), left, right))
        return same if kind is ast.Eq else _UNARY[ast.Not](same)
    symbolic = any(map(is_symbolic, pair)) and not any(value is None for value in pair)
    return call_for_user(_COMPARISONS[kind][symbolic], left, right)


def _contains(container: Any, item: Any) -> Any:
    if not _holds_symbolic([item, container]):
        return call_for_user(operator.contains, container, item)
    return intrinsics.any_of(*(_compare(ast.Eq, item, other) for other in container))


def _connect(is_and: bool, operands: Iterable[Any]) -> Any:
    """Join conditions. Python values among them short-circuit, as they do in Python."""
    join = op.logical_and if is_and else op.logical_or
    result: Any = is_and
    for operand in operands:
        if is_symbolic(result):
            result = join(as_condition(result), as_condition(operand))
        else:
            result = operand
        if not is_symbolic(operand) and bool(operand) != is_and:
            break
    return result
