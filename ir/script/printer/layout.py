"""Lines of a script, and how they are laid out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum, auto
from typing import Any, NamedTuple

from ...error import InvalidTypeError

__all__ = ["Level", "Line", "Options", "Text", "quote", "render", "underlined"]

# Private-use characters: no identifier holds one, and `repr` escapes them in strings.
_START, _STOP = "\ue000", "\ue001"

# TVM's options for what our scripts never hold, or would not parse back with.
_WITHOUT_EFFECT = {
    *("show_object_address", "show_all_struct_info", "module_alias"),
    *("buffer_dtype", "int_dtype", "float_dtype", "path_to_underline", "path_to_annotate"),
}


@dataclass(frozen=True)
class Options:
    name: str | None = None
    """For the class of a module, or for a function that has no global symbol."""
    ir_prefix: str = "I"
    tir_prefix: str = "T"
    relax_prefix: str = "R"
    show_meta: bool = True
    """Include the data of large constants. `show` and `repr` leave it out."""
    verbose_expr: bool = False
    """Declare a lone expression's variables too."""
    indent_spaces: int = 4
    print_line_numbers: bool = False
    num_context_lines: int | None = -1
    """Show only this many lines around each underline. If negative, show all."""
    syntax_sugar: bool = True
    obj_to_underline: Sequence[Any] | None = None
    obj_to_annotate: Mapping[Any, str] | None = None

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(Options)]
        if unknown := given.keys() - {*known, *_WITHOUT_EFFECT}:
            raise InvalidTypeError(
                f"a script has no option `{min(unknown)}`\nThe options are {', '.join(known)}."
            )
        return Options(**{name: value for name, value in given.items() if name in known})


class Level(IntEnum):
    """Python's precedences, loosest first."""

    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    ATOM = auto()


class Text(NamedTuple):
    """An expression's source."""

    source: str
    level: Level = Level.ATOM

    def at(self, level: int) -> str:
        """Give it for a place that needs at least this precedence."""
        return self.source if self.level >= level else f"({self.source})"


class Line(NamedTuple):
    depth: int
    text: str


def quote(text: str) -> str:
    literal = repr(str(text))
    return literal if '"' in text else f'"{literal[1:-1]}"'


def underlined(text: str) -> str:
    return f"{_START}{text}{_STOP}"


def render(lines: Iterable[Line], options: Options) -> str:
    rows = [_split(" " * options.indent_spaces * depth + text) for depth, text in lines]
    marked = [number for number, (_, carets) in enumerate(rows) if carets]
    context = options.num_context_lines
    shown: Sequence[int] = range(len(rows))
    if marked and context is not None and context >= 0:
        shown = [number for number in shown if any(abs(number - m) <= context for m in marked)]
    width = len(str(len(rows))) + 1 if options.print_line_numbers else 0
    output: list[str] = []
    following = 0
    for number in [*shown, len(rows)]:
        if number > following:
            output.append(f"(... {number - following} lines skipped ...)")
        following = number + 1
        if number < len(rows):
            text, carets = rows[number]
            output.append(((f"{following} ".rjust(width) if width else "") + text).rstrip())
            output += [" " * width + carets] if carets else []
    return "\n".join(output)


def _split(marked: str) -> tuple[str, str]:
    """Separate a line from the carets that go under it."""
    if _START not in marked:
        return marked, ""
    text, carets, depth = "", "", 0
    for character in marked:
        if character in (_START, _STOP):
            depth += 1 if character == _START else -1
        else:
            text += character
            carets += "^" if depth else " "
    return text, carets.rstrip()
