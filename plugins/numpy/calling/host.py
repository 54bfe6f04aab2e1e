"""The piece of a function that Python runs from some position on, as a function of its own.

It must be as fast as the user's code. So the instructions become expressions, branches and loops
again, over local variables and the user's globals. Only where paths meet is a label tested.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from ..python.bytecode import FUNCTION, Instruction, Kind
from ..python.flow import Flow
from ..python.paths import RETURNED
from .syntax import Statements, load, placed, store

__all__ = ["Host"]

_LABEL, _REGISTERS = ".label", ".registers"
_STRAIGHT = Kind.CALL, Kind.MOVE, Kind.UNPACK
_DEEPEST = 24
"""Branches in one another. A long row of early returns would pass Python's limit on recursion."""


class Host:
    """It goes from an entry up to the first position that is not `own`."""

    def __init__(
        self,
        flow: Flow,
        entry: int,
        own: Container[int],
        wrappers: Mapping[int, Callable[..., Any]],
    ) -> None:
        """The callee at a position in `wrappers` goes through that, and the piece ends after it."""
        writer = _Writer(flow, entry, own, wrappers)
        body = writer.body()
        constants = dict(writer.statements.constants.values())
        function: Any = ast.parse("def run(): pass").body[0]
        function.name, function.body = flow.code.co_name, body
        function.args.args = [ast.arg(each) for each in (_REGISTERS, *constants)]
        module = ast.fix_missing_locations(ast.Module([function], []))
        found = compile(module, flow.code.co_filename, "exec").co_consts
        self._code = next(each for each in found if isinstance(each, CodeType))
        self._defaults = tuple(constants.values())

    def run(self, registers: dict[str, Any]) -> tuple[int, Any]:
        """Update the registers. Give the next position, and the result if that is RETURNED."""
        function = FunctionType(self._code, registers[FUNCTION].__globals__, None, self._defaults)
        outcome: tuple[int, Any] = function(registers)
        return outcome


@dataclass
class _Level:
    """The body of a loop that is being written, or with no header the function's."""

    header: int | None = None
    blocks: Container[int] = ()
    labels: set[int] = field(default_factory=set)
    """The positions that a later statement of this body must test for."""
    exits: set[int] = field(default_factory=set)


class _Writer:
    def __init__(
        self,
        flow: Flow,
        entry: int,
        own: Container[int],
        wrappers: Mapping[int, Callable[..., Any]],
    ) -> None:
        self.flow, self.entry, self.own, self.wrappers = flow, entry, own, wrappers
        self.statements = Statements(flow, wrappers)
        self._depth = 0
        self._saves: list[tuple[ast.If, int]] = []

    def body(self) -> list[ast.stmt]:
        level, live = _Level(), self.flow.live
        body = [*self._visit(self.entry, level), *self._labelled(level)]
        for block, position in self._saves:
            for name in sorted(live[position] & self.statements.written):
                saving = ast.Assign([_register(name, ast.Store())], load(name))
                block.body.append(self._unless(NameError, saving))
        loads = (
            self._unless(KeyError, ast.Assign([store(name)], _register(name, ast.Load())))
            for name in sorted(live[self.entry] & self.statements.read)
        )
        return [*loads, *body]

    def _unless(self, error: type[Exception], statement: ast.stmt) -> ast.stmt:
        """A variable may have no value yet."""
        handler = ast.ExceptHandler(self.statements.constant(error), None, [ast.Pass()])
        return ast.Try([statement], [handler], [], [])

    def _is_own(self, position: int) -> bool:
        return position in self.own or position == self.entry

    def _is_loop(self, position: int) -> bool:
        return position in self.flow.loops or self.flow.instructions[position].kind is Kind.NEXT

    def _leaves(self, position: int, level: _Level) -> bool:
        return level.header is not None and self.flow.block_of[position] not in level.blocks

    def _order(self, position: int) -> tuple[int, int]:
        """A loop that holds the entry starts again only after the rest of its body."""
        flow = self.flow
        if flow.block_of[self.entry] in (blocks := flow.loops.get(position, ())):
            return max(flow.rank[each] for each in blocks), len(flow.instructions)
        return flow.rank[flow.block_of[position]], position

    def _labelled(self, level: _Level) -> Iterable[ast.stmt]:
        while level.labels:
            level.labels.remove(position := min(level.labels, key=self._order))
            is_here = ast.Compare(load(_LABEL), [ast.Eq()], [ast.Constant(position)])
            yield ast.If(is_here, self._visit(position, level), [])

    def _go_to(self, position: int, level: _Level) -> list[ast.stmt]:
        """Write the code at a position here, unless other paths lead to it too."""
        is_shared = len(self.flow.predecessors.get(position, ())) > 1
        is_jump = position == level.header or self._leaves(position, level)
        if (is_shared or self._depth > _DEEPEST) and self._is_own(position) and not is_jump:
            level.labels.add(position)
            return [_label(position)]
        return self._visit(position, level)

    def _visit(self, position: int, level: _Level) -> list[ast.stmt]:
        if not self._is_own(position):
            return self._stop(position)
        if position == level.header:
            return [ast.Continue()]
        if self._leaves(position, level):
            level.exits.add(position)
            return [_label(position), ast.Break()]
        if self._is_loop(position):
            return [self._loop(position, level)]
        return self._block(position, level)

    def _stop(self, position: int) -> list[ast.stmt]:
        self._saves.append((saves := ast.If(ast.Constant(True), [ast.Pass()], []), position))
        return [saves, _outcome(position, ast.Constant(None))]

    def _loop(self, header: int, outer: _Level) -> ast.stmt:
        step, level = (
            self.flow.instructions[header],
            _Level(header, self.flow.loops.get(header, ())),
        )
        loop: ast.stmt
        if step.kind is Kind.NEXT:
            (items,), (item,) = self.statements.values(step.operands), self.statements.targets(step)
            body = [*self._go_to(step.targets[0], level), *self._labelled(level)]
            loop = ast.For(item, items, body, [_label(step.targets[1])])
            level.exits.add(step.targets[1])
        else:
            body = [*self._block(header, level), *self._labelled(level)]
            loop = ast.While(ast.Constant(True), body, [])
        outer.labels |= level.exits
        return placed(loop, step)

    def _block(self, position: int, level: _Level) -> list[ast.stmt]:
        statements = self.statements
        while (step := self.flow.instructions[position]).kind in _STRAIGHT:
            goes_on = self._is_own(position + 1) and position not in self.wrappers
            position += statements.add(position, goes_on=goes_on)
            if not goes_on:
                return [*statements.take(), *self._stop(position)]
            if not self._is_own(position) or self._is_loop(position):
                return [*statements.take(), *self._visit(position, level)]
        values = statements.values(step.operands, position)
        return [*statements.take(), *self._ending(step, values, level)]

    def _ending(self, step: Instruction, values: list[ast.expr], level: _Level) -> list[ast.stmt]:
        self._depth += 1
        paths = [self._go_to(each, level) for each in step.targets]
        self._depth -= 1
        match step.kind:
            case Kind.JUMP:
                return paths[0]
            case Kind.BRANCH:
                return [placed(ast.If(values[0], *paths), step)]
            case Kind.RAISE:
                return [placed(ast.Raise(values[0], None), step)]
        return [placed(_outcome(RETURNED, values[0]), step)]


def _label(position: int) -> ast.stmt:
    return ast.Assign([store(_LABEL)], ast.Constant(position))


def _register(name: str, context: ast.expr_context) -> ast.expr:
    return ast.Subscript(load(_REGISTERS), ast.Constant(name), context)


def _outcome(position: int, value: ast.expr) -> ast.stmt:
    return ast.Return(ast.Tuple([ast.Constant(position), value], ast.Load()))
