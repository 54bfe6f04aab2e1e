"""The names of a script.

A kernel's variables never change, so an assignment makes a new one that ends with its scope.
Wherever Python would carry the new value further, the script is refused.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ..error import DiagnosticError
from ..span import Span

__all__ = ["Scopes"]

_ADVICE = (
    "A variable cannot change. Keep the value in a buffer: `{name} = T.alloc_buffer((1,), dtype)`, "
    "then `{name}[0] = ...`. Or choose it with `T.if_then_else`, or use another name."
)


@dataclass
class _Binding:
    value: Any
    last_read: int = -1
    hidden_at: Span | None = None
    """An assignment to the same name in an inner scope."""


@dataclass
class _Level:
    opened: int
    repeats: bool
    bindings: dict[str, _Binding] = field(default_factory=dict)


class Scopes:
    """Nested scopes, inside the captured Python values and the builtins."""

    def __init__(self, captured: Mapping[str, Any]) -> None:
        self._captured = captured
        self._clock = count()
        self._levels = [_Level(next(self._clock), repeats=False)]
        self._ended: set[str] = set()

    @contextmanager
    def nested(self, *, repeats: bool = False) -> Iterator[None]:
        self._levels.append(_Level(next(self._clock), repeats))
        try:
            yield
        finally:
            self._ended.update(self._levels.pop().bindings)

    def snapshot(self) -> Scopes:
        """Give a view that keeps the scopes now open, for a `lambda` that may outlive them."""
        view = copy(self)
        view._levels = list(self._levels)
        return view

    def _find(self, name: str) -> tuple[int, _Binding] | None:
        for depth in reversed(range(len(self._levels))):
            if binding := self._levels[depth].bindings.get(name):
                return depth, binding
        for values in (self._captured, vars(builtins)):
            if name in values:
                return 0, self._levels[0].bindings.setdefault(name, _Binding(values[name]))
        return None

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def get(self, name: str) -> Any:
        found = self._find(name)
        return found and found[1].value

    def __getitem__(self, name: str) -> Any:
        found = self._find(name)
        if found is None:
            if name in self._ended:
                raise DiagnosticError(
                    f"`{name}` is used outside the loop, branch or block that defines it\n"
                    + _ADVICE.format(name=name)
                )
            raise DiagnosticError(f"`{name}` is not defined")
        binding = found[1]
        if binding.hidden_at:
            raise DiagnosticError(
                f"`{name}` is assigned again here, but that value is lost before its next use\n"
                + _ADVICE.format(name=name),
                binding.hidden_at,
            )
        binding.last_read = next(self._clock)
        return binding.value

    def define(self, name: str, value: Any) -> None:
        """Name something new, such as a loop's variable. It may hide an outer name."""
        self._levels[-1].bindings[name] = _Binding(value)

    def assign(self, name: str, value: Any, span: Span) -> None:
        """Name a value, where a reader might expect an outer variable to change."""
        found = self._find(name)
        if found and (inner := self._levels[found[0] + 1 :]):
            outer = found[1]
            if any(level.repeats and level.opened < outer.last_read for level in inner):
                raise DiagnosticError(
                    f"`{name}` cannot carry a value from one iteration to the next\n"
                    + _ADVICE.format(name=name),
                    span,
                )
            outer.hidden_at = span
        self.define(name, value)
