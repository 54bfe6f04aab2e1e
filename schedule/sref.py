"""References to loops and blocks that outlive the rewriting of the program around them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from ..ir.error import ScheduleError
from ..ir.node import Node
from ..ir.tir import Block, BlockRealize, For, IfThenElse, SeqStmt, Stmt

__all__ = ["Route", "StmtSRef", "follow", "nearest_statements", "with_replaced"]

NodeType = TypeVar("NodeType", bound=Node)
Result = TypeVar("Result")

Route = tuple[str | int, ...]
"""The way down from a node: at each step the name of a field, or a place in a sequence."""


class StmtSRef:
    """Points at one loop or block. Only its `ScheduleState` changes it.

    Once the statement is gone from the program, `stmt` and `parent` are None.
    """

    __slots__ = ("_memos", "function_name", "parent", "route", "stmt")

    def __init__(self, function_name: str) -> None:
        self.function_name = function_name
        self.stmt: For | Block | None = None
        self.parent: StmtSRef | None = None
        self.route: Route = ()
        """From the parent's statement to this one, or from the function if there is no parent."""
        self._memos: dict[str, tuple[Sequence[object], Any]] = {}

    @staticmethod
    def inline_mark() -> StmtSRef:
        """The location at which `compute_at` inlines a block."""
        return _INLINE_MARK

    @staticmethod
    def root_mark() -> StmtSRef:
        """The location at which `compute_at` leaves a block where it is."""
        return _ROOT_MARK

    @property
    def seq_index(self) -> int:
        """The place of the loop, or of the block's `BlockRealize`, in a `SeqStmt`, else -1."""
        route = self.route[:-1] if isinstance(self.stmt, Block) else self.route
        return route[-1] if route and isinstance(route[-1], int) else -1

    @property
    def loop(self) -> For:
        if not isinstance(self.stmt, For):
            raise ScheduleError(f"expected a loop, but got {self}")
        return self.stmt

    @property
    def block(self) -> Block:
        if not isinstance(self.stmt, Block):
            raise ScheduleError(f"expected a block, but got {self}")
        return self.stmt

    def ancestors(self) -> Iterator[StmtSRef]:
        """Yield the loops and blocks around this one, innermost first."""
        current = self.parent
        while current is not None:
            yield current
            current = current.parent

    def loops(self) -> list[StmtSRef]:
        """List the loops between this statement and the block around it, outermost first."""
        found = []
        for ancestor in self.ancestors():
            if isinstance(ancestor.stmt, Block):
                break
            found.append(ancestor)
        return found[::-1]

    def scope_root(self) -> StmtSRef | None:
        """Give the nearest block around this statement. A root block has none."""
        return next((above for above in self.ancestors() if isinstance(above.stmt, Block)), None)

    def memoized(self, key: str, inputs: Sequence[object], compute: Callable[[], Result]) -> Result:
        """Give what `compute` gave before, for as long as `inputs` are the very same objects.

        The IR is immutable, so a result can go stale only through a change of its inputs. That
        spares `replace`, and the undoing of it, from knowing what depends on what.
        """
        known, result = self._memos.get(key, (None, None))
        if known is None or list(map(id, known)) != list(map(id, inputs)):
            result = compute()
            self._memos[key] = inputs, result
        return cast(Result, result)

    def same_as(self, other: object) -> bool:
        return self is other

    def __str__(self) -> str:
        if isinstance(self.stmt, For):
            return f"loop `{self.stmt.loop_var.name}`"
        if isinstance(self.stmt, Block):
            return f"block `{self.stmt.name_hint}`"
        marks = {_INLINE_MARK: "the inline mark", _ROOT_MARK: "the root mark"}
        return marks.get(self, "a statement that an earlier step removed")

    def __repr__(self) -> str:
        return f"StmtSRef({self})"


_INLINE_MARK = StmtSRef("")
_ROOT_MARK = StmtSRef("")


def nearest_statements(holder: Node) -> list[tuple[For | Block, Route]]:
    """List, in order, the loops and blocks inside a node that are not nested in others."""
    if type(holder) is For and type(holder.body) is For:  # By far the commonest case.
        return [(holder.body, ("body",))]
    found: list[tuple[For | Block, Route]] = []
    pending: list[tuple[Node, Route]] = [(holder, ())]
    while pending:
        current, route = pending.pop()
        if route and isinstance(current, For | Block):
            found.append((current, route))
        else:
            pending += [(inner, (*route, step)) for step, inner in _parts(current)[::-1]]
    return found


def _parts(holder: Node) -> list[tuple[str | int, Stmt]]:
    match holder:
        case SeqStmt():
            return list(enumerate(holder.seq))
        case BlockRealize():
            return [("block", holder.block)]
        case IfThenElse():
            names = ("then_case", "else_case")
        case _:
            names = ("init", "body")
    return [(name, part) for name in names if (part := getattr(holder, name, None)) is not None]


def follow(holder: Node, route: Route) -> list[Any]:
    """List the statements along a route, the one at its end included."""
    passed: list[Any] = [holder]
    for step in route:
        passed.append(passed[-1].seq[step] if isinstance(step, int) else getattr(passed[-1], step))
    return passed[1:]


def with_replaced(holder: NodeType, route: Route, new: Node) -> NodeType:
    """Give a copy of `holder` with `new` at the end of the route."""
    holders = [holder, *follow(holder, route)[:-1]]
    for outer, step in zip(reversed(holders), reversed(route), strict=True):
        if isinstance(step, int):
            new = outer.replace(seq=(*outer.seq[:step], new, *outer.seq[step + 1 :]))
        else:
            new = outer.replace(**{step: new})
    return cast(NodeType, new)
