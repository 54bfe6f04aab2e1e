"""From instructions that run in a row back to Python's statements."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from ..python import primitives
from ..python.bytecode import OPERATORS, Constant, Instruction, Kind, Operand
from ..python.flow import Flow

__all__ = ["Statements", "load", "placed", "store"]

Node = TypeVar("Node", ast.expr, ast.stmt)

_LITERALS = (type(None), bool, int, float, complex, str, bytes)
_CONVERSIONS = (-1, *b"sra")


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.expr:
    return ast.Name(name, ast.Store())


def placed(node: Node, step: Instruction) -> Node:
    """Let a traceback show the user's line."""
    if step.place and None not in step.place:
        names = "lineno", "end_lineno", "col_offset", "end_col_offset"
        vars(node).update(zip(names, step.place, strict=True))
    return node


def _compared(test: ast.cmpop, left: ast.expr, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [test], [right])


def _combined(operation: ast.operator, left: ast.expr, right: ast.expr) -> ast.expr:
    return ast.BinOp(left, operation, right)


def _formatted(value: ast.expr, conversion: Any, specification: Any = None) -> ast.expr:
    return ast.JoinedStr([ast.FormattedValue(value, _CONVERSIONS[conversion.value], specification)])


def _unpacked_call(function: ast.expr, arguments: ast.expr, *keywords: ast.expr) -> ast.expr:
    named = [ast.keyword(None, each) for each in keywords]
    return ast.Call(function, [ast.Starred(arguments, ast.Load())], named)


_EXPRESSIONS: dict[Any, Callable[..., ast.expr]] = {
    getattr: lambda owner, name: ast.Attribute(owner, name.value, ast.Load()),
    slice: ast.Slice,
    operator.getitem: lambda owner, key: ast.Subscript(owner, key, ast.Load()),
    operator.neg: partial(ast.UnaryOp, ast.USub()),
    operator.not_: partial(ast.UnaryOp, ast.Not()),
    operator.is_: partial(_compared, ast.Is()),
    operator.is_not: partial(_compared, ast.IsNot()),
    primitives.is_in: partial(_compared, ast.In()),
    primitives.make_tuple: lambda *items: ast.Tuple([*items], ast.Load()),
    primitives.make_list: lambda *items: ast.List([*items], ast.Load()),
    primitives.make_dict: lambda *pairs: ast.Dict([*pairs[::2]], [*pairs[1::2]]),
    primitives.join_strings: lambda *parts: ast.JoinedStr([*parts]),
    primitives.format_value: _formatted,
    primitives.call_unpacked: _unpacked_call,
}
"""The syntax for a function, which is quicker than its call."""
_TARGETS: dict[Any, Callable[..., ast.expr]] = {
    setattr: lambda owner, name: ast.Attribute(owner, name.value, ast.Store()),
    operator.setitem: lambda owner, key: ast.Subscript(owner, key, ast.Store()),
}
_IN_PLACE: dict[Any, ast.operator] = {}

for _symbol, _function in OPERATORS.items():
    _parsed: Any = ast.parse(f"a {_symbol} b", mode="eval").body
    if isinstance(_parsed, ast.Compare):
        _EXPRESSIONS[_function] = partial(_compared, _parsed.ops[0])
    else:
        _EXPRESSIONS[_function] = partial(_combined, _parsed.op)
        _IN_PLACE[getattr(operator, f"i{_function.__name__.strip('_')}")] = _parsed.op


class Statements:
    """A temporary waits to become part of the expression that uses it.

    That frees an array as early as Python would, and lets NumPy compute in its memory.
    """

    def __init__(self, flow: Flow, wrappers: Mapping[int, Callable[..., Any]]) -> None:
        self.flow, self.wrappers = flow, wrappers
        self.constants: dict[int, tuple[str, Any]] = {}
        """The objects that have no literals, with the variables that hold them."""
        self.read: set[str] = set()
        self.written: set[str] = set()
        self._waiting: list[tuple[str, ast.expr]] = []
        self._done: list[ast.stmt] = []

    def take(self) -> list[ast.stmt]:
        self._flush()
        done, self._done = self._done, []
        return done

    def _flush(self) -> None:
        self.written.update(name for name, _ in self._waiting)
        self._done += (ast.Assign([store(name)], value) for name, value in self._waiting)
        self._waiting = []

    def _emit(self, statement: ast.stmt, step: Instruction) -> None:
        self._flush()
        self._done.append(placed(statement, step))

    def constant(self, value: Any) -> ast.expr:
        if type(value) in _LITERALS:
            return ast.Constant(value)
        fresh = f".constant{len(self.constants)}", value
        return load(self.constants.setdefault(id(value), fresh)[0])

    def targets(self, step: Instruction) -> list[ast.expr]:
        self.written.update(step.results)
        return [store(each) for each in step.results]

    def _live_after(self, position: int) -> frozenset[str]:
        step = self.flow.instructions[position]
        following = step.targets or ([position + 1] if step.results else [])
        return frozenset().union(*(self.flow.live[each] for each in following))

    def values(self, operands: Sequence[Operand], position: int | None = None) -> list[ast.expr]:
        """Give the operands of the instruction at a position, in the order of their evaluation."""
        waiting = [name for name, _ in self._waiting]
        used = [each for each in operands if isinstance(each, str) and each in waiting]
        first, inlined = len(waiting) - len(used), {}
        is_last_use = position is not None and self._live_after(position).isdisjoint(used)
        if is_last_use and waiting[first:] == used:
            inlined, self._waiting = dict(self._waiting[first:]), self._waiting[:first]
        else:
            self._flush()
        self.read.update(each for each in operands if isinstance(each, str))
        return [
            self.constant(each.value)
            if isinstance(each, Constant)
            else inlined.get(each, load(each))
            for each in operands
        ]

    def add(self, position: int, *, goes_on: bool) -> int:
        """Add an instruction, and with `goes_on` maybe the next too. Give how many that is."""
        step = self.flow.instructions[position]
        following = self.flow.instructions[position + 1] if goes_on else None
        if step.kind is not Kind.CALL:
            self._move(step, position)
            return 1
        callee, *operands = step.operands
        function = callee.value if isinstance(callee, Constant) else None
        if function in _TARGETS:
            value, *place = self.values([operands[-1], *operands[:-1]], position)
            self._emit(ast.Assign([placed(_TARGETS[function](*place), step)], value), step)
        elif function in _IN_PLACE:
            return self._update(position, _IN_PLACE[function], following)
        elif function is primitives.unpack and len(operands) == 2 and following:
            self._bind(position, *self.values(operands[:1], position))
        else:
            self._bind(position, placed(self._call(step, function, position), step))
        return 1

    def _bind(self, position: int, value: ast.expr) -> None:
        step = self.flow.instructions[position]
        if not step.results[0].startswith(".t"):
            self._emit(ast.Assign(self.targets(step), value), step)
        elif step.results[0] in self._live_after(position):
            self._waiting.append((step.results[0], value))
        else:
            self._emit(ast.Expr(value), step)

    def _move(self, step: Instruction, position: int) -> None:
        values = self.values(step.operands, position)
        if step.kind is Kind.MOVE and len(values) == 1:
            self._bind(position, values[0])
        else:
            value = ast.Tuple(values, ast.Load()) if step.kind is Kind.MOVE else values[0]
            self._emit(ast.Assign([ast.Tuple(self.targets(step), ast.Store())], value), step)

    def _update(self, position: int, operation: ast.operator, following: Instruction | None) -> int:
        step = self.flow.instructions[position]
        old, change = self.values(step.operands[1:], position)
        if following and _stores_back(step, following):
            if step.results[0] not in self._live_after(position + 1):
                target: Any = self.targets(following)[0]
                self._emit(ast.AugAssign(target, operation, change), step)
                return 2
        (target,) = self.targets(step)
        self._emit(ast.Assign([target], old), step)
        self._emit(ast.AugAssign(target, operation, change), step)
        return 1

    def _call(self, step: Instruction, function: Any, position: int) -> ast.expr:
        if function is primitives.load_global:
            name = step.operands[2][0]
            if name not in self.flow.code.co_varnames:  # An inlined comprehension may have it too.
                return load(name)
        if function in _EXPRESSIONS:
            return _EXPRESSIONS[function](*self.values(step.operands[1:], position))
        callee, *arguments = self.values(step.operands, position)
        if position in self.wrappers:
            callee = ast.Call(self.constant(self.wrappers[position]), [callee], [])
        count = len(arguments) - len(step.keywords)
        named = [ast.keyword(*pair) for pair in zip(step.keywords, arguments[count:], strict=True)]
        return ast.Call(callee, arguments[:count], named)


def _stores_back(update: Instruction, following: Instruction) -> bool:
    """Tell whether two instructions are `x += y`."""
    moved = [*following.results], [*following.operands]
    return following.kind is Kind.MOVE and moved == ([update.operands[1]], [*update.results])
