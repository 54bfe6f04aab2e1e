"""Python source as data: expressions, lines and names, and how they are printed."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from .. import language

__all__ = ["Branch", "Line", "Loop", "Names", "Precedence", "Text", "render"]

_FIXED_NAMES = ("bool", "chunk", "kernel", "max", "min", "range", "slots", "status")
_LONGEST_NAME = 40
_DEEPEST_BRANCH = 40
"""CPython allows 99 indents, and each loop that is nested deeper than this may take two."""


class Precedence(IntEnum):
    NOT = 0
    COMPARISON = 1
    OR = 2
    AND = 3
    SUM = 4
    PRODUCT = 5
    ATOM = 6


class Text(NamedTuple):
    """An expression."""

    source: str
    precedence: Precedence = Precedence.ATOM
    reads_memory: bool = False

    def __str__(self) -> str:
        return self.source

    def within(self, precedence: int) -> str:
        return self.source if self.precedence >= precedence else f"({self.source})"

    @property
    def is_integer_literal(self) -> bool:
        return self.source.lstrip("-").isdigit()


@dataclass
class Loop:
    header: str
    body: list[Line]


@dataclass
class Branch:
    condition: Text
    body: list[Line]
    otherwise: list[Line] = field(default_factory=list)


Line = str | Loop | Branch


class Names:
    """Hands out identifiers that differ from each other and from the intrinsics."""

    def __init__(self, taken: Iterable[str] = (*language.__all__, *_FIXED_NAMES)) -> None:
        self._uses = dict.fromkeys((*keyword.kwlist, *taken), 0)

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")[:_LONGEST_NAME]
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 0
        return name


def render(lines: list[Line], depth: int, names: Names) -> Iterator[str]:
    indent = "    " * depth
    for line in lines or ["pass"]:
        if isinstance(line, str):
            yield indent + line
        elif isinstance(line, Loop):
            yield f"{indent}{line.header}:"
            yield from render(line.body, depth + 1, names)
        elif depth >= _DEEPEST_BRANCH:
            for guard, step in _flattened([line], "True", names):
                yield f"{indent}if {guard}:"
                yield from render([step], depth + 1, names)
        else:
            yield f"{indent}if {line.condition}:"
            yield from render(line.body, depth + 1, names)
            if line.otherwise:
                yield f"{indent}else:"
                yield from render(line.otherwise, depth + 1, names)


def _flattened(lines: list[Line], guard: str, names: Names) -> Iterator[tuple[str, str | Loop]]:
    """Turn nested branches into steps that each run if a flag is set."""
    for line in lines:
        if not isinstance(line, Branch):
            yield guard, line
            continue
        taken, passed = names.fresh("taken"), names.fresh("passed")
        yield "True", f"{taken} = False; {passed} = False"
        yield guard, f"{taken} = {line.condition}; {passed} = not {taken}"
        yield from _flattened(line.body, taken, names)
        yield from _flattened(line.otherwise, passed, names)
