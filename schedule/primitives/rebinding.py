"""Put new loops around a body: replace the old loops' variables in it, and guard it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ...ir import tir
from ...ir.arith import Analyzer
from ...ir.base import structural_equal
from ...ir.node import Node
from ...ir.span import Span
from ...ir.tir import BlockRealize, BufferStore, For, PrimExpr, Stmt, Var, op, substitute
from ...ir.traversal import deep_recursion, rewrite
from ..sref import StmtSRef
from ..state import ScheduleState

__all__ = ["guarded", "loop_nest", "rebind", "replace_equal", "with_simple_indices"]

NodeType = TypeVar("NodeType", bound=Node)


def loop_nest(extents: Mapping[Var, PrimExpr], body: Stmt, span: Span | None = None) -> Stmt:
    """Nest serial loops from 0, the first outermost."""
    for variable, extent in reversed(list(extents.items())):
        body = For(variable, tir.as_expr(0), extent, tir.ForKind.SERIAL, body, span=span)
    return body


def replace_equal(root: NodeType, old: Sequence[PrimExpr], new: Sequence[PrimExpr]) -> NodeType:
    """Replace each expression that is structurally equal to one in `old`, outermost first."""

    def replacement(node: Node) -> PrimExpr | None:
        pairs = zip(old, new, strict=True)
        equal = (b for a, b in pairs if type(a) is type(node) and structural_equal(a, node))
        return next(equal, None)

    return rewrite(root, before=replacement)


def with_simple_indices(root: NodeType, analyzer: Analyzer, *, ranges: bool = False) -> NodeType:
    """Simplify the scalar indices of all accesses, and with `ranges` the bounds of regions too."""

    def simplify(node: Node) -> Node | None:
        if isinstance(node, tir.BufferLoad | BufferStore):
            simple = (analyzer.simplify(i) if i.dtype.lanes == 1 else i for i in node.indices)
            return node.replace(indices=simple)
        return (
            node.map_children(analyzer.simplify) if ranges and isinstance(node, tir.Range) else None
        )

    return rewrite(root, simplify)


def guarded(statement: Stmt, condition: PrimExpr) -> Stmt:
    """Run a statement only if a condition holds: as a predicate of its blocks, where that works."""
    match statement:
        case BlockRealize(predicate=predicate):
            # The condition may be what keeps the loads in the old predicate within bounds.
            order = (
                (condition, predicate) if tir.reads_memory(predicate) else (predicate, condition)
            )
            return statement.replace(predicate=op.logical_and(*order))
        case tir.SeqStmt():
            return statement.replace(seq=[guarded(part, condition) for part in statement.seq])
        case For() if not tir.reads_memory(statement.range):
            return statement.replace(body=guarded(statement.body, condition))
    return tir.IfThenElse(condition, statement, span=statement.span)


@deep_recursion()
def rebind(
    state: ScheduleState,
    sref: StmtSRef,
    nest: Stmt,
    values: Mapping[Var, PrimExpr],
    preserve_unit_iters: bool = True,
) -> For:
    """Substitute in a nest that will replace `sref`, and simplify the indices that change.

    With `preserve_unit_iters`, the variables of loops of extent 1 stay in the bindings.
    """
    rebuilt = _Rebinder(state.analyzer(sref), values, preserve_unit_iters).visit(nest)
    assert isinstance(rebuilt, For)
    return rebuilt


class _Rebinder:
    def __init__(self, analyzer: Analyzer, values: Mapping[Var, PrimExpr], preserve: bool) -> None:
        self._analyzer = analyzer
        self._values = values
        self._preserve = preserve

    def visit(self, statement: Stmt) -> Stmt:
        match statement:
            case For():
                statement = statement.updated(
                    min=self._index(statement.min), extent=self._index(statement.extent)
                )
                with self._analyzer.scope():
                    if self._preserve or not op.is_constant(statement.extent, 1):
                        self._analyzer.enter(statement)
                    else:
                        self._analyzer.bind(statement.loop_var, statement.min)
                    return statement.updated(body=self.visit(statement.body))
            case BlockRealize():
                return statement.replace(
                    iter_values=[self._index(value) for value in statement.iter_values],
                    predicate=self._analyzer.simplify(
                        substitute(statement.predicate, self._values)
                    ),
                    block=self._plain(statement.block),
                )
            case BufferStore():
                store: Stmt = self._plain(statement)
                return store
        return statement.map_children(
            lambda part: self.visit(part) if isinstance(part, Stmt) else self._plain(part)
        )

    def _index(self, old: PrimExpr) -> PrimExpr:
        new = substitute(old, self._values)
        return old if new is old and self._preserve else self._analyzer.simplify(new)

    def _plain(self, old: Any) -> Any:
        """Substitute in a block or an expression that uses the loops' variables directly."""
        new = substitute(old, self._values)
        return old if new is old else with_simple_indices(new, self._analyzer)
