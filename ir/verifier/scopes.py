"""What is defined at each place in a function, and how a fault is reported."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from .. import tir
from ..error import VerificationError
from ..node import Node, Symbol
from ..span import Span

__all__ = ["Scopes"]

_SHOWN_LINES = 3


class Scopes:
    def __init__(self, function_name: str) -> None:
        self._function_name = function_name
        self._ever_defined: set[Symbol] = set()
        self.visible: dict[Symbol, None] = {}
        """In order of definition, so that leaving a scope drops the last ones."""
        self.span: Span | None = None
        """That of the innermost statement that has one, for nodes that a pass made."""

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self.visible)
        yield
        while len(self.visible) > outer:
            self.visible.popitem()

    def define(self, variable: tir.Var, owner: Node) -> None:
        if not isinstance(variable, tir.Var):
            self.fail(owner, f"a {type(variable).__name__} stands where a variable is defined")
        if variable in self._ever_defined or variable in self.visible:
            self.fail(
                owner,
                f"`{variable.name}` is defined twice",
                "Copy a statement with `tirjit.ir.tir.with_fresh_definitions`.",
            )
        self._ever_defined.add(variable)
        self.visible[variable] = None

    def define_by_matching(self, parts: Iterable[Node]) -> None:
        """Define the variables that stand alone in a matched buffer, unless they have a value."""
        self.visible.update((part, None) for part in parts if isinstance(part, tir.Var))

    def fail(self, node: Node, cause: str, advice: str = "") -> NoReturn:
        lines = [f"in `{self._function_name}`, {cause}"]
        if node.span is None and not isinstance(node, Symbol):
            lines += _shown(node)
        raise VerificationError("\n".join(filter(None, [*lines, advice])), node.span or self.span)


def _shown(node: Node) -> list[str]:
    text = f"<{type(node).__name__}>"
    with suppress(Exception):  # The printer may fail on a malformed node.
        text = node.script()
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    return [f"    {line}" for line in lines[:_SHOWN_LINES]]
