"""Sources as a straight program over registers, which runs as Python or in a shortcut."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from ....backends.calling.compiled.shortcut import CALL, EQUAL, HAS_TYPE, READ, SAME, TUPLE
from ....backends.calling.shortcut import Step
from ..python.primitives import make_tuple
from ..sources import Applied, Known, Result, Source

__all__ = ["Steps"]

_COMPARED_BY_VALUE = (int, float, str, bytes, tuple, frozenset, np.dtype, BuiltinFunctionType)


def _is_same(value: Any, expected: Any) -> bool:
    if type(value) is not type(expected):
        return False
    if isinstance(expected, float | complex | np.generic):
        return repr(value) == repr(expected)  # That tells 0.0 from -0.0, and finds a NaN again.
    return isinstance(expected, _COMPARED_BY_VALUE) and value == expected


def _is_fixed(source: Source) -> bool:
    """A function's globals can change, but not which dictionary holds them."""
    if not isinstance(source, Applied) or source.function is not getattr:
        return False
    owner, name = (each.value if isinstance(each, Known) else None for each in source.operands[:2])
    return isinstance(owner, FunctionType) and name == "__globals__"


class Steps:
    def __init__(self, arguments: Sequence[Source]) -> None:
        self.registers = {each: place for place, each in enumerate(arguments)}
        self.count = len(arguments)
        self.constants: dict[int, Any] = {}
        self.code: list[Step] = []
        self._by_identity: dict[int, int] = {}

    def copy(self) -> Steps:
        other = Steps(())
        vars(other).update({k: v if k == "count" else v.copy() for k, v in vars(self).items()})
        return other

    def new_register(self) -> int:
        self.count += 1
        return self.count - 1

    def constant(self, value: Any) -> int:
        if id(value) not in self._by_identity:
            self._by_identity[id(value)] = register = self.new_register()
            self.constants[register] = value
        return self._by_identity[id(value)]

    def load(self, source: Source, operation: int = READ) -> int:
        if isinstance(source, Known):
            return self.constant(source.value)
        if source not in self.registers:
            assert isinstance(source, Applied)
            operands = [self.load(each, operation) for each in source.operands]
            if source.function is make_tuple:
                operation = TUPLE
            elif source.function in (bool, int, float) and isinstance(source.operands[0], Result):
                operands.insert(0, self.constant(np.ndarray.item))  # It is far quicker.
            else:
                operands.insert(0, self.constant(source.function))
            self.registers[source] = self.new_register()
            self.code.append(Step(operation, self.registers[source], operands))
        return self.registers[source]

    def expect(self, source: Source, value: Any) -> None:
        if _is_fixed(source):
            return
        if isinstance(source, Applied) and source.function is type:
            test, source = HAS_TYPE, source.operands[0]
        else:
            is_plain = isinstance(value, _COMPARED_BY_VALUE) and not isinstance(value, np.generic)
            test = EQUAL if is_plain else SAME
        self.code.append(Step(test, 0, [self.load(source), self.constant(value)]))

    def function(self, start: int, given: int, result: str) -> Callable[..., Any]:
        """Give the steps from one on as a function of the first registers. A miss gives None."""
        lines = [f"def run({', '.join(f'r{k}' for k in range(given))}):"]
        for operation, own, operands in self.code[start:]:
            first, *others = names = [f"r{each}" for each in operands] or [""]
            if operation in (READ, CALL):
                lines.append(f"r{own} = {first}({', '.join(others)})")
            elif operation == TUPLE:
                lines.append(f"r{own} = ({''.join(f'{each}, ' for each in filter(None, names))})")
            elif operation == HAS_TYPE:
                lines.append(f"if type({first}) is not {others[0]}: return")
            else:
                differs = f"{first} is not {others[0]} and not same({first}, {others[0]})"
                lines.append(f"if {differs}: return")
        scope: dict[str, Callable[..., Any]] = {"same": _is_same} | {
            f"r{k}": each for k, each in self.constants.items()
        }
        exec("\n    ".join([*lines, f"return {result}"]), scope)
        return scope["run"]
