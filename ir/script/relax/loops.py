"""Python's `for` and `while` as loops that run when the program does."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import relax, tir
from ...arith import simplify_index
from ...dtype import INT64
from ...error import DiagnosticError
from ...relax import Expr, SeqExpr, StructInfo, Var
from ...relax.builtins import item
from ...relax.relations import common_base, is_integer_scalar, without_value
from ..evaluator import stamp
from . import types

if TYPE_CHECKING:
    from .parser import RelaxParser

__all__ = ["LoopParser", "RunTimeRange", "SpeltLoop"]


class RunTimeRange:
    """`R.range` takes what `range` does, but a `for` over it is never unrolled."""

    def __init__(self, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise DiagnosticError(f"a range takes 1 to 3 arguments, not {len(bounds)}")
        self.bounds = bounds


@dataclass(frozen=True)
class SpeltLoop:
    """`for counter, *carried in R.loop(count, initial, types):` writes any loop by its fields.

    The statements up to an `if not condition: break` are its condition. The body ends by assigning
    the tuple of the next values to a name, which holds the last ones after the loop.
    """

    count: Any = None
    initial: Iterable[Any] = ()
    types: Iterable[Any] | None = None


class LoopParser:
    """Parses one loop statement."""

    def __init__(self, parser: RelaxParser, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise parser.error(node.orelse[0], "a loop that is not unrolled has no `else`")
        if parser.builder.current_block_is_dataflow():
            raise parser.error(node, "a loop cannot be in a dataflow block\nPut the block in it.")
        self._parser, self._builder, self._node = parser, parser.builder, node

    def spelt(self, target: ast.expr, loop: SpeltLoop) -> None:
        parser, builder = self._parser, self._builder
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        initial = [builder.normalize(each) for each in loop.initial]
        held = [without_value(builder.type_of(each)) for each in initial]
        held = held if loop.types is None else list(map(types.as_type, loop.types))
        if not len(targets) - 1 == len(initial) == len(held):
            cause = "`R.loop` gives a counter, then one value for each initial value and type"
            raise parser.error(target, cause)
        name, *names = map(self._name_of, targets)
        counter, carried = tir.Var(name, INT64), tuple(map(Var, names, held))
        builder.end_statement()
        statements = self._node.body
        tests = [place for place, each in enumerate(statements) if _guard(each)]
        with self._scope(
            counter, carried, {name: counter, **dict(zip(names, carried, strict=True))}
        ):
            condition = None
            if tests:
                condition = self._condition(statements[: tests[0]], _guard(statements[tests[0]]))
                statements = statements[tests[0] + 1 :]
            body = parser.branch(self._node, statements, None)
        if body.result is None:
            raise parser.error(self._node, "a loop cannot `return`")
        var = self._emit(loop.count, initial, counter, carried, condition, body.body)
        parser.name(body.result, builder.named(var, body.result, body.declared), self._node)

    def counted(self, target: ast.expr, span: RunTimeRange) -> None:
        """Parse `for i in range(...)`, whose first statement may be `if not condition: break`."""
        bounds = [*span.bounds]
        if len(bounds) == 1 and is_integer_scalar(getattr(bounds[0], "struct_info", None)):
            count, start, step = bounds[0], tir.const(0, INT64), 1
        else:
            bounds = [0, *bounds] if len(bounds) == 1 else bounds
            start, stop, stride = map(self._size, [*bounds, 1][:3])
            if not (step := tir.op.constant_of(stride) or 0):
                raise DiagnosticError("the step of a range must be a constant other than 0")
            distance = stop - start if step > 0 else start - stop
            count = relax.PrimValue(simplify_index(tir.op.ceildiv(distance, abs(step))))
        counter = tir.Var(name := self._name_of(target), INT64)
        test, body = _guard(self._node.body[0]), self._node.body
        index = {name: simplify_index(start + counter * step)}
        self._carrying(count, counter, index, test, body[1:] if test else body)
        self._parser.lose(name, "counts the iterations of a loop, and ends with it", target)

    def conditional(self, test: ast.expr) -> None:
        self._carrying(None, tir.Var("turn", INT64), {}, test, self._node.body)

    def _carrying(
        self,
        count: Expr | None,
        counter: tir.Var,
        index: dict[str, Any],
        test: ast.expr | None,
        statements: list[ast.stmt],
    ) -> None:
        """Make a loop that carries the names which have values before it, and which it assigns."""
        parser, builder = self._parser, self._builder
        assigned = [name for name in dict.fromkeys(_assigned(statements)) if name not in index]
        before = {name: parser.scopes.get(name) for name in assigned}
        names = [name for name in assigned if isinstance(before[name], Var | tir.PrimExpr)]
        sizes = {name for name in names if isinstance(before[name], tir.PrimExpr)}
        initial = [builder.normalize(parser.lookup(name)) for name in names]
        builder.end_statement()

        def enter(carried: tuple[Var, ...]) -> None:
            for name, var in zip(names, carried, strict=True):
                parser.scopes.define(name, self._scalar(var, name) if name in sizes else var)

        held = [without_value(builder.type_of(each)) for each in initial]
        while True:  # Each round makes a type more general, which cannot go on for long.
            carried = tuple(map(Var, names, held))
            with self._scope(counter, carried, index):
                for name in assigned:
                    if name not in names and not parser.is_lost(name):
                        parser.lose(
                            name, "is a Python value, which a loop cannot change", self._node
                        )
                condition = (
                    None if test is None else self._condition([], test, partial(enter, carried))
                )
                with parser.scopes.nested(), builder.sequence() as blocks:
                    enter(carried)
                    parser.statements(statements)
                    if parser.returned:
                        raise parser.error(self._node, "a loop cannot `return`")
                    values = [builder.normalize(parser.lookup(name)) for name in names]
                    builder.end_statement()
            general = list(map(self._widened, carried, values))
            if general == held:
                break
            held = general
        body = SeqExpr(tuple(blocks), relax.Tuple(tuple(values)))
        last = self._emit(count, initial, counter, carried, condition, body)
        builder.named(last, "last")
        for name in assigned:
            if name not in names:
                parser.lose(
                    name, "is assigned in a loop, but has no Relax value before it", self._node
                )
        for place, name in enumerate(names):
            var = builder.named(last[place], name)
            parser.name(name, self._scalar(var, name) if name in sizes else var, self._node)

    def _widened(self, var: Var, value: Expr) -> StructInfo:
        before, after = self._builder.type_of(var), self._builder.type_of(value)
        general = common_base(before, self._builder.visible_part(after))
        if type(general) is not type(before) or (
            getattr(general, "dtype", "") != getattr(before, "dtype", "")
        ):
            raise self._parser.error(
                self._node,
                f"`{var.name}` is {before} before the loop, but {after} after an iteration\n"
                "Give it one dtype, or use another name in the loop.",
            )
        return general

    @contextmanager
    def _scope(
        self, counter: tir.Var, carried: tuple[Var, ...], names: dict[str, Any]
    ) -> Iterator[None]:
        parser = self._parser
        outer = parser.sizes
        # A string in a type names the loop's own variable, and what the loop defines ends with it.
        parser.sizes = {name: size for name, size in outer.items() if name not in names}
        self._builder.begin_loop_scope(counter, carried)
        with parser.scopes.nested():
            for name, value in names.items():
                parser.scopes.define(name, value)
            yield
        self._builder.end_scope()
        parser.sizes = outer

    def _condition(self, statements: list[ast.stmt], test: Any, enter: Any = None) -> SeqExpr:
        parser = self._parser
        with parser.scopes.nested(), self._builder.sequence() as blocks:
            if enter:
                enter()
            parser.statements(statements)
            value = parser.operand(test)
            if not isinstance(value, Expr | tir.PrimExpr):
                raise parser.error(
                    test,
                    "this condition is a Python value, so no iteration could change it\n"
                    "To unroll a loop, use `for` over a Python sequence.",
                )
            self._builder.end_statement()
        return SeqExpr(tuple(blocks), relax.as_relax(value))

    def _emit(self, *fields: Any) -> Var:
        stamp(loop := relax.Loop(*fields), self._parser.source.span(self._node))
        return self._builder.emit(loop)

    def _name_of(self, target: ast.expr) -> str:
        if not isinstance(target, ast.Name):
            raise self._parser.error(target, "expected a name")
        return target.id

    def _scalar(self, value: Expr, name: str) -> tir.PrimExpr:
        """Give a scalar as a variable that can stand in sizes and their arithmetic."""
        scalar = tir.Var(name, value.struct_info.dtype)
        self._builder.match_cast(value, relax.PrimStructInfo(value=scalar), name)
        return scalar

    def _size(self, bound: Any) -> tir.PrimExpr:
        if isinstance(bound, Expr):
            if isinstance(bound.struct_info, relax.TensorStructInfo):
                bound = self._builder.emit(item(bound))
            if not is_integer_scalar(held := bound.struct_info):
                raise DiagnosticError(f"a range takes integers, not {held}")
            bound = self._scalar(bound, "bound") if held.value is None else held.value
        return relax.as_size(bound)


def _guard(statement: ast.stmt) -> ast.expr | None:
    """Give the condition of an `if not condition: break`."""
    match statement:
        case ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], []):
            return test
    return None


def _assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that some statements assign, but for those of inner Python scopes."""
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif not isinstance(node, ast.FunctionDef | ast.Lambda | ast.comprehension):
            if not types.is_declaration(node):
                yield from _assigned(ast.iter_child_nodes(node))
