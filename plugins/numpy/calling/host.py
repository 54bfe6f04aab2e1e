"""The pieces of a function that Python runs, as one function over a dictionary of registers."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from ..python.bytecode import OPERATORS, Constant, Instruction, Kind, Operand
from ..python.flow import Flow
from ..python.paths import RETURNED

__all__ = ["Host"]

_POSITION, _EXHAUSTED = ".position", object()
_FORMS = {function: f"a {symbol} b" for symbol, function in OPERATORS.items()}
_FORMS[operator.getitem] = "a[b]"


class Host:
    """It goes from an entry up to the first position that is not `own`, and gives that."""

    def __init__(
        self,
        flow: Flow,
        own: set[int],
        entries: set[int],
        wrappers: Mapping[int, Callable[[Any], Any]],
    ) -> None:
        """The function of the call at a position in `wrappers` goes through that wrapper first."""
        self._flow, self._own, self._wrappers = flow, own, wrappers
        self._constants: dict[int, tuple[str, Any]] = {}
        self._shared = set[str]().union(*(flow.live[each] for each in entries))
        starts = sorted(entries | {each for each in flow.successors if each in own})
        pieces = [
            ast.If(self._is_at(start), [*self._piece(start, starts)], [])  # type: ignore[list-item]
            for start in starts
        ]
        names = [_POSITION, *(name for name, _ in self._constants.values())]
        function: Any = ast.parse("def run(): pass").body[0]
        function.name, function.args.args = flow.code.co_name, [ast.arg(each) for each in names]
        function.body = [ast.Global(sorted(self._shared))] * bool(self._shared)
        function.body.append(ast.While(ast.Constant(True), [*pieces], []))
        module = ast.fix_missing_locations(ast.Module([function], []))
        found = compile(module, flow.code.co_filename, "exec").co_consts
        self._code = next(each for each in found if isinstance(each, CodeType))
        self._defaults = tuple(value for _, value in self._constants.values())

    def run(self, position: int, registers: dict[str, Any]) -> tuple[int, Any]:
        outcome: tuple[int, Any] = FunctionType(self._code, registers, None, self._defaults)(
            position
        )
        return outcome

    @staticmethod
    def _is_at(position: int) -> ast.expr:
        return ast.Compare(ast.Name(_POSITION, ast.Load()), [ast.Eq()], [ast.Constant(position)])

    def _load(self, operand: Operand) -> ast.expr:
        if isinstance(operand, Constant):
            fresh = f".constant{len(self._constants)}", operand.value
            operand = self._constants.setdefault(id(operand.value), fresh)[0]
        return ast.Name(operand, ast.Load())

    def _go_to(self, position: int) -> list[ast.stmt]:
        if position in self._own:
            return [
                ast.Assign([ast.Name(_POSITION, ast.Store())], ast.Constant(position)),
                ast.Continue(),
            ]
        self._shared |= self._flow.live[position]
        return [ast.Return(ast.Constant((position, None)))]  # type: ignore[arg-type]

    def _piece(self, position: int, starts: Container[int]) -> Iterator[ast.stmt]:
        while True:
            step = self._flow.instructions[position]
            for statement in self._statements(step, position):
                yield _placed(statement, step)
            if step.kind not in (Kind.CALL, Kind.MOVE, Kind.UNPACK):
                return
            if (position := position + 1) in starts or position not in self._own:
                yield from self._go_to(position)
                return

    def _statements(self, step: Instruction, position: int) -> list[ast.stmt]:
        values = [self._load(each) for each in step.operands]
        targets: list[ast.expr] = [ast.Name(each, ast.Store()) for each in step.results]
        match step.kind:
            case Kind.CALL:
                return [ast.Assign(targets, self._call(step, values, position))]
            case Kind.MOVE | Kind.UNPACK:
                value = ast.Tuple(values, ast.Load()) if step.kind is Kind.MOVE else values[0]
                is_single = step.kind is Kind.MOVE and len(values) == 1
                return [
                    ast.Assign(targets, values[0])
                    if is_single
                    else ast.Assign([ast.Tuple(targets, ast.Store())], value)
                ]
            case Kind.JUMP:
                return self._go_to(step.targets[0])
            case Kind.BRANCH:
                return [ast.If(values[0], *map(self._go_to, step.targets))]
            case Kind.NEXT:
                end = self._load(Constant(_EXHAUSTED))
                item = ast.NamedExpr(
                    targets[0], ast.Call(self._load(Constant(next)), [*values, end], [])
                )  # type: ignore[arg-type]
                return [
                    ast.If(ast.Compare(item, [ast.IsNot()], [end]), *map(self._go_to, step.targets))
                ]
            case Kind.RAISE:
                return [ast.Raise(values[0], None)]
        return [ast.Return(ast.Tuple([ast.Constant(RETURNED), values[0]], ast.Load()))]

    def _call(self, step: Instruction, values: list[ast.expr], position: int) -> ast.expr:
        function, *arguments = values
        known = step.operands[0].value if isinstance(step.operands[0], Constant) else None
        if known is getattr and isinstance(name := step.operands[2], Constant):
            return ast.Attribute(arguments[0], name.value, ast.Load())
        if callable(known) and known in _FORMS:  # An operator is quicker than a call.
            form: Any = ast.parse(_FORMS[known], mode="eval").body
            names = [each for each in ast.walk(form) if isinstance(each, ast.Name)]
            for node, operand in zip(names, arguments, strict=True):
                node.id = operand.id  # type: ignore[attr-defined]
            return form  # type: ignore[no-any-return]
        if position in self._wrappers:
            function = ast.Call(self._load(Constant(self._wrappers[position])), [function], [])
        count = len(arguments) - len(step.keywords)
        keywords = [
            ast.keyword(*pair) for pair in zip(step.keywords, arguments[count:], strict=True)
        ]
        return ast.Call(function, arguments[:count], keywords)


def _placed(statement: ast.stmt, step: Instruction) -> ast.stmt:
    """Let a traceback show the user's line."""
    if step.place and None not in step.place:
        for node in ast.walk(statement):
            node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = step.place  # type: ignore[attr-defined]
    return statement
