"""Matching a block's body against the description of an intrinsic.

The two must have the same loops and the same stores. Blocks, loops of extent 1, loop kinds, storage
scopes and the order of the operands of `+` and `*` do not change what is computed, so may differ.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from ...ir import tir
from ...ir.arith import Analyzer, render
from ...ir.arith.polynomial import Polynomial
from ...ir.base import structural_equal
from ...ir.dtype import INT32, INT64
from ...ir.node import Node
from ...ir.tir import Buffer, BufferLoad, BufferRegion, BufferStore, PrimExpr, PrimFunc, Stmt, Var
from ...ir.traversal import deep_recursion
from ..error import Refusal

__all__ = ["Match", "match_description"]


class Match(NamedTuple):
    regions: dict[Buffer, BufferRegion]
    """What each buffer of the description stands for."""
    values: dict[Var, PrimExpr]
    """The same for its sizes and scalar parameters."""


@deep_recursion()
def match_description(
    body: Stmt, enclosing: Iterable[Node], description: PrimFunc, name: str
) -> Match:
    """Find the arguments for which a description is a statement, or refuse with the difference."""
    return _Matcher(body, enclosing, description, name).run()


class _Init(NamedTuple):
    statement: Stmt
    counters: list[Polynomial]
    """It runs when all of these are 0."""


class _Matcher:
    def __init__(
        self, body: Stmt, enclosing: Iterable[Node], description: PrimFunc, name: str
    ) -> None:
        self._body, self._description, self._name = body, description, name
        self._indices = Analyzer()  # States both sides over the body's loops.
        self._facts = Analyzer()
        for outer in enclosing:
            self._facts.enter(outer)
        self._local = set(tir.defined_symbols(body))
        self._parameters = {*description.params}
        for buffer in description.buffer_map.values():
            self._parameters.update(size for size in buffer.shape if isinstance(size, Var))
        self._corners: dict[Buffer, tuple[Buffer, list[Polynomial]]] = {}
        self._values: dict[Var, PrimExpr] = {}
        self._lets: dict[Var, Var] = {}

    def run(self) -> Match:
        self._statement(self._body, self._description.body)
        regions = {}
        for described in self._description.buffer_map.values():
            sizes = {var for size in described.shape for var in tir.variables_in(size)}
            if described not in self._corners or not sizes <= self._values.keys():
                self._differ(f"nothing determines its buffer `{described.name}`", self._body)
            buffer, corner = self._corners[described]
            shape = [tir.substitute(size, self._values) for size in described.shape]
            extents = [*[tir.const(1)] * (buffer.ndim - described.ndim), *shape]
            ranges = []
            for start, extent, size in zip(corner, extents, buffer.shape, strict=True):
                dtype = INT32 if size.dtype is INT32 else INT64
                first = tir.op.cast(render(start, dtype), dtype)
                ranges.append(tir.Range.from_min_extent(first, tir.op.cast(extent, dtype)))
            regions[described] = BufferRegion(buffer, tuple(ranges))
        return Match(regions, self._values)

    def _differ(self, difference: str, place: Node, advice: str = "") -> NoReturn:
        reason = f"the program does not match the description of `{self._name}`: {difference}"
        raise Refusal(f"{reason}\n{advice}".strip(), place)

    def _unlike(self, ours: Node, theirs: Node, place: Node) -> NoReturn:
        self._differ(f"it has {_shown(ours)} where the description has {_shown(theirs)}", place)

    def _opened(self, statement: Stmt, ours: bool) -> tuple[Stmt, list[PrimExpr], _Init | None]:
        """Look through blocks and unit loops, and give the predicates and the init on the way."""
        guards: list[PrimExpr] = []
        init = None
        while init is None:
            match statement:
                case tir.For() if tir.op.is_constant(statement.extent, 1):
                    self._indices.bind(statement.loop_var, statement.min)
                    self._facts.enter(statement)
                    statement = statement.body
                case tir.BlockRealize(block=block):
                    if block.alloc_buffers or block.match_buffers:
                        self._differ(f"block `{block.name_hint}` has buffers of its own", statement)
                    if any(map(tir.reads_memory, statement.iter_values)):
                        self._differ(f"a binding of `{block.name_hint}` reads memory", statement)
                    if not self._facts.can_prove(statement.predicate):
                        guards.append(statement.predicate)
                    for var, value in statement.bindings.items():
                        self._indices.bind(var, value)
                    if ours:
                        self._facts.enter(statement)
                    if block.init is not None:
                        counters = (
                            self._indices.polynomial(axis.var - axis.dom.min)
                            for axis in block.iter_vars
                            if axis.iter_type == tir.IterVar.CommReduce
                        )
                        init = _Init(block.init, list(filter(None, counters)))
                    statement = block.body
                case tir.AttrStmt():
                    statement = statement.body
                case _:
                    break
        return statement, guards, init

    def _statement(self, given: Stmt, described: Stmt) -> None:
        with self._facts.scope():
            ours, guards, init = self._opened(given, ours=True)
            theirs, their_guards, their_init = self._opened(described, ours=False)
            if len(guards) != len(their_guards):
                side = "it" if len(guards) > len(their_guards) else "the description"
                extra = max(guards, their_guards, key=len)[-1]
                self._differ(
                    f"only {side} runs under the condition `{extra}`",
                    given,
                    "Use sizes that the tile divides, or `pad_einsum` or `loop_partition` first.",
                )
            for guard, their_guard in zip(guards, their_guards, strict=True):
                self._expression(guard, their_guard, given)
            if init is None and their_init is None:
                return self._plain_statement(ours, theirs)
            if init is None or their_init is None:
                side = "the description" if init is None else "it"
                self._differ(f"only {side} has a `T.init()` inside the loops", given)
            if set(init.counters) != set(their_init.counters):
                self._differ(
                    "the two run their `T.init()` in different iterations",
                    given,
                    "Describe the update alone, or put the whole reduction inside the tile.",
                )
            self._statement(init.statement, their_init.statement)
            self._statement(ours, theirs)

    def _plain_statement(self, ours: Stmt, theirs: Stmt) -> None:
        match ours, theirs:
            case tir.For() as loop, tir.For() as other:
                if not self._same_index(loop.extent, other.extent):
                    self._differ(
                        f"loop `{loop.loop_var.name}` has extent {loop.extent}, but its loop "
                        f"`{other.loop_var.name}` has extent {other.extent}",
                        loop,
                    )
                self._indices.bind(other.loop_var, loop.loop_var - loop.min + other.min)
                if tir.reads_memory(loop.range):
                    self._differ(f"the range of `{loop.loop_var.name}` reads memory", loop)
                self._facts.enter(loop)
                self._statement(loop.body, other.body)
            case tir.SeqStmt(parts), tir.SeqStmt(others) if len(parts) == len(others):
                for part, other_part in zip(parts, others, strict=True):
                    self._statement(part, other_part)
            case BufferStore() as store, BufferStore() as other_store:
                self._access(store, other_store, store)
                self._expression(store.value, other_store.value, store)
            case tir.LetStmt() as let, tir.LetStmt() as other_let:
                self._expression(let.value, other_let.value, let)
                self._lets[other_let.var] = let.var
                self._statement(let.body, other_let.body)
            case tir.IfThenElse(test, then, otherwise), tir.IfThenElse() as branch:
                self._expression(test, branch.condition, ours)
                self._statement(then, branch.then_case)
                if otherwise is not None or branch.else_case is not None:
                    self._statement(otherwise or tir.nothing(), branch.else_case or tir.nothing())
            case _:
                self._unlike(ours, theirs, ours)

    def _take_parameter(self, ours: PrimExpr, theirs: PrimExpr) -> bool:
        """Give a parameter the first value that it meets, if that is the same throughout."""
        if not isinstance(theirs, Var) or theirs not in self._parameters or theirs in self._values:
            return False
        if any(var in self._local for var in tir.variables_in(ours)) or tir.reads_memory(ours):
            return False
        self._values[theirs] = ours
        return True

    def _stated(self, theirs: PrimExpr) -> Polynomial:
        return self._indices.polynomial(tir.substitute(theirs, {**self._values, **self._lets}))

    def _same_index(self, ours: PrimExpr, theirs: PrimExpr) -> bool:
        taken = self._take_parameter(ours, theirs)
        return taken or self._indices.polynomial(ours) == self._stated(theirs)

    def _expression(self, ours: Any, theirs: Any, place: Stmt) -> None:
        if ours.dtype is not theirs.dtype:
            self._differ(f"`{ours}` is {ours.dtype}, but its `{theirs}` is {theirs.dtype}", place)
        if isinstance(theirs, Var):
            if self._take_parameter(ours, theirs):
                return
            known = self._lets.get(theirs, self._values.get(theirs))
            if known is not None and structural_equal(ours, known):
                return
            if not (isinstance(ours, Var) and ours.dtype.is_integer):
                self._unlike(ours, theirs, place)
            if not self._same_index(ours, theirs):
                self._unlike(ours, theirs, place)
        elif type(ours) is not type(theirs):
            self._unlike(ours, theirs, place)
        elif isinstance(ours, BufferLoad):
            self._access(ours, theirs, place)
        elif isinstance(ours, tir.Add | tir.Mul):
            self._in_either_order(ours, theirs, place)
        elif not _alike_but_for_operands(ours, theirs):
            self._unlike(ours, theirs, place)
        else:
            for part, other in zip(ours.children(), theirs.children(), strict=True):
                if isinstance(part, PrimExpr):
                    self._expression(part, other, place)
                elif not structural_equal(part, other):
                    self._unlike(ours, theirs, place)

    def _in_either_order(self, ours: tir.BinaryExpr, theirs: tir.BinaryExpr, place: Stmt) -> None:
        found = dict(self._corners), dict(self._values)
        refusals = []
        for first, second in ((ours.a, ours.b), (ours.b, ours.a)):
            self._corners, self._values = dict(found[0]), dict(found[1])
            try:
                self._expression(first, theirs.a, place)
                return self._expression(second, theirs.b, place)
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _access(
        self, ours: BufferLoad | BufferStore, theirs: BufferLoad | BufferStore, place: Stmt
    ) -> None:
        buffer, described = ours.buffer, theirs.buffer
        if buffer.dtype is not described.dtype:
            self._differ(
                f"`{buffer.name}` is {buffer.dtype}, but its `{described.name}` is "
                f"{described.dtype}",
                place,
            )
        indices = (*ours.indices, *theirs.indices)
        if (
            (dropped := buffer.ndim - described.ndim) < 0
            or described not in self._description.buffer_map.values()
            or any(each.predicate is not None for each in (ours, theirs))
            or any(index.dtype.lanes > 1 or tir.reads_memory(index) for index in indices)
        ):
            self._unlike(ours, theirs, place)
        corner = list(map(self._indices.polynomial, ours.indices))
        for axis, index in enumerate(theirs.indices, dropped):
            corner[axis] -= self._stated(index)
        moves = any(start.variables & (self._local | self._parameters) for start in corner)
        if moves or self._corners.setdefault(described, (buffer, corner)) != (buffer, corner):
            self._differ(
                f"{_shown(ours)} does not move through `{buffer.name}` as its {_shown(theirs)} "
                f"moves through `{described.name}`",
                place,
                "Compare the order of the loops, and of each buffer's indices.",
            )


def _alike_but_for_operands(ours: PrimExpr, theirs: PrimExpr) -> bool:
    if not ours.children():
        return structural_equal(ours, theirs)
    return not isinstance(ours, tir.Let) and len(ours.children()) == len(theirs.children())


def _shown(node: Node) -> str:
    match node:
        case tir.For():
            return f"loop `{node.loop_var.name}`"
        case tir.SeqStmt():
            return f"{len(node)} statements"
        case BufferStore():
            return f"a store to {_shown(BufferLoad(node.buffer, node.indices))}"
        case Stmt():
            return f"a statement of type {type(node).__name__}"
    return f"`{node}`"
